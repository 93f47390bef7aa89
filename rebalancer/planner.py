"""Decides about one pod: move it to which node, or why not. It does no I/O and changes nothing."""

import logging
from collections.abc import Collection

from msgspec import Struct, field

from extender.applicant import Applicant, BadRequest
from rebalancer import refusals
from rebalancer.arbiter import Arbiter
from rebalancer.gates import Gates
from rebalancer.journal import Journal, Key, Move, Origin
from rebalancer.policy import Policy
from rebalancer.refusals import Refusal, Until
from rebalancer.replacement import doubt_about
from rebalancer.scene import Scene
from rebalancer.search import Want, find_target
from rebalancer.settings import RebalanceSettings, Strategy
from rebalancer.strategies import Complaint, complaints_about
from syncer.workloads.nodes import Site
from syncer.workloads.pods import Resident, Trait
from syncer.workloads.selectors import matches

log = logging.getLogger(__name__)

UID_END = slice(-8, None)
# Each label costs a pass over all nodes, during which no request is answered.
_MOST_LABELS, _MOST_TESTS = 32, 256


class Stay(Struct):
    """Why a pod stays, and what could change that."""

    # Empty for a pod that prefers a kind of node which does not exist.
    reasons: list[tuple[Complaint, Refusal]] = field(default_factory=list)
    keys: set[Key] = field(default_factory=set)
    wants: dict[Want, Applicant] = field(default_factory=dict)


class Planner:
    def __init__(self, policy: Policy, settings: RebalanceSettings, journal: Journal, gates: Gates) -> None:
        self._policy = policy
        self._settings = settings
        self._gates = gates
        self._arbiter = Arbiter(policy, settings, journal)

    def takes_in(self, site: Site) -> bool:
        """Whether pods may be moved from this node."""
        return site.standing.ready and matches(self._policy.sources, site.labels)

    def complaints(self, scene: Scene, pod: Resident, strategies: Collection[Strategy]) -> list[Complaint]:
        site = scene.view.nodes.items.get(pod.node)
        # A twin is moved through its own tenant, whose budgets and controllers the host knows nothing of.
        if site is None or pod.terminating or not pod.started or Trait.HOST_COPY in pod.traits:
            return []
        found = complaints_about(pod, site, self._policy, strategies)
        return found if found and self.takes_in(site) and pod.node in scene.book.ledger.nodes.items else []

    def decide(
        self, scene: Scene, pod: Resident, strategies: Collection[Strategy], now: float, only: str = ""
    ) -> Move | Stay | None:
        """None if the policy has nothing against the pod's place. `only` confirms a target found earlier."""
        complaints = self.complaints(scene, pod, strategies)
        if not complaints:
            return None
        if pod.uid not in scene.book.pods.items:
            refusal = Refusal("CannotTell", "hostfit's ledger has not seen it yet", retries=True)
        elif _is_too_intricate(pod):
            refusal = refusals.cannot_tell(
                f"its rules name over {_MOST_LABELS} labels or {_MOST_TESTS} tests"
            )
        else:
            try:
                return self._decide(scene, pod, complaints, now, only)
            except BadRequest as error:
                refusal = refusals.cannot_tell(str(error))
            except Exception:  # One tenant's odd pod must not end the process that binds for all.
                log.exception("cannot decide about a pod", extra={"tenant": scene.name, "pod": pod.name})
                refusal = refusals.cannot_tell("an internal error, which is in hostfit's log")
        return Stay([(complaints[0], refusal)])

    def _decide(
        self, scene: Scene, pod: Resident, complaints: list[Complaint], now: float, only: str
    ) -> Move | Stay:
        stay, origin = Stay(), Origin(scene.name, pod.namespace, pod.node, scene.workload_of(pod))
        applicant = scene.replacement_for(pod)
        for complaint in complaints:
            is_moot = self._is_moot(scene, complaint)
            found = (
                refusals.NO_BETTER_NODE
                if is_moot
                else self._try(scene, pod, applicant, complaint, origin, now, only)
            )
            if isinstance(found, str):
                return _move(scene, pod, applicant, complaint, origin, found, now)
            if not is_moot:
                stay.reasons.append((complaint, found))
            if found.until is Until.ROOM:
                shape = (applicant.size, applicant.avoidance)
                stay.wants[Want(scene.name, complaint.rule.strategy, complaint.wish, shape)] = applicant
            elif found.until is not Until.POD:
                stay.keys.add(origin.key(found.until))
        return stay

    def _try(
        self,
        scene: Scene,
        pod: Resident,
        applicant: Applicant,
        complaint: Complaint,
        origin: Origin,
        now: float,
        only: str,
    ) -> str | Refusal:
        return (
            complaint.rule.protections.refusal(pod, scene.view, now)
            or doubt_about(scene, pod, self._settings, self._policy.grace_period)
            or self._arbiter.refusal(scene, pod, origin, now)
            or _quota_refusal(scene, pod, applicant)
            or find_target(scene, pod, applicant, complaint, self._gates.steady, only)
        )

    @staticmethod
    def _is_moot(scene: Scene, complaint: Complaint) -> bool:
        """Whether the pod is on the most preferred node that there is."""
        wish = complaint.wish
        if wish.preferred_above is None:
            return False
        rows = scene.fit.table.all_rows()
        return not (scene.masks.preference(wish.rules, rows[rows > 0]) > wish.preferred_above).any()


def _is_too_intricate(pod: Resident) -> bool:
    rules = pod.rules.nodes
    selectors = (rules.selector, *(rules.required or ()), *(selector for _, selector in rules.preferred))
    keys = [each.key for selector in selectors for each in selector]
    keys += [term.topology_key for term in pod.rules.terms]
    return len(keys) > _MOST_TESTS or len(set(keys)) > _MOST_LABELS


def _quota_refusal(scene: Scene, pod: Resident, applicant: Applicant) -> Refusal | None:
    # The replacement waits for the old pod's share of the quota. A migrating VM needs both at once.
    freed = [] if scene.migrates(pod) else scene.room_of(pod)
    reason = scene.fit.refusal(applicant, scene.book, freed)
    return Refusal("HostQuota", f"no room can be held: {reason}", Until.CLUSTER, True) if reason else None


def _move(
    scene: Scene,
    pod: Resident,
    applicant: Applicant,
    complaint: Complaint,
    origin: Origin,
    target: str,
    now: float,
) -> Move:
    siblings = scene.view.of_controller[pod.controller].values()
    newest = max(each.created for each in siblings)
    return Move(
        pod.uid,
        pod.name,
        origin,
        target,
        complaint.rule.strategy,
        complaint.text,
        applicant.pod.footprint,
        pod.controller,
        pod.controller_kind,
        pod.name if pod.controller_kind == "StatefulSet" else "",
        (newest, tuple(each.uid[UID_END] for each in siblings if each.created == newest)),
        now,
    )
