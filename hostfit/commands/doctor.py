import click

from hostfit.commands.kubectl_flags import KubectlFlags, kubectl_flags, output_flag
from hostfit.observe.flags import OWN_NAMESPACE, name_flag, url_flag


@click.command()
@kubectl_flags(OWN_NAMESPACE)
@name_flag
@url_flag
@output_flag
def doctor(kubectl: KubectlFlags, name: str, url: str | None, output: str) -> None:
    """Check rights, reachability, certificates and schedulers. Exits 1 if a check fails."""
    from hostfit.observe import reach, render
    from hostfit.observe.doctor import examine

    found = reach.Operator(kubectl, name, url).run(examine)
    click.echo(render.as_json(found) if output == "json" else "\n".join(render.checkup_lines(found)))
    if any(check.outcome == "failed" for check in found.checks):
        raise SystemExit(1)
