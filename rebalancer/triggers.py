"""Turns each change in a tenant into work for just the pods, and just the strategy, that it bears on."""

from collections.abc import Callable, Collection, Iterable

from rebalancer.journal import Origin
from rebalancer.planner import Planner
from rebalancer.queue import Queue
from rebalancer.refusals import Until
from rebalancer.scene import Scene
from rebalancer.settings import AFFINITY, STRATEGIES, TAINTS, Strategy
from syncer.workloads.budgets import Budget
from syncer.workloads.controllers import Controller
from syncer.workloads.nodes import Site
from syncer.workloads.pods import Resident
from syncer.workloads.storage import Claim


class Triggers:
    def __init__(
        self,
        scene: Scene,
        planner: Planner,
        queue: Queue,
        on_events: frozenset[Strategy],
        note_room: Callable[[str], None],
    ) -> None:
        self._scene = scene
        self._planner = planner
        self._queue = queue
        self._on_events = on_events
        self._note_room = note_room
        view = scene.view
        view.nodes.listeners.append(self._node_changed)
        view.pods.listeners.append(self._pod_changed)
        for controllers in view.controllers.values():
            controllers.listeners.append(self._controller_changed)
        for restarts in view.restarts.values():
            restarts.listeners.append(lambda uid, *_: self._wake(Until.WORKLOAD, workload=uid))
        view.budgets.listeners.append(self._namespaced_changed)
        view.claims.listeners.append(self._namespaced_changed)
        view.attach_limits.listeners.append(lambda name, *_: note_room(name))
        view.volumes.listeners.append(lambda *_: self._wake_namespaces(view.in_namespace.groups))
        for mirror in (view.namespace_labels, view.priorities):
            mirror.listeners.append(lambda *_: self._wake_definitions())

    def examine(self, pods: Iterable[Resident], strategies: Collection[Strategy]) -> None:
        scene, queue = self._scene, self._queue
        for pod in pods:
            if strategies and self._planner.complaints(scene, pod, strategies):
                queue.add(scene.name, pod.uid, strategies)
            elif (scene.name, pod.uid) in queue.entries:
                queue.add(scene.name, pod.uid, ())

    def node_returned(self, name: str) -> None:
        """A strategy on a timer has no pods waiting for the node, so they are looked for now."""
        view = self._scene.view
        if AFFINITY not in self._on_events and (site := view.nodes.items.get(name)):
            fond = [pod for pod in view.pods.items.values() if pod.rules.nodes.preference_for(site.labels)]
            self.examine(fond, {AFFINITY})

    def _node_changed(self, name: str, old: Site | None, new: Site | None) -> None:
        self._note_room(name)
        takes_in = self._planner.takes_in
        if old is None or new is None or takes_in(old) != takes_in(new):
            affected = set(STRATEGIES)
        else:
            affected = {AFFINITY} if old.labels != new.labels else set()
            if old.standing.taints != new.standing.taints:
                affected.add(TAINTS)
        if affected:
            self.examine(self._scene.view.on_node[name].values(), self._on_events & affected)

    def _pod_changed(self, uid: str, old: Resident | None, new: Resident | None) -> None:
        pod = new or old
        assert pod is not None
        self._wake(Until.WORKLOAD, workload=self._scene.workload_of(pod))
        if new is not None:
            self.examine([new], self._on_events)
            if new.node and not (old and old.node):
                self._wake(Until.CLUSTER)
            return
        self._note_room(pod.node)
        if entry := self._queue.entries.get((self._scene.name, uid)):
            self._queue.drop(entry)

    def _controller_changed(self, uid: str, old: Controller | None, new: Controller | None) -> None:
        for workload in {uid, *(each.workload for each in (old, new) if each)}:
            self._wake(Until.WORKLOAD, workload=workload)

    def _namespaced_changed(self, key: str, old: Budget | Claim | None, new: Budget | Claim | None) -> None:
        self._wake_namespaces({each.namespace for each in (old, new) if each})

    def _wake_definitions(self) -> None:
        self._wake(Until.DEFINITIONS)
        # Pod affinity can select by a namespace's labels.
        self._wake(Until.CLUSTER)

    def _wake_namespaces(self, namespaces: Iterable[str]) -> None:
        for namespace in namespaces:
            self._wake(Until.NAMESPACE, namespace=namespace)

    def _wake(self, scope: Until, namespace: str = "", workload: str = "") -> None:
        self._queue.wake(Origin(self._scene.name, namespace, "", workload).key(scope))
