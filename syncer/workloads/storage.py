"""Claims, volumes and attach limits: what ties a pod with storage to some nodes."""

from msgspec import Struct, field

from syncer.objects import Identity, Metadata, Wire
from syncer.selectors import Requirement
from syncer.workloads.rules import Alternatives, NodeSelector

# Unless it is told to sync volumes, vcluster makes up one for each claim, with no node affinity.
_MADE_UP = "vcluster.loft.sh/fake-pv"
_TOPOLOGY_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


class _ClaimSpec(Wire):
    volume_name: str = ""
    storage_class_name: str | None = None


class ClaimObject(Wire):
    metadata: Identity
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)


class Claim(Struct, frozen=True, gc=False):
    namespace: str
    # Empty unless a new pod could use the claim as it is.
    volume: str
    storage_class: str


def claim_facts(source: ClaimObject) -> Claim:
    volume = "" if source.metadata.deletion_timestamp else source.spec.volume_name
    return Claim(source.metadata.namespace, volume, source.spec.storage_class_name or "")


class _Affinity(Wire):
    required: NodeSelector | None = None


class _Csi(Wire):
    driver: str = ""


class _VolumeSpec(Wire):
    node_affinity: _Affinity = field(default_factory=_Affinity)
    csi: _Csi = field(default_factory=_Csi)


class VolumeObject(Wire):
    metadata: Metadata
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)


class Volume(Struct, frozen=True, gc=False):
    name: str
    # The nodes from which it can be reached.
    reach: Alternatives
    driver: str


def volume_facts(source: VolumeObject) -> Volume | None:
    labels, required = source.metadata.labels or {}, source.spec.node_affinity.required
    if _MADE_UP in labels:
        return None
    zones = tuple(
        Requirement(key, "In", tuple(labels[key].split("__"))) for key in _TOPOLOGY_LABELS if key in labels
    )
    reach = tuple(term + zones for term in (required.alternatives if required else ((),)))
    return Volume(source.metadata.name, reach, source.spec.csi.driver)


class _Attachable(Wire):
    count: int | None = None


class _Driver(Wire):
    name: str = ""
    allocatable: _Attachable = field(default_factory=_Attachable)


class _CsiNodeSpec(Wire):
    drivers: list[_Driver] | None = None


class CsiNodeObject(Wire):
    metadata: Identity
    spec: _CsiNodeSpec = field(default_factory=_CsiNodeSpec)


def attach_limits(source: CsiNodeObject) -> dict[str, int | None]:
    """The drivers that run on a node, each with the most volumes that it can attach there."""
    return {driver.name: driver.allocatable.count for driver in source.spec.drivers or ()}
