"""The few fields of Kubernetes objects that hostfit decodes. The decoder skips the rest unparsed."""

from msgspec import Struct, field

from syncer.quantity import Quantity
from syncer.taints import Taint, Toleration

ResourceList = dict[str, Quantity] | None


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """Base of everything that is decoded from an API server."""


class Owner(Wire):
    uid: str = ""
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class Identity(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None

    @property
    def version(self) -> int:
        return version_number(self.resource_version)


class Metadata(Identity):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Owner] | None = None

    @property
    def controller(self) -> Owner | None:
        for owner in self.owner_references or ():
            if owner.controller:
                return owner
        return None


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""


class Resources(Wire):
    requests: ResourceList = None
    limits: ResourceList = None


class Port(Wire):
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(Wire):
    name: str = ""
    resources: Resources | None = None
    ports: list[Port] | None = None
    restart_policy: str | None = None


class ContainerStatus(Wire):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: ResourceList = None


class WeightedTerm(Wire):
    weight: int = 0


class Preferences(Wire):
    preferred: list[WeightedTerm] | None = field(
        default=None, name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Wire):
    node_affinity: Preferences | None = None
    pod_affinity: Preferences | None = None
    pod_anti_affinity: Preferences | None = None


class PodSpec(Wire):
    node_name: str = ""
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: Resources | None = None
    overhead: ResourceList = None
    active_deadline_seconds: int | None = None
    priority_class_name: str = ""
    subdomain: str = ""
    priority: int | None = None
    preemption_policy: str | None = None
    tolerations: tuple[Toleration, ...] | None = None
    affinity: Affinity | None = None
    topology_spread_constraints: list[Wire] | None = None


class PodStatus(Wire):
    phase: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: list[Condition] | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    resources: Resources | None = None
    allocated_resources: ResourceList = None


class Pod(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class NodeInfo(Wire):
    boot_id: str = field(default="", name="bootID")


class NodeStatus(Wire):
    allocatable: ResourceList = None
    conditions: list[Condition] | None = None
    node_info: NodeInfo = field(default_factory=NodeInfo)


class Node(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


def version_number(resource_version: str) -> int:
    """Versions of one kind of object in one cluster order as integers. 0 stands for unknown."""
    return int(resource_version) if resource_version.isdecimal() and len(resource_version) < 40 else 0


def is_true(conditions: list[Condition] | None, kind: str) -> bool:
    return conditions is not None and any(each.type == kind and each.status == "True" for each in conditions)
