"""A pod that asks for a place, as fit and rank need it."""

from enum import Enum
from functools import reduce
from itertools import pairwise

from msgspec import Struct, msgpack

from syncer.book import Book
from syncer.facts import RebootLevel, TenantPod, read_tenant_pod
from syncer.footprint import footprint_of
from syncer.host_rules import MAX_NAMESPACE
from syncer.ledger import Ledger
from syncer.objects import Pod, WeightedTerm
from syncer.quantity import InvalidQuantity
from syncer.size import Size, size_of
from syncer.taints import Toleration

AVOIDANCE = "hostfit.io/reboot-avoidance"
TOP_SCORE = 10
MAX_ENTRIES = 1000
_MANY_TERMS = 32
_USUAL_BYTES = 2048


class BadRequest(Exception):
    """The message names the field at fault."""


class Avoidance(Enum):
    OFF = "off"
    PREFER = "prefer"
    STRICT = "strict"


class Applicant(Struct, gc=False):
    pod: TenantPod
    # The size that it will have on the host.
    size: Size
    tolerations: tuple[Toleration, ...] = ()
    avoidance: Avoidance = Avoidance.PREFER
    controller: str = ""
    may_preempt: bool = True
    blocks_reboot: bool = False
    has_preferences: bool = False
    top_score: int = TOP_SCORE
    # The reboot group that filter offered. Bind refuses a node that has since dropped below it.
    offered_level: int = RebootLevel.IMMINENT

    @property
    def weight(self) -> int:
        """For how many pods of the usual size it counts where it is kept."""
        return 1 + len(msgpack.encode((self.pod, self.tolerations, self.controller))) // _USUAL_BYTES


def applicant_from(pod: Pod, ledger: Ledger, book: Book | None = None) -> Applicant:
    metadata, spec = pod.metadata, pod.spec
    if (
        max(len(spec.containers or ()), len(spec.init_containers or ()), len(spec.tolerations or ()))
        > MAX_ENTRIES
    ):
        raise BadRequest(f"Pod.spec has more than {MAX_ENTRIES} containers, initContainers or tolerations")
    if len(metadata.namespace) > MAX_NAMESPACE:
        raise BadRequest(f"Pod.metadata.namespace is over {MAX_NAMESPACE} characters")
    footprint = footprint_of(pod)
    try:
        size = book.size_of(footprint, metadata.namespace) if book else size_of(footprint)
    except InvalidQuantity as error:
        raise BadRequest(f"Pod.{error}") from None
    applicant = Applicant(
        read_tenant_pod(pod, footprint),
        size,
        spec.tolerations or (),
        may_preempt=spec.preemption_policy != "Never",
        has_preferences=bool(spec.topology_spread_constraints),
    )
    if metadata.annotations and (choice := metadata.annotations.get(AVOIDANCE)):
        try:
            applicant.avoidance = Avoidance(choice.strip().lower())
        except ValueError:
            raise BadRequest(f"the annotation {AVOIDANCE} must be off, prefer or strict") from None
    if book is not None and book.reservations and (controller := metadata.controller):
        applicant.controller = controller.uid
    if ledger.blocks_reboot is not None:
        applicant.blocks_reboot = ledger.blocks_reboot(metadata.labels or {})
    if affinity := spec.affinity:
        kinds = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity)
        applicant.has_preferences |= any(kind and kind.preferred for kind in kinds)
        if affinity.node_affinity and affinity.node_affinity.preferred:
            applicant.top_score = _top_score_below(affinity.node_affinity.preferred)
    return applicant


def _top_score_below(terms: list[WeightedTerm]) -> int:
    """The highest score that cannot outvote the smallest difference that these preferences can make."""
    weights = [min(term.weight, 100) for term in terms if term.weight > 0]
    if not weights:
        return TOP_SCORE
    if len(weights) > _MANY_TERMS:
        return 0
    totals = sorted(reduce(lambda sums, weight: sums | {each + weight for each in sums}, weights, {0}))
    closest = min(higher - lower for lower, higher in pairwise(totals))
    # The scheduler scales node affinity to 0..100 and doubles it. A point from an extender counts as 10.
    margin = 2 * (100 * closest // totals[-1])
    return max(0, min(TOP_SCORE, (margin - 1) // 10))
