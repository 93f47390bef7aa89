import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from extender import fit
from hostfit.sandbox import admission, container, node, pod, taint
from syncer.accounts import HoldKind
from syncer.host_rules import Registration
from syncer.taints import Taint
from tests import generated
from tests.world import RecordedWorld, World, seeded

CORDON = taint("node.kubernetes.io/unschedulable")


def plain_verdict(world, wanted, name):
    """A plain loop over one node, with the kubelet stand-in's arithmetic."""
    if (found := world.nodes.get(name)) is None:
        return False
    taints = [each for each in found["spec"]["taints"] if each["effect"] != "PreferNoSchedule"]
    taints += [CORDON] if found["spec"]["unschedulable"] else []
    asked = {resource for resource, amount in admission.footprint(wanted).amounts.items() if amount}
    return (
        all(admission.tolerates(wanted["spec"]["tolerations"], each) for each in taints)
        and asked <= admission.allocatable(found).keys()
        and admission.refusal(wanted, found, world.running_on(name)) is None
    )


@pytest.fixture(params=["decoded", "indexed"])
def either_path(request, monkeypatch):
    """Only long requests use the index of names, unless it is forced."""
    if request.param == "indexed":
        monkeypatch.setattr("extender.protocol._INDEXED_BYTES", range(1 << 20))
        monkeypatch.setattr("extender.table._INDEX_SECONDS", 0)


@pytest.mark.usefixtures("either_path")
@settings(seeded, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    generated.host_events,
    st.lists(generated.pod_options, min_size=1, max_size=3),
    st.permutations(generated.NODE_NAMES),
)
def test_after_any_events_the_fast_path_answers_as_a_plain_loop_does(events, shapes, names):
    world = RecordedWorld()
    for step, event in enumerate(events):
        world.apply(*event)
        if step % 3 == 1:
            continue  # Lets changes pile up between questions.
        for options in shapes:
            wanted = pod("new", **options)
            expected = [name for name in names if plain_verdict(world, wanted, name)]
            reply = world.filter(wanted, names)
            assert reply["NodeNames"] == expected
            assert sorted([*expected, *reply["FailedNodes"], *reply["FailedAndUnresolvableNodes"]]) == sorted(
                names
            )
            assert [
                name for name in names if not world.fit.on(world.applicant(**options), None, name)
            ] == expected
    fresh = World(*world.nodes.values())
    fresh.ledger.pods.replace(world.ledger.pods.items)
    assert world.scores(wanted, names) == fresh.scores(wanted, names)


def test_each_refused_node_has_one_reason_in_the_right_list():
    world = World(
        node("fits", gpus=1),
        node("no-gpu"),
        node("full", gpus=1, pods=1),
        node("port", gpus=1),
        node("tainted", gpus=1, taints=[taint("dedicated", value="team-b")]),
        node("cordoned", gpus=1, unschedulable=True),
    )
    world.host_pod("filler", node="full")
    world.host_pod("listener", node="port", host_port=80)
    assert world.filter(pod("p", gpus=1, host_port=80), [*world.ledger.nodes.items, "ghost"]) == {
        "NodeNames": ["fits"],
        "FailedNodes": {
            "no-gpu": "Insufficient nvidia.com/gpu on host",
            "full": "Too many pods on host",
            "port": "node(s) didn't have free ports on host",
        },
        "FailedAndUnresolvableNodes": {
            "tainted": "node(s) had an untolerated taint on host",
            "cordoned": "node(s) were cordoned on host",
            "ghost": "node(s) were not found on host",
        },
        "Error": "",
    }


@pytest.mark.parametrize(("asked", "fits"), [(2**53 + 1, True), (2**53 + 2, False), ("8Ei", False)])
def test_memory_is_compared_to_the_byte(asked, fits):
    world = World(node("n0", memory=str(2**53 + 2)))
    world.host_pod("byte", memory="1", node="n0")
    assert world.filter(pod("p", memory=str(asked)))["NodeNames"] == ["n0"] * fits


