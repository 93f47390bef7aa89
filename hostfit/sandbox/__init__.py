"""Real Kubernetes control planes on loopback, for the demo, the tests and the benchmarks.

etcd, the API servers, the schedulers and the controllers are the real programs. vcluster and the
kubelet are stand-ins. The sandbox judges hostfit, so it shares no code with the syncer or the extender.

    with Sandbox(tenants=["a"]) as sandbox:
        tenant = sandbox.tenants["a"]
        sandbox.add_nodes([node("n0", cpu="4"), node("n1", cpu="4")])
        sandbox.run_on_host([pod("hog", cpu="4", node="n0")])

        sandbox.serve(tenants=[tenant]).start_scheduler(tenant)
        tenant.create(pod("web", cpu="1"))

        wait_until(lambda: tenant.placements() == {"web": "n1"}, "web is bound", show=tenant.placements)
        sandbox.settle()
        assert not sandbox.kubelet.refused
"""

from hostfit.sandbox import objects, tools
from hostfit.sandbox.client import ApiError, Client, Json
from hostfit.sandbox.cluster import Cluster
from hostfit.sandbox.objects import GPU, container, node, pod, replica_set, taint
from hostfit.sandbox.process import Process, SandboxError, free_port
from hostfit.sandbox.proxy import Proxy
from hostfit.sandbox.runner import QUICK, Hostfit
from hostfit.sandbox.sandbox import Sandbox, Tenant
from hostfit.sandbox.waiting import stays, wait_until

__all__ = [
    "GPU",
    "QUICK",
    "ApiError",
    "Client",
    "Cluster",
    "Hostfit",
    "Json",
    "Process",
    "Proxy",
    "Sandbox",
    "SandboxError",
    "Tenant",
    "container",
    "free_port",
    "node",
    "objects",
    "pod",
    "replica_set",
    "stays",
    "taint",
    "tools",
    "wait_until",
]
