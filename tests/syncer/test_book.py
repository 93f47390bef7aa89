import itertools

import pytest

from hostfit.sandbox import container, node
from syncer.accounts import MAX_HOLDS, ONE_AT_A_TIME, TOO_MANY_HOLDS, Hold, HoldKind
from syncer.book import LAST_CALL, PATIENCE
from syncer.facts import TWIN_OF
from syncer.host_rules import Registration
from tests.world import DELETED_AT, SCHEDULED, STARTED, World


@pytest.fixture
def world():
    return World(node("n0", cpu="4"), node("n1", cpu="4"))


@pytest.fixture
def book(world):
    return world.ledger.add_tenant("a", Registration("a"))


def begin_bind(world, book, name="p", **options):
    return book.hold_for(world.tenant_pod(book, name, cpu="1", **options), "n0", HoldKind.BINDING)


def refusal(world, book, **options):
    return book.refusal(world.applicant(book=book, **options).size)


@pytest.mark.parametrize("order", list(itertools.permutations(["bound", "twin", "started"])))
def test_a_pod_counts_exactly_once_whichever_event_comes_first(world, book, order):
    begin_bind(world, book)
    events = {
        "bound": lambda: world.tenant_pod(book, "p", cpu="1", node="n0", status=SCHEDULED),
        "twin": lambda: world.twin("p", cpu="1", node="n0"),
        "started": lambda: world.tenant_pod(book, "p", cpu="1", node="n0", status=STARTED),
    }
    for event in order:
        events[event]()
        assert world.free("n0") == 3000
    assert not book.holds


def test_a_twin_on_another_node_does_not_end_a_hold(world, book):
    world.tenant_pod(book, "p", cpu="1", node="n0")
    world.twin("p", cpu="1", node="n1")
    assert (world.free("n0"), world.free("n1")) == (3000, 3000)


def test_a_paused_vcluster_holds_nothing(world, book):
    world.twin("p", cpu="1", node="n0")
    world.tenant_pod(book, "p", cpu="1", node="n0", status=STARTED)
    world.ledger.pods.put("p-twin", None)
    assert world.free("n0") == 4000


def test_a_pod_that_loses_its_twin_before_it_starts_is_held_again(world, book):
    world.twin("p", cpu="1", node="n0")
    world.tenant_pod(book, "p", cpu="1", node="n0", status=SCHEDULED)
    world.ledger.pods.put("p-twin", None)
    assert world.free("n0") == 3000


def test_an_unknown_outcome_holds_until_the_pod_is_seen_to_change(world, book):
    begin_bind(world, book)
    book.reconcile("p")
    assert world.free("n0") == 3000
    world.tenant_pod(book, "p", cpu="1")
    assert world.free("n0") == 4000


def test_a_bound_pods_hold_outlasts_patience_and_a_nomination_does_not(world, book):
    world.tenant_pod(book, "bound", cpu="1", node="n0", status=SCHEDULED)
    world.tenant_pod(book, "urgent", cpu="1", status={"nominatedNodeName": "n1"})
    world.now += PATIENCE - 1
    book.expire()
    assert book.holds.keys() == {"bound", "urgent"}
    world.now += 1
    book.expire()
    world.tenant_pod(book, "urgent", cpu="1", status={"nominatedNodeName": "n1"})
    assert book.holds.keys() == {"bound"}
    assert book.is_overdue(book.holds["bound"])


def test_a_hold_ends_when_its_pod_came_and_went_between_two_lists(world, book):
    pod = world.applicant("unseen", book, cpu="1").pod
    book.hold_for(pod, "n0", HoldKind.BOUND)
    book.expire()
    assert book.holds
    book.pods.version = pod.version + 1
    book.expire()
    world.wait(LAST_CALL)
    assert not book.holds


def test_removing_a_tenant_frees_all_that_it_held(world, book):
    world.tenant_pod(book, "p", cpu="1", node="n0")
    world.ledger.remove_tenant("a")
    assert world.free("n0") == 4000
    assert not world.ledger.owners
    assert not world.ledger.namespaces


def test_the_hosts_own_pods_are_their_own_twins_and_pay_no_quota_twice(world):
    world.quota("default", {"pods": "1"})
    book = world.ledger.add_tenant("host")
    world.host_pod("p", cpu="1")
    begin_bind(world, book)
    world.host_pod("p", cpu="1", node="n0")
    assert (world.free("n0"), book.holds, book.is_host) == (3000, {}, True)
    assert not refusal(world, book, cpu="1")


