from collections import Counter

import pytest

from hostfit.sandbox import node, objects, pod
from syncer.facts import RebootLevel, RebootState
from tests.world import World

NAMES = [f"n{index}" for index in range(450)]


@pytest.fixture
def world():
    return World(*(node(name, gpus=1) for name in NAMES), shortlist=100)


def test_the_shortlist_rotates_so_that_every_node_gets_the_same_turns(world):
    lists = [world.filter(pod("p"))["NodeNames"] for _ in range(9)]
    assert {len(each) for each in lists} == {100}
    assert Counter(name for each in lists for name in each) == dict.fromkeys(NAMES, 2)


@pytest.mark.parametrize("others", [NAMES[:111], NAMES[200:400], NAMES[325:], NAMES[150:]])
def test_it_rotates_for_each_of_two_callers_that_alternate(world, others):
    seen, seen_by_other = set(), set()
    for _ in range(3):
        seen.update(world.filter(pod("p"), NAMES[:300])["NodeNames"])
        seen_by_other.update(world.filter(pod("p"), others)["NodeNames"])
    assert (seen, seen_by_other) == (set(NAMES[:300]), set(others))


@pytest.mark.parametrize("zone_of", [lambda index: index % 3, lambda index: index // 150])
def test_each_shortlist_covers_the_zones_however_nodes_are_ordered(world, zone_of):
    for _ in range(9):
        zones = Counter(zone_of(int(name[1:])) for name in world.filter(pod("p"))["NodeNames"])
        assert min(zones[zone] for zone in range(3)) >= 20


@pytest.mark.parametrize(
    "options",
    [
        {"gpus": 1},
        {"affinity": objects.node_affinity("zone", "a", weight=1)},
        {
            "affinity": {
                "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}
            }
        },
        {"topologySpreadConstraints": [{"maxSkew": 1}]},
    ],
)
def test_a_pod_with_preferences_or_one_to_be_packed_gets_every_node(world, options):
    assert world.filter(pod("p", **options))["NodeNames"] == NAMES


def test_the_one_node_that_fits_is_never_left_out(world):
    world.put_node(node("n321", cpu="64"))
    assert world.filter(pod("p", cpu="32"))["NodeNames"] == ["n321"]


def test_the_shortlist_comes_from_the_best_reboot_group(world):
    for name in NAMES[150:]:
        world.ledger.set_reboot(name, RebootState(RebootLevel.WAITING))
    chosen = world.filter(pod("p"))["NodeNames"]
    assert len(chosen) == 100
    assert set(chosen) <= set(NAMES[:150])


def test_the_few_nodes_without_a_soft_taint_are_on_every_shortlist(world):
    for name in NAMES[3:]:
        world.put_node(node(name, taints=[objects.taint("soft", "PreferNoSchedule")]))
    for _ in range(5):
        chosen = world.filter(pod("p"))["NodeNames"]
        assert (chosen[:3], len(chosen)) == (NAMES[:3], 100)
