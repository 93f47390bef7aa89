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
@flag("--leader-elect", is_flag=True, help="For a scheduler that runs as several replicas.")
@click.option("--vcluster", is_flag=True, help="Use the kubeconfig path of a vcluster's own scheduler.")
@click.option(
    "--vcluster-values", is_flag=True, help="Print instead the Helm values that make a vcluster load it."
)
def scheduler_config(
    url: str,
    tenant: str | None,
    kubeconfig: str | None,
    tls_dir: str | None,
    leader_elect: bool,
    vcluster: bool,
    vcluster_values: bool,
) -> None:
    """Print a KubeSchedulerConfiguration that consults hostfit."""
    from hostfit import scheduler_config as generate

    if vcluster_values:
        document = generate.vcluster_values()
    else:
        kubeconfig = kubeconfig or (generate.VCLUSTER_KUBECONFIG if vcluster else "")
        document = generate.scheduler_config(url, tenant or "", kubeconfig, tls_dir or "", leader_elect)
    click.echo(generate.to_yaml(document), nl=False)
