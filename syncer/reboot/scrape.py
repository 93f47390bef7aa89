"""Reads `kured_reboot_required` from kured's pods: with default flags, nothing else shows a waiting node."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

import aiohttp
from prometheus_client import Counter, Gauge
from prometheus_client.parser import text_string_to_metric_families

from syncer.reboot.kured_objects import Target
from syncer.reboot.settings import KuredSettings

log = logging.getLogger(__name__)

METRIC = "kured_reboot_required"
MAX_BYTES = 256 << 10
MAX_AT_ONCE = 32
# For the routine rounds. A pod that is new, or whose node has booted, is read at once.
MAX_PER_SECOND = 100
# A reading outlasts its pod by this long, which bridges an upgrade of kured.
ORPHAN_SECONDS = 120
_REPORT_SECONDS = 60
_STARTED = "process_start_time_seconds"

SCRAPES = Counter("hostfit_kured_scrapes", "Reads of a kured pod's metrics: ok or failed.", ["outcome"])
FAILING = Gauge("hostfit_kured_pods_failing", "kured pods whose metrics could not be read at the last try.")


class Reading(NamedTuple):
    required: bool
    # When that kured process started, in Unix time, or 0.
    started: float = 0


def parse_reading(page: bytes, node: str) -> Reading:
    """Raises ValueError. A pod speaks for its own node only."""
    lines = [
        line for line in page.decode(errors="replace").splitlines() if line.startswith((METRIC, _STARTED))
    ]
    try:
        samples = [
            each for family in text_string_to_metric_families("\n".join(lines)) for each in family.samples
        ]
    except (ValueError, LookupError):
        raise ValueError("the answer is not in Prometheus's text format") from None
    started = next((sample.value for sample in samples if sample.name == _STARTED), 0)
    for sample in samples:
        if sample.name == METRIC and sample.labels.get("node", node) == node:
            return Reading(sample.value > 0, started)
    raise ValueError(f"the answer has no {METRIC} for this node")


async def _fetch(session: aiohttp.ClientSession, url: str) -> bytes:
    try:
        async with session.get(url, allow_redirects=False) as response:
            if response.status != 200:
                raise ValueError(f"HTTP {response.status}")
            page = bytearray()
            async for chunk in response.content.iter_any():
                page += chunk
                if len(page) > MAX_BYTES:
                    raise ValueError(f"the answer is larger than {MAX_BYTES >> 10} KiB")
            return bytes(page)
    except TimeoutError:
        raise ValueError("no answer in time") from None
    except (aiohttp.ClientError, OSError) as error:
        raise ValueError(f"the connection failed ({type(error).__name__})") from None


class Scraper:
    """A reading stands until a newer one or a new boot: a failed scrape does not make a node clean."""

    def __init__(self, settings: KuredSettings, on_change: Callable[[str], None]) -> None:
        # By node, and then by installation.
        self.readings: dict[str, dict[str, Reading]] = {}
        # Set while no new pod is waiting for its first scrape.
        self.caught_up = asyncio.Event()
        self.caught_up.set()
        self._settings = settings
        self._on_change = on_change
        # By node, and then by pod UID.
        self._targets: dict[str, dict[str, Target]] = {}
        self._orphaned: dict[tuple[str, str], float] = {}
        self._urgent: set[Target] = set()
        self._has_urgent = asyncio.Event()
        # The value is False once the answer can no longer be trusted.
        self._in_flight: dict[Target, bool] = {}
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self._failing: set[Target] = set()
        self._reported_at = float("-inf")

    def pod_changed(self, uid: str, old: Target | None, new: Target | None) -> None:
        if old is not None:
            del self._targets[old.node][uid]
            if not self._targets[old.node]:
                del self._targets[old.node]
            self._orphaned[old.node, old.installation] = time.monotonic()
            self._failing.discard(old)
            FAILING.set(len(self._failing))
        if new is not None:
            self._targets.setdefault(new.node, {})[uid] = new
            self._hurry([new])

    def node_booted(self, node: str) -> None:
        """Forget what was read in the last boot. The caller takes it from there."""
        self.readings.pop(node, None)
        targets = self._targets.get(node, {}).values()
        self._in_flight.update((target, False) for target in targets if target in self._in_flight)
        self._hurry(targets)

    def drop_orphans(self, installed: Collection[str] | None = None) -> None:
        """Forget readings whose pod is long gone, or whose DaemonSet is not `installed`."""
        for (node, installation), since in list(self._orphaned.items()):
            replaced = any(each.installation == installation for each in self._targets.get(node, {}).values())
            removed = installed is not None and installation not in installed
            if replaced or removed or time.monotonic() - since >= ORPHAN_SECONDS:
                del self._orphaned[node, installation]
                if not replaced and installation in self.readings.get(node, ()):
                    del self.readings[node][installation]
                    self._on_change(node)

    async def run(self) -> None:
        session = aiohttp.ClientSession(
            # Thousands of idle connections would cost more than reconnecting.
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(total=self._settings.scrape_timeout),
            headers={"User-Agent": "hostfit", "Accept": "text/plain", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        async with session, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._serve_urgent(session))
            while True:
                await asyncio.sleep(self._settings.scrape_interval)
                self.drop_orphans()
                everyone = [target for pods in self._targets.values() for target in pods.values()]
                for count, target in enumerate(everyone, 1):
                    await self._launch(session, tasks, target)
                    if count % (MAX_PER_SECOND // 10) == 0:
                        await asyncio.sleep(0.1)

    def _hurry(self, targets: Collection[Target]) -> None:
        if targets:
            self._urgent.update(targets)
            self._has_urgent.set()
            self.caught_up.clear()

    async def _serve_urgent(self, session: aiohttp.ClientSession) -> None:
        while True:
            await self._has_urgent.wait()
            self._has_urgent.clear()
            async with asyncio.TaskGroup() as batch:
                while self._urgent:
                    await self._launch(session, batch, self._urgent.pop())
            if not self._urgent:
                self.caught_up.set()

    async def _launch(self, session: aiohttp.ClientSession, tasks: asyncio.TaskGroup, target: Target) -> None:
        await self._slots.acquire()
        if target in self._in_flight or not self._is_current(target):
            self._slots.release()
        else:
            self._in_flight[target] = True
            tasks.create_task(self._scrape(session, target))

    def _is_current(self, target: Target) -> bool:
        return target in self._targets.get(target.node, {}).values()

    async def _scrape(self, session: aiohttp.ClientSession, target: Target) -> None:
        try:
            reading = parse_reading(await _fetch(session, target.url), target.node)
        except Exception as error:  # Whatever a pod answers, it must not stop hostfit.
            self._failed(target, str(error))
            return
        finally:
            self._slots.release()
            if not (trusted := self._in_flight.pop(target)):
                self._hurry([target])
        SCRAPES.labels("ok").inc()
        self._failing.discard(target)
        FAILING.set(len(self._failing))
        if trusted and self._is_current(target):
            known = self.readings.setdefault(target.node, {})
            if known.get(target.installation) != reading:
                known[target.installation] = reading
                self._on_change(target.node)

    def _failed(self, target: Target, cause: str) -> None:
        SCRAPES.labels("failed").inc()
        if self._is_current(target):
            self._failing.add(target)
            FAILING.set(len(self._failing))
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            where = {"node": target.node, "url": target.url, "cause": cause, "failing": len(self._failing)}
            log.warning("cannot read kured's metrics; keeping what was known", extra=where)
