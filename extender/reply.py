"""The usual reply, with its headers spelt out: building them is a tenth of a small request's time."""

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


class _Sent(web.StreamResponse):
    """Tells aiohttp that nothing is left to write, and that the connection stays open."""

    keep_alive = True

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_SENT = _Sent()


async def send_ok(request: web.BaseRequest, body: bytes) -> web.StreamResponse:
    """Only for an HTTP/1.1 request on a connection that is to be kept."""
    try:
        await request.writer.write(_HEAD % len(body) + body)
    except ConnectionError:
        return web.Response()  # aiohttp finds the connection gone, and closes it quietly.
    return _SENT
