"""One listening socket: whom it admits, and how it stops."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import AsyncIterator
from typing import Any

from cachetools import TTLCache
from prometheus_client import Counter

from extender.connection import Connection
from extender.limits import Callers, Limits, Seats
from extender.messages import Handler
from extender.roster import Roster
from extender.tls import REPLICA, Certificates, describe

log = logging.getLogger(__name__)

DROPPED = Counter("hostfit_dropped_connections", "Connections that hostfit ended, by cause.", ["cause"])

_SWEEPS_PER_PATIENCE = 10
# So that a flood of handshakes is spread over turns of the loop.
_ACCEPTS_PER_TURN = 32
# At a stop: for a request that was already on the wire, for one that is arriving, and for one under way.
_LAST_CALL_SECONDS = 0.1
_ARRIVAL_SECONDS = 1.0
_DRAIN_SECONDS = 5.0


class Port:
    def __init__(
        self, handler: Handler, limits: Limits, tls: Certificates | None, roster: Roster | None = None
    ) -> None:
        self.roster = roster or Roster()
        self.handler = handler
        self.callers = Callers(limits)
        self.limits = limits
        self._tls = tls
        self._connections: set[Connection] = set()
        self._seats: Seats[Connection] = Seats(limits.connections_per_caller, limits.connections)
        self._handshakes: Seats[asyncio.Task[None]] = Seats(limits.handshakes_per_address, limits.handshakes)
        self._stopping = False
        self._reported: TTLCache[tuple[str, str], None] = TTLCache(64, 60)
        if tls:
            tls.authority_listeners.append(self._retire_all)

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        """On leaving, requests that have arrived are still answered."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        sweeping = loop.create_task(self._accept_and_sweep(listener))
        try:
            yield
            self.announce_stop()
            self._accept(listener)
        finally:
            loop.remove_reader(listener.fileno())
            listener.close()
            sweeping.cancel()
            await self._drain()

    def announce_stop(self) -> None:
        """From now on each reply tells its caller to connect anew, which leads it to another replica."""
        self._stopping = True
        self._retire_all()

    def admit(self, connection: Connection) -> None:
        connection.retiring = self._stopping
        self._connections.add(connection)
        # A standby carries the calls of all tenants, and has bounded each of them itself.
        if connection.name != REPLICA and (loser := self._seats.add(connection.name, connection)):
            loser.drop("crowded", "too many connections")

    def forget(self, connection: Connection) -> None:
        self._connections.discard(connection)
        self._seats.discard(connection)
        self.roster.leave(connection)

    def report(self, kind: str, caller: str, cause: str) -> None:
        """Count every time, but log a caller's fault once a minute, and only so many callers."""
        DROPPED.labels(kind).inc()
        if (kind, caller) not in self._reported and len(self._reported) < self._reported.maxsize:
            self._reported[kind, caller] = None
            log.warning("dropped a connection", extra={"caller": caller, "cause": cause})

    def _retire_all(self) -> None:
        for connection in self._connections:
            connection.retiring = True

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                accepted, (address, *_) = listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError as error:
                # Out of files. Trying again at once would spin, so the next sweep does.
                asyncio.get_running_loop().remove_reader(listener.fileno())
                self.report("accept", "", describe(error))
                return
            self._begin(accepted, address)

    def _begin(self, accepted: socket.socket, address: str) -> None:
        def end(task: asyncio.Task[None]) -> None:
            self._handshakes.discard(task)
            # Only the duplicate is the event loop's, so this is right however far the task got.
            accepted.close()

        opening = asyncio.create_task(self._open(accepted, address))
        opening.add_done_callback(end)
        if loser := self._handshakes.add(address, opening):
            self.report("crowded", address, "too many handshakes")
            loser.cancel()

    async def _open(self, accepted: socket.socket, address: str) -> None:
        tls: dict[str, Any] = {}
        if self._tls:
            tls = {"ssl": self._tls.serving, "ssl_handshake_timeout": self.limits.patience}
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: Connection(self, address), accepted.dup(), **tls)
        except OSError as error:
            self.report("handshake", address, f"no TLS handshake: {describe(error)}")

    async def _accept_and_sweep(self, listener: socket.socket) -> None:
        seconds = self.limits.patience / _SWEEPS_PER_PATIENCE
        while True:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)
            await asyncio.sleep(seconds)
            for connection in list(self._connections):
                connection.sweep(seconds)

    async def _drain(self) -> None:
        started = time.monotonic()

        def is_busy() -> bool:
            elapsed = time.monotonic() - started
            if elapsed < _ARRIVAL_SECONDS:
                arriving = list(self._handshakes) or (self._connections and elapsed < _LAST_CALL_SECONDS)
                return bool(arriving) or any(each.is_receiving or each.is_due for each in self._connections)
            return elapsed < _DRAIN_SECONDS and any(each.is_due for each in self._connections)

        while is_busy():
            await asyncio.sleep(0.005)
        for handshake in self._handshakes:
            handshake.cancel()
        for connection in list(self._connections):
            connection.close()
        if self._connections:
            await asyncio.sleep(_LAST_CALL_SECONDS)
