"""What vcluster makes of an object: a tenant pod's twin on the host, and a tenant's copy of a node."""

import copy
import hashlib
from collections.abc import Iterable, Sequence

import orjson

from hostfit.sandbox import admission, objects
from hostfit.sandbox.client import Json

PREFIX = "vcluster.loft.sh/"
MANAGED_BY = PREFIX + "managed-by"
OBJECT_UID = PREFIX + "object-uid"
LOWERED = ("cpu", "memory", "ephemeral-storage", "pods")
TENANT_ONLY = ("affinity", "topologySpreadConstraints", "priority", "priorityClassName", "preemptionPolicy")


def toleration(entry: str) -> Json:
    """An entry of `enforceTolerations`: `*`, or `key[=value][:effect]`."""
    if entry == "*":
        return {"operator": "Exists"}
    pair, _, effect = entry.partition(":")
    key, _, value = pair.partition("=")
    fields = {"key": key, "operator": "Equal" if value else "Exists", "value": value, "effect": effect}
    return {name: text for name, text in fields.items() if text}


def twin_name(name: str, namespace: str, vcluster: str) -> str:
    full = f"{name}-x-{namespace}-x-{vcluster}"
    return full if len(full) <= 63 else f"{full[:52]}-{_digest(full)}".replace(".-", "-")


def twin(
    pod: Json, vcluster: str, host_namespace: str, enforced: Sequence[str], sidecars: Sequence[Json]
) -> Json:
    metadata, spec = pod["metadata"], copy.deepcopy(pod["spec"])
    name, namespace, labels = metadata["name"], metadata["namespace"], metadata.get("labels", {})
    for field in TENANT_ONLY:
        spec.pop(field, None)
    spec["tolerations"] = [*spec.get("tolerations", []), *map(toleration, enforced)]
    spec["containers"] += sidecars
    spec["serviceAccountName"] = spec["serviceAccount"] = f"vc-workload-{vcluster}"
    if spec.pop("subdomain", None):
        rewriter = objects.container("vcluster-rewrite-hosts", cpu="30m", memory="64Mi")
        rewriter["resources"]["limits"] = rewriter["resources"]["requests"]
        spec["initContainers"] = [rewriter, *spec.get("initContainers", [])]

    item = objects.manifest("v1", "Pod", twin_name(name, namespace, vcluster), host_namespace, spec=spec)
    item["metadata"]["labels"] = labels | {
        MANAGED_BY: vcluster,
        PREFIX + "namespace": namespace,
        f"{PREFIX}ns-label-{vcluster}-x-{_digest('kubernetes.io/metadata.name')}": namespace,
    }
    notes = {
        "labels": "\n".join(f'{key}="{value}"' for key, value in sorted(labels.items())),
        "name": name,
        "namespace": namespace,
        "uid": metadata["uid"],
        "object-name": name,
        "object-namespace": namespace,
        "object-uid": metadata["uid"],
        "object-kind": "/v1, Kind=Pod",
        "object-host-name": item["metadata"]["name"],
        "object-host-namespace": host_namespace,
        "service-account-name": pod["spec"].get("serviceAccountName", "default"),
    }
    item["metadata"]["annotations"] = {
        **metadata.get("annotations", {}),
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        **{PREFIX + key: value for key, value in notes.items()},
    }
    return item


def lowers_allocatable(host_pod: Json, vcluster: str) -> bool:
    """vcluster overlooks the pods of any vcluster with its name, and the host's own Pending pods."""
    manager = host_pod["metadata"].get("labels", {}).get(MANAGED_BY)
    if manager == vcluster or admission.has_ended(host_pod):
        return False
    return manager is not None or host_pod["status"].get("phase") != "Pending"


def tenant_node(
    node: Json, vcluster: str, enforced: Sequence[str], others: Iterable[admission.Footprint]
) -> Json:
    metadata, spec, status = node["metadata"], dict(node["spec"]), copy.deepcopy(node["status"])
    labels, taints = metadata.get("labels", {}), spec.pop("taints", [])
    hiding = [toleration(entry) for entry in enforced if entry == "*" or ":" in entry]
    if visible := [taint for taint in taints if not admission.tolerates(hiding, taint)]:
        spec["taints"] = visible

    offers, taken = admission.allocatable(node), admission.used(others)
    for name in LOWERED:
        # vcluster's own flaw: when nothing is left, the tenant sees all of it.
        if taken[name] and (left := offers.get(name, 0) - taken[name]) > 0:
            status["allocatable"][name] = f"{left}m" if name == "cpu" else str(left)

    item = objects.manifest("v1", "Node", metadata["name"], spec=spec, status=status)
    annotations = metadata.get("annotations", {}) | {PREFIX + "managed-labels": "\n".join(sorted(labels))}
    if taints:
        annotations[PREFIX + "original-taints"] = _text([_text(taint) for taint in taints])
    item["metadata"] |= {"labels": labels | {MANAGED_BY: vcluster}, "annotations": annotations}
    return item


def _text(value: object) -> str:
    return orjson.dumps(value).decode()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
