from pathlib import Path
from typing import Any

import click

from hostfit import options
from hostfit.commands.flags import flag
from hostfit.commands.kubectl_flags import kubectl_flags, output_flag

_FILE = click.Path(path_type=Path, readable=False)


@click.command()
@flag("--rebalance-policy", "--policy", "policy", type=_FILE, required=True, help="A DeschedulerPolicy.")
@click.option(
    "--tenant",
    "tenants",
    type=options.tenant_and_kubeconfig,
    multiple=True,
    metavar="NAME=KUBECONFIG",
    help="A cluster to plan for. Repeatable. By default the host itself.",
)
@flag("--settings", type=_FILE, metavar="FILE", help="The settings file that `serve` has.")
@flag("--name", default="hostfit", metavar="NAME", help="The --name that `serve` has.")
@flag("--node-selector", default="", metavar="SELECTOR", help="The --node-selector that `serve` has.")
@output_flag
@kubectl_flags("hostfit's own namespace, if it runs already.")
def plan(**flags: Any) -> None:
    """Print what a policy would move, and why. Changes nothing."""
    from hostfit.plan import PlanOptions, run

    run(PlanOptions(**flags))
