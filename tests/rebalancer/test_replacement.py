"""No pod is evicted unless a like one will come for the room."""

import pytest

from hostfit.sandbox import node, objects
from rebalancer import refusals
from syncer.workloads.rules import REQUIRED
from tests.rebalancer.stage import RETIRED, Stage
from tests.rebalancing import PREFERS_HOME, policy

ALWAYS = {"runStrategy": "Always"}
GPU_ONLY = [{"key": "gpu", "operator": "Exists"}]
APART = {"podAntiAffinity": {REQUIRED: [{"labelSelector": {}, "topologyKey": "zone"}]}}
APP, SIDECAR = objects.container(cpu="1"), objects.container(cpu="500m") | {"name": "mesh"}


def staged(**options):
    return Stage(node("old", taints=RETIRED), node("new"), **options)


@pytest.mark.parametrize(
    ("owner", "moves"),
    [
        (ALWAYS, True),
        ({"running": True}, True),
        ({"runStrategy": "Manual"}, False),
        ({"runStrategy": "Once"}, False),
        # A guest that shuts down when it is asked to has not failed.
        ({"runStrategy": "RerunOnFailure"}, False),
        ({"runStrategy": "Halted"}, False),
        ({"running": False}, False),
        (None, False),
    ],
)
@pytest.mark.parametrize(
    ("strategy", "migratable"), [("", True), ("None", True), ("LiveMigrateIfPossible", False)]
)
def test_a_vm_that_an_eviction_shuts_down_moves_only_if_it_is_started_again(
    owner, moves, strategy, migratable
):
    stage = staged()
    stage.virtual_machine(strategy, migratable)
    if owner:
        stage.machine_owner(owner)
    assert stage.verdict("launcher") == ("new" if moves else refusals.VM_STAYS_DOWN)


@pytest.mark.parametrize("owner", ["", "vm"])
@pytest.mark.parametrize(
    ("strategy", "migratable", "expected"),
    [
        ("LiveMigrate", True, "new"),
        ("LiveMigrateIfPossible", True, "new"),
        ("None", True, "NoReplacement"),
    ],
)
def test_a_vm_that_migrates_needs_no_one_to_start_it(owner, strategy, migratable, expected):
    stage = staged()
    stage.virtual_machine(strategy, migratable, owner)
    verdict = stage.verdict("launcher")
    assert getattr(verdict, "reason", verdict) == expected


@pytest.mark.parametrize(("strategy", "migratable"), [("LiveMigrate", False), ("External", True)])
def test_a_vm_that_kubevirt_neither_migrates_nor_shuts_down_stays(strategy, migratable):
    stage = staged()
    stage.virtual_machine(strategy, migratable)
    stage.machine_owner(ALWAYS)
    assert stage.verdict("launcher") == refusals.VM_HELD


def test_a_vm_with_changes_that_wait_for_a_restart_may_migrate_but_not_restart():
    stage = staged()
    stage.machine_owner(ALWAYS, status={"conditions": [{"type": "RestartRequired", "status": "True"}]})
    stage.virtual_machine()
    assert stage.verdict("launcher") == refusals.TEMPLATE_CHANGED
    stage.virtual_machine("LiveMigrate", True)
    assert stage.verdict("launcher") == "new"


@pytest.mark.parametrize(
    ("spec", "metadata", "expected"),
    [
        ({}, {"generation": 1}, "new"),
        ({}, {"generation": 2}, refusals.TEMPLATE_CHANGED),
        ({"paused": True}, {}, refusals.VM_STAYS_DOWN),
        ({}, {"deletionTimestamp": "2027-01-01T00:00:00Z"}, refusals.VM_STAYS_DOWN),
    ],
)
def test_a_replica_set_of_vms_starts_a_like_one_unless_it_is_paused_or_edited(spec, metadata, expected):
    stage = staged()
    stage.virtual_machine()
    stage.machine_owner(spec, "VirtualMachineInstanceReplicaSet", metadata)
    assert stage.verdict("launcher") == expected


def test_a_migration_follows_rules_that_were_changed_on_the_running_vm():
    stage = staged()
    stage.virtual_machine("LiveMigrate", True, nodeSelector={"disk": "ssd"})
    assert stage.verdict("launcher") == refusals.TEMPLATE_CHANGED


def test_only_a_vm_that_migrates_passes_its_budget_and_needs_quota_for_two():
    stage = staged()
    stage.machine_owner(ALWAYS)
    stage.budget("vmi", allowed=0)
    stage.quota("a", {"requests.cpu": "1"})
    stage.virtual_machine("LiveMigrate", True)
    assert stage.verdict("launcher").reason == "HostQuota"
    stage.virtual_machine()
    assert stage.verdict("launcher") == refusals.BUDGET
    stage.budget("vmi", allowed=1)
    assert stage.verdict("launcher") == "new"


