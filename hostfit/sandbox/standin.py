"""What the stand-ins share: watches that feed one worker thread, which runs all of their logic."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from functools import partial

from hostfit.sandbox.client import ApiError, Client, Json, Unreachable, Watch

Task = Callable[[], None]
# Called with an object before and after a change. None means that it does not exist.
Handler = Callable[[Json | None, Json | None], None]
RETRY = 0.2


def uid(item: Json) -> str:
    return str(item["metadata"]["uid"])


class Mirror:
    """Lists and watches one resource, and reports every change in order."""

    def __init__(self, client: Client, resource: str, report: Handler) -> None:
        self._client = client
        self._resource = resource
        self._report = report
        self._items: dict[str, Json] = {}
        self._watch: Watch | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[self._list()], daemon=True)
        self._thread.start()

    def is_current(self) -> bool:
        return {
            uid(item): item["metadata"]["resourceVersion"] for item in self._client.list(self._resource)
        } == {key: item["metadata"]["resourceVersion"] for key, item in self._items.copy().items()}

    def stop(self) -> None:
        self._stopped.set()
        if self._watch:
            self._watch.close()

    def _list(self) -> str:
        listed = self._client.request("GET", self._client.path(self._resource))
        fresh = {uid(item): item for item in listed["items"]}
        for key in self._items.keys() - fresh.keys():
            self._change(key, None)
        for item in sorted(fresh.values(), key=lambda item: item["metadata"]["creationTimestamp"]):
            self._change(uid(item), item)
        return str(listed["metadata"]["resourceVersion"])

    def _run(self, version: str) -> None:
        while not self._stopped.is_set():
            try:
                with self._client.watch(self._resource, since=version or self._list()) as self._watch:
                    if self._stopped.is_set():
                        return
                    for kind, item in self._watch:
                        self._change(uid(item), None if kind == "DELETED" else item)
            except (ApiError, Unreachable):
                self._stopped.wait(RETRY)
            version = ""

    def _change(self, key: str, item: Json | None) -> None:
        if self._stopped.is_set():
            return
        self._report(self._items.get(key), item)
        if item:
            self._items[key] = item
        else:
            self._items.pop(key, None)


class StandIn:
    def __init__(self) -> None:
        self._mirrors: list[Mirror] = []
        self._tasks: list[tuple[float, int, Task, bool]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._worker: threading.Thread | None = None
        self._paused = self._busy = False
        self._done = 0

    @property
    def running(self) -> bool:
        return self._worker is not None

    def start(self) -> None:
        """Start from what the API servers hold now, remembering nothing."""
        self.stop()
        self._tasks.clear()
        self._paused = self._busy = False
        self._begin()
        self._worker = threading.Thread(target=self._work, daemon=True)
        self._worker.start()

    def stop(self) -> None:
        while self._mirrors:
            self._mirrors.pop().stop()
        with self._changed:
            worker, self._worker = self._worker, None
            self._changed.notify_all()
        if worker:
            worker.join()

    def pause(self) -> None:
        """Write nothing until `resume`, and then catch up."""
        with self._changed:
            self._paused = True
            self._changed.wait_for(lambda: not self._busy)

    def resume(self) -> None:
        with self._changed:
            self._paused = False
            self._changed.notify_all()

    def progress(self) -> int | None:
        """The number of steps taken, or None while it has more to do than retry what was refused."""
        if self.running and not self._paused:
            if not all(mirror.is_current() for mirror in self._mirrors):
                return None
            with self._changed:
                if self._busy or any(counts for *_, counts in self._tasks):
                    return None
        return self._done

    def _begin(self) -> None:
        raise NotImplementedError

    def _follow(self, client: Client, resource: str, handler: Handler) -> None:
        mirror = Mirror(client, resource, lambda old, new: self._later(0, partial(handler, old, new)))
        self._mirrors.append(mirror)

    def _later(self, delay: float, task: Task, *, counts: bool = True) -> None:
        with self._changed:
            heapq.heappush(self._tasks, (time.monotonic() + delay, next(self._order), task, counts))
            self._changed.notify_all()

    def _work(self) -> None:
        while task := self._next():
            try:
                task()
            except (ApiError, Unreachable) as error:
                # An object that is gone needs nothing more.
                if not (isinstance(error, ApiError) and error.status == 404):
                    self._later(RETRY, task)
            finally:
                with self._changed:
                    self._busy = False
                    self._changed.notify_all()

    def _next(self) -> Task | None:
        with self._changed:
            while self._worker:
                wait = self._tasks[0][0] - time.monotonic() if self._tasks and not self._paused else None
                if wait is not None and wait <= 0:
                    *_, task, counts = heapq.heappop(self._tasks)
                    self._busy = True
                    self._done += counts
                    return task
                self._changed.wait(wait)
        return None
