"""Triggers and moves from end to end, with the rounds run by hand."""

import asyncio

import msgspec
import pytest

from hostfit.sandbox import node
from rebalancer import engine
from rebalancer.holds import restore_holds
from rebalancer.journal import Record
from rebalancer.settings import AFFINITY, TAINTS
from rebalancer.store import BOOTS, MOVES
from syncer.accounts import HoldKind
from syncer.client import ApiError
from syncer.workloads.controllers import VIRTUAL_MACHINE
from syncer.workloads.pods import EVICT
from tests.rebalancer.stage import RETIRED, Stage, in_background, retiring, sample, until
from tests.rebalancing import PREFERS_HOME, policy

BUDGET = ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")
EVACUATION = ApiError(429, 'admission webhook denied the request: Eviction triggered evacuation of VMI "vm"')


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


@pytest.mark.parametrize("mishap", ["room", "other room", "taint", "size", "pod", "leadership", "view"])
async def test_the_decision_is_checked_again_just_before_the_eviction(mishap):
    stage, write = retiring(), None
    stage.change("web-0", eviction_cost=2**31 - 1)

    async def meanwhile(section, value):
        if mishap == "room":
            stage.host_pod("hog", cpu="4", node="new")
        elif mishap == "other room":
            stage.host_pod("hog", cpu="4", node="new")
            stage.node(node("spare"))
            stage.gates.advance(stage.now)
        elif mishap == "size":
            stage.resident("web-1", "old", "web", cpu="2")
        elif mishap == "pod":
            stage.remove("web-1")
        elif mishap == "view":
            stage.view_trouble = "hostfit has lost contact"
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
        await stage.tick()
        assert stage.told[-1] == ("Rebalanced", "target")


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


async def test_a_move_is_told_on_the_pod_and_then_on_its_replacement_and_is_counted():
    stage, series = retiring(), {"strategy": TAINTS, "outcome": "completed"}
    before = sample("hostfit_moves_total", **series), sample("hostfit_move_seconds_sum")
    async with stage.running():
        assert stage.told == [("NotRebalanced", "web-0"), ("Rebalancing", "web-1")]
        assert sample("hostfit_moves_in_flight") == sample("hostfit_rebalance_waiting_pods") == 1
        stage.replace("web-1", "web-2")
        await stage.tick(7)
        assert stage.told[2:] == [("Rebalanced", "web-2"), ("Rebalancing", "web-0")]
        assert sample("hostfit_moves_total", **series) == before[0] + 1
        assert sample("hostfit_move_seconds_sum") == before[1] + 7
        assert sample("hostfit_rebalance_waiting_pods") == 0


async def test_each_cause_to_stay_is_told_once_and_no_pod_is_told_without_end():
    stage, before = retiring(), sample("hostfit_moves_declined_total", reason="DisruptionBudget")
    stage.change("web-0", started="")
    stage.api.errors = [BUDGET] * 3 + [ApiError(403, f"denied {number}") for number in range(30)]
    async with stage.running():
        for _ in range(2):
            await stage.tick(60)
        assert len(stage.evicted) == 3 and stage.told == [("NotRebalanced", "web-1")]
        for _ in range(30):
            await stage.tick(60)
        assert len(stage.told) == 16
        assert sample("hostfit_moves_declined_total", reason="DisruptionBudget") == before + 1


async def test_the_room_is_held_while_a_move_is_stored_but_no_sibling_can_inherit_it_yet():
    stage, stored = retiring(), asyncio.Event()
    stage.state.write = lambda *_: stored.wait()
    async with stage.running():
        stage.resident("extra", "", "web")
        stage.book.inherit(stage.book.pods.items["extra"], "web")
        assert stage.held == ["new"] and "extra" not in stage.book.holds


async def test_the_last_room_on_a_node_is_enough_for_the_move_that_holds_it():
    stage = retiring()
    stage.node(node("new", cpu="1"))
    async with stage.running():
        assert stage.evicted == ["web-1"]


async def test_a_tenant_in_trouble_has_nothing_decided_until_it_is_over():
    stage = retiring()
    stage.view_trouble = "hostfit has lost contact"
    async with stage.running():
        assert not stage.state.sections
        stage.view_trouble = ""
        await stage.tick(1)
        assert stage.evicted == ["web-1"]


@pytest.mark.usefixtures("no_pauses")
@pytest.mark.parametrize("news", ["none", "terminating", "blind"])
async def test_a_refusal_after_an_unknown_outcome_ends_the_move_only_if_the_pod_is_seen_to_stand(news):
    stage = retiring()
    stage.change("web-0", started="")
    stage.api.errors, record = [ApiError(0, "no answer in time"), BUDGET], stage.api.call

    async def evict(*arguments, **options):
        if len(stage.evicted) == 1 and news == "terminating":
            stage.change("web-1", terminating=True, ready=False)
        elif len(stage.evicted) == 1 and news == "blind":
            stage.view_trouble = "hostfit has lost contact"
        await record(*arguments, **options)

    stage.api.call = evict
    async with stage.running():
        assert stage.held == ([] if news == "none" else ["new"])


