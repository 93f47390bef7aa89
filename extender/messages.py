"""A request and a reply, as a port's handler sees them."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from extender.limits import Caller

JSON = b"Content-Type: application/json\r\n"
TEXT = b"Content-Type: text/plain; charset=utf-8\r\n"


class Failure(Exception):
    def __init__(self, status: int, cause: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause


class Request(Struct):
    # The certificate's common name, or None where there is no TLS.
    identity: str | None
    # Whose limits it counts against.
    caller: Caller
    method: bytes
    path: str
    query: bytes
    # By name in lower case.
    headers: dict[bytes, bytes]
    keeps_alive: bool
    body: bytes = b""
    # How much of the body counts against the caller.
    counted: int = 0
    # Why the body was not read.
    fault: Failure | None = None

    def header(self, name: str) -> str:
        return self.headers.get(name.lower().encode(), b"").decode("latin-1")


class Reply(Struct, gc=False):
    status: int
    body: bytes
    headers: bytes = JSON
    # Whether to close the connection after it.
    is_last: bool = False


def plain(status: int, text: str, *, allow: bytes = b"", is_last: bool = False) -> Reply:
    return Reply(status, f"{text}\n".encode(), TEXT + (allow and b"Allow: %b\r\n" % allow), is_last)


# A handler that need not wait answers at once, which saves a task and a turn of the event loop.
Handler = Callable[[Request], Reply | Awaitable[Reply]]
