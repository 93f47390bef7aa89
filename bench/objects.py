"""Nodes and pods with the size and the fields of those in a managed production cluster."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any
from uuid import UUID

import orjson

from hostfit.sandbox import GPU, Json
from syncer.facts import TWIN_OF

ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")
ZONE_LABEL = "topology.kubernetes.io/zone"
NODE_CPUS = 32
NAMESPACE = "default"
_TIME = "2025-03-14T09:26:53Z"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def uid_of(name: str) -> str:
    return str(UUID(_digest(name)[:32], version=4))


def node_name(index: int) -> str:
    """An EC2 private DNS name: 39 to 44 characters, different for each of 65,536 indexes."""
    third, fourth = divmod(index * 40503 % 65536, 256)
    return f"ip-10-{64 + index % 3 * 32}-{third}-{fourth}.eu-west-1.compute.internal"


def node_names(count: int) -> list[str]:
    return [node_name(index) for index in range(count)]


def pod_name(index: int, app: str = "checkout") -> str:
    return f"{app}-7c9f8d6b54-{index:07x}"


def _fields(value: Any) -> Json:
    """The managedFields entry for a manager that set all of `value`."""
    if isinstance(value, dict):
        return {f"f:{key}": _fields(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        for key in ("name", "type"):
            if all(key in item for item in value):
                return {f'k:{{"{key}":"{item[key]}"}}': {".": {}, **_fields(item)} for item in value}
    return {}


def _managed_by(manager: str, owned: Json) -> Json:
    entry = {"manager": manager, "operation": "Update", "apiVersion": "v1", "time": _TIME}
    return entry | {"fieldsType": "FieldsV1", "fieldsV1": _fields(owned)}


@cache
def _images() -> list[Json]:
    repositories = [f"registry.example.com/platform/service-{index}" for index in range(15)]
    return [
        {"names": [f"{name}@sha256:{_digest(name)}", f"{name}:v2.14.3"], "sizeBytes": 183_500_800}
        for name in repositories
    ]


def node(index: int, *, gpus: int = 0, taints: Sequence[Json] = (), waits_for_reboot: bool = False) -> Json:
    name = node_name(index)
    room = {"cpu": str(NODE_CPUS), "memory": "128Gi", "ephemeral-storage": "500Gi", "pods": "110"}
    room |= {"hugepages-1Gi": "0", "hugepages-2Mi": "0"} | ({GPU: str(gpus)} if gpus else {})
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "m6i.8xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        ZONE_LABEL: ZONES[index % len(ZONES)],
    }
    annotations = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
    annotations |= {"weave.works/kured-reboot-in-progress": _TIME} if waits_for_reboot else {}
    health = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}
    times = {"lastHeartbeatTime": _TIME, "lastTransitionTime": _TIME}
    conditions = [
        {"type": kind, "status": status, "reason": "KubeletReports", "message": f"{kind} is {status}"} | times
        for kind, status in health.items()
    ]
    return {
        "metadata": {
            "name": name,
            "uid": uid_of(name),
            "resourceVersion": "1",
            "creationTimestamp": _TIME,
            "labels": labels,
            "annotations": annotations,
            "managedFields": [_managed_by("kubelet", {"labels": labels, "conditions": conditions})],
        },
        "spec": {"providerID": f"aws:///{labels[ZONE_LABEL]}/i-{_digest(name)[:17]}", "taints": list(taints)},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": conditions,
            "addresses": [{"type": kind, "address": name} for kind in ("InternalDNS", "Hostname")],
            "nodeInfo": {"bootID": uid_of(f"boot {name}"), "kubeletVersion": "v1.34.3"},
            "images": _images(),
        },
    }


def pod(
    name: str,
    cpu: str = "250m",
    memory: str = "256Mi",
    *,
    on: str = "",
    extended: Mapping[str, str] | None = None,
    host_ports: Iterable[int] = (),
    tolerations: Iterable[Json] = (),
) -> Json:
    """A Deployment's pod that has not started: about 4 kB."""
    settings = ("DATABASE", "CACHE", "QUEUE", "SEARCH", "LEDGER", "TRACING", "FLAGS", "IDENTITY")
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    container = {
        "name": "app",
        "image": "registry.example.com/shop/checkout:v2.14.3",
        "args": ["serve", "--config=/etc/checkout/config.yaml", "--log-format=json"],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}]
        + [{"containerPort": port, "hostPort": port, "protocol": "TCP"} for port in host_ports],
        "env": [
            {"name": f"{key}_URL", "value": f"https://{key.lower()}.platform.svc.cluster.local:8443"}
            for key in settings
        ],
        "resources": {
            "limits": {"memory": "64Gi", **(extended or {})},
            "requests": {"cpu": cpu, "memory": memory, **(extended or {})},
        },
        "volumeMounts": [{"name": "config", "readOnly": True, "mountPath": "/etc/checkout"}],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    patient = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    spec = {
        "volumes": [{"name": "config", "configMap": {"name": "checkout", "defaultMode": 420}}],
        "containers": [container],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 0,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "securityContext": {"runAsNonRoot": True},
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}"} | patient for key in ("not-ready", "unreachable")
        ]
        + list(tolerations),
        "priority": 0,
        "enableServiceLinks": True,
        "preemptionPolicy": "PreemptLowerPriority",
    }
    labels = {"app.kubernetes.io/name": "checkout", "pod-template-hash": "7c9f8d6b54"}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "checkout-7c9f8d6b54"}
    return {
        "metadata": {
            "name": name,
            "namespace": NAMESPACE,
            "uid": uid_of(name),
            "resourceVersion": "1",
            "creationTimestamp": _TIME,
            "labels": labels,
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
            "ownerReferences": [owner | {"uid": uid_of("checkout"), "controller": True}],
            "managedFields": [_managed_by("kube-controller-manager", {"labels": labels, "spec": spec})],
        },
        "spec": spec | ({"nodeName": on} if on else {}),
        "status": {"phase": "Pending", "qosClass": "Burstable"},
    }