async def test_every_step_of_a_move_reaches_the_stored_journal():
    stage = retiring()
    stage.change("web-0", started="")

    def stored(field):
        move = msgspec.json.decode(stage.state.sections[MOVES], type=Record).moves.get("web-1")
        return getattr(move, field, "ended")

    async with in_background(stage.store.run()), stage.running():
        await until(lambda: stored("evicted_at"))
        stage.remove("web-1")
        await until(lambda: stored("gone_at"))
        stage.resident("web-2", "", "web", created=30)
        stage.book.inherit(stage.book.pods.items["web-2"], "web")
        await until(lambda: stored("replacement") == "web-2")
        stage.resident("web-2", "new", "web", created=30)
        await until(lambda: stored("replacement") == "ended")


async def test_a_boot_that_a_leader_has_not_seen_through_is_gated_by_the_next():
    before, after = Stage(node("n")), Stage(node("n", boot_id="boot-2"))
    async with in_background(before.store.run()), before.running():
        await until(lambda: BOOTS in before.state.sections)
    after.state.sections = before.state.sections
    async with after.running():
        assert list(after.gates.closed) == ["n"]


@pytest.mark.parametrize(("is_known", "lasts"), [(True, 3900), (False, 300)])
async def test_the_move_of_a_tenant_that_is_not_served_runs_out(is_known, lasts):
    stage, series = retiring(), {"strategy": TAINTS, "outcome": "expired"}
    stage.begin("web-1").evicted_at, before = stage.now, sample("hostfit_moves_total", **series)
    if not is_known:
        stage.ledger.remove_tenant("a")
    await wait_out(stage, lasts - 50)
    assert stage.journal.record.moves and stage.held == ["new"] * is_known
    await stage.tick(50)
    assert not (stage.journal.record.moves or stage.held)
    assert sample("hostfit_moves_total", **series) == before + 1


async def test_a_tenant_that_leaves_takes_its_waiting_pods_along():
    stage = retiring()
    stage.host_pod("hog", cpu="4", node="new")
    async with stage.running():
        assert stage.engine.queue.wants
    assert not (stage.engine.queue.entries or stage.engine.queue.wants)
    stage.ledger.pods.put("hog", None)
    stage.change("web-0", ready=False)
    await stage.tick()
    assert not (stage.engine.queue.entries or stage.held)


async def test_the_loop_rests_while_the_host_is_silent_and_is_woken_by_room(monkeypatch):
    monkeypatch.setattr(engine, "_LONGEST_MERGE", 0.001)
    monkeypatch.setattr(engine, "_IDLE_SECONDS", 3600)
    stage, seen = Stage(node("old", taints=RETIRED), node("new"), node("back", cpu="0")), []
    stage.host_pod("hog", cpu="4", node="new")

    def host_answers():
        seen.append((bool(stage.engine.queue.wants), stage.gates.next_opening))
        return len(seen) > 2

    async with stage.running():
        stage.node(node("back", cpu="0", boot_id="boot-2"))
        await stage.tick()
        stage.workload("web", ["old"] * 2)
        async with in_background(stage.engine.run(host_answers)):
            await until(lambda: len(stage.told) == 2)
            assert seen[:3] == [(False, stage.now + 10), (False, None), (False, None)]
            stage.ledger.pods.put("hog", None)
            await until(lambda: stage.evicted)


async def test_a_pod_that_has_gone_keeps_its_attachment_promised_until_its_move_ends():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.view.attach_limits.put("new", {"ebs": 1})
    for name in ("one", "two"):
        stage.workload(
            name, ["old"], annotations={EVICT: ""}, volumes=stage.volume(name, csi={"driver": "ebs"})
        )
    async with stage.running():
        stage.remove("two-0")
        await stage.tick(60)
        assert stage.evicted == ["two-0"]
        stage.controller("two", 0)
        await stage.tick()
        await stage.tick(60)
        assert stage.evicted == ["two-0", "one-0"] and list(stage.scene.departed) == ["one-0"]


async def test_a_sibling_that_came_while_the_move_was_stored_is_not_its_replacement():
    stage, stored = retiring(), asyncio.Event()
    stage.state.write = lambda *_: stored.wait()
    async with stage.running():
        stage.controller("web", 3)
        stage.resident("web-2", "new", "web", created=10)
        stored.set()
        await stage.tick()
        [move] = stage.journal.record.moves.values()
        assert (stage.evicted, move.replacement, stage.held) == (["web-1"], "", ["new"])
