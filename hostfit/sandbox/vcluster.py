"""A stand-in for vcluster's syncer, flaws included: nodes to the tenant, bound pods to the host."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from hostfit.sandbox import admission, objects, translate
from hostfit.sandbox.client import ApiError, Json
from hostfit.sandbox.cluster import Cluster
from hostfit.sandbox.standin import StandIn, uid

COPIES_PER_SECOND = 40
REFUSED_COPY_RETRY = 1.0
STATUS_FIELDS = ("phase", "reason", "message", "startTime", "conditions", "podIP", "podIPs")


class VCluster(StandIn):
    """Change `name`, `host_namespace` or `enforce_tolerations` with `configure`; the rest at any time."""

    def __init__(
        self,
        host: Cluster,
        tenant: Cluster,
        *,
        name: str,
        host_namespace: str,
        lag: float,
        enforce_tolerations: Sequence[str],
    ) -> None:
        super().__init__()
        self._host = host
        self._tenant = tenant
        self._defaults = (name, host_namespace, lag, enforce_tolerations)
        self.restore_defaults()

    def restore_defaults(self) -> None:
        # `lag` is the seconds until a pod's binding or deletion reaches the host.
        self.name, self.host_namespace, self.lag, self.enforce_tolerations = self._defaults
        self.node_lag = 0.0  # seconds until a change on the host reaches the tenant's nodes
        self.sidecars: list[Json] = []  # containers that only the twins get, as from a webhook
        self.namespace_mappings: dict[str, str] = {}  # other host namespaces, by the tenant's namespace
        self.refused_copies: dict[str, str] = {}  # the host's reason, by the tenant pod's name

    def configure(
        self, *, name: str = "", host_namespace: str = "", enforce_tolerations: Sequence[str] | None = None
    ) -> None:
        """Restart with other settings."""
        self.stop()
        self.name = name or self.name
        self.host_namespace = host_namespace or self.host_namespace
        if enforce_tolerations is not None:
            self.enforce_tolerations = enforce_tolerations
        self.start()

    def _begin(self) -> None:
        self._host.ensure(objects.namespace(self.host_namespace))
        self._pods: dict[str, Json] = {}
        self._twins: dict[str, Json] = {}  # by the tenant pod's UID
        self._twinless: set[str] = set()  # pods whose twin was seen to go
        self._next_copy = 0.0
        self._nodes: dict[str, Json] = {}
        self._others: defaultdict[str, dict[str, admission.Footprint]] = defaultdict(dict)
        self._written = {
            node["metadata"]["name"]: _synced_part(node)
            for node in self._tenant.list("nodes", labelSelector=translate.MANAGED_BY)
        }
        self._follow(self._tenant, "pods", self._on_tenant_pod)
        self._follow(self._host, "pods", self._on_host_pod)
        self._follow(self._host, "nodes", self._on_node)
        for name in self._written:
            self._later(0, partial(self._sync_node, name))

    # Nodes

    def _on_node(self, old: Json | None, new: Json | None) -> None:
        if node := new or old:
            self._later(self.node_lag, partial(self._learn_node, node["metadata"]["name"], new))

    def _learn_node(self, name: str, node: Json | None) -> None:
        if node:
            self._nodes[name] = node
        else:
            self._nodes.pop(name, None)
        self._later(0, partial(self._sync_node, name))

    def _learn_use(self, pod: Json, exists: bool) -> None:
        name = pod["spec"]["nodeName"]
        if exists and translate.lowers_allocatable(pod, self.name):
            self._others[name][uid(pod)] = admission.footprint(pod)
        elif not self._others[name].pop(uid(pod), None):
            return
        self._later(0, partial(self._sync_node, name))

    def _sync_node(self, name: str) -> None:
        if name not in self._nodes:
            if name in self._written and not self._host.find("nodes", name):
                if self._tenant.find("nodes", name):
                    self._tenant.delete("nodes", name)
                del self._written[name]
            return
        others = self._others[name].values()
        wanted = translate.tenant_node(self._nodes[name], self.name, self.enforce_tolerations, others)
        if name not in self._written:
            self._tenant.ensure(wanted)
        else:
            # Only what changed, so that what others wrote on the tenant's node stays.
            patch = _difference(self._written[name], _synced_part(wanted))
            if status := patch.pop("status", None):
                self._tenant.patch("nodes", name, {"status": status}, subresource="status")
            if patch:
                self._tenant.patch("nodes", name, patch)
        self._written[name] = _synced_part(wanted)

    # Pods, to the host

    def _on_tenant_pod(self, old: Json | None, new: Json | None) -> None:
        if new and new["spec"].get("nodeName"):
            key = uid(new)
            if key not in self._pods:
                self._later(self.lag, partial(self._queue_copy, key))
            self._pods[key] = new
            if _is_deleting(new) and not (old and _is_deleting(old)):
                self._later(self.lag, partial(self._push_deletion, key))
        elif old and self._pods.pop(uid(old), None):
            self._twinless.discard(uid(old))
            self._later(self.lag, partial(self._push_deletion, uid(old)))

    def _queue_copy(self, key: str, counts: bool = True) -> None:
        now = time.monotonic()
        turn = max(now, self._next_copy)
        self._next_copy = turn + 1 / COPIES_PER_SECOND
        self._later(turn - now, partial(self._copy, key), counts=counts)

    def _copy(self, key: str) -> None:
        pod = self._pods.get(key)
        if not pod or key in self._twins or key in self._twinless or _is_deleting(pod):
            return
        if "startTime" in pod["status"]:
            self._delete(self._tenant, pod, grace=0)
            return
        namespace = self.namespace_mappings.get(pod["metadata"]["namespace"], self.host_namespace)
        twin = translate.twin(pod, self.name, namespace, self.enforce_tolerations, self.sidecars)
        try:
            self._twins[key] = self._host.create(twin)
        except ApiError as error:
            self.refused_copies[pod["metadata"]["name"]] = str(error)
            self._later(REFUSED_COPY_RETRY, partial(self._queue_copy, key, False), counts=False)
        else:
            self.refused_copies.pop(pod["metadata"]["name"], None)

    def _push_deletion(self, key: str) -> None:
        pod, twin = self._pods.get(key), self._twins.get(key)
        if twin:
            self._delete(self._host, twin, pod["metadata"].get("deletionGracePeriodSeconds") if pod else None)
        elif pod:
            self._delete(self._tenant, pod, grace=0)

    # Pods, back to the tenant

    def _on_host_pod(self, old: Json | None, new: Json | None) -> None:
        pod = new or old
        if not pod or not pod["spec"].get("nodeName"):
            return
        if not old or not new or old["status"].get("phase") != new["status"].get("phase"):
            self._later(self.node_lag, partial(self._learn_use, pod, new is not None))

        metadata = pod["metadata"]
        manager = metadata.get("labels", {}).get(translate.MANAGED_BY)
        key = metadata.get("annotations", {}).get(translate.OBJECT_UID)
        namespaces = (self.host_namespace, *self.namespace_mappings.values())
        if not key or manager != self.name or metadata["namespace"] not in namespaces:
            return
        if new:
            self._twins[key] = new
            if not old and key not in self._pods:
                self._later(self.lag, partial(self._push_deletion, key))
        else:
            self._twins.pop(key, None)
            if key in self._pods:
                self._twinless.add(key)
        self._later(0, partial(self._pull, key))

    def _pull(self, key: str) -> None:
        pod, twin = self._pods.get(key), self._twins.get(key)
        if not pod:
            return
        if not twin:
            self._delete(self._tenant, pod, grace=0)
        elif _is_deleting(twin) and not _is_deleting(pod):
            self._delete(self._tenant, pod, twin["metadata"].get("deletionGracePeriodSeconds"))
        elif status := {
            field: value
            for field, value in twin["status"].items()
            if field in STATUS_FIELDS and value != pod["status"].get(field)
        }:
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            patch = {"metadata": {"uid": key}, "status": status}
            self._pods[key] = self._tenant.patch("pods", name, patch, namespace, subresource="status")

    @staticmethod
    def _delete(cluster: Cluster, pod: Json, grace: int | None) -> None:
        cluster.delete(
            "pods", pod["metadata"]["name"], pod["metadata"]["namespace"], grace=grace, uid=uid(pod)
        )


def _is_deleting(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _synced_part(node: Json) -> Json:
    metadata = {field: node["metadata"].get(field, {}) for field in ("labels", "annotations")}
    return {"metadata": metadata, "spec": node["spec"], "status": node["status"]}


def _difference(old: Json, new: Json) -> Json:
    """The merge patch that turns `old` into `new`."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != old.get(key):
            both_maps = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = _difference(old[key], value) if both_maps else value
    return patch
