"""Promise 1 with real schedulers: two tenants ask for twice the room that there is."""

import threading

import pytest

from hostfit.sandbox import QUICK, node, pod, stays, wait_until
from tests.failover import FIRST_WAVE, SLOTS

SCARCE = {
    "cpu": ([node(f"n{i}", cpu="10") for i in range(10)], {"cpu": "1"}),
    "gpus": ([node(f"n{i}", gpus=10) for i in range(10)], {"gpus": 1}),
    "a host port": ([node(f"n{i}") for i in range(SLOTS)], {"host_port": 8080}),
}


def bound(tenants):
    return sum(len(tenant.placements()) for tenant in tenants)


def wait_until_full(tenants):
    wait_until(
        lambda: bound(tenants) >= SLOTS, "every slot is taken", timeout=90, show=lambda: bound(tenants)
    )


def start_race(sandbox, scarce, numbers=range(SLOTS)):
    nodes, asks = SCARCE[scarce]
    tenants = list(sandbox.tenants.values())
    sandbox.add_nodes(nodes)
    hostfit = sandbox.serve(tenants=tenants, settings=QUICK | {"staleAfter": 30})
    bursts = []
    for tenant in tenants:
        tenant.vcluster.lag = 4
        hostfit.start_scheduler(tenant)
        pods = [pod(f"p{i}", **asks) for i in numbers]
        bursts.append(threading.Thread(target=tenant.create_all, args=(pods,)))
    for burst in bursts:
        burst.start()
    return hostfit, tenants, bursts


def assert_exactly_full(sandbox, tenants, bursts):
    for burst in bursts:
        burst.join()
    wait_until_full(tenants)
    sandbox.settle()
    stays(lambda: bound(tenants) == SLOTS, "no more are bound", show=lambda: bound(tenants))
    assert len(sandbox.host.placements()) == SLOTS
    assert not sandbox.kubelet.refused


@pytest.mark.parametrize("scarce", SCARCE)
def test_two_tenants_racing_for_100_slots_bind_exactly_100(sandbox, scarce):
    _, tenants, bursts = start_race(sandbox, scarce)
    assert_exactly_full(sandbox, tenants, bursts)


def test_the_race_ends_the_same_when_hostfit_is_killed_in_the_middle(sandbox):
    hostfit, tenants, bursts = start_race(sandbox, "cpu", range(FIRST_WAVE))
    # Nothing reaches the host until well after the restart, so only rebuilt holds can keep the count.
    for tenant in tenants:
        tenant.vcluster.pause()
    wait_until(lambda: bound(tenants), "the first bind", interval=0.005)
    hostfit.kill()
    assert 0 < bound(tenants) < SLOTS
    hostfit.restart(wait=False)
    for tenant in tenants:
        tenant.create_all(pod(f"p{i}", cpu="1") for i in range(FIRST_WAVE, SLOTS))
    wait_until_full(tenants)
    stays(lambda: bound(tenants) == SLOTS, "no more are bound", seconds=2, show=lambda: bound(tenants))
    for tenant in tenants:
        tenant.vcluster.resume()
    assert_exactly_full(sandbox, tenants, bursts)