def test_a_host_port_is_free_again_once_its_pod_has_gone():
    world = World(node("n0"))
    world.host_pod("listener", node="n0", host_port=80)
    assert world.filter(pod("p", host_port=80))["NodeNames"] == []
    world.ledger.pods.put("listener", None)
    assert world.filter(pod("p", host_port=80))["NodeNames"] == ["n0"]


def test_a_zero_request_fits_an_overcommitted_node():
    world = World(node("n0", cpu="1"))
    world.host_pod("hog", cpu="2", node="n0")
    assert world.filter(pod("p", cpu="0"))["NodeNames"] == ["n0"]


def passing(world, applicant, book):
    names = list(world.ledger.nodes.items)
    mask = world.fit.passing(applicant, book, world.fit.table.rows(names))
    assert list(mask) == [not world.fit.on(applicant, book, name) for name in names]
    return [name for name, passes in zip(names, mask, strict=True) if passes]


def test_a_taint_is_ignored_only_where_it_is_hidden_and_only_for_that_tenant():
    world = World(*(node(name, taints=[taint("dedicated")]) for name in ("seen", "unseen")))
    mine, theirs = world.ledger.add_tenant("a"), world.ledger.add_tenant("b")
    mine.hidden_taints.put("seen", frozenset({Taint("dedicated", "", "NoSchedule")}))
    assert passing(world, world.applicant(), mine) == ["seen"]
    assert passing(world, world.applicant(), theirs) == []
    world.put_node(node("seen", taints=[taint("dedicated"), taint("broken")]))
    assert passing(world, world.applicant(), mine) == []


def test_a_nomination_keeps_out_all_but_its_pod_and_that_tenants_more_urgent_ones():
    world = World(node("n0", cpu="1"))
    mine, theirs = (world.ledger.add_tenant(name, Registration(name)) for name in "ab")
    asks = {"cpu": "1", "host_port": 80}
    mine.hold_for(world.tenant_pod(mine, "urgent", priority=5, **asks), "n0", HoldKind.NOMINATED)
    assert passing(world, world.applicant("urgent", mine, priority=5, **asks), mine) == ["n0"]
    assert passing(world, world.applicant("higher", mine, priority=6, **asks), mine) == ["n0"]
    assert passing(world, world.applicant("equal", mine, priority=5, **asks), mine) == []
    assert (
        world.fit.on(world.applicant("other", theirs, priority=9, **asks), theirs, "n0")[0] == fit.PORT_TAKEN
    )


def test_a_stream_of_new_names_resources_and_taints_leaves_nothing_behind():
    world = World()
    for index in range(300):
        name = f"n{index}"
        world.put_node(node(name, resources={f"x.io/{name}": "1"}, taints=[taint(name, "PreferNoSchedule")]))
        world.host_pod("p", node=name, host_port=index + 1)
        assert world.filter(pod("p"), [name, f"ghost{index}"])["NodeNames"] == [name]
        world.ledger.pods.put("p", None)
        world.ledger.nodes.put(name, None)
    table = world.fit.table
    assert len(table.all_rows()) <= 3
    assert (table.free, table.port_rows, table.row_of, world.ledger.accounts) == ({}, {}, {}, {})


def test_a_first_pod_goes_only_where_any_namespaces_defaults_fit():
    world = World(node("full", cpu="1"), node("tight", cpu="2"), node("free", cpu="3"))
    world.host_pod("hog", cpu="1", node="full")
    world.limit_range("somewhere", defaultRequest={"cpu": "2"})
    book = world.ledger.add_tenant("a")
    first = world.applicant(book=book, containers=[container("stated", cpu="1"), container("unstated")])
    assert passing(world, first, book) == ["free"]
    assert world.fit.on(first, book, "full")[0].reason == "Insufficient cpu on host"
    assert world.fit.on(first, book, "tight") == [fit.NO_MARGIN]
    assert passing(world, world.applicant(book=book, cpu="2"), book) == ["tight", "free"]
