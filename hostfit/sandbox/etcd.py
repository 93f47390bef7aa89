"""The one etcd that all of a sandbox's API servers share."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import urllib3

from hostfit.sandbox import tools
from hostfit.sandbox.process import Process, SandboxError, free_port

BATCH = 128  # etcd's limit on the operations in one transaction


class Etcd:
    def __init__(self, directory: Path) -> None:
        self.url = f"http://127.0.0.1:{free_port()}"
        peer = f"http://127.0.0.1:{free_port()}"
        command: list[str | Path] = [
            tools.program(tools.ETCD, "etcd"),
            f"--data-dir={directory / 'etcd'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        self.process = Process(command, directory / "etcd.log")
        self.process.wait_for(
            lambda: "serving insecure client requests" in self.process.logs(), "etcd serves"
        )

    def keys(self, prefix: str) -> set[str]:
        span = {"key": _encode(prefix), "range_end": _encode(prefix + "\x7f"), "keys_only": True}
        return {b64decode(item["key"]).decode() for item in self._call("range", span).get("kvs", [])}

    def delete(self, keys: Iterable[str]) -> None:
        deletions = [{"request_delete_range": {"key": _encode(key)}} for key in keys]
        for start in range(0, len(deletions), BATCH):
            self._call("txn", {"success": deletions[start : start + BATCH]})

    def compact(self) -> None:
        """Forget all history, of every cluster."""
        # A write first, because etcd refuses to compact one revision twice.
        revision = self._call("put", {"key": _encode("compaction")})["header"]["revision"]
        self._call("compaction", {"revision": revision, "physical": True})

    def _call(self, verb: str, body: object) -> Any:
        response = urllib3.request("POST", f"{self.url}/v3/kv/{verb}", json=body, timeout=60)
        if response.status != 200:
            raise SandboxError(f"etcd refused {verb}: {response.data.decode()}")
        return response.json()


def _encode(key: str) -> str:
    return b64encode(key.encode()).decode()
