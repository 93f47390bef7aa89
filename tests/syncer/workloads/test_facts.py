import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostfit.sandbox import node, objects, pod
from syncer.mirror import Mirror
from syncer.objects import Node
from syncer.workloads.controllers import ControllerObject, controller_facts
from syncer.workloads.index import Index
from syncer.workloads.nodes import site_facts
from syncer.workloads.pods import PodObject, resident_facts
from syncer.workloads.rules import REQUIRED
from syncer.workloads.selectors import matches
from syncer.workloads.storage import Claim, ClaimObject, CsiNodeObject, attach_limits, claim_facts
from tests.world import decoded, seeded


def resident(status=None, **options):
    return resident_facts(decoded(pod("p", **options) | {"status": status or {}}, PodObject))


def test_a_heartbeat_changes_no_fact():
    item = node("n")
    before = site_facts(decoded(item, Node))
    item["status"]["conditions"][0]["lastHeartbeatTime"] = "2027-01-01T00:00:00Z"
    item["metadata"] |= {"resourceVersion": "9", "annotations": {"seen": "now"}}
    assert site_facts(decoded(item, Node)) == before
    assert resident(annotations={"seen": "now"}, status={"podIP": "10.0.0.1"}) == resident()


def test_a_pod_that_has_ended_is_forgotten():
    assert resident({"phase": "Succeeded"}) is None


@pytest.mark.parametrize(
    ("terms", "admitted"),
    [
        ([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}], True),
        ([{"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n"]}]}], False),
        ([{}, {"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["7"]}]}], True),
        ([{}], False),
        (None, False),
    ],
)
def test_required_node_affinity(terms, admitted):
    rules = resident(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}).rules.nodes
    assert rules.admit(site_facts(decoded(node("n", labels={"cores": "8"}), Node)).labels) is admitted


def test_spread_takes_the_pods_own_values_for_match_label_keys():
    rule = {"whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}, "matchLabelKeys": ["hash", "absent"]}
    [spread] = resident(labels={"hash": "h1"}, topologySpreadConstraints=[rule]).rules.spread
    assert [(each.key, each.values) for each in spread.term.selector] == [("hash", ("h1",))]


def test_a_job_has_as_many_replicas_as_it_still_needs():
    job = objects.replica_set("job", 1) | {"status": {"succeeded": 8, "failed": 2}}
    job["spec"] |= {"parallelism": 5, "completions": 10, "backoffLimit": 6}
    facts = controller_facts(decoded(job, ControllerObject), "Job")
    assert (facts.replicas, facts.spare_failures) == (2, 4)


@seeded
@given(st.lists(st.tuples(st.sampled_from("pqr"), st.none() | st.text("ab", max_size=3))))
def test_an_index_always_equals_a_fresh_grouping(changes):
    mirror = Mirror()
    index = Index(list, mirror)
    for key, fact in changes:
        mirror.put(key, fact)
    fresh = {group: {key: fact for key, fact in mirror.items.items() if group in fact} for group in "ab"}
    assert index.groups == {group: members for group, members in fresh.items() if members}


def test_a_controller_that_is_being_deleted_replaces_nothing():
    item = objects.replica_set("web", 2)
    item["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    assert controller_facts(decoded(item, ControllerObject), "ReplicaSet") is None


def test_a_pod_without_labels_that_is_terminating_is_not_ready():
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    item = {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}, "status": status}
    facts = resident_facts(decoded(item, PodObject))
    assert (facts.terminating, facts.ready, facts.labels) == (True, False, {})


@pytest.mark.parametrize(
    ("reach", "namespaces"),
    [({}, ("default",)), ({"namespaces": ["x"]}, ("x",)), ({"namespaceSelector": {}}, ())],
)
def test_a_term_covers_the_pods_own_namespace_only_if_it_names_no_others(reach, namespaces):
    [term] = resident(affinity={"podAffinity": {REQUIRED: [reach]}}).rules.affinity
    assert term.namespaces == namespaces
    assert not matches(term.selector, {})


def test_a_claim_that_is_being_deleted_is_of_no_use_to_a_new_pod():
    item = {"metadata": {"namespace": "x"}, "spec": {"volumeName": "v", "storageClassName": "fast"}}
    assert claim_facts(decoded(item, ClaimObject)) == Claim("x", "v", "fast")
    item["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    assert claim_facts(decoded(item, ClaimObject)).volume == ""


@pytest.mark.parametrize(
    ("drivers", "limits"),
    [(None, {}), ([{"name": "nfs"}, {"name": "ebs", "allocatable": {"count": 2}}], {"nfs": None, "ebs": 2})],
)
def test_a_nodes_drivers_and_their_limits(drivers, limits):
    assert attach_limits(decoded({"metadata": {}, "spec": {"drivers": drivers}}, CsiNodeObject)) == limits
