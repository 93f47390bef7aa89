"""The controllers that replace an evicted pod."""

from msgspec import Struct, field

from syncer.objects import Condition, Metadata, Wire
from syncer.workloads.machines import KUBEVIRT, Fate, fate_of
from syncer.workloads.rules import PlacementSpec
from syncer.workloads.templates import Template, TemplateObject, TemplateSpec, template_facts

VIRTUAL_MACHINE = "VirtualMachineInstance"
# The resource and the API group of each kind.
KINDS = {
    "ReplicaSet": ("replicasets", "apps/v1"),
    "StatefulSet": ("statefulsets", "apps/v1"),
    "ReplicationController": ("replicationcontrollers", ""),
    "Job": ("jobs", "batch/v1"),
    VIRTUAL_MACHINE: ("virtualmachineinstances", KUBEVIRT),
}


class _Metadata(Metadata):
    generation: int = 1


# A VM's instance has no template. Its rules are in its own spec.
class _Spec(PlacementSpec):
    template: TemplateObject = field(default_factory=TemplateObject)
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
    metadata: _Metadata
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
    template: Template
    revision: str
    # For a VM: what an eviction does to it.
    fate: Fate | None


def controller_facts(source: ControllerObject, kind: str) -> Controller | None:
    metadata, spec, status, template = source.metadata, source.spec, source.status, source.spec.template
    replicas, owner = spec.replicas, metadata.controller
    if spec.parallelism is not None:
        left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
        replicas = min(spec.parallelism, left)
    if replicas <= 0 or metadata.deletion_timestamp:
        return None
    replaces = not (spec.suspend or template.spec.node_name or template.spec.scheduling_gates)
    if kind == "Job" and spec.completions is None and status.succeeded:
        replaces = False  # A work queue starts no more pods once one has succeeded.
    spare_failures = None if spec.backoff_limit is None else spec.backoff_limit - status.failed
    if spec.pod_failure_policy or spec.backoff_limit_per_index is not None:
        spare_failures = 0  # Either can end the Job, or one of its indexes, at a single failure.
    fate = None
    if kind == VIRTUAL_MACHINE:
        fate = fate_of(spec.eviction_strategy, status.conditions)
        template = TemplateObject(spec=TemplateSpec(node_selector=spec.node_selector, affinity=spec.affinity))
    # A Deployment makes a new ReplicaSet for each template, and a StatefulSet a revision. A Job's is fixed.
    is_editable = kind in ("ReplicaSet", "ReplicationController") and not (
        owner and owner.kind == "Deployment"
    )
    return Controller(
        metadata.uid,
        kind,
        owner.uid if owner else metadata.uid,
        replicas,
        replaces,
        kind == "StatefulSet" and spec.pod_management_policy != "Parallel",
        spare_failures,
        template_facts(template, metadata.namespace, may_be_edited=is_editable and metadata.generation > 1),
        status.update_revision,
        fate,
    )