@pytest.mark.parametrize("kind", ["ReplicaSet", "ReplicationController"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"tolerations": GPU_ONLY}, {}),
        ({"affinity": PREFERS_HOME}, {}),
        ({}, {"affinity": APART}),
        ({}, {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule", "topologyKey": "zone"}]}),
        ({}, {"host_port": 80}),
        ({}, {"hostNetwork": True}),
        ({}, {"schedulerName": "volcano"}),
        ({}, {"runtimeClassName": "kata"}),
        ({}, {"priorityClassName": "high"}),
        ({}, {"subdomain": "web"}),
        ({}, {"resources": {"requests": {"cpu": "3"}}}),
        ({}, {"labels": {"shunned": "yes"}}),
        ({}, {"annotations": {"hostfit.io/reboot-avoidance": "strict"}}),
        ({}, {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}),
        ({}, {"volumes": [{"name": "v", "ephemeral": {}}]}),
        ({}, {"resourceClaims": [{"name": "gpu"}]}),
        ({}, {"initContainers": [SIDECAR | {"restartPolicy": "Always"}]}),
        ({"tolerations": [{"key": "node.kubernetes.io/unschedulable"}]}, {}),
        # A LimitRange's default may be larger.
        ({}, {"cpu": ""}),
        # An injected sidecar hides the growth in the total.
        ({"containers": [APP, SIDECAR]}, {"cpu": "1200m"}),
    ],
    ids=lambda options: "+".join(options) or "plain",
)
def test_a_template_that_was_edited_in_place_keeps_the_older_pods(kind, before, after):
    stage = staged()
    stage.workload("web", ["old", "old"], kind, **before)
    stage.controller("web", 2, kind, owner="operator", generation=2, **{"cpu": "1", **after})
    assert stage.verdict("web-0") == refusals.TEMPLATE_CHANGED
    if not after.keys() & {"schedulerName", "volumes", "resourceClaims"}:
        stage.resident("web-1", "old", "web", kind, **after | {"labels": {"app": "web", "shunned": "yes"}})
        assert stage.verdict("web-1") != refusals.TEMPLATE_CHANGED


def test_what_the_api_server_and_a_sidecar_injector_add_is_no_edit():
    stage = staged()
    tolerations = [
        {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"},
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    ]
    stage.node(node("new", gpus=1))
    setup = objects.container(cpu="2") | {"name": "setup"}
    containers = [objects.container(cpu="1", gpus=1), SIDECAR]
    stage.workload(
        "web",
        ["old", "old"],
        containers=containers,
        initContainers=[setup],
        tolerations=tolerations,
        priorityClassName="default",
    )
    stage.controller("web", 2, generation=2, cpu="1", gpus=1, initContainers=[setup])
    assert stage.verdict("web-0") == "new"


@pytest.mark.parametrize(
    "history", [{"generation": 1}, {"generation": 9, "owner": "deployment"}, {"generation": 9, "kind": "Job"}]
)
def test_whatever_admission_adds_is_no_edit_where_the_template_cannot_have_changed(history):
    stage = staged()
    stage.workload(
        "web", ["old", "old"], history.get("kind", "ReplicaSet"), tolerations=GPU_ONLY, affinity=APART
    )
    stage.controller("web", 2, **history)
    assert stage.verdict("web-0") == "new"


@pytest.mark.parametrize(
    ("own", "fields", "expected"),
    [
        (3600, {}, "new"),
        (3601, {}, refusals.SLOW_TO_END),
        (3601, {"gracePeriodSeconds": 0}, "new"),
        (30, {"gracePeriodSeconds": 3601}, refusals.SLOW_TO_END),
    ],
)
def test_a_pod_stays_if_it_may_take_longer_to_end_than_room_is_held(own, fields, expected):
    stage = staged(document=policy(**fields))
    stage.workload("web", ["old", "old"], terminationGracePeriodSeconds=own)
    assert stage.verdict("web-0") == expected


@pytest.mark.parametrize(
    ("keys", "expected"), [("abc", "new"), ("ab", "new"), ("a", refusals.TEMPLATE_CHANGED)]
)
def test_admission_may_narrow_a_required_affinity_but_not_widen_it(keys, expected):
    def needing(keys):
        term = {"matchExpressions": [{"key": key, "operator": "DoesNotExist"} for key in keys]}
        return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}

    stage = staged()
    stage.workload("web", ["old", "old"], affinity=needing(keys))
    stage.controller("web", 2, affinity=needing("ab"))
    assert stage.verdict("web-0") == expected
