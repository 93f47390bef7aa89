"""The bind verb against real API servers, called as a scheduler would call it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hostfit.sandbox import QUICK, node, pod, stays, wait_until


@pytest.fixture
def two_slots(sandbox):
    sandbox.add_nodes([node("n0", cpu="1"), node("n1", cpu="1")])
    for tenant in sandbox.tenants.values():
        tenant.vcluster.pause()


def room(hostfit):
    return hostfit.filter(pod("probe", cpu="1"), ["n0", "n1"])["NodeNames"]


@pytest.mark.usefixtures("two_slots")
def test_binds_need_no_filter_call_are_idempotent_and_never_share_room(sandbox, tenant):
    hostfit = sandbox.serve(tenants=[tenant])
    pods = [tenant.create(pod(f"p{index}", cpu="1")) for index in range(8)]
    with ThreadPoolExecutor(16) as pool:
        errors = list(pool.map(lambda each: hostfit.bind(each, "n0", "a"), pods + pods))
    (winner,) = (each for each in pods if each["metadata"]["name"] in tenant.placements())
    assert sorted(errors) == ["", ""] + ["the pod no longer fits n0: Insufficient cpu on host"] * 14
    assert hostfit.bind(winner, "n0", "a") == ""
    assert "already bound" in hostfit.bind(winner, "n1", "a")
    assert room(hostfit) == ["n1"]

    tenant.delete("pods", winner["metadata"]["name"], grace=0)
    wait_until(lambda: room(hostfit) == ["n0", "n1"], "the hold ends with its pod")
    assert "not found" in hostfit.bind(winner, "n0", "a")

    tenant.create(pod(winner["metadata"]["name"], cpu="1"))
    assert "replaced" in hostfit.bind(winner, "n0", "a")
    tenant.create(pod("preset", cpu="1", node="n1"))
    wait_until(lambda: room(hostfit) == ["n0"], "a pod created with a node name holds its room")


@pytest.mark.usefixtures("two_slots")
def test_a_clear_refusal_drops_the_hold(sandbox, tenant):
    hostfit = sandbox.serve(tenants=[tenant])
    gated = tenant.create(pod("gated", cpu="1", schedulingGates=[{"name": "example.com/wait"}]))
    assert hostfit.bind(gated, "n0", "a")
    assert room(hostfit) == ["n0", "n1"]


@pytest.mark.usefixtures("two_slots")
def test_an_unknown_outcome_keeps_the_hold_until_the_tenant_tells(sandbox, tenant):
    proxy = tenant.proxy()
    hostfit = sandbox.serve(tenants={"a": proxy.kubeconfig})
    wanted = tenant.create(pod("p", cpu="1"))
    assert hostfit.filter(wanted, ["n0"], "a")["NodeNames"] == ["n0"]
    proxy.silence()
    assert "did not confirm" in hostfit.bind(wanted, "n0", "a")
    stays(lambda: room(hostfit) == ["n1"], "the room stays held")
    proxy.resume()
    proxy.cut()
    wait_until(lambda: room(hostfit) == ["n0", "n1"], "the hold is dropped")
    assert tenant.placements() == {}


@pytest.mark.usefixtures("two_slots")
def test_a_tenant_that_is_down_keeps_its_holds_and_delays_nobody(sandbox, tenant, neighbour):
    proxy = tenant.proxy()
    hostfit = sandbox.serve(
        tenants={"a": proxy.kubeconfig, "b": neighbour.kubeconfig},
        settings={"staleAfter": QUICK["staleAfter"]},
    )
    assert hostfit.bind(tenant.create(pod("held", cpu="1")), "n0", "a") == ""
    proxy.refuse()
    wait_until(lambda: "lost contact" in hostfit.filter(pod("p"), ["n1"], "a")["Error"], "its paths say so")
    assert hostfit.is_ready()
    theirs = neighbour.create(pod("theirs", cpu="1"))
    assert "no longer fits" in hostfit.bind(theirs, "n0", "b")
    assert hostfit.bind(theirs, "n1", "b") == ""

    hostfit.stop()
    hostfit.restart()
    assert "first sync" in hostfit.filter(pod("p"), ["n1"], "a")["Error"]
    assert hostfit.filter(pod("p", cpu="1"), ["n1"], "b")["FailedNodes"] == {"n1": "Insufficient cpu on host"}


@pytest.mark.usefixtures("two_slots")
def test_the_room_of_a_pod_that_is_deleted_before_it_is_copied_comes_back(sandbox, tenant):
    hostfit = sandbox.serve(tenants=[tenant])
    assert hostfit.bind(tenant.create(pod("p", cpu="1")), "n0", "a") == ""
    assert room(hostfit) == ["n1"]
    tenant.delete("pods", "p", grace=0)
    wait_until(lambda: room(hostfit) == ["n0", "n1"], "the hold is dropped")
