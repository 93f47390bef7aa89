"""Keeps the journal in the state ConfigMap."""

import asyncio
import logging

from rebalancer.journal import Journal, Record
from syncer.client import ApiError
from syncer.state import Section, StateStore

log = logging.getLogger(__name__)

MOVES, BOOTS = "moves", "boots"
_RETRY_SECONDS = 1.0


class Store:
    def __init__(self, state: StateStore, journal: Journal) -> None:
        self._state = state
        self._journal = journal
        self._term = 0
        self._lock = asyncio.Lock()
        self._asked = self._saved = 0
        self._later: dict[str, object] = {}
        self._due = asyncio.Event()

    async def load(self, term: int) -> None:
        async with self._lock:
            if self._term != term:
                self._journal.load(await self.fetch(MOVES, Record) or Record())
                self._term = term

    async def fetch(self, section: str, kind: type[Section]) -> Section | None:
        while True:
            try:
                return await self._state.fetch(section, kind)
            except ApiError as error:
                log.warning("cannot read the rebalancer's state", extra={"cause": str(error)})
                # Binds wait for this, and must not wait for a right that will never be granted.
                if error.status == 403:
                    return self._state.read(section, kind)
                await asyncio.sleep(_RETRY_SECONDS)

    async def save(self) -> None:
        """Return once the journal as it is now has been stored. Callers share a write. Raises ApiError."""
        self._asked += 1
        mine = self._asked
        async with self._lock:
            if self._saved < mine:
                covered = self._asked
                await self._state.write(MOVES, self._journal.record)
                self._saved = covered

    def save_soon(self, boots: dict[str, str] | None = None) -> None:
        self._later[MOVES if boots is None else BOOTS] = boots
        self._due.set()

    async def run(self) -> None:
        """Runs for one term."""
        try:
            while await self._due.wait():
                self._due.clear()
                for section in list(self._later):
                    value = self._later.pop(section)
                    try:
                        await (self.save() if section == MOVES else self._state.write(section, value))
                    except ApiError as error:
                        log.warning("cannot store the rebalancer's state", extra={"cause": str(error)})
                        self._later.setdefault(section, value)
                        self._due.set()
                        await asyncio.sleep(10 * _RETRY_SECONDS if error.is_refusal else _RETRY_SECONDS)
                await asyncio.sleep(0.2)
        finally:
            self._later.clear()
