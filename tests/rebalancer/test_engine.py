"""Triggers and moves from end to end, with the rounds run by hand."""

import asyncio

import pytest

from hostfit.sandbox import node
from rebalancer import mover
from rebalancer.gateway import Result
from rebalancer.holds import restore_holds
from rebalancer.journal import Record
from rebalancer.planner import Planner
from rebalancer.settings import AFFINITY, TAINTS
from rebalancer.store import MOVES
from syncer.accounts import HoldKind
from syncer.client import ApiError
from syncer.workloads.controllers import VIRTUAL_MACHINE
from tests.rebalancer.stage import RETIRED, Stage
from tests.rebalancing import PREFERS_HOME, policy

BUDGET = ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")
EVACUATION = ApiError(429, 'admission webhook denied the request: Eviction triggered evacuation of VMI "vm"')


@pytest.fixture
def asked(monkeypatch):
    """Each pod and set of strategies that the planner has been asked about."""
    calls, complaints = [], Planner.complaints

    def recorded(self, scene, pod, strategies):
        calls.append((pod.name, set(strategies)))
        return complaints(self, scene, pod, strategies)

    monkeypatch.setattr(Planner, "complaints", recorded)
    return calls


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(mover, "_LOOK_SECONDS", 0)


def retiring(replicas=2, **options):
    stage = Stage(node("old", taints=RETIRED), node("new"), **options)
    stage.workload("web", ["old"] * replicas)
    return stage


async def test_a_change_reaches_only_its_strategy_and_the_pods_of_its_node(asked):
    stage = Stage(node("n0"), node("n1"))
    stage.workload("web", ["n0", "n1"], tolerations=[{"operator": "Exists"}])
    async with stage.running():
        for change, expected in (
            ({}, []),
            ({"cpu": "9"}, []),
            ({"taints": RETIRED}, [("web-0", {TAINTS})]),
            ({"taints": RETIRED, "labels": {"a": "b"}}, [("web-0", {AFFINITY})]),
        ):
            asked.clear()
            stage.node(node("n0", **change))
            await stage.tick()
            assert asked == expected


async def test_a_waiting_pod_is_woken_only_by_room_that_it_can_use(asked):
    stage = Stage(node("home"), node("away"), node("other"))
    stage.host_pod("hog", cpu="4", node="home")
    stage.workload("web", ["away"] * 2, affinity=PREFERS_HOME)
    async with stage.running():
        asked.clear()
        stage.host_pod("hog", cpu="3500m", node="home")
        stage.host_pod("brief", cpu="1", node="other")
        stage.ledger.pods.put("brief", None)
        await stage.tick(500)
        assert not asked
        stage.ledger.pods.put("hog", None)
        await stage.tick()
        assert len(stage.evicted) == 1


async def test_a_node_that_gains_the_preferred_label_draws_pods_from_elsewhere():
    stage = Stage(node("n0"), node("n1"))
    stage.workload("web", ["n0"] * 2, affinity=PREFERS_HOME)
    async with stage.running():
        stage.node(node("n1", labels={"kubernetes.io/hostname": "home"}))
        await stage.tick()
        assert [hold.node for hold in stage.book.holds.values()] == ["n1"]


async def test_a_taint_that_is_gone_before_the_round_and_a_node_that_is_down_move_nothing():
    stage = Stage(node("n0"), node("n1"))
    stage.workload("web", ["n0"] * 2)
    async with stage.running():
        stage.node(node("n0", taints=RETIRED))
        stage.node(node("n0"))
        await stage.tick()
        stage.node(node("n0", taints=RETIRED), ready=False)
        await stage.tick()
        assert not stage.evicted and not stage.engine.queue.entries


async def test_a_strategy_on_an_interval_ignores_events_but_not_a_nodes_return():
    stage = Stage(node("home"), node("away"), intervals={AFFINITY: 3600})
    stage.host_pod("hog", cpu="4", node="home")
    stage.workload("web", ["away"] * 2, affinity=PREFERS_HOME)
    async with stage.running():
        stage.ledger.pods.put("hog", None)
        stage.node(node("home", boot_id="boot-1", labels={"a": "b"}))
        await stage.tick(100)
        assert not stage.evicted
        stage.node(node("home", boot_id="boot-2"))
        await stage.tick()
        await stage.tick(10)
        assert len(stage.evicted) == 1


async def test_a_strategy_on_an_interval_runs_when_its_time_comes(monkeypatch):
    stage, sleep, timer = (
        Stage(node("old"), node("new"), intervals={TAINTS: 3600}),
        asyncio.sleep,
        asyncio.Queue(),
    )
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: timer.get() if seconds == 3600 else sleep(seconds))
    stage.workload("web", ["old"] * 2)
    async with stage.running():
        stage.node(node("old", taints=RETIRED))
        await stage.tick()
        assert not stage.evicted
        timer.put_nowait(None)
        await stage.tick()
        assert len(stage.evicted) == 1