def test_until_its_namespace_is_known_a_tenant_gets_one_hold_on_a_host_with_rules(world):
    book = world.ledger.add_tenant("a")
    begin_bind(world, book)
    assert not refusal(world, book)
    world.quota("elsewhere", {"pods": "9"})
    assert refusal(world, book) == ONE_AT_A_TIME
    world.twin("p", cpu="1", node="n0", namespace="team")
    begin_bind(world, book, "q")
    assert (book.namespace, refusal(world, book)) == ("team", "")


def test_holds_grow_with_a_limit_range_and_with_the_tenants_extra(world):
    book = world.ledger.add_tenant("a", Registration("a", extra_requests=(("cpu", 10**8),)))
    world.tenant_pod(book, "p", node="n0", containers=[container("x"), container("y", cpu="1")])
    assert world.free("n0") == 2900
    world.limit_range("a", defaultRequest={"cpu": "500m"})
    assert world.free("n0") == 2400


@pytest.mark.parametrize(
    ("limit", "refused"),
    [
        ({"max": {"cpu": "500m"}, "default": {"cpu": "500m"}}, True),
        ({"min": {"cpu": "2"}}, True),
        ({"default": {"cpu": "500m"}}, True),
        ({"default": {"cpu": "4"}, "maxLimitRequestRatio": {"cpu": "2"}}, True),
        ({"min": {"cpu": "1"}, "max": {"cpu": "2"}, "default": {"cpu": "2"}}, False),
    ],
)
def test_a_pod_whose_copy_a_limit_range_would_refuse_is_refused(world, book, limit, refused):
    world.limit_range("a", **limit)
    assert refusal(world, book, cpu="1") == ("LimitRange on host refuses this pod's cpu" if refused else "")


