"""Carries the memory of signs across restarts, in the state ConfigMap."""

import asyncio
import logging

from msgspec import Struct

from syncer.client import PASSING, ApiError
from syncer.reboot.memory import SignMemory
from syncer.state import StateStore

log = logging.getLogger(__name__)

SECTION = "reboots"
_PAUSE, _PAUSE_AFTER_REFUSAL = 1.0, 15.0


class _Stored(Struct):
    signs: bytes = b""


class Saver:
    def __init__(self, store: StateStore) -> None:
        self._store = store
        self._changed = asyncio.Event()
        self.memory = SignMemory(self._changed.set)

    async def fetch(self) -> bytes:
        """What was stored. Waits out an outage, but takes a refusal for an answer."""
        while True:
            try:
                return (await self._store.fetch(SECTION, _Stored) or _Stored()).signs
            except ApiError as error:
                if error.is_refusal and error.status not in PASSING:
                    return b""  # The store's own watch reports it.
                await asyncio.sleep(_PAUSE)

    async def run(self) -> None:
        """Writes only after a change of its own, so replicas that differ do not keep answering each other."""
        reported = ""
        stored: bytes | None = await self.fetch()
        while True:
            self._changed.clear()
            wanted, pause = self.memory.dump(), _PAUSE
            try:
                if wanted != stored:
                    await self._store.write(SECTION, _Stored(wanted))
                reported, stored = "", wanted
            except ApiError as error:
                if reported != str(error):
                    reported = str(error)
                    message = (
                        "cannot store reboot signs; after a restart, one that outlived its reboot counts"
                    )
                    log.warning(message, extra={"cause": reported})
                stored = None
                pause = _PAUSE_AFTER_REFUSAL if error.status == 403 else _PAUSE
                self._changed.set()
            await asyncio.sleep(pause)
            await self._changed.wait()