async def test_a_move_is_held_and_stored_first_and_the_next_waits_until_its_replacement_is_ready():
    stage = retiring(document=policy(gracePeriodSeconds=7))
    async with stage.running():
        [eviction] = stage.api.evictions
        assert eviction["deleteOptions"] == {"preconditions": {"uid": "web-1"}, "gracePeriodSeconds": 7}
        assert list((await stage.state.fetch(MOVES, Record)).moves) == ["web-1"]
        assert stage.replace("web-1", "web-2", ready=False) == "new"
        await stage.tick()
        assert stage.evicted == list(stage.journal.record.moves) == ["web-1"]
        stage.change("web-2", ready=True)
        await stage.tick()
        assert stage.evicted == ["web-1", "web-0"]


async def test_a_move_that_cannot_be_stored_is_not_made():
    stage = retiring()
    stage.state.error = ApiError(403, "forbidden")
    async with stage.running():
        assert not stage.evicted and not stage.book.holds
        stage.state.error = None
        await stage.tick(1)
        assert len(stage.evicted) == 1


@pytest.mark.parametrize("mishap", ["room", "taint", "leadership"])
async def test_the_decision_is_checked_again_just_before_the_eviction(mishap):
    stage, write = retiring(), None

    async def meanwhile(section, value):
        if mishap == "room":
            stage.host_pod("hog", cpu="4", node="new")
        elif mishap == "taint":
            stage.node(node("old"))
        else:
            stage.trouble = "hostfit is electing a leader"
        await write(section, value)

    write, stage.state.write = stage.state.write, meanwhile
    async with stage.running():
        assert MOVES in stage.state.sections
        assert not stage.evicted and not stage.book.holds


async def test_a_429_frees_the_room_and_is_retried_with_back_off():
    stage = retiring()
    stage.change("web-0", eviction_cost=2**31 - 1)
    stage.api.errors = [BUDGET] * 3
    async with stage.running():
        calls = []
        for _ in range(6):
            await stage.tick(1)
            assert not stage.book.holds
            calls.append(len(stage.evicted))
        await stage.tick(1)
        assert (calls, len(stage.evicted), len(stage.book.holds)) == ([2, 2, 3, 3, 3, 3], 4, 1)


@pytest.mark.usefixtures("no_pauses")
async def test_an_eviction_of_unknown_outcome_keeps_its_room_and_its_place_in_the_limits():
    stage = retiring()
    stage.api.errors = [ApiError(0, "no answer in time")] * 1000
    async with stage.running():
        assert set(stage.evicted) == {"web-1"}
        assert stage.replace("web-1", "web-2") == "new"
        stage.api.errors.clear()
        await stage.tick()
        assert list(stage.journal.record.moves) == ["web-0"]


async def test_a_replacement_that_lands_elsewhere_rests_its_workload():
    stage = retiring()
    async with stage.running():
        stage.replace("web-1", "web-2", node="old")
        await stage.tick(59)
        assert (stage.evicted, stage.book.holds) == (["web-1"], {})
        await stage.tick(61)
        assert len(stage.evicted) == 2


async def test_a_workload_that_is_scaled_down_frees_the_room_at_once():
    stage = retiring()
    async with stage.running():
        stage.remove("web-1")
        stage.controller("web", 1)
        await stage.tick()
        assert not (stage.book.holds or stage.journal.record.moves or stage.journal.record.rests)


def virtual_machine():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.virtual_machine("LiveMigrate", True)
    stage.budget("vmi", allowed=0)
    return stage


async def test_kubevirts_evacuation_is_a_move_in_flight_until_the_old_pod_ends():
    stage = virtual_machine()
    stage.api.errors = [EVACUATION]
    async with stage.running():
        stage.resident("target", "", "vmi", VIRTUAL_MACHINE, created=30)
        stage.book.inherit(stage.book.pods.items["target"], "vmi")
        assert stage.book.holds["target"].node == "new"
        stage.resident("target", "new", "vmi", VIRTUAL_MACHINE, created=30)
        await stage.tick(100)
        assert list(stage.journal.record.moves) == stage.evicted == ["launcher"]
        stage.remove("launcher")
        await stage.tick()
        assert not (stage.journal.record.moves or stage.journal.record.rests)


async def test_a_vm_that_is_restarted_gets_the_room_as_a_new_instance():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.virtual_machine()
    async with stage.running():
        assert not stage.evicted
        stage.machine_owner({"runStrategy": "Always"})
        await stage.tick()
        stage.view.controllers[VIRTUAL_MACHINE].put("vmi", None)
        stage.controller("next", 1, VIRTUAL_MACHINE, owner="vm")
        await stage.tick()
        assert stage.replace("launcher", "target", of="next", kind=VIRTUAL_MACHINE) == "new"


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize("replacement", ["absent", "pending", "bound"])
async def test_a_new_leader_takes_up_a_move_wherever_it_stood(replacement):
    before, after = retiring(), retiring()
    async with before.running():
        after.state.sections = before.state.sections
    after.remove("web-1")
    if replacement != "absent":
        after.resident("web-2", "new" if replacement == "bound" else "", "web", ready=False, created=30)
    await after.store.load(term=1)
    restore_holds(after.book, after.journal, after.now)
    assert [(hold.node, hold.kind, hold.heir) for hold in after.book.holds.values()] == [
        ("new", HoldKind.MOVE, "web")
    ]
    async with after.running():
        assert not after.evicted
        assert after.free("new") == 3000
        after.resident("web-2", "new", "web", created=30)
        await after.tick()
        assert after.evicted == ["web-0"]


