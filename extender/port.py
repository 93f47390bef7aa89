"""One listening socket: who each connection is, how long it may dawdle, and how it ends.

How this works. All that can be settled once is settled when a connection opens. A request only flips flags
on its connection, and one sweep over all connections ends those that have kept the server waiting. Counting
sweeps, not reading a clock, means that a stall of this process is never held against a caller.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from cachetools import TTLCache
from prometheus_client import Counter

from extender.limits import Caller, Callers, Limits, Seats
from extender.tls import REPLICA, Certificates, common_name, describe

log = logging.getLogger(__name__)

DROPPED = Counter("hostfit_dropped_connections", "Connections that hostfit ended, by cause.", ["cause"])

# Longer than the scheduler's 90 s, so that it is never hostfit that closes a connection about to be reused.
_KEEPALIVE_SECONDS = 120
_SWEEPS_PER_PATIENCE = 10
_READ_AHEAD = 256 << 10
# So that a flood of handshakes is spread over turns of the loop.
_ACCEPTS_PER_TURN = 32
# At a stop: for a request that was already on the wire, for one that is arriving, and for one under way.
_LAST_CALL_SECONDS = 0.1
_ARRIVAL_SECONDS = 1.0
_DRAIN_SECONDS = 5.0

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Connection(web.RequestHandler):
    __slots__ = (
        "_ahead",
        "_expires",
        "_port",
        "_wire",
        "address",
        "caller",
        "handling",
        "identity",
        "receiving",
        "retiring",
        "waited",
    )

    caller: Caller

    def __init__(self, port: "Port", address: str) -> None:
        super().__init__(
            port.server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=_KEEPALIVE_SECONDS,
            read_bufsize=_READ_AHEAD,
            max_headers=32,
            auto_decompress=False,
        )
        self.address = address
        # The certificate's common name, or None where there is no TLS.
        self.identity: str | None = None
        # Whether part of a request is still to come, and for how long the caller has kept the server waiting.
        self.receiving = True
        self.waited = 0.0
        self.handling = False
        # Whether its next reply is its last.
        self.retiring = False
        self._port = port
        self._ahead = 0
        self._expires = float("inf")
        self._wire: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire = cast(asyncio.Transport, transport)
        if transport.get_extra_info("sslcontext") is not None:
            certificate = transport.get_extra_info("peercert")
            self.identity, self.receiving = common_name(certificate), False
            self._expires = ssl.cert_time_to_seconds(certificate["notAfter"])
        self._port.admit(self)

    def data_received(self, data: bytes) -> None:
        if data:
            self.receiving = True
        super().data_received(data)
        # Requests that queue behind another are in memory before any handler can count them.
        self._ahead = self._ahead + len(data) if len(self._messages) > 1 else 0
        if self._ahead > _READ_AHEAD:
            self._port.report("crowded", self.identity or self.address, "too many pipelined bytes")
            self.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._wire = None
        # Hanging up must not free a seat while the request still runs. The sweep frees it then.
        if not self.handling:
            self._port.forget(self)

    def log_exception(self, *args: Any, **details: Any) -> None:
        # The parser's errors quote the request, which may hold a token or a pod's environment.
        if isinstance(details.get("exc_info"), HttpProcessingError | web.RequestPayloadError):
            self._port.report("malformed", self.address, "not valid HTTP")
        else:
            super().log_exception(*args, **details)

    def sweep(self, seconds: float, patience: float) -> None:
        if self._wire is None:
            if not self.handling:
                self._port.forget(self)
        elif self.receiving or self.writing_paused or self._wire.is_closing():
            self.waited += seconds
            if self.waited > patience:
                self._port.report("slow", self.identity or self.address, "too slow to send or to read")
                self.abort()
        if time.time() > self._expires:
            self.retiring = True

    def abort(self) -> None:
        if self._wire is not None:
            self._wire.abort()


class Port:
    def __init__(self, handler: Handler, callers: Callers, limits: Limits, tls: Certificates | None) -> None:
        self.server = web.Server(handler)
        self._callers = callers
        self._limits = limits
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
        name = connection.address if connection.identity is None else connection.identity
        connection.caller, connection.retiring = self._callers.named(name), self._stopping
        self._connections.add(connection)
        # A standby carries the calls of all tenants, and has bounded each of them itself.
        if name != REPLICA and (loser := self._seats.add(name, connection)):
            self.report("crowded", loser.identity or loser.address, "too many connections")
            loser.abort()

    def forget(self, connection: Connection) -> None:
        self._connections.discard(connection)
        self._seats.discard(connection)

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
            tls = {"ssl": self._tls.serving, "ssl_handshake_timeout": self._limits.patience}
        try:
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: Connection(self, address), accepted.dup(), **tls)
        except OSError as error:
            self.report("handshake", address, f"no TLS handshake: {describe(error)}")

    async def _accept_and_sweep(self, listener: socket.socket) -> None:
        seconds = self._limits.patience / _SWEEPS_PER_PATIENCE
        while True:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)
            await asyncio.sleep(seconds)
            for connection in list(self._connections):
                connection.sweep(seconds, self._limits.patience)

    async def _drain(self) -> None:
        started = time.monotonic()

        def is_busy() -> bool:
            elapsed = time.monotonic() - started
            if elapsed < _ARRIVAL_SECONDS:
                arriving = list(self._handshakes) or (self._connections and elapsed < _LAST_CALL_SECONDS)
                return bool(arriving) or any(each.receiving or each.handling for each in self._connections)
            under_way = (each.handling and not each.receiving for each in self._connections)
            return elapsed < _DRAIN_SECONDS and any(under_way)

        while is_busy():
            await asyncio.sleep(0.005)
        for handshake in self._handshakes:
            handshake.cancel()
        self.server.pre_shutdown()
        await self.server.shutdown(_LAST_CALL_SECONDS)
