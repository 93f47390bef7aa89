import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.applicant import AVOIDANCE, BadRequest
from extender.reboot_order import level_of
from hostfit.sandbox import node, pod
from syncer.facts import RebootLevel, RebootState
from tests.world import World, seeded

CLEAN, WAITING, IMMINENT = (RebootState(level) for level in RebootLevel)
BLOCKED = RebootState(RebootLevel.WAITING, blocked=True)
JOB = pod("job", cpu="1", labels={"long": "yes"})


def world_of(shortlist=0, **states):
    world = World(*(node(name, cpu="4") for name in states), shortlist=shortlist)
    world.ledger.blocks_reboot = lambda labels: "long" in labels
    for name, state in states.items():
        world.ledger.set_reboot(name, state)
    return world


def offered(world, applicant=None, names=None):
    return world.filter(applicant or pod("new", cpu="1"), names)["NodeNames"] or []


def fill(world, name):
    world.host_pod(f"hog-{name}", cpu="4", node=name)


def due(time):
    return RebootState(RebootLevel.WAITING, due=time)


def test_filter_keeps_the_best_group_that_fits():
    world = world_of(imminent=IMMINENT, waiting=WAITING, clean=CLEAN)
    for expected in ("clean", "waiting", "imminent"):
        assert offered(world) == [expected]
        fill(world, expected)
    assert offered(world) == []


def test_a_daemon_sets_pod_reaches_the_one_node_that_its_scheduler_asks_about():
    assert offered(world_of(clean=CLEAN, own=IMMINENT), names=["own"]) == ["own"]


def test_a_pod_that_opts_out_is_offered_every_node_at_the_same_score():
    world, careless = world_of(clean=CLEAN, imminent=IMMINENT), pod("p", annotations={AVOIDANCE: "off"})
    assert offered(world, careless) == ["clean", "imminent"]
    assert len(set(world.scores(careless).values())) == 1


def test_a_strict_pod_gets_a_clean_node_or_none():
    world, strict = (
        world_of(clean=CLEAN, waiting=WAITING),
        pod("p", cpu="1", annotations={AVOIDANCE: " Strict"}),
    )
    fill(world, "clean")
    reply = world.filter(strict)
    assert not reply["NodeNames"]
    assert reply["FailedAndUnresolvableNodes"] == {"waiting": "node(s) wait for a reboot on host"}
    world.ledger.set_reboot("waiting", CLEAN)
    assert offered(world, strict) == ["waiting"]


def test_an_unknown_choice_of_avoidance_is_named():
    with pytest.raises(BadRequest, match="must be off, prefer or strict"):
        world_of().applicant(annotations={AVOIDANCE: "never"})


def test_a_later_known_reboot_scores_higher_whatever_the_load():
    world = world_of(unknown=WAITING, soon=due(1.8e9), late=due(1.9e9))
    world.host_pod("load", cpu="3", node="late")
    scores = world.scores(pod("new", cpu="1"))
    assert scores["late"] > scores["soon"] > scores["unknown"]


def test_a_shortlist_never_drops_the_node_that_reboots_last():
    world = world_of(shortlist=1, a=due(1.8e9), b=due(1.8e9), late=due(1.9e9))
    assert all("late" in offered(world) for _ in range(3))


def test_a_blocking_pod_takes_a_clean_node_then_one_that_is_blocked_already_then_any():
    world = world_of(free=WAITING, blocked=BLOCKED, clean=CLEAN)
    for expected in ("clean", "blocked", "free"):
        assert offered(world, JOB) == [expected]
        fill(world, expected)


def test_other_pods_do_not_follow_the_blocking_ones():
    assert offered(world_of(free=WAITING, blocked=BLOCKED)) == ["free", "blocked"]


def test_with_no_node_blocked_yet_blocking_pods_keep_together():
    world = world_of(empty=WAITING, used=WAITING)
    world.host_pod("first", cpu="2", node="used")
    scores = world.scores(JOB)
    assert scores["used"] > scores["empty"]


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(RebootLevel), st.booleans(), st.booleans()), min_size=1, max_size=8),
    st.sampled_from([JOB, pod("new", cpu="1")]),
    st.integers(0, 2),
)
def test_a_pod_that_fits_is_always_offered_a_node_and_only_of_the_best_group(nodes, applicant, shortlist):
    states = {f"n{i}": RebootState(level, blocked=blocked) for i, (level, blocked, _) in enumerate(nodes)}
    world, fitting = world_of(shortlist, **states), []
    for name, (level, _, is_full) in zip(states, nodes, strict=True):
        if is_full:
            fill(world, name)
        else:
            fitting.append(level)
    assert {states[name].level for name in offered(world, applicant)} == set(sorted(fitting)[:1])


def test_a_blocking_pod_scores_a_blocked_node_above_one_that_reboots_later():
    world = world_of(late=due(1.9e9), blocked=BLOCKED)
    for applicant, best in ((JOB, "blocked"), (pod("new", cpu="1"), "late")):
        scores = world.scores(applicant)
        assert [name for name in scores if scores[name] == max(scores.values())] == [best]


def test_one_nodes_level_is_clean_for_a_pod_that_opts_out_and_for_an_unknown_node():
    world = world_of(waiting=WAITING)
    careless = world.applicant(annotations={AVOIDANCE: "off"})
    asked = [(world.applicant(), "waiting"), (careless, "waiting"), (world.applicant(), "unknown")]
    assert [level_of(world.fit.table, *each) for each in asked] == [RebootLevel.WAITING, 0, 0]