async def test_the_gateway_never_evicts_a_twin_or_for_a_replica_that_does_not_lead():
    stage = retiring()
    stage.tenant_pod(stage.book, "web-0-twin", node="old")
    assert (await stage.gateway.evict(stage.tenant, "web-0-twin", "move")).result is Result.REFUSED
    stage.trouble = "hostfit is electing a leader"
    assert (await stage.gateway.evict(stage.tenant, "web-0", "move")).result is Result.REFUSED
    assert not stage.evicted


def test_a_new_leader_holds_a_hidden_preemptors_room_again_unless_its_time_is_up():
    stage = Stage(node("n"))
    for name in ("recent", "stale"):
        stage.resident(name, "")
    began = {"recent": stage.now - 299, "stale": stage.now - 300, "gone": stage.now}
    stage.journal.load(Record(preemptions={uid: ("a", "n", moment) for uid, moment in began.items()}))
    restore_holds(stage.book, stage.journal, stage.now)
    assert [(hold.key, hold.since) for hold in stage.book.holds.values()] == [("recent", began["recent"])]


async def test_a_pod_whose_controller_changes_hands_in_mid_move_is_not_moved_twice():
    stage = virtual_machine()
    stage.api.errors = [EVACUATION] * 2
    async with stage.running():
        stage.virtual_machine("LiveMigrate", True, owner="another")
        stage.change("launcher", ready=False)
        await stage.tick()
        assert stage.evicted == ["launcher"]


@pytest.mark.usefixtures("no_pauses")
async def test_a_new_leader_evicts_no_pod_whose_room_is_about_to_be_freed():
    stage = retiring()
    stage.change("web-0", eviction_cost=2**31 - 1)
    stage.begin("web-1")
    stage.now += 299
    async with stage.running():
        assert not stage.evicted
        await stage.tick(1)
        [move] = stage.journal.record.moves.values()
        assert (stage.evicted, move.began) == (["web-1"], stage.now)


async def test_a_late_eviction_counts_against_the_policys_limit_for_a_whole_period():
    stage = retiring(document=policy(maxNoOfPodsToEvictTotal=1))
    stage.begin("web-1")
    stage.now += 100
    async with stage.running():
        stage.replace("web-1", "web-2")
        await stage.tick()
        await stage.tick(119)
        assert stage.evicted == ["web-1"]
        await stage.tick(1)
        assert stage.evicted == ["web-1", "web-0"]


async def test_a_protected_pod_is_looked_at_again_for_its_namespace_but_not_for_each_bind(asked):
    stage = retiring(document=policy({"namespaceLabelSelector": {"matchLabels": {"moves": "yes"}}}))
    async with stage.running():
        asked.clear()
        stage.resident("stranger", "new")
        await stage.tick()
        assert [name for name, _ in asked] == ["stranger"]
        stage.view.namespace_labels.put("default", {"moves": "yes"})
        await stage.tick()
        assert len(stage.evicted) == 1


def slow_to_end():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.workload("db", ["new", "old"], "StatefulSet", terminationGracePeriodSeconds=1800)
    return stage


async def wait_out(stage, seconds):
    for _ in range(seconds // 50):
        await stage.tick(50)
        stage.book.expire()


@pytest.mark.usefixtures("no_pauses")
async def test_the_room_is_held_for_as_long_as_the_pod_takes_to_end_and_then_for_the_timeout():
    stage = slow_to_end()
    async with stage.running():
        stage.change("db-1", terminating=True, ready=False)
        await wait_out(stage, 1800)
        stage.remove("db-1")
        await stage.tick()
        await wait_out(stage, 250)
        assert [hold.node for hold in stage.book.holds.values()] == ["new"]
        await stage.tick(50)
        assert not stage.book.holds and list(stage.journal.record.rests) == ["db"]


@pytest.mark.usefixtures("no_pauses")
async def test_a_pod_that_never_ends_does_not_keep_the_room_for_ever():
    stage = slow_to_end()
    async with stage.running():
        stage.change("db-1", terminating=True, ready=False)
        await wait_out(stage, 3600 + 250)
        assert stage.book.holds
        await stage.tick(50)
        assert not (stage.book.holds or stage.journal.record.moves)


@pytest.mark.parametrize(("ended", "held"), [(False, ["new"]), (True, [])])
async def test_a_new_leader_holds_the_room_for_a_pod_that_is_still_ending(ended, held):
    before, after = slow_to_end(), slow_to_end()
    async with before.running():
        if ended:
            before.remove("db-1")
        await before.tick()
        await before.store.save()
    after.state.sections = before.state.sections
    await after.store.load(term=1)
    restore_holds(after.book, after.journal, after.now + 1000)
    assert [hold.node for hold in after.book.holds.values()] == held
