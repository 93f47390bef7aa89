"""Two tenants choose the same room before either's pods exist on the host."""

from concurrent.futures import ThreadPoolExecutor

from hostfit.demo.case import Case, Outcome, observe, start_schedulers
from hostfit.sandbox import Sandbox, Tenant, node, pod

NODES, CPUS, LAG = 10, 10, 4
SLOTS = NODES * CPUS


def play(sandbox: Sandbox, with_hostfit: bool) -> Outcome:
    tenants = list(sandbox.tenants.values())
    sandbox.add_nodes(node(f"node-{i}", cpu=str(CPUS)) for i in range(NODES))
    start_schedulers(sandbox, tenants, with_hostfit)

    def submit(tenant: Tenant) -> None:
        tenant.vcluster.lag = LAG
        tenant.create_all(pod(f"job-{i}", cpu="1") for i in range(SLOTS))

    with ThreadPoolExecutor() as pool:
        list(pool.map(submit, tenants))
    sandbox.wait_scheduled()
    return observe(sandbox, room_for=SLOTS)


CASE = Case(
    "Two tenants race",
    f"Two tenants submit {SLOTS} pods each for {SLOTS} slots, and bound pods reach the host {LAG} s late. "
    "No cache is fresh enough for that, so hostfit holds the room as it binds each pod.",
    play,
)
