"""Puts the sources, the memory and the tracker together, and starts them in order."""

import asyncio
import logging
import time

from syncer.client import Client
from syncer.ledger import Ledger
from syncer.reboot.kured import Kured
from syncer.reboot.saver import Saver
from syncer.reboot.settings import RebootSettings
from syncer.reboot.signs import Signs
from syncer.reboot.tracker import Tracker
from syncer.state import StateStore

log = logging.getLogger(__name__)

FIRST_LOOK_SECONDS = 10


class Lookout:
    """Keeps the reboot states of a ledger whose nodes are read with `Signs`. Only `saver.run` writes."""

    def __init__(self, client: Client, ledger: Ledger, state: StateStore, settings: RebootSettings) -> None:
        self.saver = Saver(state)
        self.tracker = Tracker(ledger, Signs(settings.signs), self.saver.memory, time.time)
        self.kured = Kured(client, ledger, self.tracker, settings.kured) if settings.kured.enabled else None
        # Set once every node has its state.
        self.has_looked = asyncio.Event()
        # Set once the stored memory has been applied. Until then a sign may count wrongly, so nothing writes.
        self.has_recalled = asyncio.Event()

    async def run(self) -> None:
        """Call it once the ledger has the nodes."""
        async with asyncio.TaskGroup() as tasks:
            if self.kured:
                tasks.create_task(self.kured.run())
            fetching = tasks.create_task(self.saver.fetch())
            try:
                async with asyncio.timeout(FIRST_LOOK_SECONDS):
                    await asyncio.wait([fetching])
                    if self.kured:
                        await self.kured.looked()
            except TimeoutError:
                log.warning("the first look at reboot signs is slow; going on with what is known")
                self.tracker.start(fetching.result() if fetching.done() else b"")
                self.has_looked.set()
                if self.kured:
                    await self.kured.found()
            self.tracker.start(await fetching)
            self.has_looked.set()
            self.has_recalled.set()

    async def look_once(self) -> None:
        """For a command that reads the cluster once."""
        async with asyncio.TaskGroup() as tasks:
            looking = tasks.create_task(self.run())
            await self.has_looked.wait()
            looking.cancel()
