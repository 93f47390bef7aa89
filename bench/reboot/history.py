"""Records every change to nodes and pods, and judges each placement by the state at that moment."""

import contextlib
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Self

from bench.run import BenchError
from hostfit.sandbox import Client, Json, admission
from hostfit.sandbox.client import Unreachable, Watch
from hostfit.sandbox.standin import uid


@dataclass(frozen=True)
class Result:
    pods: int
    evictions: int
    # Evictions of a pod that had been evicted before, and those of them that followed a misplacement.
    repeats: int
    avoidable_repeats: int
    # Pods placed on a waiting node while a clean one had room.
    misplaced: int
    # Seconds from the start until each node was back.
    rebooted_at: list[float]


def _cpu(pod: Json) -> int:
    return admission.footprint(pod).amounts.get("cpu", 0)


def _boot(node: Json) -> str:
    return node["status"]["nodeInfo"]["bootID"]


class History:
    """Every node waits at the start. Nodes and pods share one etcd, so their versions are in one order."""

    def __init__(self, host: Client) -> None:
        self._host = host
        self._changes: list[tuple[str, Json]] = []

    def __enter__(self) -> Self:
        self._nodes = {each["metadata"]["name"]: each for each in self._host.list("nodes")}
        self._pods = {uid(each): each for each in self._host.list("pods", "default")}
        self._watches = [self._host.watch("nodes"), self._host.watch("pods", "default")]
        self._readers = [threading.Thread(target=self._record, args=[watch]) for watch in self._watches]
        for reader in self._readers:
            reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        was_recording = all(reader.is_alive() for reader in self._readers)
        for watch, reader in zip(self._watches, self._readers, strict=True):
            watch.close()
            reader.join()
        if not was_recording:
            raise BenchError("a watch ended early, so the history has a gap")

    def _record(self, watch: Watch) -> None:
        with contextlib.suppress(Unreachable):
            for change in watch:
                self._changes.append(change)

    def result(self, evicted: list[str], rebooted_at: list[float]) -> Result:
        names, misplaced = self._replay()
        moves: Counter[str] = Counter()
        repeats = []
        for key in evicted:
            repeats += [key] if moves[names[key]] else []
            moves[names[key]] += 1
        avoidable = len(misplaced.intersection(repeats))
        return Result(len(self._pods), len(evicted), len(repeats), avoidable, len(misplaced), rebooted_at)

    def _replay(self) -> tuple[dict[str, str], set[str]]:
        """The name of every pod, and the UIDs of the misplaced ones."""
        nodes, bound, misplaced = dict(self._nodes), dict(self._pods), set()
        names = {key: pod["metadata"]["name"] for key, pod in bound.items()}

        def is_clean(name: str) -> bool:
            return _boot(nodes[name]) != _boot(self._nodes[name])

        def has_room(name: str, pod: Json) -> bool:
            used = sum(_cpu(each) for each in bound.values() if each["spec"]["nodeName"] == name)
            fits = used + _cpu(pod) <= admission.allocatable(nodes[name])["cpu"]
            return fits and not nodes[name]["spec"].get("unschedulable")

        for change, item in sorted(
            self._changes, key=lambda each: int(each[1]["metadata"]["resourceVersion"])
        ):
            if item["kind"] == "Node":
                nodes[item["metadata"]["name"]] = item
            elif change == "DELETED" or admission.has_ended(item):
                bound.pop(uid(item), None)
            elif (home := item["spec"].get("nodeName")) and uid(item) not in bound:
                if not is_clean(home) and any(is_clean(name) and has_room(name, item) for name in nodes):
                    misplaced.add(uid(item))
                bound[uid(item)], names[uid(item)] = item, item["metadata"]["name"]
        return names, misplaced
