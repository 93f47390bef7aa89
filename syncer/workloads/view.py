"""All that the rebalancer knows about one tenant, and the watches that keep it current."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from syncer.budgets import BudgetObject
from syncer.client import Client, path_to
from syncer.mirror import Mirror
from syncer.objects import Metadata, Node, Wire
from syncer.reflector import Reflector, by_name, by_uid
from syncer.watches import Watches
from syncer.workloads import controllers, storage
from syncer.workloads.budgets import Budget, budget_facts
from syncer.workloads.controllers import KINDS, VIRTUAL_MACHINE, Controller
from syncer.workloads.index import Index
from syncer.workloads.machines import KUBEVIRT, OWNER_KINDS, OwnerObject, Restart, restart_facts
from syncer.workloads.nodes import Site, site_facts
from syncer.workloads.pods import PodObject, Resident, resident_facts
from syncer.workloads.rules import PodTerm
from syncer.workloads.selectors import Selector, matches
from syncer.workloads.storage import Claim, Volume


class _Named(Wire):
    """A Namespace or a PriorityClass."""

    metadata: Metadata
    value: int = 0


class Workloads:
    def __init__(self) -> None:
        self.pods: Mirror[Resident] = Mirror()
        self.nodes: Mirror[Site] = Mirror()
        self.controllers: dict[str, Mirror[Controller]] = {kind: Mirror() for kind in KINDS}
        self.restarts: dict[str, Mirror[Restart]] = {kind: Mirror() for kind in OWNER_KINDS}
        self.budgets: Mirror[Budget] = Mirror()
        self.claims: Mirror[Claim] = Mirror()
        self.volumes: Mirror[Volume] = Mirror()
        self.attach_limits: Mirror[dict[str, int | None]] = Mirror()
        self.namespace_labels: Mirror[dict[str, str]] = Mirror()
        self.priorities: Mirror[int] = Mirror()

        self.on_node: Index[str, Resident] = Index(lambda pod: [pod.node], self.pods)
        self.in_namespace: Index[str, Resident] = Index(lambda pod: [pod.namespace], self.pods)
        self._with_label: Index[tuple[str, str, str], Resident] = Index(
            lambda pod: [(pod.namespace, *label) for label in pod.labels.items()], self.pods
        )
        self.of_controller: Index[str, Resident] = Index(lambda pod: [pod.controller], self.pods)
        self.ready_of: Index[str, Resident] = Index(lambda pod: [pod.controller] * pod.ready, self.pods)
        self.unbound_of: Index[str, Resident] = Index(
            lambda pod: [] if pod.node or pod.terminating else [pod.controller], self.pods
        )
        self.repelling: Index[PodTerm, Resident] = Index(lambda pod: pod.rules.anti_affinity, self.pods)
        self.budgets_in: Index[str, Budget] = Index(lambda budget: [budget.namespace], self.budgets)
        self.of_workload: Index[str, Controller] = Index(
            lambda controller: [controller.workload], *self.controllers.values()
        )

    def controller_of(self, pod: Resident) -> Controller | None:
        mirror = self.controllers.get(pod.controller_kind)
        return mirror.items.get(pod.controller) if mirror else None

    def restart_of(self, machine: Controller) -> Restart | None:
        owners = (mirror.items.get(machine.workload) for mirror in self.restarts.values())
        return next(filter(None, owners), None)

    def budgets_of(self, pod: Resident) -> list[Budget]:
        return [
            each for each in self.budgets_in[pod.namespace].values() if matches(each.selector, pod.labels)
        ]

    def claims_of(self, pod: Resident) -> list[Claim | None]:
        return [self.claims.items.get(f"{pod.namespace}/{name}") for name in pod.claims]

    def volumes_of(self, pod: Resident) -> list[Volume | None]:
        """None stands for a claim whose volume is not known."""
        return [self.volumes.items.get(claim.volume) if claim else None for claim in self.claims_of(pod)]

    def covers(self, term: PodTerm, namespace: str) -> bool:
        labels = self.namespace_labels.items.get(namespace, {})
        return namespace in term.namespaces or matches(term.namespace_selector, labels)

    def selects(self, term: PodTerm, pod: Resident) -> bool:
        return self.covers(term, pod.namespace) and matches(term.selector, pod.labels)

    def selected_by(self, term: PodTerm) -> list[Resident]:
        """The bound pods that a term is about."""
        namespaces = set(term.namespaces) if term.namespace_selector is None else self.in_namespace.groups
        return [
            pod
            for namespace in namespaces
            if self.covers(term, namespace)
            for pod in self._shortlist(namespace, term.selector or ())
            if pod.node and matches(term.selector, pod.labels)
        ]

    def _shortlist(self, namespace: str, selector: Selector) -> Iterable[Resident]:
        """The fewest pods that are sure to include every match."""
        choices = [
            [self._with_label[namespace, each.key, value] for value in set(each.values)]
            for each in selector
            if each.operator == "In"
        ]
        fewest = min(
            choices, key=lambda groups: sum(map(len, groups)), default=[self.in_namespace[namespace]]
        )
        return (pod for group in fewest for pod in group.values())


def watch_workloads(client: Client, view: Workloads, stale_after: float) -> Watches:
    watches = Watches("this cluster's workloads", client)

    def watch(
        path: str, kind: type[Any], distill: Callable[[Any], Any], mirror: Mirror[Any], **options: Any
    ) -> None:
        options.setdefault("key", by_name)
        watches.reflectors.append(
            Reflector(client, path, kind, distill, mirror, stale_after=stale_after, **options)
        )

    watch(path_to("pods"), PodObject, resident_facts, view.pods, key=by_uid)
    budgets = path_to("poddisruptionbudgets", group="policy/v1")
    watch(budgets, BudgetObject, budget_facts, view.budgets)
    watch(path_to("nodes"), Node, site_facts, view.nodes)
    for kind, (resource, group) in KINDS.items():
        watch(
            path_to(resource, group=group),
            controllers.ControllerObject,
            partial(controllers.controller_facts, kind=kind),
            view.controllers[kind],
            key=by_uid,
            optional=kind == VIRTUAL_MACHINE,
        )
    for kind, resource in OWNER_KINDS.items():
        path, distill = path_to(resource, group=KUBEVIRT), partial(restart_facts, kind=kind)
        watch(path, OwnerObject, distill, view.restarts[kind], key=by_uid, optional=True)
    watch(path_to("persistentvolumeclaims"), storage.ClaimObject, storage.claim_facts, view.claims)
    watch(path_to("persistentvolumes"), storage.VolumeObject, storage.volume_facts, view.volumes)
    csi_nodes = path_to("csinodes", group="storage.k8s.io/v1")
    watch(csi_nodes, storage.CsiNodeObject, storage.attach_limits, view.attach_limits)
    watch(path_to("namespaces"), _Named, lambda found: found.metadata.labels, view.namespace_labels)
    classes = path_to("priorityclasses", group="scheduling.k8s.io/v1")
    watch(classes, _Named, lambda found: found.value, view.priorities)
    return watches
