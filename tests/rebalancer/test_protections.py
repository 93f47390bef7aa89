"""The pods that stay although a better node has room."""

import pytest

from hostfit.sandbox import node, objects
from rebalancer import refusals
from syncer.facts import TWIN_OF
from syncer.workloads.pods import ALLOW_DOWNTIME, EVICT, EVICTION_COST, PREFER_NO_EVICTION
from tests.rebalancer.stage import EPOCH, RETIRED, Stage
from tests.rebalancing import policy

SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
CLAIMS = {"resourceClaims": [{"name": "gpu"}]}
SHY = {"annotations": {PREFER_NO_EVICTION: ""}}


def extra(name, **config):
    return {"podProtections": {"extraEnabled": [name], **config}}


def staged(evictor=None, **policy_options):
    return Stage(node("old", taints=RETIRED), node("new"), document=policy(evictor, **policy_options))


@pytest.mark.parametrize(
    ("evictor", "options", "words"),
    [
        ({}, SCRATCH, "local storage"),
        ({}, {"priority": 2_000_000_000}, "system-critical"),
        ({}, {"annotations": {"kubernetes.io/config.mirror": "x"}}, "static"),
        ({"noEvictionPolicy": "Mandatory"}, SHY, "prefer-no-eviction"),
        ({"priorityThreshold": {"value": 10}}, {"priority": 10}, "priorityThreshold"),
        ({"priorityThreshold": {"name": "absent"}}, {}, "PriorityClass"),
        ({"minReplicas": 3}, {}, "minReplicas"),
        ({"minPodAge": "61s"}, {}, "minPodAge"),
        ({"labelSelector": {"matchLabels": {"app": "other"}}}, {}, "labelSelector"),
        ({"ignorePodsWithoutPDB": True}, {}, "no disruption budget"),
        (extra("PodsWithoutPDB"), {}, "no disruption budget"),
    ],
)
def test_a_protection_holds_until_the_evict_annotation_lifts_it(evictor, options, words):
    stage = staged(evictor)
    stage.workload("web", ["old", "old"], **options)
    assert words in stage.verdict("web-0").message
    annotations = options.get("annotations", {}) | {EVICT: "false"}
    stage.workload("web", ["old", "old"], **options | {"annotations": annotations})
    assert stage.verdict("web-0") == "new"


@pytest.mark.parametrize(
    ("evictor", "options"),
    [
        ({"evictLocalStoragePods": True}, SCRATCH),
        ({"podProtections": {"defaultDisabled": ["PodsWithLocalStorage"]}}, SCRATCH),
        ({"evictSystemCriticalPods": True}, {"priority": 2_000_000_000}),
        ({}, SHY),
        ({"priorityThreshold": {"value": 10}}, {"priority": 9}),
        ({"minReplicas": 2, "minPodAge": "1m"}, {}),
    ],
)
def test_a_pod_just_outside_a_protection_moves(evictor, options):
    stage = staged(evictor)
    stage.workload("web", ["old", "old"], **options)
    assert stage.verdict("web-0") == "new"


def test_a_young_pod_is_asked_about_again_when_it_comes_of_age():
    stage = staged({"minPodAge": "5m"})
    stage.workload("web", ["old", "old"])
    assert stage.verdict("web-0").ends == EPOCH + 300


def test_claims_protect_by_storage_class():
    stage = staged(
        extra("PodsWithPVC", config={"PodsWithPVC": {"protectedStorageClasses": [{"name": "slow"}]}})
    )
    for name in ("slow", "fast"):
        stage.workload(name, ["old", "old"], volumes=stage.volume(name, storage_class=name))
    assert (stage.verdict("slow-0").reason, stage.verdict("fast-0")) == ("Protected", "new")


def test_the_evict_annotation_lifts_neither_a_namespace_selector_nor_an_endless_cost():
    stage = staged({"namespaceLabelSelector": {"matchLabels": {"move": "yes"}}})
    stage.workload("web", ["old", "old"], annotations={EVICT: ""})
    stage.workload("dear", ["old", "old"], annotations={EVICT: "", EVICTION_COST: "2147483647"})
    assert "namespaceLabelSelector" in stage.verdict("web-0").message
    stage.view.namespace_labels.put("default", {"move": "yes"})
    assert (stage.verdict("web-0"), stage.verdict("dear-0").reason) == ("new", "Protected")


