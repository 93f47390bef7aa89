"""Nodes wait for a reboot, and nothing in the API says so."""

from collections import Counter

from hostfit.demo.case import Case, Outcome, observe, start_schedulers
from hostfit.sandbox import Sandbox, node, pod
from hostfit.sandbox.kured import Kured

CLEAN, WAITING = ("clean-0", "clean-1"), ("waiting-0", "waiting-1")
CPUS, PODS = 8, 18
OVERFLOW = PODS - len(CLEAN) * CPUS


def play(sandbox: Sandbox, with_hostfit: bool) -> Outcome:
    tenant = sandbox.tenants["a"]
    sandbox.add_nodes(node(name, cpu=str(CPUS)) for name in CLEAN + WAITING)
    with Kured(sandbox.host, CLEAN + WAITING) as kured:
        kured.require_reboot(*WAITING)
        start_schedulers(sandbox, [tenant], with_hostfit)
        tenant.create_all(pod(f"web-{i}", cpu="1") for i in range(PODS))
        sandbox.wait_scheduled()
    placed = Counter(tenant.placements().values())
    doomed = sum(placed[name] for name in WAITING)
    failure = f"{doomed} pods went to waiting nodes, not {OVERFLOW}." if doomed != OVERFLOW else ""
    return observe(sandbox, note=f"{doomed} pods face eviction", failure=failure)


CASE = Case(
    "Nodes that wait for a reboot",
    "Half of the nodes wait for kured (a stand-in) to reboot them, which only its metrics show. The tenant "
    f"submits {PODS} pods, and the clean nodes have room for all but {OVERFLOW}.",
    play,
)
