"""Which pod is a move's replacement, and how the move ended."""

import pytest

from hostfit.sandbox import node
from rebalancer.progress import Outcome, follow
from syncer.workloads.controllers import VIRTUAL_MACHINE
from tests.rebalancer.stage import RETIRED, Stage, retiring


def evicted(kind="ReplicaSet"):
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.workload("web", ["old"] * 2, kind)
    move = stage.begin("web-1")
    stage.change("web-1", terminating=True, ready=False)
    return stage, move


def outcome(stage, move):
    return follow(stage.scene, move, list(stage.journal.record.moves.values()))


@pytest.mark.parametrize(("place", "expected"), [("new", Outcome.COMPLETED), ("old", Outcome.MISSED)])
@pytest.mark.parametrize("created", [0, 30])
def test_a_new_pod_that_was_bound_without_the_hold_is_the_replacement(place, expected, created):
    stage, move = evicted()
    assert (outcome(stage, move), move.replacement) == (None, "")
    stage.resident("web-2", place, "web", created=created)
    assert (outcome(stage, move), stage.held) == (expected, [])


@pytest.mark.parametrize(
    ("kind", "fate", "place", "expected"),
    [
        ("ReplicaSet", {"terminating": True}, "new", Outcome.FAILED),
        ("ReplicaSet", {"status": {"phase": "Failed"}}, "new", Outcome.FAILED),
        ("Job", {"status": {"phase": "Succeeded"}}, "new", Outcome.COMPLETED),
        ("Job", {"status": {"phase": "Succeeded"}}, "old", Outcome.FAILED),
        ("Job", {}, "new", None),
    ],
)
def test_a_replacement_that_ends_before_it_is_ready(kind, fate, place, expected):
    stage, move = evicted(kind)
    move.replacement = "web-2"
    stage.tenant_pod(stage.book, "web-2", node=place, **fate)
    assert outcome(stage, move) is expected


def test_a_replacement_has_failed_only_when_no_watch_and_no_hold_knows_of_it():
    stage, move = evicted()
    stage.book.inherit(stage.applicant("web-2", stage.book).pod, "web")
    assert (outcome(stage, move), move.held(stage.book).key) == (None, "web-2")
    stage.resident("web-2", "", "web")
    stage.book.pods.put("web-2", None)
    assert outcome(stage, move) is None
    stage.view.pods.put("web-2", None)
    assert outcome(stage, move) is Outcome.FAILED


def test_a_move_is_over_when_its_controller_is():
    stage, move = evicted()
    stage.controller("web", 0)
    assert outcome(stage, move) is Outcome.OBSOLETE


def test_a_stateful_sets_replacement_has_the_old_pods_name():
    stage, move = evicted("StatefulSet")
    stage.controller("web", 3, "StatefulSet")
    stage.resident("web-2", "new", "web", "StatefulSet", created=30)
    assert (outcome(stage, move), stage.held) == (None, ["new"])


@pytest.mark.parametrize("spare", [[], [node("spare")]])
def test_two_moves_do_not_take_the_same_pod_for_their_replacement(spare):
    stage = retiring(4)
    for each in spare:
        stage.node(each)
    first, second = stage.begin("web-0"), stage.begin("web-1")
    stage.resident("web-4", second.target, "web", created=30, ready=False)
    for move in (first, second):
        outcome(stage, move)
    assert [first.replacement, second.replacement] == (["", "web-4"] if spare else ["web-4", ""])


async def test_the_replacement_of_a_move_that_has_ended_is_not_taken_by_the_next():
    stage = retiring(4)
    for name in ("web-0", "web-1"):
        stage.change(name, started="")
    async with stage.running():
        stage.remove("web-2")
        stage.replace("web-3", "web-4")
        await stage.tick()
        stage.change("web-0", ready=False)
        await stage.tick()
        assert len(stage.journal.record.moves) == len(stage.held) == 1


async def test_a_failure_is_a_warning_and_a_move_that_is_no_longer_needed_is_not():
    stage = retiring(4)
    for name in ("web-0", "web-1"):
        stage.change(name, started="")
    async with stage.running():
        stage.replace("web-3", "web-4", node="old")
        await stage.tick()
        stage.remove("web-2")
        stage.controller("web", 3)
        await stage.tick()
    kinds = {each["reason"]: each["type"] for each in stage.api.events}
    assert (kinds["RebalanceFailed"], kinds["RebalanceEnded"]) == ("Warning", "Normal")


def test_a_restarted_vm_is_waited_for_and_no_running_sibling_is_taken_for_it():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.virtual_machine()
    stage.machine_owner({}, "VirtualMachineInstanceReplicaSet")
    stage.controller("sibling", 1, VIRTUAL_MACHINE, owner="vm")
    stage.resident("other", "new", "sibling", VIRTUAL_MACHINE)
    move = stage.begin("launcher")
    stage.change("launcher", terminating=True, ready=False)
    assert (outcome(stage, move), move.heir) == (None, "vmi")
    stage.controller("next", 1, VIRTUAL_MACHINE, owner="vm")
    assert (outcome(stage, move), move.heir) == (None, "next")
    stage.controller("next", 0, VIRTUAL_MACHINE, owner="vm")
    stage.controller("vmi", 0, VIRTUAL_MACHINE, owner="vm")
    assert outcome(stage, move) is None
