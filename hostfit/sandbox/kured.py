"""A stand-in for kured: its DaemonSet, a pod with metrics on each node, and the steps of its reboots."""

import random
import threading
import time
import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

import orjson

from hostfit.sandbox import admission, objects
from hostfit.sandbox.client import Client, Json
from hostfit.sandbox.standin import StandIn, uid

LOCK = "weave.works/kured-node-lock"
TAINT = "weave.works/kured-node-reboot"


class MetricsServer(ThreadingHTTPServer):
    """One kured pod's port."""

    def __init__(self, node: str) -> None:
        super().__init__(("127.0.0.1", 0), _Metrics)
        self.node = node
        self.required = False
        self.is_up = True
        self.scrapes = 0
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Metrics(BaseHTTPRequestHandler):
    server: MetricsServer

    def do_GET(self) -> None:
        self.server.scrapes += 1
        if self.server.is_up:
            self.send_response(200)
            self.end_headers()
            sample = f'kured_reboot_required{{node="{self.server.node}"}} {self.server.required:d}\n'
            self.wfile.write(f"# TYPE kured_reboot_required gauge\n{sample}".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Kured(StandIn):
    """A context manager that installs it. It only reports until `start`, as kured does outside its window."""

    def __init__(
        self,
        host: Client,
        nodes: Iterable[str],
        *,
        name: str = "kured",
        namespace: str = "kube-system",
        blocking_label: str = "",
        taints: bool = False,
    ) -> None:
        """A pod with the label key `blocking_label` holds up its node. `taints` turns the soft taint on."""
        super().__init__()
        self.period = 0.5  # seconds between one node's checks
        self.reboot_seconds = 1.0
        self.servers = {node: MetricsServer(node) for node in nodes}
        self.evicted: list[str] = []  # pod UIDs
        self.rebooted: dict[str, float] = {}  # when each node was back, on the monotonic clock
        self._host = host
        self._name = name
        self._namespace = namespace
        self._blocking_label = blocking_label
        self._taints = taints
        self._holder = ""
        self._tainted: set[str] = set()
        self._pods: dict[str, Json] = {}

    def __enter__(self) -> Self:
        flags = [f"--ds-name={self._name}", f"--ds-namespace={self._namespace}"]
        flags += [f"--blocking-pod-selector={self._blocking_label}"] if self._blocking_label else []
        flags += [f"--prefer-no-schedule-taint={TAINT}"] if self._taints else []
        labels = {"name": self._name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [_container(flags)]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        made = self._host.create(
            objects.manifest("apps/v1", "DaemonSet", self._name, self._namespace, spec=spec)
        )
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": self._name, "uid": uid(made)}
        for node, server in self.servers.items():
            # All share one address, so each has a port of its own.
            containers = [_container([*flags, f"--metrics-port={server.server_port}"])]
            name = f"{self._name}-{node}"
            pod = objects.pod(
                name, node=node, namespace=self._namespace, labels=labels, containers=containers
            )
            pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
            self._host.create(pod)
            self._host.patch(
                "pods", name, {"status": {"podIP": "127.0.0.1"}}, self._namespace, subresource="status"
            )
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        closers = [threading.Thread(target=server.close) for server in self.servers.values()]
        for closer in closers:
            closer.start()
        for closer in closers:
            closer.join()

    def require_reboot(self, *nodes: str) -> None:
        for node in nodes:
            self.servers[node].required = True

    def set_lock(self, lock: Json | None) -> None:
        text = lock and orjson.dumps(lock).decode()
        self._host.patch(
            "daemonsets", self._name, {"metadata": {"annotations": {LOCK: text}}}, self._namespace
        )

    def _begin(self) -> None:
        self._follow(self._host, "pods", self._on_pod)
        offsets = random.Random(0)
        for node in self.servers:
            self._later(offsets.uniform(0.5, 1.5) * self.period, partial(self._check, node), counts=False)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if new and not admission.has_ended(new):
            self._pods[uid(new)] = new
        elif pod := new or old:
            self._pods.pop(uid(pod), None)

    def _check(self, node: str) -> None:
        pods = [pod for pod in self._pods.values() if pod["spec"].get("nodeName") == node]
        is_blocked = any(self._blocking_label in pod["metadata"].get("labels", {}) for pod in pods)
        if self.servers[node].required and not is_blocked:
            if self._holder in ("", node):
                self._holder = node
                self.set_lock(lock_of(node))
                self._host.patch("nodes", node, {"spec": {"unschedulable": True}})
                self._later(0, partial(self._drain, node))
                return
            self._set_taint(node, self._taints)
        self._later(self.period, partial(self._check, node), counts=False)

    def _drain(self, node: str) -> None:
        pods = [
            pod
            for pod in self._host.list("pods", fieldSelector=f"spec.nodeName={node}")
            if all(owner["kind"] != "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))
        ]
        for pod in pods:
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            if "deletionTimestamp" not in pod["metadata"]:
                self._later(0, partial(self._evict, name, namespace, uid(pod)))
        if pods:
            self._later(0.05, partial(self._drain, node))
        else:
            self._later(self.reboot_seconds, partial(self._come_back, node))

    def _evict(self, name: str, namespace: str, key: str) -> None:
        if key not in self.evicted:
            eviction = objects.manifest("policy/v1", "Eviction", name, namespace)
            self._host.request("POST", self._host.path("pods", namespace, name, "eviction"), eviction)
            self.evicted.append(key)

    def _come_back(self, node: str) -> None:
        self.servers[node].required = False
        boot(self._host, node)
        self._host.patch("nodes", node, {"spec": {"unschedulable": None}})
        self.set_lock(None)
        self._set_taint(node, False)
        self._holder, self.rebooted[node] = "", time.monotonic()
        self._later(self.period, partial(self._check, node), counts=False)

    def _set_taint(self, node: str, wanted: bool) -> None:
        if wanted != (node in self._tainted):
            found = self._host.get("nodes", node)
            taints = [each for each in found["spec"].get("taints", []) if each["key"] != TAINT]
            taints += [objects.taint(TAINT, "PreferNoSchedule")] if wanted else []
            version = {"resourceVersion": found["metadata"]["resourceVersion"]}
            self._host.patch("nodes", node, {"metadata": version, "spec": {"taints": taints}})
            (self._tainted.add if wanted else self._tainted.discard)(node)


def lock_of(node: str, ttl_seconds: float = 0) -> Json:
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
    return {
        "nodeID": node,
        "metadata": {"unschedulable": False},
        "created": created,
        "TTL": int(ttl_seconds * 1e9),
    }


def boot(host: Client, node: str) -> None:
    """Give the node a new boot ID, as its kubelet does after a reboot."""
    host.patch("nodes", node, {"status": {"nodeInfo": {"bootID": str(uuid.uuid4())}}}, subresource="status")


def _container(flags: Sequence[str]) -> Json:
    return {"name": "kured", "image": "kured", "command": ["/usr/bin/kured"], "args": list(flags)}
