"""A node's return, and moves that meet a restart or a handover, or never finish."""

import contextlib
import threading
import time

from hostfit.sandbox import QUICK, node, objects, pod, replica_set, taint, wait_until
from hostfit.sandbox.client import Unreachable
from tests.failover import LONG_LEASE
from tests.rebalancing import PREFERS_HOME, Rig, is_ready, policy

STEADY_FOR = 2


def report(host, ready, boot):
    status = {"conditions": [{"type": "Ready", "status": str(ready)}], "nodeInfo": {"bootID": boot}}
    host.patch("nodes", "home", {"status": status}, subresource="status")


def start_daemon(host, daemon_set, name):
    item = pod(f"agent-{name}", node=name, namespace="kube-system")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": True}
    item["metadata"]["ownerReferences"] = [owner | {"uid": daemon_set["metadata"]["uid"]}]
    host.create(item)


def test_four_pods_return_after_four_evictions_behind_the_gates_and_within_their_budget(
    sandbox, host, tenant
):
    sandbox.add_nodes([node("home", unschedulable=True), node("away")])
    agent = replica_set("agent", 1, namespace="kube-system") | {"kind": "DaemonSet"}
    del agent["spec"]["replicas"]
    agent = host.create(agent)
    gates = {"daemonSets": ["kube-system/agent"], "steadyFor": STEADY_FOR}
    rig = Rig(sandbox, tenant, settings={"rebalance": {"gates": gates}})
    rig.run(replica_set("web", 4, cpu="1", affinity=PREFERS_HOME), away=4)
    tenant.create(objects.disruption_budget("web", maxUnavailable=1))
    sandbox.kubelet.start_delay = 0.3

    ready, counts, evicted_at = {each["metadata"]["uid"] for each in rig.pods("web")}, [], []

    def observe(watch):
        for _, item in watch:
            if "deletionTimestamp" in item["metadata"]:
                evicted_at.append(time.monotonic())
            (ready.add if is_ready(item) else ready.discard)(item["metadata"]["uid"])
            counts.append(len(ready))

    with tenant.watch("pods") as watch:
        threading.Thread(target=lambda: _until_closed(observe, watch), daemon=True).start()
        report(host, True, "boot-2")
        rig.set_node("home", unschedulable=False)
        rig.says("not yet steady since their return")
        rig.keeps("web", replaced=0, seconds=STEADY_FOR + 0.5)
        assert "DaemonSet kube-system/agent is not ready on it" in rig.hostfit.logs()

        report(host, False, "boot-2")
        start_daemon(host, agent, "home")
        for _ in range(4):
            report(host, False, "boot-2")
            last_flap = time.monotonic()
            report(host, True, "boot-2")
            time.sleep(STEADY_FOR / 3)
        rig.reaches("web", home=4)
        rig.says("moved from away", times=4)
    assert evicted_at[0] - last_flap >= STEADY_FOR
    assert min(counts) == 3
    assert rig.evictions() == 4


def _until_closed(observe, watch):
    with contextlib.suppress(Unreachable):
        observe(watch)


def first_verdict(hostfit, rival):
    """What a new leader says to the other tenant's bind on "new", as soon as it says anything."""

    def verdict():
        error = hostfit.bind(rival, "new", "b") if hostfit.is_ready() else "hostfit is starting"
        return None if "hostfit" in error else [error]

    return wait_until(verdict, "binds open", timeout=60, interval=0.005)[0]


def test_a_restart_in_mid_move_keeps_the_hold_and_exceeds_no_limit(sandbox, tenant, neighbour):
    sandbox.add_nodes([node("old", cpu="6")])
    settings = QUICK | {"staleAfter": 30, "rebalance": {"inFlight": {"perNode": 1}}}
    rig = Rig(sandbox, tenant, policy(maxNoOfPodsToEvictTotal=2), settings, tenants=[tenant, neighbour])
    rig.run(replica_set("web", 6, cpu="1"), old=6)
    sandbox.add_nodes([node("new")])
    rig.scheduler.freeze()
    rig.set_node("old", taints=[taint("retired")])
    wait_until(lambda: rig.replaced("web") == 1, "a pod is evicted", show=rig.state)

    rival = neighbour.create(pod("rival", cpu="4"))
    rig.hostfit.restart(wait=False)
    assert "Insufficient cpu" in first_verdict(rig.hostfit, rival)
    rig.keeps("web", replaced=1, seconds=2)
    rig.scheduler.thaw()
    rig.reaches("web", old=4, new=2)
    rig.says("maxNoOfPodsToEvictTotal allows 2 evictions in 120 s", times=4)
    assert rig.count("hostfit_moves_total", "completed") == 2

    rig.hostfit.restart()
    rig.says("maxNoOfPodsToEvictTotal allows 2 evictions in 120 s", times=8)
    assert rig.where("web") == {"old": 4, "new": 2}


def test_a_standby_that_takes_over_in_mid_move_keeps_the_hold_and_exceeds_no_limit(
    sandbox, tenant, neighbour
):
    sandbox.add_nodes([node("old", cpu="6")])
    settings, tenants = LONG_LEASE | {"rebalance": {"inFlight": {"perNode": 1}}}, [tenant, neighbour]
    rig = Rig(sandbox, tenant, policy(maxNoOfPodsToEvictTotal=2), settings, tenants=tenants, standby=True)
    rig.run(replica_set("web", 6, cpu="1"), old=6)
    sandbox.add_nodes([node("new")])
    rig.scheduler.freeze()
    rig.set_node("old", taints=[taint("retired")])
    wait_until(lambda: rig.replaced("web") == 1, "a pod is evicted", show=rig.state)
    assert rig.evictions() == 0

    rival = neighbour.create(pod("rival", cpu="4"))
    assert rig.leader.stop() == 0
    assert "Insufficient cpu" in first_verdict(rig.hostfit, rival)
    wait_until(lambda: rig.count("hostfit_rebalance_waiting_pods") == 5, "the others wait", show=rig.state)
    assert (rig.replaced("web"), rig.count("hostfit_moves_in_flight")) == (1, 1)
    rig.scheduler.thaw()
    rig.reaches("web", old=4, new=2)
    rig.says("maxNoOfPodsToEvictTotal allows 2 evictions in 120 s", times=4)
    rig.says("moved from old", times=2)
    assert (rig.evictions(), rig.count("hostfit_moves_total", "completed")) == (1, 2)


def test_a_move_that_never_finishes_frees_its_room_and_rests_its_workload(sandbox, tenant, neighbour):
    sandbox.add_nodes([node("old")])
    rig = Rig(sandbox, tenant, settings={"rebalance": {"moveTimeout": 3}}, tenants=[tenant, neighbour])
    rig.run(replica_set("web", 3, cpu="1"), old=3)
    sandbox.add_nodes([node("new")])
    rig.scheduler.freeze()
    rig.set_node("old", taints=[taint("retired")])
    rig.says("no replacement was Ready in time")
    rig.says("its workload rests", times=2)
    assert rig.hostfit.bind(neighbour.create(pod("rival", cpu="4")), "new", "b") == ""
    assert (rig.replaced("web"), rig.count("hostfit_moves_in_flight")) == (1, 0)
