import click

from hostfit.commands.kubectl_flags import KubectlFlags, kubectl_flags, output_flag
from hostfit.observe.flags import OWN_NAMESPACE, limit_flag, name_flag, url_flag


@click.command()
@click.argument("pod")
@click.option("--tenant", metavar="NAME", help="The pod's tenant. By default all, and then the host.")
@kubectl_flags("The pod's namespace, in its own cluster. By default all.")
@click.option("--hostfit-namespace", metavar="NAME", help=OWN_NAMESPACE)
@name_flag
@url_flag
@limit_flag
@output_flag
def explain(
    pod: str,
    tenant: str | None,
    kubectl: KubectlFlags,
    hostfit_namespace: str | None,
    name: str,
    url: str | None,
    limit: int,
    output: str,
) -> None:
    """Say why a pod does not fit, node by node. POD is NAME or NAMESPACE/NAME."""
    from hostfit.observe import reach, render, reports

    namespace, _, pod_name = pod.rpartition("/")
    # pod/NAME is what `kubectl get -o name` prints.
    if namespace in ("", "pod", "pods"):
        namespace = kubectl.namespace or ""
    query = {"pod": pod_name, "namespace": namespace, "tenant": tenant or ""}
    operator = reach.Operator(kubectl._replace(namespace=hostfit_namespace), name, url)
    found = operator.run(lambda _: operator.ask("explain", reports.Explanation, query))
    click.echo(
        render.as_json(found) if output == "json" else "\n".join(render.explanation_lines(found, limit))
    )
