"""The small facts that hostfit keeps of nodes and pods, and how they are read from objects."""

import sys
from collections.abc import Callable
from datetime import datetime
from enum import IntEnum

import msgspec
from cachetools import LRUCache
from msgspec import Struct

from syncer.footprint import Footprint, footprint_of
from syncer.objects import Identity, Node, Pod, is_true
from syncer.quantity import parse_list, to_units
from syncer.size import ENDED, Size, size_of
from syncer.taints import Taint

TWIN_OF = "vcluster.loft.sh/object-uid"
ORIGINAL_TAINTS = "vcluster.loft.sh/original-taints"
_ENDED_PHASES = ("Succeeded", "Failed")


class RebootLevel(IntEnum):
    CLEAN = 0
    WAITING = 1
    IMMINENT = 2


class RebootSign(Struct, frozen=True):
    """Something that says that a node will reboot."""

    source: str
    level: RebootLevel
    value: str = ""
    # The Unix time of the reboot, where the sign gives one.
    due: float | None = None


class RebootState(Struct, frozen=True):
    level: RebootLevel = RebootLevel.CLEAN
    source: str = ""
    # Unix times: when the sign was first seen, and when the reboot is due.
    since: float | None = None
    due: float | None = None
    # Whether a pod there already holds the reboot up.
    blocked: bool = False


class NodeFacts(Struct, frozen=True, gc=False):
    name: str
    allocatable: dict[str, int]
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = True
    boot_id: str = ""
    signs: tuple[RebootSign, ...] = ()


class HostPod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    node: str
    size: Size
    # The UID of the tenant pod that this is a copy of.
    twin_of: str = ""
    terminating: bool = False
    # A quota stops counting a pod that is still terminating at this Unix time, as on a lost node.
    grace_ends: float | None = None
    is_past_grace: bool = False

    @property
    def quota_size(self) -> Size:
        return ENDED if self.is_past_grace else self.size


class TenantPod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    version: int
    footprint: Footprint
    node: str = ""
    priority: int = 0
    # Placed through a Binding, as opposed to created with a node name.
    scheduled: bool = False
    start_time: str = ""
    ended: bool = False
    terminating: bool = False
    nominated: str = ""
    is_twin: bool = False


SignReader = Callable[[Node], tuple[RebootSign, ...]]


def node_facts(node: Node, read_signs: SignReader | None = None) -> NodeFacts:
    offered = parse_list(node.status.allocatable, "status.allocatable")
    return NodeFacts(
        node.metadata.name,
        {sys.intern(resource): to_units(resource, nanos) for resource, nanos in offered.items()},
        node.spec.taints or (),
        node.spec.unschedulable,
        is_true(node.status.conditions, "Ready"),
        node.status.node_info.boot_id,
        read_signs(node) if read_signs else (),
    )


def host_pod_facts(pod: Pod) -> HostPod:
    metadata = pod.metadata
    return HostPod(
        metadata.uid,
        sys.intern(metadata.namespace),
        sys.intern(pod.spec.node_name),
        ENDED if pod.status.phase in _ENDED_PHASES else size_of(footprint_of(pod)),
        metadata.annotations.get(TWIN_OF, "") if metadata.annotations else "",
        metadata.deletion_timestamp is not None,
        _grace_ends(metadata),
    )


def _grace_ends(metadata: Identity) -> float | None:
    if metadata.deletion_timestamp is None or metadata.deletion_grace_period_seconds is None:
        return None
    return (
        datetime.fromisoformat(metadata.deletion_timestamp).timestamp()
        + metadata.deletion_grace_period_seconds
    )


_shared_footprints: LRUCache[Footprint, Footprint] = LRUCache(maxsize=1024)


def tenant_pod_facts(pod: Pod) -> TenantPod:
    """The facts of a watched pod, which are kept."""
    footprint = footprint_of(pod)
    size_of(footprint)  # An invalid quantity is refused here, not halfway through a change to the ledger.
    return read_tenant_pod(pod, _shared_footprints.setdefault(footprint, footprint))


def read_tenant_pod(pod: Pod, footprint: Footprint) -> TenantPod:
    metadata, status = pod.metadata, pod.status
    return TenantPod(
        metadata.uid,
        sys.intern(metadata.namespace),
        metadata.name,
        metadata.version,
        footprint,
        sys.intern(pod.spec.node_name),
        pod.spec.priority or 0,
        is_true(status.conditions, "PodScheduled"),
        status.start_time or "",
        status.phase in _ENDED_PHASES,
        metadata.deletion_timestamp is not None,
        status.nominated_node_name,
        TWIN_OF in (metadata.annotations or ()),
    )


def hidden_taints(node: Node) -> frozenset[Taint] | None:
    """The host taints that vcluster has seen on this tenant node and keeps from the tenant, if any."""
    listed = (node.metadata.annotations or {}).get(ORIGINAL_TAINTS)
    if not listed:
        return None
    seen = [msgspec.json.decode(text, type=Taint) for text in msgspec.json.decode(listed, type=list[str])]
    return frozenset(seen).difference(node.spec.taints or ()) or None
