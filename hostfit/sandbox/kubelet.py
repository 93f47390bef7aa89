"""A stand-in for every node's kubelet: it admits or fails pods, and runs no containers."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from hostfit.sandbox import admission
from hostfit.sandbox.client import ApiError, Client, Json, Unreachable
from hostfit.sandbox.objects import PULLING
from hostfit.sandbox.standin import RETRY, StandIn, uid


@dataclass(frozen=True)
class Refusal:
    pod: str
    namespace: str
    node: str
    reason: str
    message: str


class Kubelet(StandIn):
    def __init__(self, host: Client) -> None:
        super().__init__()
        self._host = host
        self.restore_defaults()

    def restore_defaults(self) -> None:
        self.start_delay = 0.0  # seconds from admission to Running
        self.stop_delay = 0.0  # seconds from a graceful deletion until the pod is gone
        self.refused: list[Refusal] = []

    def _begin(self) -> None:
        self._pods: dict[str, Json] = {}
        self._admitted: defaultdict[str, dict[str, admission.Footprint]] = defaultdict(dict)
        self._follow(self._host, "pods", self._on_pod)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        pod = new or old
        if not pod or not pod["spec"].get("nodeName"):
            return
        key, admitted = uid(pod), self._admitted[pod["spec"]["nodeName"]]
        if not new:
            self._pods.pop(key, None)
            admitted.pop(key, None)
            return
        is_first_sight = key not in self._pods
        self._pods[key] = new
        if admission.has_ended(new):
            admitted.pop(key, None)
        elif key in admitted or "startTime" in new["status"]:
            admitted[key] = admission.footprint(new)
            if old and _is_pulling(old) and not _is_pulling(new):
                self._later(0, partial(self._run, key))
        elif is_first_sight:
            # Not queued, so that the verdict sees the node as it was at this point of the stream.
            try:
                self._admit(key)
            except (ApiError, Unreachable):
                self._later(RETRY, partial(self._admit, key))
        if "deletionTimestamp" in new["metadata"] and not (old and "deletionTimestamp" in old["metadata"]):
            self._later(self.stop_delay, partial(self._remove, key))

    def _admit(self, key: str) -> None:
        pod = self._pods.get(key)
        if not pod or admission.has_ended(pod):
            return
        name, metadata = pod["spec"]["nodeName"], pod["metadata"]
        node = self._host.find("nodes", name)
        if not node:
            self._later(RETRY, partial(self._admit, key), counts=False)
        elif verdict := admission.refusal(pod, node, self._admitted[name].values()):
            reason, message = verdict
            self.refused.append(Refusal(metadata["name"], metadata["namespace"], name, reason, message))
            failed = {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"}
            self._later(0, partial(self._report, key, failed))
        else:
            self._admitted[name][key] = admission.footprint(pod)
            if self.start_delay or _is_pulling(pod):
                self._later(0, partial(self._report, key, {}))
            self._later(self.start_delay, partial(self._run, key))

    def _run(self, key: str) -> None:
        if key in self._pods and not _is_pulling(self._pods[key]):
            conditions = [
                {"type": kind, "status": "True", "lastTransitionTime": _now()}
                for kind in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
            ]
            self._report(key, {"phase": "Running", "conditions": conditions})

    def _report(self, key: str, status: Json) -> None:
        pod = self._pods.get(key)
        if not pod or admission.has_ended(pod):
            return
        metadata = pod["metadata"]
        # The version keeps this from undoing a phase that someone has just set by hand.
        patch = {
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "status": {"startTime": pod["status"].get("startTime") or _now(), **status},
        }
        self._host.patch(
            "pods",
            metadata["name"],
            patch,
            metadata["namespace"],
            subresource="status",
            kind="strategic-merge",
        )

    def _remove(self, key: str) -> None:
        if pod := self._pods.get(key):
            self._host.delete("pods", pod["metadata"]["name"], pod["metadata"]["namespace"], grace=0, uid=key)


def _is_pulling(pod: Json) -> bool:
    return PULLING in pod["metadata"].get("annotations", {})


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
