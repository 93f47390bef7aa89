"""`hostfit serve` as a child process, used only through its command line and its port."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson
import urllib3

from hostfit.sandbox.client import ApiError, Json, Unreachable
from hostfit.sandbox.cluster import Cluster
from hostfit.sandbox.process import Process, SandboxError, free_port, release_port

COMMAND = (sys.executable, "-m", "hostfit")
# Settings that shorten the election, and the time after which a lost host makes hostfit unready.
QUICK: Json = {"lease": {"duration": 3, "renewDeadline": 2, "retry": 0.3}, "staleAfter": 4}


class Hostfit(Process):
    def __init__(
        self,
        log: Path,
        args: Sequence[str | Path],
        tenants: Mapping[str, Path],
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.tenants = dict(tenants)
        self._pool = urllib3.PoolManager(maxsize=16, retries=False, timeout=30)
        flags = [word for name, path in tenants.items() for word in ("--tenant", f"{name}={path}")]
        command = [*COMMAND, "serve", "--listen", f"127.0.0.1:{self.port}", *flags, *args]
        super().__init__(command, log, env)

    def get(self, path: str) -> tuple[int, str]:
        """The status and the body. The status is 0 when nothing answers."""
        try:
            response = self._pool.request("GET", self.url + path, timeout=5)
        except Unreachable as error:
            return 0, str(error)
        return response.status, response.data.decode()

    def is_ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def wait_ready(self, timeout: float = 60) -> None:
        self.wait_for(self.is_ready, "hostfit is ready", timeout)

    def restart(self, *, wait: bool = True) -> None:
        """kill -9 if it still runs, then start it with the same arguments and port."""
        self.kill()
        self.start()
        if wait:
            self.wait_ready()

    def close(self) -> None:
        self.kill()
        self._pool.clear()
        release_port(self.port)

    def post(self, verb: str, body: object, tenant: str = "") -> Any:
        path = f"/tenants/{tenant}/{verb}" if tenant else f"/{verb}"
        headers = {"Content-Type": "application/json"}
        response = self._pool.request("POST", self.url + path, body=orjson.dumps(body), headers=headers)
        if response.status != 200:
            raise ApiError(response.status, response.data.decode())
        return orjson.loads(response.data)

    def filter(self, pod: Json, nodes: Sequence[str], tenant: str = "") -> Json:
        return dict(self.post("filter", {"Pod": pod, "NodeNames": list(nodes), "Nodes": None}, tenant))

    def bind(self, pod: Json, node: str, tenant: str) -> str:
        """Bind a pod that the tenant's API returned. The result is the error, empty on success."""
        name, namespace, uid = (pod["metadata"][field] for field in ("name", "namespace", "uid"))
        body = {"PodName": name, "PodNamespace": namespace, "PodUID": uid, "Node": node}
        return self.post("bind", body, tenant).get("Error") or ""

    def scheduler_config(self, cluster: Cluster, *args: str, url: str = "") -> str:
        """What `hostfit scheduler-config` prints: with holds if the cluster is one of `tenants`."""
        command = [
            *COMMAND,
            "scheduler-config",
            "--url",
            url or self.url,
            "--kubeconfig",
            str(cluster.kubeconfig),
        ]
        if cluster.name in self.tenants:
            command += ["--tenant", cluster.name]
        result = subprocess.run([*command, *args], capture_output=True, text=True)
        if result.returncode:
            raise SandboxError(f"hostfit scheduler-config failed: {result.stderr}")
        return result.stdout

    def start_scheduler(self, cluster: Cluster, *args: str, url: str = "") -> Process:
        """Start the cluster's real scheduler on that configuration."""
        return cluster.start_scheduler(self.scheduler_config(cluster, *args, url=url))
