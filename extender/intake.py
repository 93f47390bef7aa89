"""Gathers one connection's requests from httptools' callbacks, within the caller's limits."""

from collections import deque
from typing import cast
from urllib.parse import unquote

import httptools

from extender.forward import FORWARDED
from extender.limits import Caller, Callers, Limits
from extender.messages import Failure, Request
from extender.tls import REPLICA

# A body no larger than this is bounded by the number of connections alone.
_UNCOUNTED = 64 << 10
_MAX_HEADERS = 32
_MAX_HEAD_BYTES = 256 << 10
# Each chunk costs a call, so one read of tiny ones would hold up every other caller.
_MAX_CHUNKS_PER_READ = 1024


class Malformed(Exception):
    """Has no message: the parser's own may quote a token or a pod's environment."""


class Intake:
    def __init__(self, identity: str | None, caller: Caller, callers: Callers, limits: Limits) -> None:
        # Whole requests, and those that were refused before their end.
        self.queue: deque[Request] = deque()
        # Whether part of a request is still to come.
        self.is_midway = False
        self._identity = identity
        self._caller = caller
        self._callers = callers
        self._limits = limits
        self._parser = httptools.HttpRequestParser(self)
        # What the parser has been given since the last byte of a body, and may be keeping.
        self._unfinished = 0
        self._chunks = self._header_count = self._head_bytes = 0
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        # The request whose body is arriving, unless it has been refused.
        self._arriving: Request | None = None

    @property
    def arrived(self) -> int:
        """The bytes so far of a body that is still arriving."""
        return len(self._arriving.body) if self._arriving else 0

    def feed(self, data: bytes) -> None:
        self._unfinished += len(data)
        self._chunks = 0
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                raise Malformed from None
        if self._unfinished > _MAX_HEAD_BYTES:
            raise Malformed

    def release(self, request: Request) -> None:
        self._callers.give_back(request.caller, request.counted)
        request.body, request.counted = b"", 0

    def close(self) -> None:
        for request in filter(None, (*self.queue, self._arriving)):
            self.release(request)
        self.queue.clear()
        # The parser refers back to this object, and both would stay until a full collection.
        vars(self).pop("_parser", None)

    def on_message_begin(self) -> None:
        self.is_midway, self._target, self._headers = True, b"", {}
        self._header_count = self._head_bytes = 0

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value
        self._header_count += 1
        self._head_bytes += len(name) + len(value)
        if self._header_count > _MAX_HEADERS or self._head_bytes > _MAX_HEAD_BYTES:
            raise Malformed

    def on_headers_complete(self) -> None:
        parser, url = self._parser, httptools.parse_url(self._target)
        request = self._arriving = Request(
            self._identity,
            self._caller,
            parser.get_method(),
            unquote(url.path.decode()),
            url.query or b"",
            self._headers,
            parser.should_keep_alive() and parser.get_http_version() == "1.1",
        )
        if self._identity == REPLICA and (tenant := request.header(FORWARDED)):
            request.caller = self._callers.named(tenant)
        if int(self._headers.get(b"content-length", 0)) > self._limits.body:
            self._refuse(request, self._too_large())

    def on_body(self, part: bytes) -> None:
        self._unfinished, self._chunks = 0, self._chunks + 1
        if self._chunks > _MAX_CHUNKS_PER_READ:
            raise Malformed
        if (request := self._arriving) is None:
            return
        size = len(request.body) + len(part)
        if size > self._limits.body:
            self._refuse(request, self._too_large())
        elif size <= _UNCOUNTED:
            request.body += part
        elif self._callers.take(request.caller, size - request.counted, request.counted):
            if request.body and not isinstance(request.body, bytearray):
                # It grows in place, and the decoders take any buffer: a copy would double the memory.
                request.body = cast(bytes, bytearray(request.body))
            request.body += part
            request.counted = size
        else:
            self._refuse(
                request, Failure(429, "overloaded", "too many bytes of requests are in flight; try again")
            )

    def on_message_complete(self) -> None:
        self.is_midway, self._unfinished = False, 0
        if self._arriving is not None:
            self.queue.append(self._arriving)
            self._arriving = None

    def _decline_upgrade(self) -> bytes:
        """The parser skips the body after an offer to upgrade. Gives the head again without the offer."""
        request = self.queue.pop()
        if request.headers.pop(b"upgrade", None) is None:
            raise Malformed
        line = b"%b %b HTTP/%b" % (request.method, self._target, self._parser.get_http_version().encode())
        self._parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([line, *map(b": ".join, request.headers.items()), b"\r\n"])

    def _too_large(self) -> Failure:
        limit = f"{self._limits.body / (1 << 20):g} MiB"
        return Failure(413, "too_large", f"the request's body is over the limit of {limit}")

    def _refuse(self, request: Request, fault: Failure) -> None:
        """It is answered at once, and the rest of its body is thrown away."""
        self.release(request)
        request.fault, request.keeps_alive, self._arriving = fault, False, None
        self.queue.append(request)
