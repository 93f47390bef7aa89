"""The race for 100 slots, with two replicas and a fault in the middle of it."""

from concurrent.futures import ThreadPoolExecutor

from hostfit.sandbox import QUICK, node, pod, stays, wait_until
from hostfit.sandbox.replicas import Replicas

SHORT_LEASE = QUICK | {"staleAfter": 15}
# This lease outlasts any test, so only a handover can move it.
LONG_LEASE = {"lease": {"duration": 600, "renewDeadline": 300, "retry": 0.3}}
SLOTS = 100
# Too few to fill the nodes, so that the fault comes before the last slot goes, however slow this test is.
FIRST_WAVE = 45


def race_through(sandbox, settings, fault):
    """`fault` is given the replicas, and a function that waits until every slot is taken."""
    tenants = list(sandbox.tenants.values())

    def bound():
        return sum(len(tenant.placements()) for tenant in tenants)

    def wait_until_full():
        wait_until(lambda: bound() >= SLOTS, "every slot is taken", timeout=90, interval=0.2, show=bound)

    def submit(numbers):
        return [
            pool.submit(tenant.create_all, [pod(f"p{n}", cpu="1") for n in numbers]) for tenant in tenants
        ]

    sandbox.add_nodes([node(f"n{i}", cpu="10") for i in range(10)])
    with Replicas(sandbox, settings) as replicas, ThreadPoolExecutor(3) as pool:
        replicas.start_schedulers()
        # Nothing reaches the host until the end, so only holds can keep the count.
        for tenant in tenants:
            tenant.vcluster.pause()
        bursts = submit(range(FIRST_WAVE))
        wait_until(lambda: bound() >= 5, "the burst is under way", interval=0.01)
        faulting = pool.submit(fault, replicas, wait_until_full)
        bursts += submit(range(FIRST_WAVE, SLOTS))
        faulting.result()
        for burst in bursts:
            burst.result()
        wait_until_full()
        stays(lambda: bound() == SLOTS, "no more are bound", seconds=2, show=bound)
        for tenant in tenants:
            tenant.vcluster.resume()
        sandbox.settle()
        assert (bound(), len(sandbox.host.placements()), len(sandbox.kubelet.refused)) == (SLOTS, SLOTS, 0)
        assert all(replica.running for replica in replicas.all) and "traceback" not in sandbox.logs()
