"""A tenant's copy of the nodes shows room that the host does not have."""

from hostfit.demo.case import Case, Outcome, observe, start_schedulers
from hostfit.sandbox import Sandbox, node, pod

NODES, CPUS, PODS = 4, 8, 16


def play(sandbox: Sandbox, with_hostfit: bool) -> Outcome:
    tenant = sandbox.tenants["a"]
    sandbox.add_nodes(node(f"node-{i}", cpu=str(CPUS)) for i in range(NODES))
    sandbox.run_on_host(pod(f"batch-{i}", cpu=str(CPUS), node=f"node-{i}") for i in range(NODES // 2))
    start_schedulers(sandbox, [tenant], with_hostfit)
    tenant.create_all(pod(f"web-{i}", cpu="1") for i in range(PODS))
    sandbox.wait_scheduled()
    return observe(sandbox, room_for=PODS)


CASE = Case(
    "A stale copy",
    f"The host's own pods fill half of the nodes exactly, which vcluster shows to its tenant as empty. "
    f"The tenant submits {PODS} pods of 1 cpu. The other nodes have room for all of them.",
    play,
)
