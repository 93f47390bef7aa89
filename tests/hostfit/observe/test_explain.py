import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostfit.observe.explain import RULED_OUT, _why_unasked, node_verdicts, quota_lines
from hostfit.observe.reports import QuotaLine, Shortfall
from hostfit.observe.status import node_reports
from hostfit.sandbox import node, pod, taint
from syncer.accounts import HoldKind
from syncer.facts import RebootLevel, RebootState
from syncer.host_rules import Registration
from syncer.taints import Taint
from tests.world import World, seeded


async def reasons(world, applicant, book=None, candidates=None):
    return {each.name: each.reasons for each in await node_verdicts(world.fit, applicant, book, candidates)}


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.sampled_from(RebootLevel), st.booleans()), min_size=1, max_size=6
    ),
    st.integers(1, 4),
    st.sampled_from(["off", "prefer", "strict"]),
)
def test_explain_passes_exactly_the_nodes_that_filter_passes(nodes, cpu, avoidance):
    world = World()
    for index, (used, level, cordoned) in enumerate(nodes):
        world.put_node(node(f"n{index}", cpu="4", unschedulable=cordoned))
        world.host_pod(f"p{index}", cpu=str(used), node=f"n{index}")
        world.ledger.set_reboot(f"n{index}", RebootState(level))
    asks = {"cpu": str(cpu), "annotations": {"hostfit.io/reboot-avoidance": avoidance}}
    found = asyncio.run(reasons(world, world.applicant(**asks)))
    reply = world.filter(pod("new", **asks))
    assert [name for name, why in found.items() if not why] == reply["NodeNames"]
    refused = reply["FailedNodes"] | reply["FailedAndUnresolvableNodes"]
    assert {name: why[0].reason for name, why in found.items() if why} == refused


async def test_a_waiting_node_fits_when_the_scheduler_has_ruled_out_the_clean_one():
    world = World(node("clean"), node("waits"))
    world.ledger.set_reboot("waits", RebootState(RebootLevel.WAITING, "kured"))
    assert (await reasons(world, world.applicant()))["waits"][0].detail == "waiting, says kured"
    found = await reasons(world, world.applicant(), candidates={"waits"})
    assert ([each.reason for each in found["clean"]], found["waits"]) == ([RULED_OUT], [])


async def test_room_held_for_the_pod_itself_is_not_shown_against_it():
    world = World(node("n", cpu="4"))
    book = world.ledger.add_tenant("a", Registration("a"))
    world.quota("a", {"cpu": "10", "limits.memory": "1Gi"})
    world.host_pod("victim", cpu="2", node="n")
    book.hold_for(world.tenant_pod(book, "other", cpu="1"), "n", HoldKind.BINDING)
    book.hold_for(world.tenant_pod(book, "new", cpu="3"), "n", HoldKind.NOMINATED)
    applicant = world.applicant("new", book, cpu="3")
    assert (await reasons(world, applicant, book))["n"][0].shortfall == Shortfall(
        "cpu", 3000, 4000, 2000, 1000
    )
    assert quota_lines(applicant, book) == [QuotaLine("quota", "cpu", 3000, 1000, 10000)]


async def test_only_the_taints_that_bar_the_pod_are_named():
    taints = [taint("bars"), taint("soft", "PreferNoSchedule"), taint("hidden"), taint("tolerated")]
    world = World(node("n", taints=taints))
    book = world.ledger.add_tenant("a")
    book.hidden_taints.put("n", frozenset({Taint("hidden", "", "NoSchedule")}))
    applicant = world.applicant(book=book, tolerations=[{"key": "tolerated", "operator": "Exists"}])
    assert [each.detail for each in (await reasons(world, applicant, book))["n"]] == ["bars:NoSchedule"]


@pytest.mark.parametrize("question", ["status", "explain"])
async def test_other_work_gets_turns_during_a_long_answer_and_may_remove_nodes(question):
    world = World(*(node(f"n{index:03}") for index in range(400)))

    async def status():
        return [each async for each in node_reports(world.ledger)]

    work = status() if question == "status" else reasons(world, world.applicant())
    answer = asyncio.create_task(work)
    await asyncio.sleep(0)
    assert not answer.done()
    world.ledger.nodes.put("n399", None)
    found = await answer
    assert len(found) == 399 if question == "status" else "not found" in found["n399"][0].reason


@pytest.mark.parametrize(
    ("scheduled", "is_parked", "words"),
    [
        ({}, False, "mine, has not looked at it"),
        ({}, True, ""),
        ({"reason": "SchedulingGated"}, False, "scheduling gates"),
        ({"reason": "SchedulerError", "message": "hostfit has lost the host"}, True, "ended in an error"),
        ({"reason": "Unschedulable", "message": "2 Insufficient cpu on host."}, False, ""),
        ({"reason": "Unschedulable", "message": "2 Insufficient cpu."}, True, "before hostfit is asked"),
    ],
)
def test_a_pod_that_stops_before_hostfits_verdict_is_told_from_one_that_it_refused(
    scheduled, is_parked, words
):
    found = _why_unasked(scheduled, "mine", is_parked)
    assert words in found and bool(found) == bool(words)
