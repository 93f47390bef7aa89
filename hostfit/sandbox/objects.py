"""Builders for Kubernetes objects. Other keywords go into the spec under the API's own names."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from hostfit.sandbox.client import Json

GPU = "nvidia.com/gpu"
# The kubelet stand-in admits a pod with this annotation and leaves it Pending until it is removed.
PULLING = "sandbox.hostfit.io/pulling"

Strings = Mapping[str, str]


def base64(data: bytes) -> str:
    return b64encode(data).decode()


def manifest(api_version: str, kind: str, name: str, namespace: str = "", **fields: Any) -> Json:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def namespace(name: str) -> Json:
    return manifest("v1", "Namespace", name)


def taint(key: str, effect: str = "NoSchedule", value: str = "") -> Json:
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def node(
    name: str,
    *,
    cpu: str = "4",
    memory: str = "32Gi",
    pods: int = 110,
    gpus: int = 0,
    resources: Strings | None = None,
    labels: Strings | None = None,
    annotations: Strings | None = None,
    boot_id: str = "boot-1",
    **spec: Any,
) -> Json:
    offers = {"ephemeral-storage": "100Gi", "pods": str(pods), **_amounts(cpu, memory, gpus, resources)}
    status = {
        "capacity": offers,
        "allocatable": dict(offers),
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"bootID": boot_id},
    }
    item = manifest("v1", "Node", name, spec=spec, status=status)
    item["metadata"]["labels"] = {"kubernetes.io/hostname": name, **(labels or {})}
    item["metadata"]["annotations"] = dict(annotations or {})
    return item


def container(
    name: str = "app",
    *,
    cpu: str = "",
    memory: str = "",
    gpus: int = 0,
    requests: Strings | None = None,
    host_port: int = 0,
    **fields: Any,
) -> Json:
    asks = _amounts(cpu, memory, gpus, requests)
    # The API wants a limit equal to the request for what cannot be overcommitted.
    limits = {key: value for key, value in asks.items() if "/" in key or key.startswith("hugepages-")}
    ports = [{"containerPort": host_port, "hostPort": host_port}] if host_port else []
    resources = {"requests": asks, "limits": limits}
    return {"name": name, "image": "app", "resources": resources, "ports": ports, **fields}


def pod(
    name: str,
    *,
    cpu: str = "",
    memory: str = "",
    gpus: int = 0,
    requests: Strings | None = None,
    host_port: int = 0,
    node: str = "",
    namespace: str = "default",
    labels: Strings | None = None,
    annotations: Strings | None = None,
    pulling: bool = False,
    **spec: Any,
) -> Json:
    app = container(cpu=cpu, memory=memory, gpus=gpus, requests=requests, host_port=host_port)
    spec = {"containers": [app], **({"nodeName": node} if node else {}), **spec}
    item = manifest("v1", "Pod", name, namespace, spec=spec)
    item["metadata"]["labels"] = dict(labels or {})
    item["metadata"]["annotations"] = dict(annotations or {}) | ({PULLING: "true"} if pulling else {})
    return item


def replica_set(name: str, replicas: int, **pod_options: Any) -> Json:
    """Takes the keywords of `pod`. Its pods are labelled app=NAME."""
    model = pod(name, **pod_options)
    metadata = model["metadata"]
    template = {
        "metadata": {"labels": metadata["labels"] | {"app": name}, "annotations": metadata["annotations"]},
        "spec": model["spec"],
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "ReplicaSet", name, metadata["namespace"], spec=spec)


def deployment(name: str, replicas: int, **pod_options: Any) -> Json:
    return replica_set(name, replicas, **pod_options) | {"kind": "Deployment"}


def disruption_budget(app: str, namespace: str = "default", **spec: Any) -> Json:
    """Covers the pods labelled app=APP: `disruption_budget("web", maxUnavailable=1)`."""
    spec = {"selector": {"matchLabels": {"app": app}}, **spec}
    return manifest("policy/v1", "PodDisruptionBudget", app, namespace, spec=spec)


def priority_class(name: str, value: int, **fields: Any) -> Json:
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def resource_quota(namespace: str, hard: Strings, name: str = "quota") -> Json:
    """It takes effect once the resourcequota controller has filled in its status."""
    return manifest("v1", "ResourceQuota", name, namespace, spec={"hard": dict(hard)})


def limit_range(namespace: str, name: str = "defaults", **limit: Strings) -> Json:
    """`limit_range("a", defaultRequest={"cpu": "1"})`."""
    return manifest("v1", "LimitRange", name, namespace, spec={"limits": [{"type": "Container", **limit}]})


def rule(resources: Sequence[str], verbs: Sequence[str], group: str = "") -> Json:
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)}


def node_affinity(key: str, *values: str, weight: int = 0) -> Json:
    """A pod's `affinity` for nodes with that label: preferred with a weight, required without."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}
    if weight:
        preferred = [{"weight": weight, "preference": term}]
        return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def _amounts(cpu: str, memory: str, gpus: int, others: Strings | None) -> dict[str, str]:
    named = {"cpu": cpu, "memory": memory, GPU: gpus}
    return {key: str(value) for key, value in named.items() if value} | dict(others or {})
