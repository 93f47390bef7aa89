"""Keeps a mirror equal to one collection of an API server, by listing and then watching.

How this works. A list is gathered page by page and only then applied. A watch resumes from the last version
seen, and anything that makes that impossible leads to a new list. The server is asked to end each watch
well within `stale_after`, so a healthy connection is never silent for long, however quiet the cluster is.
"""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Generic, Protocol, TypeVar

import aiohttp
import msgspec

from syncer.client import PAGE_SIZE, ApiError, Client
from syncer.mirror import Fact, Mirror
from syncer.nesting import any_depth_decoder
from syncer.objects import Identity, Wire, version_number

log = logging.getLogger(__name__)

STALE_AFTER = 30.0
# How many objects are handled before requests get a turn.
_SLICE = 25
# A relist with more changes than this is applied in slices, during which the mirror is not current.
_ONE_STEP = 1000
# A server accepts a watch before it finds the version too old, so a new watch proves nothing for a moment.
_PROBATION = 0.2


class HasIdentity(Protocol):
    @property
    def metadata(self) -> Identity: ...


Object = TypeVar("Object", bound=HasIdentity)


class _Named(Wire):
    metadata: Identity


class _Event(Wire):
    type: str
    object: msgspec.Raw


class _PageMetadata(Wire):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _Page(Wire):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


_decode_event = any_depth_decoder(_Event)
_decode_page = any_depth_decoder(_Page)
_decode_named = any_depth_decoder(_Named)


def by_uid(metadata: Identity) -> str:
    return metadata.uid


def by_name(metadata: Identity) -> str:
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


async def list_pages(
    client: Client, path: str, params: Mapping[str, str]
) -> AsyncIterator[tuple[str, list[msgspec.Raw]]]:
    """The version and the undecoded objects of each page of a consistent list."""
    query = {**params, "limit": str(PAGE_SIZE)}
    while True:
        timeout = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=20)
        # A TLS connection keeps buffers as large as its largest answer, so no watch may inherit this one.
        async with client.open(
            "GET", path, timeout, params=query, headers={"Connection": "close"}
        ) as response:
            body = await response.read()
        try:
            page = _decode_page(body)
        except ValueError as error:
            raise ApiError(0, f"the answer is not a Kubernetes list ({error})") from None
        yield page.metadata.resource_version, page.items or []
        if not page.metadata.token:
            return
        query["continue"] = page.metadata.token


