from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from hostfit.sandbox import admission, node
from tests import generated
from tests.world import RecordedWorld, World, seeded


@seeded
@given(generated.host_events, st.data())
def test_after_any_events_duplicates_and_relists_the_ledger_equals_a_recount(events, data):
    world = RecordedWorld()
    for event in data.draw(st.permutations(events + events[::3])):
        world.apply(*event)

    named = world.nodes.keys() | {each["node"] for each in world.pods.values() if each["node"]}
    assert world.ledger.accounts.keys() == named
    for name, account in world.ledger.accounts.items():
        footprints = world.running_on(name)
        assert account.used == +admission.used(footprints)
        ports = Counter(
            (protocol, port, address) for each in footprints for address, protocol, port in each.ports
        )
        assert account.ports == ports
        offered = admission.allocatable(world.nodes[name]) if name in world.nodes else None
        assert (account.facts and account.facts.allocatable) == offered
    assert sum(sum(each.sizes.values()) for each in world.ledger.namespaces.values()) == len(world.pods)


def test_a_pod_seen_before_its_node_counts_once_the_node_arrives():
    world = World()
    world.host_pod("early", cpu="1", node="n0")
    world.put_node(node("n0", cpu="4"))
    assert world.free("n0") == 3000


def test_a_terminating_pod_counts_and_an_ended_one_does_not():
    world = World(node("n0", cpu="4"))
    world.host_pod("leaving", cpu="1", node="n0", terminating=True)
    world.host_pod("failed", cpu="2", node="n0", status={"phase": "Failed"})
    assert (world.free("n0"), world.free("n0", "pods")) == (3000, 109)
