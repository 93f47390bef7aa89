import pytest

from hostfit.sandbox import node
from rebalancer import refusals
from rebalancer.arbiter import in_order, workload_limit
from rebalancer.journal import MOST_RECENT, Move, Origin, Record, Rest
from syncer.workloads.pods import DELETION_COST, EVICTION_COST
from tests.rebalancer.stage import RETIRED, Stage
from tests.rebalancing import policy


def crowded(**options):
    return Stage(
        *(node(f"n{i}", cpu="50", taints=RETIRED) for i in range(3)), node("new", cpu="99"), **options
    )


def admitted(stage):
    return len(
        [stage.begin(name) for name in list(stage.view.pods.items) if isinstance(stage.decide(name), Move)]
    )


def test_the_order_is_priority_then_qos_then_costs_then_youth():
    stage = crowded()
    expected = {
        "best-effort": {"qos": "BestEffort", "annotations": {DELETION_COST: "9"}},
        "cheap": {"annotations": {DELETION_COST: "-1", EVICTION_COST: "9"}},
        "job-0": {"of": "job", "kind": "Job", "created": 9},
        "job-1": {"of": "job", "kind": "Job", "priority": 5},
        "young": {"created": 5},
        "old": {"annotations": {DELETION_COST: "not a number"}},
        "dear": {"annotations": {EVICTION_COST: "1"}, "created": 9},
        "urgent": {"priority": 1, "qos": "BestEffort"},
    }
    for name in sorted(expected):
        stage.resident(name, "n0", **expected[name])
    assert in_order((pod, pod.name) for pod in stage.view.pods.items.values()) == list(expected)


def test_the_limit_per_workload_grows_with_its_replicas():
    assert [workload_limit(n) for n in (1, 3, 4, 10, 11, 29, 100)] == [1, 1, 2, 2, 1, 2, 10]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, 6),
        ({"perNode": 1}, 3),
        ({"perNode": 99}, 8),
        ({"perNode": 99, "perWorkload": 3}, 12),
        ({"perNamespace": 1}, 2),
        ({"perCluster": 5}, 5),
        ({"total": 4}, 4),
    ],
)
def test_moves_count_against_each_limit_from_the_moment_they_begin(limits, expected):
    stage = crowded(inFlight=limits)
    for index in range(4):
        stage.workload(f"app{index}", ["n0", "n1", "n2"] * 2, namespace=f"ns{index % 2}")
    assert admitted(stage) == expected


@pytest.mark.parametrize("field", ["PerNode", "PerNamespace", "Total"])
def test_a_policys_limit_applies_to_a_sliding_period(field):
    stage = crowded(document=policy(**{f"maxNoOfPodsToEvict{field}": 1}))
    stage.workload("web", ["n0"] * 6)
    move = stage.begin("web-0")
    assert field in stage.verdict("web-1").message
    move.evicted_at = stage.now
    stage.journal.end(move, stage.now + 5, failed=False)
    stage.journal.forget(stage.now + 119)
    assert field in stage.verdict("web-1").message
    stage.journal.forget(stage.now + 120)
    assert stage.verdict("web-1") == "new"


def test_a_limit_of_zero_allows_nothing():
    stage = crowded(document=policy(maxNoOfPodsToEvictTotal=0))
    stage.workload("web", ["n0"] * 2)
    assert admitted(stage) == 0


def test_replicas_that_are_down_use_up_the_workloads_limit():
    stage = crowded()
    stage.workload("web", ["n0", "n1", "new"])
    stage.change("web-2", ready=False)
    assert stage.verdict("web-0") == refusals.UNAVAILABLE


def test_a_pending_sibling_would_take_the_room_so_nothing_moves():
    stage = crowded()
    stage.workload("web", ["n0", "n1", "n2", ""])
    assert stage.verdict("web-0") == refusals.SIBLING_PENDING


def test_a_budget_is_not_promised_twice():
    stage = crowded()
    stage.workload("web", ["n0", "n1"] * 3)
    stage.budget("web", allowed=1)
    assert admitted(stage) == 1
    assert stage.verdict("web-1") == refusals.BUDGET
    stage.budget("web", allowed=5, name="second")
    assert stage.verdict("web-1") == refusals.TWO_BUDGETS


