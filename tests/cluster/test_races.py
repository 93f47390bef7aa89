"""Promise 1 with real schedulers: two tenants ask for twice the room that there is."""

import threading

import pytest

from hostfit.sandbox import QUICK, node, pod, stays, wait_until

SLOTS = 100
SCARCE = {
    "cpu": ([node(f"n{i}", cpu="10") for i in range(10)], {"cpu": "1"}),
    "gpus": ([node(f"n{i}", gpus=10) for i in range(10)], {"gpus": 1}),
    "a host port": ([node(f"n{i}") for i in range(SLOTS)], {"host_port": 8080}),
}


def bound(tenants):
    return sum(len(tenant.placements()) for tenant in tenants)


def start_race(sandbox, scarce):
    nodes, asks = SCARCE[scarce]
    tenants = list(sandbox.tenants.values())
    sandbox.add_nodes(nodes)
    hostfit = sandbox.serve(tenants=tenants, settings=QUICK | {"staleAfter": 30})
    bursts = []
    for tenant in tenants:
        tenant.vcluster.lag = 4
        hostfit.start_scheduler(tenant)
        pods = [pod(f"p{i}", **asks) for i in range(SLOTS)]
        bursts.append(threading.Thread(target=tenant.create_all, args=(pods,)))
    for burst in bursts:
        burst.start()
    return hostfit, tenants, bursts


def assert_exactly_full(sandbox, tenants, bursts):
    for burst in bursts:
        burst.join()
    wait_until(lambda: bound(tenants) >= SLOTS, "every slot is taken", show=lambda: bound(tenants))
    sandbox.settle()
    stays(lambda: bound(tenants) == SLOTS, "no more are bound", show=lambda: bound(tenants))
    assert len(sandbox.host.placements()) == SLOTS
    assert not sandbox.kubelet.refused


@pytest.mark.parametrize("scarce", SCARCE)
def test_two_tenants_racing_for_100_slots_bind_exactly_100(sandbox, scarce):
    _, tenants, bursts = start_race(sandbox, scarce)
    assert_exactly_full(sandbox, tenants, bursts)


def test_the_race_ends_the_same_when_hostfit_is_killed_in_the_middle(sandbox):
    hostfit, tenants, bursts = start_race(sandbox, "cpu")
    # Nothing reaches the host until well after the restart, so only rebuilt holds can keep the count.
    for tenant in tenants:
        tenant.vcluster.pause()
    wait_until(
        lambda: 'outcome="bound"} 0.0' not in hostfit.get("/metrics")[1], "the first bind", interval=0.005
    )
    hostfit.kill()
    assert 0 < bound(tenants) < SLOTS
    hostfit.restart()
    wait_until(lambda: bound(tenants) >= SLOTS, "every slot is taken", show=lambda: bound(tenants))
    stays(lambda: bound(tenants) == SLOTS, "no more are bound", seconds=2, show=lambda: bound(tenants))
    for tenant in tenants:
        tenant.vcluster.resume()
    assert_exactly_full(sandbox, tenants, bursts)
