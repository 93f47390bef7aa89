import pytest

from hostfit.sandbox import node
from syncer.accounts import ONE_AT_A_TIME, HoldKind
from syncer.host_rules import Registration
from tests.world import STARTED, World

MAPPED = Registration("a", namespace_mappings=(("db", "data"), ("t-*", "team-*"), ("t-x", "special")))


@pytest.fixture
def world():
    world = World(node("n0", cpu="10"))
    for namespace, cpu in {"a": "1", "data": "2", "unrelated": "5"}.items():
        world.limit_range(namespace, defaultRequest={"cpu": cpu})
    return world


def bind(world, book, name, namespace="default", **options):
    return book.hold_for(world.tenant_pod(book, name, namespace=namespace, **options), "n0", HoldKind.BOUND)


def size(world, book, namespace, **options):
    return world.applicant(book=book, namespace=namespace, **options).size


def run(world, book, namespace, host_namespace):
    world.twin(namespace, host_namespace, node="n0")
    world.tenant_pod(book, namespace, namespace=namespace, node="n0", status=STARTED)


def test_a_first_pod_holds_the_largest_defaults_until_its_namespace_is_known(world):
    book = world.ledger.add_tenant("a")
    bind(world, book, "p")
    assert world.free("n0") == 5000
    book.register(Registration("a"))
    assert world.free("n0") == 9000


def test_another_namespaces_bounds_do_not_refuse_a_first_pod(world):
    world.limit_range("unrelated", max={"cpu": "1"}, default={"cpu": "1"})
    book = world.ledger.add_tenant("a")
    assert not book.refusal(size(world, book, "default", cpu="3"))


@pytest.mark.parametrize(
    ("namespace", "expected"), [("db", "data"), ("t-1", "team-1"), ("t-x", "special"), ("db2", "a")]
)
def test_mappings_read_as_in_vcluster(world, namespace, expected):
    assert size(world, world.ledger.add_tenant("a", MAPPED), namespace).namespace == expected


def test_each_hold_follows_the_limit_range_of_its_own_host_namespace(world):
    book = world.ledger.add_tenant("a", MAPPED)
    bind(world, book, "home")
    bind(world, book, "mapped", "db")
    assert world.free("n0") == 7000
    world.limit_range("data", defaultRequest={"cpu": "4"})
    assert world.free("n0") == 5000


def test_each_host_namespace_has_its_own_quota(world):
    book = world.ledger.add_tenant("a", MAPPED)
    world.quota("a", {"pods": "1"})
    world.quota("data", {"pods": "1"})
    at_home, mapped = size(world, book, "default"), size(world, book, "db")
    assert not book.refusal(mapped, plus=[at_home])
    hold = bind(world, book, "home")
    assert book.refusal(at_home)
    assert not book.refusal(mapped)
    bind(world, book, "mapped", "db")
    assert book.refusal(mapped, without=[hold])


def test_a_pod_past_a_mapped_namespaces_quota_gets_its_hold_when_that_frees(world):
    book = world.ledger.add_tenant("a", MAPPED)
    world.quota("data", {"pods": "1"})
    run(world, book, "db", "data")
    world.tenant_pod(book, "late", namespace="db", node="n0")
    assert not book.holds
    world.ledger.pods.put("db-twin", None)
    assert list(book.holds) == ["late"]


def test_one_twin_locates_every_namespace_of_a_tenant_that_has_shown_no_other(world):
    book = world.ledger.add_tenant("a")
    run(world, book, "system", "a")
    assert size(world, book, "new").namespace == "a"


@pytest.mark.parametrize("registration", [Registration(), Registration("a")])
def test_once_twins_show_several_host_namespaces_only_proof_counts(world, registration):
    book = world.ledger.add_tenant("a", registration)
    run(world, book, "system", "a")
    run(world, book, "db", "data")
    cpu = {name: dict(size(world, book, name).requests)["cpu"] for name in ("system", "db", "new")}
    assert cpu == {"system": 1000, "db": 2000, "new": 5000}

    bind(world, book, "known", "db")
    assert not book.refusal(size(world, book, "new"))
    bind(world, book, "first", "new")
    assert book.refusal(size(world, book, "new")) == ONE_AT_A_TIME
    assert not book.refusal(size(world, book, "db"))

    book.register(MAPPED)
    assert size(world, book, "new").namespace == "a"


def test_a_new_registration_is_not_overruled_by_twins_that_are_gone(world):
    book = world.ledger.add_tenant("a", Registration("a"))
    run(world, book, "default", "a")
    world.ledger.pods.put("default-twin", None)
    book.register(Registration("data"))
    assert size(world, book, "default").namespace == "data"


def test_twins_that_are_there_overrule_a_wrong_registration(world):
    book = world.ledger.add_tenant("a")
    run(world, book, "default", "a")
    book.register(Registration("data"))
    assert size(world, book, "default").namespace == "a"
