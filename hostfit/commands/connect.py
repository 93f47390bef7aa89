import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hostfit import options
from hostfit.commands.kubectl_flags import KubectlFlags, kubectl_flags

if TYPE_CHECKING:
    from hostfit.connect.steps import Job


def _dns_label(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise click.BadParameter(f"{text!r} is not a name of up to 63 lower-case letters, digits and '-'")
    return text


def _https_url(text: str) -> str:
    if not options.base_url(text).startswith("https://"):
        raise click.BadParameter(f"{text!r} does not start with https://")
    return options.base_url(text)


def _shared_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    for decorate in (
        click.option("--dry-run", is_flag=True, help="Have the servers check every change, and make none."),
        click.option(
            "--server",
            type=_https_url,
            metavar="URL",
            help="The vcluster's API, for this command and for hostfit. By default its Service.",
        ),
        click.option(
            "--hostfit-namespace",
            type=_dns_label,
            default="hostfit",
            metavar="NAME",
            help="Where hostfit's chart is installed.",
        ),
        kubectl_flags("The vcluster's namespace on the host. By default the context's."),
        click.argument("name", type=_dns_label),
    ):
        command = decorate(command)
    return command


def _job(
    name: str, kubectl: KubectlFlags, hostfit_namespace: str, server: str | None, dry_run: bool
) -> "Job":
    from hostfit.connect.names import VCluster
    from hostfit.connect.steps import Job

    credentials = kubectl.credentials()
    vcluster = VCluster(name, _dns_label(kubectl.namespace or credentials.access.namespace))
    return Job(credentials, vcluster, hostfit_namespace, server or "", dry_run, _report)


def _report(line: str) -> None:
    from hostfit.observe.words import plain

    # It may quote a vcluster's answer.
    click.echo(plain(line), err=True)


@click.command()
@_shared_flags
@click.option(
    "--url", type=_https_url, metavar="URL", help="Where the scheduler reaches hostfit, if not its Service."
)
@click.option(
    "--days", type=click.IntRange(1, 3650), default=365, help="How long new credentials are valid for."
)
@click.option(
    "--renew", "at_once", is_flag=True, help="Renew the credentials now, not only in their last third."
)
@click.option(
    "--settings",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The tenant's settings, such as extraRequests. By default it keeps those that it has.",
)
def connect(url: str | None, days: int, at_once: bool, settings: Path | None, **shared: Any) -> None:
    """Register the vcluster NAME as a tenant, and print the Helm values that it needs.

    Run it again to renew its credentials.
    """
    import asyncio

    from hostfit.connect import steps
    from hostfit.scheduler_config import to_yaml

    values = asyncio.run(steps.connect(_job(**shared), url or "", timedelta(days), at_once, settings))
    click.echo(to_yaml(values), nl=False)


@click.command()
@kubectl_flags("Where hostfit's chart is installed. By default `hostfit`.")
def renew(kubectl: KubectlFlags) -> None:
    """Renew every tenant's credentials that are due. The chart's renewal.enabled runs this on a timer."""
    import asyncio

    from hostfit.connect.renewal import renew_all

    asyncio.run(renew_all(kubectl.credentials(), _dns_label(kubectl.namespace or "hostfit"), _report))


@click.command()
@_shared_flags
@click.option("--force", is_flag=True, help="Even if the vcluster's values still name hostfit.")
def disconnect(force: bool, **shared: Any) -> None:
    """Remove all that `connect` made for the vcluster NAME."""
    import asyncio

    from hostfit.connect import steps

    asyncio.run(steps.disconnect(_job(**shared), force))
