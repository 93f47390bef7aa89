"""What requests leave behind is bounded, however many and however large their pods are."""

import pytest

from extender.applicant import BadRequest
from extender.tenants import Tickets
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


def test_tickets_are_kept_for_the_newest_pods_and_for_none_that_is_huge():
    world, tickets = World(), Tickets()
    for serial in range(2050):
        tickets.keep(world.applicant(f"p{serial}", cpu="1"))
    tickets.keep(world.applicant("huge", tolerations=[{"key": "k", "value": "x" * 20_000}]))
    assert list(tickets) == [f"p{serial}" for serial in range(2, 2050)]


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