@pytest.mark.parametrize(
    "scope",
    [
        {"taints": {"namespaces": {"exclude": ["default"]}}},
        {"taints": {"namespaces": {"include": ["other"]}}},
        {"taints": {"labelSelector": {"matchLabels": {"app": "other"}}}},
        {"nodeSelector": "pool=batch"},
    ],
)
def test_a_pod_outside_the_policy_is_not_looked_at(scope):
    stage = staged(**scope)
    stage.workload("web", ["old", "old"])
    assert stage.decide("web-0") is None


def test_a_twin_is_never_a_candidate():
    stage = staged()
    stage.workload("web", ["old", "old"], annotations={EVICT: "", TWIN_OF: "x"})
    assert stage.decide("web-0") is None


@pytest.mark.parametrize(("of", "kind"), [("", ""), ("agent", "DaemonSet"), ("db", "SomeOperator")])
def test_no_annotation_moves_a_pod_that_no_known_controller_replaces(of, kind):
    stage = staged()
    stage.resident("p", "old", of, kind, annotations={EVICT: ""})
    assert stage.verdict("p") == refusals.NO_REPLACEMENT


def test_a_single_replica_moves_only_if_it_opts_in():
    stage = staged()
    stage.workload("shy", ["old"], annotations={ALLOW_DOWNTIME: "false"})
    stage.workload("bold", ["old"], annotations={ALLOW_DOWNTIME: "True"})
    assert (stage.verdict("shy-0"), stage.verdict("bold-0")) == (refusals.SINGLE_REPLICA, "new")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (CLAIMS, "resource claims"),
        ({"nodeSelector": {f"label{i}": "" for i in range(33)}}, "over 32 labels"),
        ({"annotations": {"hostfit.io/reboot-avoidance": "maybe"}}, "must be off, prefer or strict"),
        ({"schedulerName": "volcano"}, "its scheduler"),
        ({"volumes": [{"name": "v", "ephemeral": {}}]}, "ephemeral"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]}, "not bound"),
    ],
)
def test_where_hostfit_cannot_tell_it_says_why(options, words):
    stage = staged()
    stage.workload("web", ["old", "old"], **options)
    assert stage.verdict("web-0").reason == "CannotTell"
    assert words in stage.verdict("web-0").message


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"cpu": "2"}, "CannotTell"),
        ({"nodeSelector": {"disk": "ssd"}}, "CannotTell"),
        ({"affinity": objects.node_affinity("disk", "ssd")}, "CannotTell"),
        ({"status": {"updateRevision": "next"}}, "CannotTell"),
        ({"node": "old"}, "NoReplacement"),
        ({"schedulingGates": [{"name": "queue"}]}, "NoReplacement"),
        ({"spec": {"backoffLimit": 1}, "status": {"failed": 1}}, "NoReplacement"),
    ],
)
def test_a_pod_stays_if_its_replacement_would_not_take_the_room(change, reason):
    stage = staged()
    stage.workload("web", ["old", "old"])
    stage.controller("web", 2, **change)
    assert stage.verdict("web-0").reason == reason


def test_a_rollout_is_waited_out():
    stage = staged()
    stage.workload("web", ["old", "old"])
    stage.controller("web", 2, owner="deployment")
    stage.controller("next", 1, owner="deployment")
    assert stage.verdict("web-0") == refusals.ROLLING_OUT
    stage.controller("next", 0, owner="deployment")
    assert stage.verdict("web-0") == "new"


def test_a_pod_that_breaks_the_planner_stays_and_is_logged(caplog):
    stage = staged({"minPodAge": "1s"})
    stage.workload("web", ["old", "old"])
    stage.change("web-0", started="yesterday")
    assert (stage.verdict("web-0").reason, stage.verdict("web-1")) == ("CannotTell", "new")
    assert "cannot decide about a pod" in caplog.text