def started(pending: Json) -> Json:
    """The same pod with all that a kubelet reports about it."""
    container = pending["spec"]["containers"][0]
    stages = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    status = {
        "phase": "Running",
        "conditions": [{"type": stage, "status": "True", "lastTransitionTime": _TIME} for stage in stages],
        "hostIP": "10.64.12.7",
        "podIP": "100.72.31.118",
        "startTime": _TIME,
        "containerStatuses": [
            {
                "name": container["name"],
                "state": {"running": {"startedAt": _TIME}},
                "ready": True,
                "restartCount": 0,
                "image": container["image"],
                "imageID": f"{container['image']}@sha256:{_digest('image')}",
                "containerID": f"containerd://{_digest(pending['metadata']['name'])}",
                "allocatedResources": container["resources"]["requests"],
                "resources": container["resources"],
            }
        ],
        "qosClass": "Burstable",
    }
    managers = [*pending["metadata"]["managedFields"], _managed_by("kubelet", {"status": status})]
    return pending | {"metadata": pending["metadata"] | {"managedFields": managers}, "status": status}


@cache
def _running_template() -> bytes:
    sample = started(pod("%(name)s", "%(cpu)s", "%(memory)s", on="%(node)s"))
    sample["metadata"]["uid"] = "%(uid)s"
    sample["status"]["containerStatuses"][0]["containerID"] = "containerd://%(container)s"
    return orjson.dumps(sample)


def running_pod(name: str, on: str, cpu: str = "250m", memory: str = "256Mi") -> bytes:
    """A started pod as JSON. It is filled into a template, because a host needs 150,000 of them."""
    values = {"name": name, "uid": uid_of(name), "container": _digest(name)}
    values |= {"node": on, "cpu": cpu, "memory": memory}
    return _running_template() % {key.encode(): value.encode() for key, value in values.items()}


def twin_of(running: bytes, uid: str) -> bytes:
    """A running pod as the host's copy of the tenant pod with that UID."""
    return running.replace(
        b'"annotations":{', b'"annotations":{"%b":"%b",' % (TWIN_OF.encode(), uid.encode()), 1
    )


def for_creation(kind: str, stored: Json) -> Json:
    """An object as a client submits it, without the metadata that a real API server sets."""
    own = ("uid", "resourceVersion", "creationTimestamp", "managedFields")
    metadata = {key: value for key, value in stored["metadata"].items() if key not in own}
    return stored | {"apiVersion": "v1", "kind": kind, "metadata": metadata}
