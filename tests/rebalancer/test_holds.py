import pytest
from msgspec import structs

from hostfit.sandbox import node
from rebalancer.holds import release_holds, restore_holds
from rebalancer.journal import Record
from syncer.accounts import HoldKind
from tests.rebalancer.stage import Stage, retiring


def stored_move():
    stage = retiring()
    move = stage.decide("web-1")
    stage.journal.begin(move)
    return stage, move


@pytest.mark.parametrize(
    ("replacement", "held"),
    [
        ({}, True),
        ({"node": "old", "status": {"startTime": "now"}}, False),
        ({"status": {"phase": "Failed"}}, False),
    ],
)
def test_a_new_leader_holds_the_room_for_a_replacement_that_is_still_pending(replacement, held):
    stage, move = stored_move()
    move.replacement = "web-2"
    stage.tenant_pod(stage.book, "web-2", cpu="1", **replacement)
    restore_holds(stage.book, stage.journal, stage.now)
    holds = [(hold.key, hold.node, hold.move) for hold in stage.book.holds.values()]
    assert holds == [("web-2", "new", "web-1")] * held


def test_a_tenant_gets_no_hold_for_another_tenants_move_or_preemption():
    stage, move = stored_move()
    move.origin = structs.replace(move.origin, tenant="b")
    stage.resident("urgent", "")
    stage.journal.record.preemptions["urgent"] = ("b", "new", stage.now)
    restore_holds(stage.book, stage.journal, stage.now)
    assert not stage.held


def test_a_new_leader_holds_a_hidden_preemptors_room_again_unless_its_time_is_up():
    stage = Stage(node("n"))
    for name in ("recent", "stale"):
        stage.resident(name, "")
    began = {"recent": stage.now - 299, "stale": stage.now - 300, "gone": stage.now}
    stage.journal.load(Record(preemptions={uid: ("a", "n", moment) for uid, moment in began.items()}))
    restore_holds(stage.book, stage.journal, stage.now)
    assert [(hold.key, hold.since) for hold in stage.book.holds.values()] == [("recent", began["recent"])]


def test_a_leader_whose_term_ends_frees_only_the_rebalancers_holds():
    stage = retiring()
    stage.begin("web-1")
    for name in ("hidden", "nominated"):
        stage.book.hold_for(stage.tenant_pod(stage.book, name), "new", HoldKind.NOMINATED)
    stage.journal.record.preemptions["hidden"] = ("a", "new", stage.now)
    release_holds(stage.book, stage.journal)
    assert list(stage.book.holds) == ["nominated"]
