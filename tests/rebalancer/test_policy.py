import re

import pytest
import yaml

from rebalancer.policy import PolicyError, TaintFilter, load_policy, parse_policy
from rebalancer.settings import AFFINITY, TAINTS
from syncer.taints import Taint
from tests.rebalancing import policy

BAD_SELECTOR = {"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]}
TYPICAL = """\
apiVersion: "descheduler/v1alpha2"
kind: "DeschedulerPolicy"
nodeSelector: "pool in (a, b),!spot"
maxNoOfPodsToEvictPerNode: 5
maxNoOfPodsToEvictTotal: 0
profiles:
  - name: default
    pluginConfig:
      - name: DefaultEvictor
        args:
          nodeFit: true
          minPodAge: 1h30m
          podProtections:
            defaultDisabled: [PodsWithLocalStorage]
            extraEnabled: [PodsWithPVC]
      - name: RemovePodsViolatingNodeTaints
        args:
      - name: RemovePodsViolatingNodeAffinity
        args:
          nodeAffinityType: [requiredDuringSchedulingIgnoredDuringExecution]
      - name: PodLifeTime
        args: {maxPodLifeTimeSeconds: 600}
    plugins:
      preEvictionFilter: {enabled: [DefaultEvictor]}
      balance: {enabled: [RemoveDuplicates]}
      deschedule:
        enabled: [RemovePodsViolatingNodeTaints, RemovePodsViolatingNodeAffinity, PodLifeTime]
"""


def with_plugins(**plugins):
    document = policy()
    document["profiles"][0]["plugins"] |= plugins
    return document


def test_a_policy_written_for_descheduler_is_read_unchanged():
    found = parse_policy(yaml.safe_load(TYPICAL))
    taints, affinity = found.rules
    assert (taints.strategy, taints.taints) == (TAINTS, TaintFilter())
    assert (affinity.strategy, affinity.required, affinity.preferred) == (AFFINITY, True, False)
    assert (found.per_node, found.per_namespace, found.total) == (5, None, 0)
    assert taints.protections.min_age == 5400
    assert taints.protections.enabled == {
        "DaemonSetPods",
        "FailedBarePods",
        "PodsWithPVC",
        "SystemCriticalPods",
    }
    assert [each.operator for each in found.sources] == ["In", "DoesNotExist"]
    assert found.notes == tuple(
        f"hostfit lacks the plugin {name}, which will not run" for name in ("RemoveDuplicates", "PodLifeTime")
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_way_a_file_was_saved_makes_no_difference(tmp_path, encoding):
    path = tmp_path / "policy.yaml"
    path.write_bytes(f"# ours\n---\n{TYPICAL}\n\n".replace("\n", "\r\n").encode(encoding))
    assert load_policy(path) == parse_policy(yaml.safe_load(TYPICAL))


def test_a_disabled_plugin_does_not_run_and_a_policy_that_moves_nothing_says_so():
    found = parse_policy(with_plugins(deschedule={"enabled": [TAINTS], "disabled": [TAINTS]}))
    assert not found.rules
    assert "no pod will be moved" in found.notes[0]


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (None, "kind: DeschedulerPolicy"),
        (policy(apiVersion="descheduler/v1alpha1"), "apiVersion: descheduler/v1alpha2"),
        ({"apiVersion": "v1", "kind": "ConfigMap"}, "inside this ConfigMap"),
        (policy(maxNoOfPodsToEvict=1), "unknown field `maxNoOfPodsToEvict`"),
        (policy(maxNoOfPodsToEvictTotal=-1), "maxNoOfPodsToEvictTotal"),
        (policy(nodeSelector="a in b"), "nodeSelector: 'a in b'"),
        (
            policy({"ignorePVCPods": True}),
            "args of DefaultEvictor: Object contains unknown field `ignorePVCPods`",
        ),
        (policy({"podProtections": {"extraEnabled": ["PodsWithLuck"]}}), "PodsWithLuck"),
        (policy({"ignorePvcPods": True, "podProtections": {"extraEnabled": ["PodsWithoutPDB"]}}), "mixed"),
        (policy({"minPodAge": "2 days"}), "minPodAge: '2 days'"),
        (policy({"priorityThreshold": {"name": "high", "value": 1}}), "priorityThreshold"),
        (policy({"labelSelector": {"app": "web"}}), "unknown field `app`"),
        (policy({"labelSelector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}), "operator 'in'"),
        (
            policy({"labelSelector": {"matchExpressions": [{"key": "a", "operator": "NotIn"}]}}),
            "needs values",
        ),
        (policy(taints={"includedTaints": ["a"], "excludedTaints": ["b"]}), "not both"),
        (policy(taints={"namespaces": {"include": ["a"], "exclude": ["b"]}}), "namespaces"),
        (policy(taints={"labelSelector": BAD_SELECTOR}), "labelSelector: Exists takes no values"),
        (policy(affinity={"labelSelector": BAD_SELECTOR}), "labelSelector: Exists takes no values"),
        (policy({"namespaceLabelSelector": BAD_SELECTOR}), "namespaceLabelSelector: Exists"),
        (policy({"labelSelector": {"matchLabels": {"app": None}}}), "matchLabels"),
        (policy(profiles=[{"pluginConfig": [{"name": "DefaultEvictor"}] * 2}]), "configured twice"),
        (policy(affinity={"nodeAffinityType": []}), "nodeAffinityType"),
        (policy(affinity={"nodeAffinityType": ["preferred"]}), "nodeAffinityType"),
        (with_plugins(filter={"enabled": ["OurEvictor"]}), "'OurEvictor' protects pods"),
        (with_plugins(balance={"enabled": [TAINTS]}), "belongs under plugins.deschedule"),
    ],
)
def test_what_cannot_be_honoured_is_an_error_that_names_it(document, words):
    with pytest.raises(PolicyError, match=re.escape(words)):
        parse_policy(document)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"absent\.yaml: No such file"):
        load_policy(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("taints", "taint", "counts"),
    [
        (TaintFilter(), Taint("a", "1", "NoSchedule"), True),
        (TaintFilter(), Taint("a", "1", "PreferNoSchedule"), False),
        (TaintFilter(soft=True), Taint("a", "1", "PreferNoSchedule"), True),
        (TaintFilter(soft=True), Taint("a", "1", "NoExecute"), False),
        (TaintFilter(excluded=("a",)), Taint("a", "1", "NoSchedule"), False),
        (TaintFilter(excluded=("a=2",)), Taint("a", "1", "NoSchedule"), True),
        (TaintFilter(included=("a=1",)), Taint("a", "1", "NoSchedule"), True),
        (TaintFilter(included=("b",)), Taint("a", "1", "NoSchedule"), False),
        (TaintFilter(), Taint("node.kubernetes.io/not-ready", "", "NoSchedule"), False),
    ],
)
def test_which_taints_count(taints, taint, counts):
    assert taints.counts(taint) is counts


@pytest.mark.parametrize("field", ["included", "excluded"])
def test_a_list_of_taints_reaches_its_rule(field):
    rule = parse_policy(policy(taints={f"{field}Taints": ["a"]})).rules[0]
    assert getattr(rule.taints, field) == ("a",)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (policy({"evictDaemonSetPods": True}), "DaemonSet pods"),
        (policy(metricsProviders=[{"source": "KubernetesMetrics"}]), "metricsProviders"),
        (policy(metricsCollector={"enabled": True}), "metricsCollector"),
    ],
)
def test_what_has_no_effect_is_noted(document, words):
    [note] = parse_policy(document).notes
    assert words in note
