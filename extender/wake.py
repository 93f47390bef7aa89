"""Wakes parked pods when room appears. A scheduler cannot see the host, so it would wait five minutes.

How this works. A pod that filter turned away everywhere is parked here, with the nodes that it was asked
about. Whenever the ledger may have room, a round goes through the tenants in turn, and through each tenant's
pods by priority. A nudged pod is *promised* its room on paper until it comes back, so one free slot costs one
nudge. A promise binds nobody: only a hold does.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, MutableMapping
from dataclasses import dataclass, field

import numpy as np
from cachetools import FIFOCache

from extender import metrics
from extender.applicant import Applicant
from extender.fit import Fit
from extender.table import Mask, Rows
from extender.tenants import Tenant, Tenants
from syncer.client import PASSING, ApiError
from syncer.pod_writes import touch
from syncer.size import Size

log = logging.getLogger(__name__)

MAX_PARKED = 50_000
_PROMISE_SECONDS = 0.4
_LONGEST_REST = 4.0
# A pod that the tenant's own API has not shown by then does not exist.
_NEWS_SECONDS = 60.0
_MAX_PROMISES_PER_TENANT = 64
_SLICE_SECONDS = 0.002


@dataclass(slots=True)
class Parked:
    applicant: Applicant
    # One bit per table row. Nodes that joined after `joins` count too.
    candidates: int
    joins: int
    since: float = 0


@dataclass(slots=True)
class _Promise:
    node: str
    size: Size
    until: float
    answered: bool = False


@dataclass
class _Queue:
    parked: MutableMapping[str, Parked] = field(
        default_factory=lambda: FIFOCache(MAX_PARKED, getsizeof=lambda parked: parked.applicant.weight)
    )
    promises: dict[str, _Promise] = field(default_factory=dict)
    # A scheduler that ignores nudges gets them more and more slowly, until new room appears.
    ignored: int = 0
    rests_until: float = 0


def _bits(mask: Mask) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class Waker:
    def __init__(self, fit: Fit, tenants: Tenants) -> None:
        # Called with a tenant and one of its pods each time that pod is parked.
        self.park_listeners: list[Callable[[Tenant, Parked], None]] = []
        self._fit = fit
        self._table = fit.table
        self._tenants = tenants
        self._clock = fit.ledger.clock
        # In order of turn: a tenant goes to the end when it is served.
        self._queues: dict[str, _Queue] = {}
        self._due = asyncio.Event()
        self._has_new_room = False
        self._slice_ends = 0.0
        fit.ledger.room_listeners.append(self._room_appeared)

    def parked(self, tenant: str) -> Mapping[str, Parked]:
        return self._queues[tenant].parked if tenant in self._queues else {}

    def candidates(self, parked: Parked) -> list[str]:
        """The nodes that the pod's own scheduler would accept."""
        return [name for row, name in enumerate(self._table.names) if name and parked.candidates >> row & 1]

    def park(self, tenant: Tenant, applicant: Applicant, rows: Rows) -> None:
        queue = self._queues.get(tenant.name) or self._queues.setdefault(tenant.name, _Queue())
        uid = applicant.pod.uid
        if queue.promises.pop(uid, None):
            queue.ignored = 0
            self._due.set()
        asked = np.zeros(len(self._table.names), np.bool_)
        asked[rows] = True
        parked = queue.parked[uid] = Parked(applicant, _bits(asked), self._table.joins, self._clock())
        for listener in self.park_listeners:
            listener(tenant, parked)

    def unpark(self, tenant: Tenant, uid: str) -> None:
        """Filter has let the pod through."""
        if queue := self._queues.get(tenant.name):
            queue.parked.pop(uid, None)
            if promise := queue.promises.get(uid):
                promise.answered, queue.ignored = True, 0

    def bind_began(self, tenant: Tenant, uid: str) -> None:
        """The pod has a hold now, or has lost its room."""
        if (queue := self._queues.get(tenant.name)) and queue.promises.pop(uid, None):
            self._due.set()

    async def run(self) -> None:
        """Runs for one term. The next leader's touch brings the parked pods to it."""
        try:
            async with asyncio.TaskGroup() as nudges:
                while True:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(self._time_to_next_round()):
                            await self._due.wait()
                    self._due.clear()
                    started = time.process_time()
                    await self.round(nudges)
                    # Merges a burst of changes, and keeps rounds to a small share of the loop's time.
                    await asyncio.sleep(min(0.3, max(0.005, 4 * (time.process_time() - started))))
        finally:
            self._queues.clear()

    def _room_appeared(self) -> None:
        if self._queues:
            self._has_new_room = True
            self._due.set()

    def _time_to_next_round(self) -> float:
        now = self._clock()
        times = [promise.until for queue in self._queues.values() for promise in queue.promises.values()]
        times += [queue.rests_until for queue in self._queues.values() if queue.rests_until > now]
        return max(0, min(times) - now) if times else _LONGEST_REST

    async def round(self, nudges: asyncio.TaskGroup) -> None:
        """Start a nudge for each parked pod that the room now free would take."""
        now, has_new_room, self._has_new_room = self._clock(), self._has_new_room, False
        promised: dict[str, list[Size]] = {}
        turns: deque[tuple[Tenant, _Queue, AsyncIterator[tuple[Parked, str]]]] = deque()
        for name, queue in list(self._queues.items()):
            tenant = self._tenants.by_name.get(name)
            self._end_promises(queue, now)
            if tenant is None or not (queue.parked or queue.promises):
                del self._queues[name]
                continue
            for promise in queue.promises.values():
                promised.setdefault(promise.node, []).append(promise.size)
            if self._tenants.trouble(tenant):
                queue.rests_until = now + _PROMISE_SECONDS
            elif has_new_room or now >= queue.rests_until:
                turns.append((tenant, queue, self._fitting(tenant, queue, promised)))
        self._slice_ends = time.monotonic() + _SLICE_SECONDS
        while turns:
            tenant, queue, fitting = turn = turns.popleft()
            if len(queue.promises) >= _MAX_PROMISES_PER_TENANT or not (found := await anext(fitting, None)):
                continue
            parked, node = found
            uid, size = parked.applicant.pod.uid, parked.applicant.size
            del queue.parked[uid]
            queue.promises[uid] = _Promise(node, size, self._clock() + _PROMISE_SECONDS)
            promised.setdefault(node, []).append(size)
            nudges.create_task(self._nudge(tenant, parked))
            self._queues[tenant.name] = self._queues.pop(tenant.name)
            turns.append(turn)

    @staticmethod
    def _end_promises(queue: _Queue, now: float) -> None:
        ended = [queue.promises.pop(uid) for uid, each in list(queue.promises.items()) if each.until <= now]
        if not all(promise.answered for promise in ended):
            queue.rests_until = now + min(_LONGEST_REST, _PROMISE_SECONDS * (2 ** min(queue.ignored, 8) - 1))
            queue.ignored += 1

    async def _fitting(
        self, tenant: Tenant, queue: _Queue, promised: dict[str, list[Size]]
    ) -> AsyncIterator[tuple[Parked, str]]:
        """The tenant's pods that fit beside all promises, most urgent first, each with a node."""
        book, fit, table = tenant.book, self._fit, self._table
        rows_by_shape: dict[object, int] = {}
        joined_since: dict[int, int] = {}
        for parked in sorted(queue.parked.values(), key=lambda each: -each.applicant.pod.priority):
            if time.monotonic() > self._slice_ends:
                await asyncio.sleep(0)
                self._slice_ends = time.monotonic() + _SLICE_SECONDS
            applicant, pod = parked.applicant, parked.applicant.pod
            if queue.parked.get(pod.uid) is not parked:
                continue
            known = book.pods.items.get(pod.uid)
            unheard_of = self._clock() - parked.since > _NEWS_SECONDS or book.is_gone(pod.uid, pod.version)
            if (known.node or known.ended) if known else unheard_of:
                del queue.parked[pod.uid]
                continue
            own = pod.uid if pod.uid in book.holds else ""
            rules = book.rules.of(pod.namespace)
            shape = (pod.footprint, rules, applicant.tolerations, applicant.avoidance, pod.priority, own)
            if rows_by_shape.get(shape) == 0:
                continue
            applicant.size = book.size_of(pod.footprint, pod.namespace)
            if fit.refusal(applicant, book, plus=[promise.size for promise in queue.promises.values()]):
                rows_by_shape[shape] = 0
                continue
            if shape not in rows_by_shape:
                rows_by_shape[shape] = _bits(fit.passing(applicant, book, table.all_rows()))
            if parked.joins != table.joins and parked.joins not in joined_since:
                joined_since[parked.joins] = _bits(table.joined > parked.joins)
            while open_rows := rows_by_shape[shape] & (parked.candidates | joined_since.get(parked.joins, 0)):
                row = open_rows.bit_length() - 1
                node = table.names[row]
                if not fit.on(applicant, book, node, plus=promised.get(node, ())):
                    yield parked, node
                    break
                rows_by_shape[shape] ^= 1 << row

    async def _nudge(self, tenant: Tenant, parked: Parked) -> None:
        pod = parked.applicant.pod
        try:
            await touch(tenant.client, pod.namespace, pod.name, pod.uid)
            metrics.NUDGES.inc()
        except ApiError as error:
            if error.status != 404:
                log.warning("cannot wake a pod", extra={"tenant": tenant.name, "cause": str(error)})
            # A pod whose patch is refused for good would take every turn from those behind it.
            if error.status in PASSING:
                self._queues.setdefault(tenant.name, _Queue()).parked.setdefault(pod.uid, parked)
