"""Which move goes first, and how many may go at once. Order and limits are those of koordinator."""

from collections.abc import Iterable
from typing import TypeVar

from rebalancer import refusals
from rebalancer.journal import MOST_RECENT, Journal, Origin
from rebalancer.neighbours import are_entangled
from rebalancer.policy import Policy
from rebalancer.refusals import Refusal, Until
from rebalancer.scene import Scene
from rebalancer.settings import RebalanceSettings
from syncer.workloads.controllers import Controller
from syncer.workloads.pods import Resident

Item = TypeVar("Item")


def in_order(entries: Iterable[tuple[Resident, Item]]) -> list[Item]:
    """The least important pod first, then the newest. A Job's pods follow the first of them."""
    ordered = sorted(entries, key=lambda entry: (entry[0].created, entry[0].name), reverse=True)
    ordered.sort(key=lambda entry: _importance(entry[0]))
    groups: dict[str, list[Item]] = {}
    for pod, item in ordered:
        groups.setdefault(pod.controller if pod.controller_kind == "Job" else pod.uid, []).append(item)
    return [item for group in groups.values() for item in group]


def _importance(pod: Resident) -> tuple[int, ...]:
    return pod.priority, pod.qos, pod.deletion_cost, pod.eviction_cost


def workload_limit(replicas: int) -> int:
    return 1 if replicas < 4 else 2 if replicas <= 10 else replicas // 10


class Arbiter:
    def __init__(self, policy: Policy, settings: RebalanceSettings, journal: Journal) -> None:
        self._policy = policy
        self._settings = settings
        self._journal = journal

    def refusal(self, scene: Scene, pod: Resident, origin: Origin, now: float) -> Refusal | None:
        controller = scene.view.controller_of(pod)
        assert controller is not None
        rest = self._journal.record.rests.get(origin.workload)
        if rest and rest.until > now:
            return Refusal("BackOff", "its workload rests after a move that failed", ends=rest.until)
        return (
            self._by_policy(origin)
            or self._by_flight(origin, controller)
            or self._by_workload(scene, pod, origin, controller)
            or self._by_budget(scene, pod, origin)
            or self._by_neighbours(scene, pod, origin)
        )

    def _by_policy(self, origin: Origin) -> Refusal | None:
        policy, journal = self._policy, self._journal
        limits = (
            ("maxNoOfPodsToEvictPerNode", policy.per_node, Until.NODE),
            ("maxNoOfPodsToEvictPerNamespace", policy.per_namespace, Until.NAMESPACE),
            ("maxNoOfPodsToEvictTotal", policy.total, Until.CLUSTER),
        )
        for key, (name, limit, until) in zip(origin.quotas, limits, strict=True):
            if limit is not None and journal.spent[key] >= limit:
                message = f"{name} allows {limit} evictions in {self._settings.limit_period:g} s"
                return Refusal("EvictionLimit", message, until)
        if len(journal.record.evictions) >= MOST_RECENT:
            return Refusal("EvictionLimit", "hostfit has made its most evictions for now", Until.ANY_MOVE)
        return None

    def _by_flight(self, origin: Origin, controller: Controller) -> Refusal | None:
        limits = self._settings.in_flight
        for scope, limit, until in (
            ("per workload", self._per_workload(controller), Until.WORKLOAD),
            ("per node", limits.per_node, Until.NODE),
            ("per namespace", limits.per_namespace, Until.NAMESPACE),
            ("per cluster", limits.per_cluster, Until.CLUSTER),
            ("in all", limits.total, Until.ANY_MOVE),
        ):
            if limit is not None and len(self._journal.flying(origin.key(until))) >= limit:
                return refusals.in_flight(scope, until)
        return None

    def _per_workload(self, controller: Controller) -> int:
        return self._settings.in_flight.per_workload or workload_limit(controller.replicas)

    def _by_workload(
        self, scene: Scene, pod: Resident, origin: Origin, controller: Controller
    ) -> Refusal | None:
        moves, ready = self._journal.flying(origin.key(Until.WORKLOAD)), scene.view.ready_of[controller.uid]
        # A pod that is being moved is unavailable from that moment, whatever the watch still shows.
        available = len(ready) - sum(move.uid in ready for move in moves)
        if pod.ready and controller.replicas - available >= self._per_workload(controller):
            return refusals.UNAVAILABLE
        if controller.ordered and available - pod.ready < controller.replicas - 1:
            return refusals.UNAVAILABLE
        if controller.spare_failures is not None and controller.spare_failures <= len(moves):
            return refusals.JOB_AT_RISK
        unplaced = sum(uid not in scene.book.holds for uid in scene.view.unbound_of[controller.uid])
        if unplaced > sum(not move.replacement for move in moves):
            return refusals.SIBLING_PENDING
        return None

    def _by_budget(self, scene: Scene, pod: Resident, origin: Origin) -> Refusal | None:
        budgets = scene.view.budgets_of(pod)
        if len(budgets) > 1:
            return refusals.TWO_BUDGETS
        # KubeVirt gives such a VM a budget that allows nothing, and steps in before it is consulted.
        if not budgets or not pod.ready or scene.migrates(pod):
            return None
        about_to_go = [
            other
            for move in self._journal.flying(origin.key(Until.NAMESPACE))
            if not move.evicted and (other := scene.view.pods.items.get(move.uid))
        ]
        taken = sum(budgets[0] in scene.view.budgets_of(other) for other in about_to_go)
        return refusals.BUDGET if budgets[0].allowed <= taken else None

    def _by_neighbours(self, scene: Scene, pod: Resident, origin: Origin) -> Refusal | None:
        """Affinity and spread are worked out from bound pods, so pods that they link move one at a time."""
        pods = scene.view.pods.items
        for move in self._journal.flying(origin.key(Until.CLUSTER)):
            other = pods.get(move.replacement) or scene.pod_of_move(move.uid)
            has_landed = other is not None and other.uid == move.replacement and other.node
            if not has_landed and (are_entangled(scene, pod, other) if other else pod.rules.terms):
                return refusals.ENTANGLED
        return None
