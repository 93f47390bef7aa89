"""The controllers that replace an evicted pod, and the budgets that limit evictions."""

from msgspec import Struct, field

from syncer.budgets import BudgetObject
from syncer.footprint import footprint_of
from syncer.objects import Condition, Container, Metadata, Pod, PodSpec, Wire, is_true
from syncer.size import Size, size_of
from syncer.workloads.rules import NodeRules, PlacementSpec, node_rules
from syncer.workloads.selectors import Selector, flattened

VIRTUAL_MACHINE = "VirtualMachineInstance"
# The resource and the API group of each kind.
KINDS = {
    "ReplicaSet": ("replicasets", "apps/v1"),
    "StatefulSet": ("statefulsets", "apps/v1"),
    "ReplicationController": ("replicationcontrollers", ""),
    "Job": ("jobs", "batch/v1"),
    VIRTUAL_MACHINE: ("virtualmachineinstances", "kubevirt.io/v1"),
}


class _TemplateSpec(PlacementSpec):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    scheduling_gates: tuple[Wire, ...] = ()


class _Template(Wire):
    spec: _TemplateSpec = field(default_factory=_TemplateSpec)


class _Spec(Wire):
    template: _Template = field(default_factory=_Template)
    replicas: int = 1
    parallelism: int | None = None
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: Wire | None = None
    suspend: bool = False
    eviction_strategy: str = ""
    pod_management_policy: str = ""


class _Status(Wire):
    succeeded: int = 0
    failed: int = 0
    update_revision: str = ""
    conditions: list[Condition] | None = None


class ControllerObject(Wire):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class Controller(Struct, frozen=True, gc=False):
    uid: str
    kind: str
    # The UID of its own controller, such as a Deployment, or else its own.
    workload: str
    replicas: int
    # Whether an evicted pod gets a replacement, and that goes straight to the scheduler.
    replaces: bool
    # Whether it creates a pod only once those before it are Ready, as a StatefulSet does by default.
    ordered: bool
    # For a Job: how many more pods may fail, as an evicted one does, before the Job fails.
    spare_failures: int | None
    # What its next pod will be like.
    rules: NodeRules
    size: Size
    revision: str


def controller_facts(source: ControllerObject, kind: str) -> Controller | None:
    metadata, spec, status, template = source.metadata, source.spec, source.status, source.spec.template.spec
    replicas, owner = spec.replicas, metadata.controller
    if spec.parallelism is not None:
        left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
        replicas = min(spec.parallelism, left)
    if replicas <= 0 or metadata.deletion_timestamp:
        return None
    replaces = not (spec.suspend or template.node_name or template.scheduling_gates)
    if kind == "Job" and spec.completions is None and status.succeeded:
        replaces = False  # A work queue starts no more pods once one has succeeded.
    if kind == VIRTUAL_MACHINE and owner is None:
        replaces = spec.eviction_strategy.startswith("Live") and is_true(status.conditions, "LiveMigratable")
    spare_failures = None if spec.backoff_limit is None else spec.backoff_limit - status.failed
    if spec.pod_failure_policy or spec.backoff_limit_per_index is not None:
        spare_failures = 0  # Either can end the Job, or one of its indexes, at a single failure.
    model = Pod(spec=PodSpec(containers=template.containers, init_containers=template.init_containers))
    return Controller(
        metadata.uid,
        kind,
        owner.uid if owner else metadata.uid,
        replicas,
        replaces,
        kind == "StatefulSet" and spec.pod_management_policy != "Parallel",
        spare_failures,
        node_rules(template),
        size_of(footprint_of(model)),
        status.update_revision,
    )


class Budget(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    selector: Selector | None
    allowed: int


def budget_facts(source: BudgetObject) -> Budget:
    metadata, selector = source.metadata, source.spec.selector
    requirements = flattened(selector) if selector else None
    return Budget(metadata.uid, metadata.namespace, requirements, source.status.disruptions_allowed)
