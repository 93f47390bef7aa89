"""What requests leave behind is bounded, however many and however large their pods are."""

import pytest

from extender.applicant import BadRequest, shelf_of
from hostfit.sandbox import node, pod, taint
from syncer import quantity, size
from tests.world import World


def test_a_stream_of_new_shapes_fills_each_cache_and_then_stops():
    world = World(node("n0", taints=[taint("dedicated")]))
    for serial in range(9000):
        world.filter(pod("p", memory=f"{serial + 1}Ki", tolerations=[{"key": f"k{serial}"}]))
    kept = (
        len(size._sizes),
        len(world.fit.table._taints._by_class),
        quantity.parse_nanos.cache_info().currsize,
    )
    assert all(1000 < count < 9000 for count in kept), kept


def test_large_pods_take_more_of_a_shelf():
    world, shelf = World(), shelf_of(10, lambda applicant: applicant)
    for serial in range(12):
        shelf[serial] = world.applicant(cpu="1")
    assert sorted(shelf) == list(range(2, 12))
    shelf["large"] = world.applicant(tolerations=[{"key": "k", "value": "x" * 15_000}])
    assert set(shelf) == {10, 11, "large"}
    shelf["huge"] = world.applicant(tolerations=[{"key": "k", "value": "x" * 100_000}])
    assert set(shelf) == {"huge"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cpu": "1" + " " * 200}, "requests.cpu: .* is not a quantity"),
        ({"namespace": "x" * 64}, "namespace is over 63"),
        ({"overhead": {"x" * 318: "1"}}, "overhead: a resource's name is over 317"),
    ],
)
def test_text_that_no_api_server_would_store_is_refused_before_it_becomes_a_key(options, words):
    with pytest.raises(BadRequest, match=words):
        World().filter(pod("p", **options))
