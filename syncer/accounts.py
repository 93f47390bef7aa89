"""One node's page of the ledger, and the holds on it."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum

from syncer.facts import HostPod, NodeFacts, RebootState
from syncer.footprint import Footprint
from syncer.size import HostPort, Size

MAX_HOLDS = 1000
TOO_MANY_HOLDS = "Too many pods on their way to the host"
ONE_AT_A_TIME = "Waiting for an earlier pod to reach the host"

_CLEAN = RebootState()


class HoldKind(Enum):
    BINDING = "binding"  # The Binding is on its way, or its outcome is unknown.
    BOUND = "bound"  # A scheduler bound the pod, and its twin has not appeared.
    PRESET = "preset"  # The same for a pod that was created with a node name.
    DELETED = "deleted"  # The pod has been deleted, but its copy may be on the way already.
    NOMINATED = "nominated"  # Room kept for a pending pod: a preemptor, or a moved pod's replacement.
    MOVE = "move"  # Room kept for a replacement that has not come to the scheduler yet.


@dataclass(eq=False, slots=True)
class Hold:
    tenant: str
    # The tenant pod's UID. A MOVE has a key of the rebalancer's choice until a pod inherits it.
    key: str
    node: str
    kind: HoldKind
    footprint: Footprint
    size: Size
    since: float
    # A version at which the pod existed. For BINDING it is the Binding's precondition.
    version: int = 0
    priority: int = 0
    in_flight: bool = False
    victims: tuple[str, ...] = ()
    # For a move: its key, kept when a pod inherits it, and the controller UID (and pod name) that may.
    move: str = ""
    heir: str = ""
    heir_name: str = ""
    # The pod's namespace in the tenant.
    origin: str = ""
    warned: bool = False
    # Read from the tenant's pods, not checked by this process, so it stands only as far as the rules allow.
    adopted: bool = False
    # When filter last turned its pod away from this node.
    refused_at: float = float("-inf")

    @property
    def namespace(self) -> str:
        """The host namespace whose quota it is charged to."""
        return self.size.namespace

    @property
    def quota_size(self) -> Size:
        return self.size


class NodeAccount:
    """Exists while the node does, and also while only pods or holds name it: the streams have no order."""

    __slots__ = ("facts", "held", "holds", "name", "pods", "ports", "reboot", "used")

    def __init__(self, name: str) -> None:
        self.name = name
        self.facts: NodeFacts | None = None
        self.reboot = _CLEAN
        self.pods: dict[str, HostPod] = {}
        self.holds: list[Hold] = []
        self.used: dict[str, int] = {}
        self.held: dict[str, int] = {}
        self.ports: Counter[HostPort] = Counter()

    @property
    def is_empty(self) -> bool:
        return self.facts is None and not self.pods and not self.holds

    def free(self, resource: str) -> int:
        offered = self.facts.allocatable.get(resource, 0) if self.facts else 0
        return offered - self.used.get(resource, 0) - self.held.get(resource, 0)

    def twin(self, uid: str) -> HostPod | None:
        """The host pod here that is, or is a copy of, the tenant pod with this UID."""
        for pod in self.pods.values():
            if pod.twin_of == uid:
                return pod
        return self.pods.get(uid)

    def charge(self, totals: dict[str, int], size: Size, count: int) -> None:
        """Add `count` pods of this size to `used` or `held`."""
        for resource, amount in size.requests:
            if total := totals.get(resource, 0) + amount * count:
                totals[resource] = total
            else:
                del totals[resource]
        for port in size.ports:
            self.ports[port] += count
            if not self.ports[port]:
                del self.ports[port]
