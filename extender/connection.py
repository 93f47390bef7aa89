"""One connection: who is on it, its replies in order, how long it may dawdle, and how it ends.

How this works. All that can be settled once is settled when it opens. A request only flips flags, and the
port's sweep ends a connection that has kept the server waiting. Counting sweeps, not reading a clock, means
that a stall of this process is never held against a caller.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable
from http import HTTPStatus
from typing import TYPE_CHECKING, cast

from extender.intake import Intake, Malformed
from extender.messages import Reply, Request, plain
from extender.tls import common_name, expiry_of

if TYPE_CHECKING:
    from extender.port import Port

log = logging.getLogger(__name__)

# Longer than the scheduler's 90 s, so that it is never hostfit that closes a connection about to be reused.
_IDLE_SECONDS = 120
_MAX_PIPELINED, _MAX_PIPELINED_BYTES = 256, 256 << 10
_REPLY_SLICE = 256 << 10
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}


class Connection(asyncio.Protocol):
    _wire: asyncio.Transport
    _intake: Intake

    def __init__(self, port: Port, address: str) -> None:
        # The certificate's common name, or the address where there is no TLS.
        self.name = address
        # Whether its next reply is its last.
        self.retiring = False
        # The answer that is being waited for, or written in slices.
        self._answering: asyncio.Task[None] | None = None
        self._port = port
        self._loop = asyncio.get_running_loop()
        self._expires = float("inf")
        self._has_spoken = self._has_ended = self._is_garbled = self._is_lost = False
        # Seconds for which the caller has kept the server waiting, and for which it has been silent.
        self._waited = self._idle = 0.0
        self._pipelined = 0
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def is_receiving(self) -> bool:
        return (self._intake.is_midway or not self._has_spoken) and not self._is_garbled

    @property
    def is_due(self) -> bool:
        """Whether a request has arrived and is not answered yet."""
        return bool(self._intake.queue)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        port, identity, self._wire = self._port, None, cast(asyncio.Transport, transport)
        if transport.get_extra_info("sslcontext") is not None:
            certificate = transport.get_extra_info("peercert")
            self.name = identity = common_name(certificate)
            self._expires, self._has_spoken = expiry_of(certificate), True
        self._intake = Intake(identity, port.callers.named(self.name), port.callers, port.limits)
        port.admit(self)
        if identity is not None:
            cause = "its certificate is of no present registration"
            port.roster.enter(self, certificate, lambda: self.drop("revoked", cause))

    def data_received(self, data: bytes) -> None:
        if self._is_garbled:
            return
        intake, self._has_spoken = self._intake, True
        try:
            intake.feed(data)
        except Malformed:
            self._port.report("malformed", self.name, "not valid HTTP")
            self._is_garbled = True
        self._pipelined = self._pipelined + len(data) if len(intake.queue) > 1 else 0
        if self._pipelined and (self._pipelined > _MAX_PIPELINED_BYTES or len(intake.queue) > _MAX_PIPELINED):
            self.drop("crowded", "too many pipelined requests")
        elif intake.queue or self._has_ended or self._is_garbled:
            # In this same turn of the loop, but behind any watch event that arrived first.
            self._loop.call_soon(self._go_on)

    def eof_received(self) -> None:
        # With TLS, nothing else would show that writes have become pointless.
        self._wire.close()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._is_lost = True
        self._writable.set()
        # Hanging up frees neither a seat nor a body's bytes while the request still runs.
        self._go_on()

    def sweep(self, seconds: float) -> None:
        if self._is_lost:
            return
        limits = self._port.limits
        if self.is_receiving or not self._writable.is_set() or self._wire.is_closing():
            self._waited += seconds
            if self._waited > limits.patience + self._intake.arrived / limits.slowest_rate:
                self.drop("slow", "too slow to send or to read")
        elif self._answering is None:
            self._idle += seconds
            if self._idle > _IDLE_SECONDS:
                self.close()
        if time.time() > self._expires:
            self.retiring = True

    def drop(self, kind: str, cause: str) -> None:
        self._port.report(kind, self.name, cause)
        self._has_ended = True
        self._wire.abort()

    def close(self) -> None:
        """Gives up any answer under way, and sends what has been written."""
        self._has_ended = True
        if self._answering:
            self._answering.cancel()
        self._wire.close()

    def _go_on(self) -> None:
        """Do whatever is due. An answer under way calls this again when it ends."""
        intake = self._intake
        if self._answering:
            return
        if self._is_lost:
            intake.close()
            self._port.forget(self)
            return
        self._has_ended |= self._wire.is_closing()
        if intake.queue and not self._has_ended:
            request, self._waited, self._idle = intake.queue[0], 0, 0
            try:
                reply = self._port.handler(request)
            except Exception:
                reply = _crashed()
            is_alone = len(intake.queue) == 1 and self._writable.is_set()
            if not (is_alone and isinstance(reply, Reply) and len(reply.body) <= _REPLY_SLICE):
                self._answering = asyncio.create_task(self._answer_in_time(request, reply))
                return
            self._wire.write(self._begin(request, reply) + reply.body)
            intake.release(intake.queue.popleft())
        if not intake.queue:
            self._pipelined = 0
        if self._is_garbled:
            if not self._has_ended:
                reply = plain(400, "not valid HTTP/1.1, or past a limit on headers or chunks", is_last=True)
                self._wire.write(_head_of(reply) + reply.body)
            self.close()
        # Closing while a refused body still arrives would reset the connection, and lose the reply.
        elif self._has_ended and not intake.is_midway:
            self.close()

    async def _answer_in_time(self, request: Request, coming: Reply | Awaitable[Reply]) -> None:
        try:
            try:
                reply = coming if isinstance(coming, Reply) else await coming
            except Exception:
                reply = _crashed()
            await self._write_in_slices(request, reply)
        except BaseException:
            self._has_ended = True
            raise
        finally:
            self._intake.release(self._intake.queue.popleft())
            self._answering = None
            self._go_on()

    async def _write_in_slices(self, request: Request, reply: Reply) -> None:
        """Keeps the request counted until the caller has read the reply, which a single write would not."""
        head = self._begin(request, reply)
        self._waited -= len(reply.body) / self._port.limits.slowest_rate
        for start in range(0, len(reply.body) or 1, _REPLY_SLICE):
            if start:
                await asyncio.sleep(0)
            await self._writable.wait()
            if self._is_lost or self._wire.is_closing():
                return
            self._wire.write(head + reply.body[start : start + _REPLY_SLICE])
            head = b""

    def _begin(self, request: Request, reply: Reply) -> bytes:
        """Settle whether the connection ends with this reply, and give its head."""
        reply.is_last |= self.retiring or not request.keeps_alive
        self._has_ended |= reply.is_last
        head = _head_of(reply)
        if request.method == b"HEAD":
            reply.body = b""
        return head


def _head_of(reply: Reply) -> bytes:
    end = b"Connection: close\r\n\r\n" if reply.is_last else b"\r\n"
    return b"%b%bContent-Length: %d\r\n%b" % (
        _STATUS_LINES.get(reply.status) or _STATUS_LINES[502],
        reply.headers,
        len(reply.body),
        end,
    )


def _crashed() -> Reply:
    log.exception("a request failed")
    return plain(500, "hostfit failed on this request; its log has the cause", is_last=True)
