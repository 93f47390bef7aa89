"""Calls that reach a standby, and Bindings that outlive their leader."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import orjson

from hostfit.sandbox import QUICK, node, objects, pod, stays, wait_until
from hostfit.sandbox.replicas import lease_holder
from tests.failover import LONG_LEASE


def leader_and_standby(sandbox, tenants):
    return [sandbox.serve(tenants=tenants, settings=LONG_LEASE) for _ in range(2)]


def count(metrics, series):
    return sum(float(value) for value in re.findall(rf"^{series}.* (\S+)$", metrics, re.MULTILINE))


def holds(replica):
    nodes = orjson.loads(replica.get("/operator/status")[1])["nodes"]
    return [(hold["pod"], hold["kind"]) for each in nodes for hold in each["holds"]]


def test_pods_are_woken_and_preempt_through_a_standby_and_stay_parked_across_a_handover(
    sandbox, host, tenant
):
    sandbox.add_nodes([node("n0", cpu="2")])
    # vcluster hides nothing for pods that are still pulling, so only hostfit turns the tenant's pods away.
    sandbox.run_on_host([pod(f"hog{n}", cpu="1", node="n0", pulling=True) for n in range(2)])
    leader, standby = leader_and_standby(sandbox, [tenant])
    standby.start_scheduler(tenant)

    tenant.create(pod("low", cpu="1"))
    wait_until(lambda: count(leader.get("/metrics")[1], "hostfit_refusals_total") and not tenant.undecided())
    host.delete("pods", "hog0", grace=0)
    wait_until(lambda: tenant.placements() == {"low": "n0"}, "low is woken", show=tenant.placements)

    # A pod that runs makes the node look full to the tenant's own scheduler, which then preempts.
    sandbox.settle()
    host.patch("pods", "hog1", {"metadata": {"annotations": {objects.PULLING: None}}})
    sandbox.settle()
    tenant.create(objects.priority_class("high", 1000))
    tenant.create(pod("urgent", cpu="1", priorityClassName="high"))
    wait_until(lambda: tenant.placements() == {"urgent": "n0"}, "urgent preempts low", show=tenant.placements)

    for series in ("hostfit_nudges_total", "hostfit_preemptions_total", "hostfit_binds_total"):
        assert count(leader.get("/metrics")[1], series) > 0 == count(standby.get("/metrics")[1], series)

    sandbox.add_nodes([node("n1", cpu="1", taints=[objects.taint("spare")])])
    sandbox.run_on_host([pod("hog2", cpu="1", node="n1", pulling=True)])
    tenant.create(pod("late", cpu="1", tolerations=[{"operator": "Exists"}]))
    wait_until(lambda: not tenant.undecided(), "late is parked")
    assert leader.stop() == 0
    wait_until(
        lambda: count(standby.get("/metrics")[1], "hostfit_refusals_total"), "the new leader knows of it"
    )
    host.delete("pods", "hog2", grace=0)
    wait_until(lambda: tenant.placements().get("late") == "n1", "late is woken", show=tenant.placements)
    sandbox.settle()
    assert not sandbox.kubelet.refused


def test_no_call_through_a_standby_fails_while_the_leader_stops(sandbox, tenant):
    sandbox.add_nodes([node("n0")])
    leader, standby = leader_and_standby(sandbox, [tenant])
    stopped, errors = threading.Event(), []

    def keep_binding(pods):
        # Without a pause, so that some call meets the gap. A bind may be repeated.
        for each in itertools.cycle(pods[1:]):
            errors.append(standby.bind(each, "n0", "a"))
            if stopped.is_set():
                break
        errors.extend(standby.bind(each, "n0", "a") for each in pods)

    tenant.vcluster.pause()
    pods = tenant.create_all(pod(f"p{n}") for n in range(100))
    with ThreadPoolExecutor(4) as pool:
        workers = pool.map(keep_binding, [pods[n::4] for n in range(4)])
        try:
            wait_until(lambda: errors, interval=0.005)
            assert leader.stop() == 0
        finally:
            stopped.set()
        list(workers)
    assert set(errors) == {""} and len(tenant.placements()) == len(holds(standby)) == 100


def test_a_binding_that_is_held_back_until_after_the_takeover_is_void(sandbox, host, tenant, neighbour):
    sandbox.add_nodes([node("n0", cpu="1")])
    # Watches that last, so that none of them takes the idle connection that the Binding needs.
    settings, links = QUICK | {"staleAfter": 600}, {}
    for link in (tenant.proxy(), tenant.proxy()):
        links[sandbox.serve(tenants={"a": link.kubeconfig, "b": neighbour.kubeconfig}, settings=settings)] = (
            link
        )
    old = wait_until(lambda: lease_holder(host, list(links)))
    (new,) = links.keys() - {old}
    warm_up = tenant.create(pod("warm-up"))
    wait_until(lambda: old.bind(warm_up, "n0", "a") == "", "a connection to the tenant is open")
    sandbox.settle()
    first, rival = tenant.create(pod("first", cpu="1")), neighbour.create(pod("rival", cpu="1"))
    assert old.filter(first, ["n0"], "a")["NodeNames"] == ["n0"]

    def conflicts():
        return count(
            tenant.request("GET", "/metrics"), 'apiserver_request_total{code="409".*subresource="binding"'
        )

    before = conflicts()
    with ThreadPoolExecutor(1) as pool:
        links[old].stall()
        held = pool.submit(old.bind, first, "n0", "a")
        wait_until(lambda: "binding" in dict(holds(old)).values(), "the Binding is on its way")
        assert old.is_ready()
        old.freeze()
        wait_until(lambda: lease_holder(host, [new]), "the standby takes over")
        wait_until(lambda: new.bind(rival, "n0", "b") == "", "the new leader gives the room away")
        links[old].resume()
        wait_until(lambda: conflicts() > before or "first" in tenant.placements(), "the Binding arrives")
        old.thaw()
        assert held.result()
    assert "no longer fits" in old.bind(first, "n0", "a")
    stays(lambda: "first" not in tenant.placements(), "first is not bound")
    sandbox.settle()
    assert neighbour.placements() == {"rival": "n0"} and not sandbox.kubelet.refused


def test_a_leader_notices_at_once_when_its_lease_is_given_away_or_deleted(sandbox, host, tenant):
    sandbox.add_nodes([node("n0")])
    # It renews too rarely to find out by writing.
    server = sandbox.serve(
        tenants=[tenant], settings={"lease": {"duration": 600, "renewDeadline": 300, "retry": 200}}
    )
    host.patch("leases", "hostfit", {"spec": {"holderIdentity": "someone-else"}})
    wait_until(lambda: "no longer leading" in server.logs(), "it steps down")
    host.patch("leases", "hostfit", {"spec": {"holderIdentity": ""}})
    web = tenant.create(pod("web"))
    wait_until(lambda: server.bind(web, "n0", "a") == "", "it leads again")
    host.delete("leases", "hostfit")
    wait_until(lambda: lease_holder(host, [server]), "the Lease is back")