def test_each_failure_doubles_the_rest_and_a_success_ends_the_series():
    stage = crowded()
    stage.workload("web", ["n0"] * 2)
    rests = []
    for failed in (True, True, True, False, True):
        move = stage.begin("web-0")
        stage.book.release(move.held(stage.book))
        stage.journal.end(move, stage.now, failed=failed)
        rests.append(stage.verdict("web-0").ends - stage.now if failed else 0)
        stage.now += rests[-1]
    assert rests == [60, 120, 240, 0, 60]


@pytest.mark.parametrize(
    ("management", "expected"), [("OrderedReady", refusals.UNAVAILABLE), ("Parallel", "new")]
)
@pytest.mark.parametrize("ready", [True, False])
def test_an_ordered_stateful_set_would_replace_no_pod_while_another_is_down(management, expected, ready):
    stage = crowded()
    stage.workload("db", ["new", "new", "new", "n0"], "StatefulSet")
    stage.controller("db", 4, "StatefulSet", spec={"podManagementPolicy": management})
    stage.change("db-3", ready=ready)
    assert stage.verdict("db-3") == "new"
    stage.change("db-0", ready=False)
    assert stage.verdict("db-3") == expected


def test_a_job_without_completions_replaces_no_pod_once_one_has_succeeded():
    stage = crowded()
    stage.workload("queue", ["n0", "n1"], "Job")
    for succeeded, expected in ((0, "new"), (1, refusals.NO_REPLACEMENT)):
        spec = {"parallelism": 3, "backoffLimit": 6}
        stage.controller("queue", 1, "Job", spec=spec, status={"succeeded": succeeded})
        stage.change("queue-0", ready=False)
        assert stage.verdict("queue-0") == expected


def test_a_pod_that_is_not_ready_uses_up_no_budget_and_an_evicted_one_is_not_charged_twice():
    stage = crowded(inFlight={"perWorkload": 4})
    stage.workload("web", ["n0", "n1"] * 3)
    stage.budget("web", allowed=1)
    move = stage.begin("web-0")
    stage.change("web-2", ready=False)
    assert (stage.verdict("web-1"), stage.verdict("web-2")) == (refusals.BUDGET, "new")
    move.evicted_at = stage.now
    assert stage.verdict("web-1") == "new"


def test_a_job_is_promised_no_more_evictions_than_it_can_spare():
    stage = crowded()
    stage.workload("job", ["n0", "n1"] * 2, "Job")
    spec = {"parallelism": 4, "completions": 9, "backoffLimit": 3}
    stage.controller("job", 1, "Job", spec=spec, status={"failed": 2, "succeeded": 1})
    stage.begin("job-0")
    assert stage.verdict("job-1") == refusals.JOB_AT_RISK


def test_no_more_evictions_are_made_than_can_be_stored():
    stage = crowded(document=policy(maxNoOfPodsToEvictTotal=9))
    stage.workload("web", ["n0"] * 2)
    stage.journal.load(Record(evictions=[(stage.now, Origin("b", "default", "n0"))] * MOST_RECENT))
    assert stage.verdict("web-0").reason == "EvictionLimit"


def test_a_success_does_not_cut_short_the_rest_after_a_siblings_failure_and_an_old_rest_is_forgotten():
    stage = crowded()
    stage.workload("web", ["n0", "n1"] * 2)
    for move, failed in [(stage.begin("web-0"), True), (stage.begin("web-1"), False)]:
        stage.journal.end(move, stage.now, failed=failed)
    assert stage.verdict("web-2").reason == "BackOff"
    stage.journal.forget(stage.now + 60 + 3601)
    assert not stage.journal.record.rests


def test_evictions_stop_counting_in_the_order_in_which_they_were_made():
    stage = crowded(document=policy(maxNoOfPodsToEvictTotal=2))
    stage.workload("web", ["n0", "n1"] * 2)
    early, late = stage.begin("web-0"), stage.begin("web-1")
    early.evicted_at, late.evicted_at = stage.now, stage.now + 50
    for move in (late, early):
        stage.journal.end(move, stage.now + 60, failed=False)
    assert stage.journal.forget(stage.now + 120) == [early.origin]
    assert stage.journal.forget(stage.now + 170) == [late.origin] and not stage.journal.spent


def test_the_rests_that_are_stored_are_bounded():
    stage = crowded()
    stage.workload("web", ["n0"] * 2)
    stage.journal.load(Record(rests={f"app{i}": Rest(1, stage.now) for i in range(1000)}))
    stage.journal.end(stage.begin("web-0"), stage.now, failed=True)
    rests = stage.journal.record.rests
    assert (len(rests), "web" in rests, "app0" in rests) == (1000, True, False)