@pytest.mark.parametrize(
    "hard", [{"pods": "2"}, {"count/pods": "2"}, {"cpu": "2"}, {"requests.cpu": "2500m"}, {"limits.cpu": "4"}]
)
def test_a_quota_counts_twins_and_holds_together(world, book, hard):
    world.limit_range("a", default={"cpu": "2"})
    world.quota("a", hard)
    limited = {"name": "app", "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}}
    world.twin("old", node="n0", containers=[limited])
    assert not refusal(world, book, cpu="1")
    begin_bind(world, book)
    assert refusal(world, book, cpu="1") == f"Exceeded ResourceQuota for {next(iter(hard))} on host"
    world.ledger.pods.put("old-twin", None)
    assert not refusal(world, book, cpu="1")


def test_a_quota_applies_only_within_its_scopes(world, book):
    world.quota("a", {"pods": "0"}, scopes=["BestEffort"])
    assert refusal(world, book)
    assert not refusal(world, book, cpu="1")


def test_a_quota_on_memory_refuses_a_pod_that_states_none(world, book):
    world.quota("a", {"limits.memory": "1Gi"})
    assert "requires limits.memory" in refusal(world, book, cpu="1")


def test_pods_created_with_a_node_name_hold_nothing_past_the_bound(world, book):
    for index in range(MAX_HOLDS + 5):
        world.tenant_pod(book, f"p{index}", cpu="1m", node="n0")
    assert world.free("n0") == 4000 - MAX_HOLDS
    assert refusal(world, book) == TOO_MANY_HOLDS
    world.twin("p0", cpu="1m", node="n0")
    assert f"p{MAX_HOLDS}" in book.holds


def test_pods_created_with_a_node_name_hold_nothing_past_the_quota_whenever_it_is_learnt(world, book):
    for index in range(4):
        world.tenant_pod(book, f"p{index}", cpu="1", node="n0")
    world.quota("a", {"pods": "2"})
    assert world.free("n0") == 2000


def test_after_a_restart_a_scheduled_pod_gets_its_hold_before_those_with_a_node_name(world, book):
    world.quota("a", {"pods": "2"})
    for index in range(3):
        world.tenant_pod(book, f"preset{index}", cpu="1", node="n0")
    world.tenant_pod(book, "scheduled", cpu="1", node="n1", status=SCHEDULED)
    assert (world.free("n0"), world.free("n1")) == (3000, 3000)


def test_a_moves_hold_passes_to_one_pod_of_its_controller(world, book):
    old = world.applicant("old", book, cpu="1")
    book.hold(Hold("a", "m", "n1", HoldKind.MOVE, old.pod.footprint, old.size, 0, move="m", heir="web"))
    for name, controller in [("stranger", "db"), ("first", "web"), ("second", "web")]:
        book.inherit(world.tenant_pod(book, name, cpu="1"), controller)
    assert [(hold.key, hold.move) for hold in book.holds.values()] == [("first", "m")]


def test_after_a_restart_a_nomination_does_not_use_up_a_bound_pods_quota(world, book):
    world.quota("a", {"pods": "2"})
    world.twin("victim", cpu="1", node="n0", terminating=True)
    world.tenant_pod(book, "urgent", cpu="1", status={"nominatedNodeName": "n0"})
    world.tenant_pod(book, "bound", cpu="1", node="n1", status=SCHEDULED)
    assert book.holds.keys() == {"urgent", "bound"}


@pytest.mark.parametrize("quota_first", [True, False])
@pytest.mark.parametrize(
    "state", [{"node": "n0", "status": SCHEDULED}, {"status": {"nominatedNodeName": "n0"}}]
)
def test_rebuilt_holds_stay_within_the_quota_whichever_list_comes_first(world, book, quota_first, state):
    if quota_first:
        world.quota("a", {"pods": "3"})
    for index in range(20):
        world.tenant_pod(book, f"p{index}", cpu="1", **state)
    world.quota("a", {"pods": "3"})
    assert len(book.holds) == 3


def test_a_twin_stuck_past_its_grace_period_frees_quota_but_not_its_node(world, book):
    world.quota("a", {"pods": "1"})
    world.twin("stuck", cpu="1", node="n0", terminating=True)
    world.ledger.expire(DELETED_AT + 30)
    assert refusal(world, book)
    world.ledger.expire(DELETED_AT + 31)
    assert (refusal(world, book), world.free("n0")) == ("", 3000)


def test_a_terminating_pod_is_not_held_again_when_its_twin_goes(world, book):
    world.twin("p", cpu="1", node="n0")
    world.tenant_pod(book, "p", cpu="1", node="n0", status=SCHEDULED, terminating=True)
    world.ledger.pods.put("p-twin", None)
    assert not book.holds


def test_the_host_as_a_tenant_holds_nothing_for_another_tenants_twin(world, book):
    own = world.ledger.add_tenant("host")
    world.host_pod("native", node="n1")
    world.tenant_pod(own, "native", node="n1")
    world.tenant_pod(book, "p", cpu="1", node="n0", status=SCHEDULED)
    world.tenant_pod(own, "p-twin", cpu="1", node="n0", annotations={TWIN_OF: "p"})
    assert world.free("n0") == 3000


DELETIONS = {
    "by force": lambda world, book: book.pods.put("p", None),
    "gracefully": lambda world, book: world.tenant_pod(book, "p", cpu="1", node="n0", terminating=True),
}


@pytest.mark.parametrize("delete", DELETIONS.values(), ids=DELETIONS)
def test_a_deleted_pod_keeps_its_room_for_a_copy_that_is_on_the_way(world, book, delete):
    begin_bind(world, book)
    delete(world, book)
    world.wait(LAST_CALL - 1)
    assert world.free("n0") == 3000
    world.twin("p", cpu="1", node="n0")
    assert (world.free("n0"), book.holds) == (3000, {})


@pytest.mark.parametrize("delete", DELETIONS.values(), ids=DELETIONS)
def test_a_deleted_pods_room_comes_free_when_no_copy_appears(world, book, delete):
    world.tenant_pod(book, "p", cpu="1", node="n0")
    for _ in range(2):
        delete(world, book)
        world.limit_range("a", defaultRequest={"memory": f"{world.now}"})
        world.wait(LAST_CALL / 2)
    delete(world, book)
    assert (world.free("n0"), book.holds) == (4000, {})


def test_a_deleted_pod_that_can_have_no_copy_frees_its_room_at_once(world, book):
    own = world.ledger.add_tenant("host")
    world.host_pod("native", node="n1")
    world.tenant_pod(own, "native", node="n1")
    begin_bind(world, own)
    world.tenant_pod(book, "urgent", cpu="1", status={"nominatedNodeName": "n0"})
    assert world.free("n0") == 2000
    own.pods.put("p", None)
    book.pods.put("urgent", None)
    assert world.free("n0") == 4000
