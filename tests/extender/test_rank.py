import pytest

from extender.rank import Strategies
from hostfit.sandbox import node, objects, pod, taint
from tests.world import World


def loaded(**options):
    world = World(*(node(name, cpu="8", gpus=8) for name in ("empty", "half", "most")), **options)
    world.host_pod("h", cpu="4", gpus=4, node="half")
    world.host_pod("m", cpu="7", gpus=7, node="most")
    return world


def best_first(scores):
    assert len(set(scores.values())) == len(scores)
    return sorted(scores, key=scores.get, reverse=True)


def test_ordinary_pods_spread_and_gpu_pods_pack():
    assert best_first(loaded().scores(pod("p", cpu="1"))) == ["empty", "half", "most"]
    assert best_first(loaded().scores(pod("p", gpus=1))) == ["most", "half", "empty"]


def test_both_defaults_can_be_turned_round():
    world = loaded(strategies=Strategies("pack", "spread"))
    assert best_first(world.scores(pod("p", cpu="1"))) == ["most", "half", "empty"]
    assert best_first(world.scores(pod("p", gpus=1))) == ["empty", "half", "most"]


def test_packing_gives_nothing_to_a_node_that_is_too_full_or_unknown():
    scores = loaded().scores(pod("p", gpus=2), ["empty", "half", "most", "ghost"])
    assert (scores["half"], scores["most"], scores["ghost"]) == (10, 0, 0)


def test_a_tiny_difference_in_load_is_a_tie():
    world = World(node("n0"), node("n1"))
    world.host_pod("tiny", cpu="1m", node="n0")
    assert world.scores(pod("p")) == {"n0": 10, "n1": 10}


def test_an_untolerated_soft_taint_outweighs_load():
    world = loaded()
    world.put_node(node("empty", cpu="8", taints=[taint("soft", "PreferNoSchedule")]))
    assert best_first(world.scores(pod("p"))) == ["half", "most", "empty"]
    assert best_first(world.scores(pod("p", tolerations=[{"operator": "Exists"}])))[0] == "empty"


@pytest.mark.parametrize(("weights", "top"), [([1], 10), ([100, 50], 6), ([100, 80], 2), ([100, 1], 0)])
def test_scores_stay_below_the_closest_call_of_a_pods_own_preferences(weights, top):
    key = "preferredDuringSchedulingIgnoredDuringExecution"
    terms = [objects.node_affinity("zone", "a", weight=each)["nodeAffinity"][key][0] for each in weights]
    assert max(loaded().scores(pod("p", affinity={"nodeAffinity": {key: terms}})).values()) == top
