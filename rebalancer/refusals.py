"""Every reason not to move a pod. Tenants read the messages, so they name nothing of the host's."""

from enum import Enum, auto

from msgspec import Struct

from syncer.workloads.pods import ALLOW_DOWNTIME


class Until(Enum):
    """What has to change before it is worth asking again. A change to the pod or its node always is."""

    POD = auto()
    ROOM = auto()
    NODE = auto()
    WORKLOAD = auto()
    NAMESPACE = auto()
    CLUSTER = auto()
    ANY_MOVE = auto()
    DEFINITIONS = auto()  # A namespace's labels, or a PriorityClass.


class Refusal(Struct, frozen=True):
    # One of a few constant words: a metric's label.
    reason: str
    message: str
    until: Until = Until.POD
    # Whether it can pass without any event that would tell, and is retried with back-off.
    retries: bool = False
    # The Unix time at which it passes, where that is known.
    ends: float | None = None


def protected(why: str, until: Until = Until.POD) -> Refusal:
    return Refusal("Protected", f"the policy protects it: {why}", until)


def cannot_tell(why: str, until: Until = Until.POD) -> Refusal:
    return Refusal("CannotTell", f"hostfit cannot tell where its replacement could run: {why}", until)


def in_flight(scope: str, until: Until) -> Refusal:
    return Refusal("InFlightLimit", f"the limit on moves in flight {scope} is reached", until)


NO_REPLACEMENT = Refusal(
    "NoReplacement",
    "no controller that hostfit knows would send a replacement to the scheduler",
    Until.WORKLOAD,
)
JOB_AT_RISK = Refusal(
    "NoReplacement", "an eviction counts as a failure, which could end its Job", Until.WORKLOAD
)
VM_STAYS_DOWN = Refusal(
    "NoReplacement",
    "an eviction would shut its VM down, and nothing is sure to start it again, as runStrategy: Always would",
    Until.WORKLOAD,
)
VM_HELD = Refusal(
    "NoReplacement",
    "by its evictionStrategy, KubeVirt would neither migrate nor restart its VM",
    Until.WORKLOAD,
)
TEMPLATE_CHANGED = cannot_tell("it differs from its controller's template", Until.WORKLOAD)
SLOW_TO_END = Refusal(
    "SlowToEnd",
    "its grace period is longer than terminationTimeout, so its room could not be held to the end",
)
SINGLE_REPLICA = Refusal(
    "SingleReplica",
    f'it is the only replica, so a move means downtime; to allow that, annotate it {ALLOW_DOWNTIME}: "true"',
    Until.WORKLOAD,
)
ROLLING_OUT = Refusal("WorkloadBusy", "its workload is being rolled out", Until.WORKLOAD)
SIBLING_PENDING = Refusal("WorkloadBusy", "a Pending pod of its workload would take the room", Until.WORKLOAD)
UNAVAILABLE = Refusal("WorkloadBusy", "too many of its workload's replicas are unavailable", Until.WORKLOAD)
ENTANGLED = Refusal("WorkloadBusy", "where it may go depends on a pod that is being moved", Until.CLUSTER)
BUDGET = Refusal("DisruptionBudget", "its disruption budget allows no eviction now", Until.NAMESPACE)
TWO_BUDGETS = Refusal(
    "DisruptionBudget",
    "it has more than one disruption budget, which the Eviction API refuses",
    Until.NAMESPACE,
)
NO_BETTER_NODE = Refusal("NoBetterNode", "no node that it may use is better", Until.ROOM)
VOLUMES = Refusal("Volumes", "no better node can use its volumes", Until.ROOM, retries=True)
GATED = Refusal(
    "NodeNotSteady", "the better nodes are away, or not yet steady since their return", Until.ROOM
)
NO_ROOM = Refusal("NoRoom", "no better node has room for it on the host", Until.ROOM)
UNSEEN_ROOM = Refusal("NoRoom", "this cluster's scheduler sees no room on a better node", Until.ROOM, True)
REBOOT = Refusal("RebootPending", "the better nodes wait for a reboot", Until.ROOM, retries=True)
NEIGHBOURS = Refusal(
    "PodConstraints", "pod affinity, anti-affinity or spread rules out the better nodes", Until.ROOM, True
)
