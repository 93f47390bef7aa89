from pathlib import Path
from typing import Any

import click

from hostfit import options
from hostfit.commands.flags import flag

_STRATEGY = click.Choice(["spread", "pack"], case_sensitive=False)
_FILE = click.Path(path_type=Path, readable=False)


@click.command()
@flag("--kubeconfig", metavar="PATH", help="The host's. By default found as kubectl does, or the pod's own.")
@flag("--context", metavar="NAME", help="The context to use in that kubeconfig.")
@flag("--listen", type=options.address, default="127.0.0.1:8888", metavar="HOST:PORT", help="Where to serve.")
@flag(
    "--tenant",
    "tenants",
    type=options.tenant_and_kubeconfig,
    multiple=True,
    metavar="NAME=KUBECONFIG",
    help="A cluster to hold room and bind for. Repeatable.",
)
@flag(
    "--shortlist",
    type=options.shortlist_length,
    default=options.LEAST_SHORTLIST,
    metavar="N",
    help="The most nodes that filter returns for a pod with no preferences. 0 returns all.",
)
@flag("--strategy", type=_STRATEGY, default="spread", help="How to rank nodes.")
@flag(
    "--extended-strategy",
    type=_STRATEGY,
    default="pack",
    help="The same for pods that ask for GPUs and the like.",
)
@flag(
    "--tenant-secrets", is_flag=True, help="Also take tenants from labelled Secrets in hostfit's namespace."
)
@flag(
    "--rebalance-policy", type=_FILE, metavar="FILE", help="A DeschedulerPolicy. Without it no pod is moved."
)
@flag("--tls-cert", type=_FILE, metavar="FILE", help="Serve mutual TLS with this certificate.")
@flag("--tls-key", type=_FILE, metavar="FILE", help="Its key.")
@flag(
    "--tls-client-ca",
    type=_FILE,
    metavar="FILE",
    help="The authority of tenants' and replicas' certificates.",
)
@flag(
    "--allow-plain-http",
    is_flag=True,
    help="Serve off loopback without TLS. Any caller can act as any tenant.",
)
@flag(
    "--ops-listen",
    type=options.address,
    metavar="HOST:PORT",
    help="A port of their own for probes and metrics.",
)
@flag("--advertise", type=options.base_url, metavar="URL", help="Where other replicas reach this one.")
@flag("--settings", type=_FILE, metavar="FILE", help="A YAML file of further settings.")
@flag("--namespace", metavar="NAME", help="hostfit's own, on the host. By default that of its credentials.")
@flag(
    "--name", default="hostfit", metavar="NAME", help="Names the Lease and the ConfigMap that replicas share."
)
@flag("--node-selector", default="", metavar="SELECTOR", help="Serve only the nodes with these labels.")
@flag(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
)
def serve(**flags: Any) -> None:
    """Watch the host, and answer schedulers from what it holds."""
    from hostfit.service import run

    run(options.ServeOptions(**flags))