class Reflector(Generic[Object, Fact]):
    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[Object],
        distill: Callable[[Object], Fact | None],
        mirror: Mirror[Fact],
        *,
        key: Callable[[Identity], str] = by_uid,
        params: Mapping[str, str] | None = None,
        stale_after: float = STALE_AFTER,
        optional: bool = False,
    ) -> None:
        """`distill` may give None for an object of no interest. An `optional` kind may be missing."""
        self.client = client
        self.path = path
        self.mirror = mirror
        self.stale_after = stale_after
        self.synced = asyncio.Event()
        self.has_watched = False
        # When the mirror was last known to be current, on the monotonic clock.
        self.heard_at = float("-inf")
        self.error: ApiError | None = None
        self.quiet = False
        self.relists = 0
        self._decode = any_depth_decoder(kind)
        self._distill = distill
        self._key = key
        self._params = dict(params or {})
        self._optional = optional
        self._version = ""
        self._response: aiohttp.ClientResponse | None = None
        self._interrupted = False

    @property
    def is_current(self) -> bool:
        return time.monotonic() - self.heard_at < self.stale_after

    async def run(self) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            try:
                # After a long gap, nothing in a resumed watch would show when its backlog has ended.
                if not (self._version and self.is_current):
                    await self._relist()
                await self._watch()
            except ApiError as error:
                if self._interrupted:
                    self._interrupted = False
                    continue
                if error.status == 410:
                    self._version = ""
                if self._optional and error.status == 404:
                    await self._sit_out()
                    continue
                self._report(error)
                await asyncio.sleep(min(error.retry_after, 60))
            # A watch that ends at once, however politely, is backed off from too.
            failures = 0 if time.monotonic() - started > 0.9 else failures + 1
            if failures:
                ceiling = min(0.05 * 2 ** min(failures, 10), self.stale_after / 10)
                await asyncio.sleep(random.uniform(ceiling / 2, ceiling))

    async def confirm(self, age: float = 0) -> None:
        """Return once there is word from the server since `age` seconds ago, reconnecting to get it."""
        asked = time.monotonic() - age
        if self.heard_at < asked and self._response is not None:
            self._interrupted = True
            self._response.close()
        while self.heard_at < asked:
            await asyncio.sleep(0.02)

    async def _sit_out(self) -> None:
        self._version = ""
        self.mirror.replace({})
        self._heard_from_watch()
        self.synced.set()
        await asyncio.sleep(self.stale_after / 2)

    def _report(self, error: ApiError) -> None:
        if error.status == 410:
            return
        if not self.quiet and str(error) != str(self.error):
            where = {"server": self.client.server, "path": self.path}
            log.warning("cannot list or watch; retrying", extra={**where, "cause": str(error)})
        self.error = error

    def _heard(self) -> None:
        self.heard_at = time.monotonic()
        self.error = None

    def _heard_from_watch(self) -> None:
        self.has_watched = True
        self._heard()

    async def _relist(self) -> None:
        known = self.mirror.items
        unseen = known.copy()
        changes: list[tuple[str, Fact | None]] = []
        version = ""
        async for version, objects in list_pages(self.client, self.path, self._params):  # noqa: B007
            for count, raw in enumerate(objects):
                if count % _SLICE == 0:
                    await asyncio.sleep(0)
                metadata, fact = self._read(raw)
                key = self._key(metadata)
                if unseen.pop(key, None) != fact:
                    changes.append((key, fact))
        changes += [(key, None) for key in unseen]
        sliced = len(changes) > _ONE_STEP
        if sliced:
            self.heard_at = float("-inf")
        for count, (key, fact) in enumerate(changes):
            if sliced and count % _SLICE == 0:
                await asyncio.sleep(0)
            self.mirror.put(key, fact)
        self._advance(version)
        self.relists += 1
        self._heard()
        self.synced.set()

    async def _watch(self) -> None:
        seconds = max(1, round(self.stale_after * random.uniform(0.25, 0.4)))
        query = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        patience = seconds + max(1, self.stale_after / 6)
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=min(10, patience), sock_read=patience)
        async with self.client.open("GET", self.path, timeout, params=query) as response:
            self._response, opened = response, time.monotonic()
            probation = asyncio.get_running_loop().call_later(_PROBATION, self._heard_from_watch)
            try:
                unfinished: list[bytes] = []
                async for chunk in response.content.iter_any():
                    *lines, rest = chunk.split(b"\n")
                    if lines:
                        lines[0] = b"".join((*unfinished, lines[0]))
                        unfinished.clear()
                        for line in filter(None, lines):
                            self._apply(line)
                        self._heard_from_watch()
                    unfinished.append(rest)
                if time.monotonic() - opened > _PROBATION:
                    self._heard_from_watch()
            finally:
                probation.cancel()
                self._response = None

    def _apply(self, line: bytes) -> None:
        try:
            event = _decode_event(line)
        except ValueError as error:
            self._version = ""
            raise ApiError(0, f"the watch sent something that is not an event ({error})") from None
        if event.type == "ERROR":
            self._version = ""
            raise ApiError.from_status(0, bytes(event.object))
        if event.type in ("ADDED", "MODIFIED"):
            metadata, fact = self._read(event.object)
            self.mirror.put(self._key(metadata), fact)
        else:
            metadata = identity_of(event.object)
            if event.type == "DELETED":
                self.mirror.put(self._key(metadata), None)
        self._advance(metadata.resource_version or self._version)

    def _advance(self, version: str) -> None:
        self._version = version
        self.mirror.version = version_number(version)

    def _read(self, raw: msgspec.Raw) -> tuple[Identity, Fact | None]:
        try:
            source = self._decode(raw)
            return source.metadata, self._distill(source)
        except Exception as error:  # One odd object must not stop the rest, whatever is wrong with it.
            metadata = identity_of(raw)
            where = {"path": self.path, "object": by_name(metadata)}
            log.warning("cannot read an object; keeping what was known", extra={**where, "cause": str(error)})
            return metadata, self.mirror.items.get(self._key(metadata))


def identity_of(raw: msgspec.Raw) -> Identity:
    with contextlib.suppress(ValueError):
        return _decode_named(raw).metadata
    return Identity()
