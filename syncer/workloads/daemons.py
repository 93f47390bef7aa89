"""The host's DaemonSets and KubeVirt: what must be up on a node that has come back."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct, field

from syncer.client import Client, path_to
from syncer.mirror import Mirror
from syncer.objects import Condition, Identity, Node, Wire, is_true
from syncer.reflector import Reflector, by_name
from syncer.taints import SOFT, untolerated
from syncer.watches import Watches
from syncer.workloads.index import Index
from syncer.workloads.machines import KUBEVIRT
from syncer.workloads.nodes import Site, site_facts
from syncer.workloads.pods import PodObject, Resident, resident_facts
from syncer.workloads.rules import NodeRules, PlacementSpec, node_rules

# Waited for only where they exist.
WELL_KNOWN = ("longhorn-system/*", "kubevirt/virt-handler")


class _Template(Wire):
    spec: PlacementSpec = field(default_factory=PlacementSpec)


class _Spec(Wire):
    template: _Template = field(default_factory=_Template)


class _Status(Wire):
    conditions: list[Condition] | None = None


class DaemonSetObject(Wire):
    metadata: Identity
    spec: _Spec = field(default_factory=_Spec)


class _KubeVirt(Wire):
    metadata: Identity
    status: _Status = field(default_factory=_Status)


class DaemonSet(Struct, frozen=True):
    uid: str
    rules: NodeRules

    def belongs_on(self, site: Site) -> bool:
        # Taints for a node's conditions pass, or are tolerated by every daemon.
        lasting = [
            taint
            for taint in site.standing.taints
            if taint.effect != SOFT and not taint.key.startswith("node.kubernetes.io/")
        ]
        return self.rules.admit(site.labels) and not untolerated(lasting, self.rules.tolerations)


class Daemons:
    def __init__(self, named: Sequence[str]) -> None:
        """Names are NAMESPACE/NAME, or NAMESPACE/* for all in a namespace."""
        self.named = named
        self.patterns = {*named, *WELL_KNOWN}
        self.sets: Mirror[DaemonSet] = Mirror()
        self.nodes: Mirror[Site] = Mirror()
        self.kubevirt_available: Mirror[bool] = Mirror()
        self.pods: dict[str, Mirror[Resident]] = {name.partition("/")[0]: Mirror() for name in self.patterns}
        self._on_node: Index[str, Resident] = Index(lambda pod: [pod.node], *self.pods.values())

    def missing_on(self, node: str) -> str:
        """What is not up on this node yet, or an empty string."""
        for name in self.named:
            if name not in self.sets.items and not name.endswith("/*"):
                return f"DaemonSet {name} does not exist"
        if (site := self.nodes.items.get(node)) is None:
            return "its labels are not known yet"
        ready = {pod.controller for pod in self._on_node[node].values() if pod.ready}
        for name, daemon_set in self.sets.items.items():
            if daemon_set.uid not in ready and daemon_set.belongs_on(site):
                return f"DaemonSet {name} is not ready on it"
        return "" if all(self.kubevirt_available.items.values()) else "KubeVirt is not Available"

    def facts_of(self, source: DaemonSetObject) -> DaemonSet | None:
        metadata = source.metadata
        wanted = self.patterns & {by_name(metadata), f"{metadata.namespace}/*"}
        return DaemonSet(metadata.uid, node_rules(source.spec.template.spec)) if wanted else None


def watch_daemons(client: Client, daemons: Daemons, stale_after: float) -> Watches:
    watches = Watches("the host's DaemonSets", client)
    watch = partial(Reflector, client, key=by_name, stale_after=stale_after)
    watches.reflectors = [
        watch(path_to("daemonsets", group="apps/v1"), DaemonSetObject, daemons.facts_of, daemons.sets),
        watch(path_to("nodes"), Node, site_facts, daemons.nodes),
        watch(
            path_to("kubevirts", group=KUBEVIRT),
            _KubeVirt,
            lambda found: is_true(found.status.conditions, "Available"),
            daemons.kubevirt_available,
            optional=True,
        ),
        *(
            watch(path_to("pods", name), PodObject, resident_facts, pods)
            for name, pods in daemons.pods.items()
        ),
    ]
    return watches
