"""The pods that stay although a better node has room."""

import pytest

from hostfit.sandbox import node, objects
from rebalancer import refusals
from rebalancer.settings import AFFINITY
from syncer.facts import TWIN_OF
from syncer.workloads.pods import ALLOW_DOWNTIME, EVICT, EVICTION_COST, PREFER_NO_EVICTION
from syncer.workloads.rules import PREFERRED, REQUIRED
from tests.rebalancer.stage import EPOCH, RETIRED, Stage, retiring
from tests.rebalancing import PREFERS_HOME, policy

SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
CLAIMS = {"resourceClaims": [{"name": "gpu"}]}
HAS_ZONE = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
SPREAD = {"whenUnsatisfiable": "DoNotSchedule"}
SHY = {"annotations": {PREFER_NO_EVICTION: ""}}


def extra(name, **config):
    return {"podProtections": {"extraEnabled": [name], **config}}


def staged(evictor=None, **policy_options):
    return Stage(node("old", taints=RETIRED), node("new"), document=policy(evictor, **policy_options))


@pytest.mark.parametrize(
    ("evictor", "options", "words"),
    [
        ({}, SCRATCH, "local storage"),
        ({}, {"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]}, "local storage"),
        ({}, {"annotations": {"kubernetes.io/config.source": "file"}}, "static"),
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
        ({"noEvictionPolicy": "Mandatory"}, {}),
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
        ({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [HAS_ZONE] * 257}}}}, "256 tests"),
        ({"topologySpreadConstraints": [SPREAD | {"topologyKey": f"k{i}"} for i in range(33)]}, "32 labels"),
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
        ({"affinity": objects.node_affinity("disk", "ssd", weight=1)}, "CannotTell"),
        ({"spec": {"suspend": True}}, "NoReplacement"),
        ({"spec": {"backoffLimit": 6, "podFailurePolicy": {}}}, "NoReplacement"),
        ({"spec": {"backoffLimit": 6, "backoffLimitPerIndex": 1}}, "NoReplacement"),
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


def test_a_named_threshold_a_budget_and_a_claim_are_looked_up():
    stage = staged(
        {"priorityThreshold": {"name": "high"}, "ignorePodsWithoutPDB": True, "ignorePvcPods": True}
    )
    stage.view.priorities.put("high", 10)
    apps = {"low": {}, "high": {"priority": 10}, "stateful": {"volumes": stage.volume("data")}}
    for name, options in apps.items():
        stage.workload(name, ["old", "old"], **options)
        stage.budget(name, allowed=1, name=name)
    assert stage.verdict("low-0") == "new"
    assert "not below priorityThreshold" in stage.verdict("high-0").message
    assert "PersistentVolumeClaim" in stage.verdict("stateful-0").message


@pytest.mark.parametrize("state", [{"terminating": True}, {"started": ""}, {"node": "unknown"}])
def test_a_pod_that_is_not_running_on_a_known_node_is_not_looked_at(state):
    stage = retiring()
    stage.change("web-0", **state)
    assert stage.decide("web-0") is None


def test_a_pod_on_a_node_outside_hostfits_pool_is_not_looked_at():
    stage = retiring()
    stage.ledger.nodes.put("old", None)
    assert stage.decide("web-0") is None


def test_a_pod_that_the_ledger_has_not_seen_yet_is_asked_about_again():
    stage = retiring()
    stage.book.pods.put("web-0", None)
    assert stage.verdict("web-0").retries


@pytest.mark.parametrize(("enabled", "moved"), [(REQUIRED, "must"), (PREFERRED, "may")])
def test_only_the_type_of_affinity_that_the_policy_names_moves_a_pod(enabled, moved):
    stage = Stage(node("away"), node("home"), document=policy(affinity={"nodeAffinityType": [enabled]}))
    stage.workload("must", ["away"] * 2, affinity=objects.node_affinity("kubernetes.io/hostname", "home"))
    stage.workload("may", ["away"] * 2, affinity=PREFERS_HOME)
    assert [name for name in ("must", "may") if stage.verdict(f"{name}-0")] == [moved]


def test_a_strategy_that_was_not_set_off_has_no_complaint():
    stage = retiring()
    assert not stage.planner.complaints(stage.scene, stage.view.pods.items["web-0"], {AFFINITY})
