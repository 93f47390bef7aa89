import click

from hostfit.commands.kubectl_flags import KubectlFlags, kubectl_flags, output_flag
from hostfit.observe.flags import OWN_NAMESPACE, limit_flag, name_flag, url_flag


@click.command()
@kubectl_flags(OWN_NAMESPACE)
@name_flag
@url_flag
@limit_flag
@output_flag
def status(kubectl: KubectlFlags, name: str, url: str | None, limit: int, output: str) -> None:
    """Show each node's use, holds and reboot state, and each tenant's health."""
    from hostfit.observe import reach, render, reports

    found = reach.Operator(kubectl, name, url).run(lambda operator: operator.ask("status", reports.Status))
    click.echo(render.as_json(found) if output == "json" else "\n".join(render.status_lines(found, limit)))
