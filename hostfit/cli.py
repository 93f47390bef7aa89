"""The `hostfit` command."""

import click

from hostfit.commands.connect import connect, disconnect, renew
from hostfit.commands.demo import demo
from hostfit.commands.doctor import doctor
from hostfit.commands.explain import explain
from hostfit.commands.plan import plan
from hostfit.commands.scheduler_config import scheduler_config
from hostfit.commands.serve import serve
from hostfit.commands.status import status


@click.group(
    commands=[serve, scheduler_config, connect, renew, disconnect, status, explain, doctor, plan, demo],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="hostfit", prog_name="hostfit", message="%(prog)s %(version)s")
def cli() -> None:
    """Keeps virtual clusters from overcommitting the nodes that they share."""


def main() -> None:
    cli(prog_name="hostfit")
