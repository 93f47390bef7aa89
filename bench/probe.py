"""A small request on a plain socket, timed by the kernel, so that the client's own delays do not count."""

import socket
import struct
from urllib.parse import urlsplit

from bench.run import BenchError

# Linux's, which the socket module does not name.
_SO_TIMESTAMPNS = 35
_TIMESPEC = struct.Struct("ll")


class Probe:
    def __init__(self, url: str, body: bytes) -> None:
        parts = urlsplit(url)
        head = f"POST {parts.path} HTTP/1.1\r\nHost: {parts.netloc}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._request = head.encode() + body
        self._socket = socket.create_connection((parts.hostname, parts.port), timeout=10)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self.close = self._socket.close

    def ask(self) -> tuple[bytes, float]:
        """The reply's body, and the Unix time at which it reached this socket."""
        self._socket.sendall(self._request)
        reply, stamps, _, _ = self._socket.recvmsg(4096, socket.CMSG_SPACE(_TIMESPEC.size))
        head, _, body = reply.partition(b"\r\n\r\n")
        if not (head.startswith(b"HTTP/1.1 200") and body.endswith(b"}") and stamps):
            raise BenchError(f"the probe got no whole, stamped reply: {reply[:200]!r}")
        seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2])
        return body, seconds + nanoseconds / 1e9
