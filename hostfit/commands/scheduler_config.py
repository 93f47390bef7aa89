import click

from hostfit import options
from hostfit.commands.flags import flag


@click.command("scheduler-config")
@flag(
    "--url", required=True, type=options.base_url, metavar="URL", help="Where the scheduler reaches hostfit."
)
@click.option(
    "--tenant",
    type=options.tenant_name,
    metavar="NAME",
    help="The tenant's name. Adds the bind and preempt verbs.",
)
@click.option("--kubeconfig", metavar="PATH", help="The kubeconfig path that the scheduler will use.")
@flag("--tls-dir", metavar="PATH", help="Where the scheduler finds ca.crt, tls.crt and tls.key.")
@flag("--tls-server-name", metavar="NAME", help="The name in hostfit's certificate, if the URL has another.")
@flag("--leader-elect", is_flag=True, help="For a scheduler that runs as several replicas.")
@click.option("--vcluster", is_flag=True, help="Use the kubeconfig path of a vcluster's own scheduler.")
@click.option(
    "--vcluster-values", is_flag=True, help="Print it inside the Helm values that make a vcluster use it."
)
@click.option(
    "--tls-secret",
    metavar="NAME",
    help="With --vcluster-values: the Secret beside the vcluster that has ca.crt, tls.crt and tls.key.",
)
def scheduler_config(
    url: str,
    tenant: str | None,
    kubeconfig: str | None,
    tls_dir: str | None,
    tls_server_name: str | None,
    leader_elect: bool,
    vcluster: bool,
    vcluster_values: bool,
    tls_secret: str | None,
) -> None:
    """Print a KubeSchedulerConfiguration that consults hostfit."""
    from hostfit import scheduler_config as generate

    if tls_secret and (tls_dir or not vcluster_values):
        raise click.UsageError("--tls-secret goes with --vcluster-values, and in place of --tls-dir")
    if (tls_dir or tls_secret or tls_server_name) and not url.lower().startswith("https:"):
        raise click.UsageError(f"{url} would not use TLS; give an https URL, or leave out the --tls flags")
    if vcluster or vcluster_values:
        kubeconfig = kubeconfig or generate.VCLUSTER_KUBECONFIG
    tls_dir = generate.VCLUSTER_MOUNT if tls_secret else tls_dir
    document = generate.scheduler_config(
        url, tenant or "", kubeconfig or "", tls_dir or "", leader_elect, tls_server_name or ""
    )
    if vcluster_values:
        document = generate.vcluster_values(document, tls_secret or "")
    click.echo(generate.to_yaml(document), nl=False)
