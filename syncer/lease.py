"""Elects the one replica that may bind, wake and evict, through a Lease on the host.

How this works. A leader trusts its lease for `renew_deadline` seconds from the moment *before* its last
successful write, by its own monotonic clock. Others wait `duration` seconds from the moment *after* they saw
that write. So terms cannot overlap, whatever the wall clocks say and however long a process is frozen.
"""

import asyncio
import contextlib
import logging
import math
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field

from syncer.client import ApiError, Client, path_to
from syncer.mirror import Mirror
from syncer.objects import Metadata, Wire
from syncer.reflector import Reflector, by_name

log = logging.getLogger(__name__)

GROUP = "coordination.k8s.io/v1"
ADDRESS = "hostfit.io/address"
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_RESIGN_ATTEMPTS = 3
_RESIGN_SECONDS = 2.0


class LeaseTimes(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    duration: float = 15
    renew_deadline: float = 10
    retry: float = 2

    def __post_init__(self) -> None:
        if not 3600 >= self.duration > self.renew_deadline > self.retry > 0:
            raise ValueError("the times must satisfy 3600 >= duration > renewDeadline > retry > 0")


class _Spec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0


class _Lease(Wire):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)


class Election:
    def __init__(self, client: Client, namespace: str, name: str, address: str, times: LeaseTimes) -> None:
        """`address` is the URL at which other replicas reach this one."""
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self.address = address
        # Counts this process's terms. Work that spans an await checks that it is still in the same one.
        self.term = 0
        self.error: ApiError | None = None
        self._client = client
        self._namespace = namespace
        self._name = name
        self._times = times
        self._valid_until = float("-inf")
        self._written: dict[str, Any] = {}
        self._has_tried = False
        self._seen_at = _uptime()
        self._deleted_under: _Spec | None = None
        self._changed = asyncio.Event()
        self._leases: Mirror[_Lease] = Mirror(self._lease_changed)
        self.reflector: Reflector[_Lease, _Lease] = Reflector(
            client,
            path_to("leases", namespace, group=GROUP),
            _Lease,
            lambda lease: lease,
            self._leases,
            key=by_name,
            params={"fieldSelector": f"metadata.name={name}"},
            stale_after=2 * times.duration,
        )

    @property
    def is_leader(self) -> bool:
        return _uptime() < self._valid_until

    @property
    def is_stranded(self) -> bool:
        """Whether it knows of no leader and has failed to become one, as when it is cut off from the host."""
        return self.error is not None and not (self.is_leader or self.leader_address)

    @property
    def leader_address(self) -> str:
        """The URL of another replica that holds the lease, or an empty string."""
        lease = self._lease
        if lease is None or lease.spec.holder_identity in ("", self.identity) or self._time_left(lease) <= 0:
            return ""
        address = (lease.metadata.annotations or {}).get(ADDRESS, "")
        # The holder may be this replica's own earlier life.
        return "" if address == self.address else address

    async def run(self, eligible: Callable[[], bool], lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Campaign while `eligible`, and run `lead` for the length of each term."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.reflector.run())
            await self.reflector.synced.wait()
            while True:
                await self._campaign(eligible)
                self.term += 1
                log.info("leading", extra={"identity": self.identity})
                work = tasks.create_task(lead())
                await self._keep(eligible)
                self._valid_until = float("-inf")
                work.cancel()
                await asyncio.wait([work])
                log.warning("no longer leading", extra={"identity": self.identity})

    async def resign(self) -> None:
        """Free the lease, so that a standby takes over at once. Call it after `run` has been cancelled."""
        self._valid_until = float("-inf")
        path = path_to("leases", self._namespace, self._name, group=GROUP)
        # A write that was cancelled on its way may still land, before the read or after it.
        for _ in range(_RESIGN_ATTEMPTS if self._has_tried else 0):
            try:
                lease = await self._client.send("GET", path, timeout=_RESIGN_SECONDS)
                if lease["spec"].get("holderIdentity") == self.identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self._client.send("PUT", path, lease, timeout=_RESIGN_SECONDS)
                return
            except ApiError as error:
                if error.status != 409:
                    return

    @property
    def _lease(self) -> _Lease | None:
        return self._leases.items.get(f"{self._namespace}/{self._name}")

    def _lease_changed(self, key: str, old: _Lease | None, new: _Lease | None) -> None:
        self._seen_at = _uptime()
        self._deleted_under = old.spec if old and new is None else None
        if new is None or (new.spec.holder_identity != self.identity and self._is_news(new)):
            # Someone has deleted or edited the Lease, and another replica may act on that at once.
            self._valid_until = float("-inf")
        if new and new.spec.holder_identity not in ("", self.identity):
            self.error = None
        self._changed.set()

    def _is_news(self, lease: _Lease) -> bool:
        """Whether it is later than this replica's last write."""
        return bool(self._written) and lease.metadata.version > int(
            self._written["metadata"]["resourceVersion"]
        )

    def _time_left(self, lease: _Lease | None) -> float:
        # Deleting the Lease does not end its holder's term.
        spec = lease.spec if lease else self._deleted_under
        if spec is None or spec.holder_identity in ("", self.identity):
            return 0
        return self._seen_at + spec.lease_duration_seconds - _uptime()

    async def _campaign(self, eligible: Callable[[], bool]) -> None:
        while True:
            self._changed.clear()
            lease = self._lease
            wait = self._time_left(lease)
            if wait <= 0 and not eligible():
                wait = 0.02
            elif wait <= 0:
                spec = {
                    "holderIdentity": self.identity,
                    "acquireTime": _now(),
                    "leaseDurationSeconds": math.ceil(self._times.duration),
                    "leaseTransitions": lease.spec.lease_transitions + 1 if lease else 0,
                }
                before = _uptime()
                if await self._write(spec, lease.metadata.resource_version if lease else ""):
                    self._valid_until = before + self._times.renew_deadline
                    return
                wait = self._times.retry
            await self._wait_for_change(wait)

    async def _wait_for_change(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    async def _keep(self, eligible: Callable[[], bool]) -> None:
        while True:
            renew_at = _uptime() + self._times.retry
            while (wait := min(renew_at, self._valid_until) - _uptime()) > 0:
                self._changed.clear()
                await self._wait_for_change(wait)
            # A large relist makes a replica ineligible for a moment. It steps down only if that lasts.
            if not self.is_leader:
                return
            if not eligible():
                continue
            version, lease = self._written["metadata"]["resourceVersion"], self._lease
            if lease is not None and self._is_news(lease):
                if lease.spec.holder_identity != self.identity:
                    return
                # A renewal whose answer was lost, or an edit that left the holder alone.
                version = lease.metadata.resource_version
            before = _uptime()
            # A term that lapsed during the write stays over, so that the next one catches up afresh.
            if await self._write(self._written["spec"], version) and self.is_leader:
                self._valid_until = before + self._times.renew_deadline

    async def _write(self, spec: dict[str, Any], version: str) -> bool:
        metadata = {
            "name": self._name,
            "resourceVersion": version,
            "labels": {"app.kubernetes.io/name": "hostfit"},
            "annotations": {ADDRESS: self.address},
        }
        body = {"metadata": metadata, "spec": spec | {"renewTime": _now()}}
        path = path_to("leases", self._namespace, self._name if version else "", group=GROUP)
        self._has_tried = True
        try:
            timeout = self._times.renew_deadline / 2
            self._written = await self._client.send("PUT" if version else "POST", path, body, timeout)
        except ApiError as error:
            if error.status != 409:
                # Before the first term, a refusal ends the process with a line of its own.
                if self.term or not error.is_refusal:
                    log.warning("cannot write the lease", extra={"cause": str(error)})
                self.error = error
            return False
        self.error = None
        return True


def _uptime() -> float:
    """Unlike `time.monotonic`, it runs on while the machine is suspended."""
    return time.clock_gettime(_CLOCK)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
