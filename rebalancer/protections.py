"""descheduler's DefaultEvictor: the pods that a policy keeps where they are."""

from datetime import datetime

from msgspec import Struct

from rebalancer.refusals import Refusal, Until, protected
from syncer.workloads.pods import EVICTION_COST, PREFER_NO_EVICTION, Resident, Trait
from syncer.workloads.selectors import Selector, matches
from syncer.workloads.view import Workloads

SYSTEM_CRITICAL = 2_000_000_000
NEVER = 2**31 - 1


class Protections(Struct, frozen=True):
    # By descheduler's names, such as PodsWithLocalStorage.
    enabled: frozenset[str]
    storage_classes: frozenset[str]
    selector: Selector
    namespace_selector: Selector
    # A priority, or the name of a PriorityClass.
    threshold: int | str | None
    min_replicas: int
    min_age: float
    obeys_prefer_no_eviction: bool

    def refusal(self, pod: Resident, view: Workloads, now: float) -> Refusal | None:
        if pod.eviction_cost == NEVER:
            return Refusal("Protected", f"its annotation {EVICTION_COST} says never to evict it")
        # As in descheduler, this is the one protection that the evict annotation does not lift.
        if not matches(self.namespace_selector, view.namespace_labels.items.get(pod.namespace, {})):
            return protected("its namespace does not match namespaceLabelSelector", Until.DEFINITIONS)
        if Trait.EVICT in pod.traits:
            return None
        return self._by_kind(pod) or self._by_priority(pod, view) or self._by_state(pod, view, now)

    def _by_kind(self, pod: Resident) -> Refusal | None:
        if self.obeys_prefer_no_eviction and Trait.PREFER_NO_EVICTION in pod.traits:
            return protected(f"it has the annotation {PREFER_NO_EVICTION}")
        if Trait.STATIC in pod.traits:
            return protected("it is a static pod")
        if not matches(self.selector, pod.labels):
            return protected("it does not match DefaultEvictor's labelSelector")
        for name, applies, why in (
            ("FailedBarePods", not pod.controller, "it has no controller"),
            ("DaemonSetPods", pod.controller_kind == "DaemonSet", "it belongs to a DaemonSet"),
            ("PodsWithLocalStorage", Trait.LOCAL_STORAGE in pod.traits, "it has local storage"),
            ("PodsWithResourceClaims", Trait.RESOURCE_CLAIMS in pod.traits, "it has resource claims"),
        ):
            if applies and name in self.enabled:
                return protected(why)
        return None

    def _by_priority(self, pod: Resident, view: Workloads) -> Refusal | None:
        if "SystemCriticalPods" not in self.enabled:
            return None
        if pod.priority >= SYSTEM_CRITICAL:
            return protected("it is system-critical")
        threshold = self.threshold
        if isinstance(threshold, str) and (threshold := view.priorities.items.get(threshold)) is None:
            return protected("the PriorityClass of priorityThreshold is missing here", Until.DEFINITIONS)
        if threshold is not None and pod.priority >= threshold:
            return protected("its priority is not below priorityThreshold", Until.DEFINITIONS)
        return None

    def _by_state(self, pod: Resident, view: Workloads, now: float) -> Refusal | None:
        if "PodsWithPVC" in self.enabled:
            for claim in view.claims_of(pod):
                known = claim.storage_class if claim and self.storage_classes else ""
                if not known or known in self.storage_classes:
                    return protected("it has a PersistentVolumeClaim", Until.NAMESPACE)
        if "PodsWithoutPDB" in self.enabled and not view.budgets_of(pod):
            return protected("it has no disruption budget", Until.NAMESPACE)
        if len(view.of_controller[pod.controller]) < self.min_replicas:
            return protected("its controller has fewer pods than minReplicas", Until.WORKLOAD)
        if self.min_age and (of_age := datetime.fromisoformat(pod.started).timestamp() + self.min_age) > now:
            return Refusal("TooYoung", "it is younger than minPodAge", ends=of_age)
        return None
