"""Writes one tenant's Events at a bounded rate, without holding up the work that they are about."""

import asyncio
from collections import deque
from typing import NamedTuple

from rebalancer import metrics
from syncer.client import Client
from syncer.pod_writes import record_event

_PER_SECOND, _BACKLOG = 20, 1000


class Note(NamedTuple):
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    warning: bool = False


class Reporter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._actions: deque[Note] = deque()
        self._refusals: deque[Note] = deque()
        self._waiting = asyncio.Event()

    def tell(self, note: Note, *, is_refusal: bool = False) -> None:
        """What was done goes before what was not, and is never crowded out by it."""
        notes = self._refusals if is_refusal else self._actions
        if len(notes) < _BACKLOG:
            notes.append(note)
            self._waiting.set()
        else:
            metrics.DROPPED_EVENTS.inc()

    async def run(self) -> None:
        while await self._waiting.wait():
            self._waiting.clear()
            while notes := self._actions or self._refusals:
                note = notes.popleft()
                await record_event(self._client, *note[:5], warning=note.warning)
                await asyncio.sleep(1 / _PER_SECOND)
