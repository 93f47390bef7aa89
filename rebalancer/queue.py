"""The one queue of pods that the policy would move. One that waits costs nothing until it is woken."""

import heapq
import itertools
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

from extender.applicant import Applicant
from rebalancer import metrics
from rebalancer.planner import Stay
from rebalancer.search import Want
from rebalancer.settings import Strategy

_FIRST_RETRY, _LAST_RETRY = 1.0, 60.0


@dataclass(eq=False, slots=True)
class Entry:
    tenant: str
    uid: str
    strategies: frozenset[Strategy] = frozenset()
    keys: tuple[Hashable, ...] = ()
    retry_at: float | None = None
    attempts: int = 0
    # When it may be tried again after its eviction was refused, whatever wakes it before.
    not_before: float = 0
    # The refusals that have been reported for it.
    told: set[str] = field(default_factory=set)


class Queue:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.entries: dict[tuple[str, str], Entry] = {}
        # A pod to test new room with, for each thing that some entry wants.
        self.wants: dict[Want, Applicant] = {}
        self._due: dict[Entry, None] = {}
        self._waiting: dict[Hashable, set[Entry]] = {}
        self._timers: list[tuple[float, int, Entry]] = []
        self._serial = itertools.count()
        self._declined: set[Entry] = set()
        self._wake = wake
        metrics.WAITING.set_function(self._declined.__len__)

    def add(self, tenant: str, uid: str, strategies: Collection[Strategy]) -> None:
        entry = self.entries.get((tenant, uid)) or self.entries.setdefault((tenant, uid), Entry(tenant, uid))
        entry.strategies = entry.strategies.union(strategies)
        self._make_due(entry)

    def wake(self, *keys: Hashable) -> None:
        for key in keys:
            for entry in list(self._waiting.get(key, ())):
                self._make_due(entry)

    def take_due(self, now: float) -> list[Entry]:
        while self._timers and self._timers[0][0] <= now:
            moment, _, entry = heapq.heappop(self._timers)
            if entry.retry_at == moment:
                entry.retry_at = None
                self._make_due(entry)
        due, self._due = list(self._due), {}
        return due

    @property
    def next_retry(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def park(self, entry: Entry, stay: Stay, now: float) -> None:
        self._unpark(entry)
        entry.keys = (*stay.keys, *stay.wants)
        self.wants.update(stay.wants)
        for key in entry.keys:
            self._waiting.setdefault(key, set()).add(entry)
        (self._declined.add if stay.reasons else self._declined.discard)(entry)
        moments = [refusal.ends for _, refusal in stay.reasons if refusal.ends is not None]
        if entry.retry_at is None and any(refusal.retries for _, refusal in stay.reasons):
            moments.append(self.back_off(entry, now))
        if moments:
            self.retry(entry, min(moments))

    def back_off(self, entry: Entry, now: float) -> float:
        entry.attempts += 1
        return now + min(_FIRST_RETRY * (1 << min(entry.attempts - 1, 10)), _LAST_RETRY)

    def retry(self, entry: Entry, moment: float) -> None:
        if entry.retry_at is None or moment < entry.retry_at:
            entry.retry_at = moment
            heapq.heappush(self._timers, (moment, next(self._serial), entry))

    def drop(self, entry: Entry) -> None:
        if self.entries.get((entry.tenant, entry.uid)) is entry:
            del self.entries[entry.tenant, entry.uid]
        self._unpark(entry)
        self._due.pop(entry, None)
        self._declined.discard(entry)
        entry.retry_at = None

    def _make_due(self, entry: Entry) -> None:
        self._unpark(entry)
        self._due[entry] = None
        self._wake()

    def _unpark(self, entry: Entry) -> None:
        for key in entry.keys:
            self._waiting[key].remove(entry)
            if not self._waiting[key]:
                del self._waiting[key]
                if isinstance(key, Want):
                    del self.wants[key]
        entry.keys = ()
