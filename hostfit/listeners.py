"""Opens the sockets that `serve` answers on."""

import contextlib
import socket
from collections.abc import AsyncIterator

from aiohttp import web

from extender.forward import Forwarder
from extender.server import Router
from hostfit.errors import Problem
from hostfit.options import Address, ServeOptions
from hostfit.parts import Parts

# Longer than the scheduler's 90 s, so that it is never hostfit that closes a connection about to be reused.
_KEEPALIVE_SECONDS = 120
_DRAIN_SECONDS = 5


def _open_socket(address: Address, flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise Problem(f"cannot listen on {address}: {cause}; free it or choose another with {flag}") from None


class Listeners:
    def __init__(self, options: ServeOptions) -> None:
        self._socket = _open_socket(options.listen, "--listen")
        self.own_url = options.advertise or f"http://{Address(*self._socket.getsockname()[:2])}"

    def close(self) -> None:
        self._socket.close()

    @contextlib.asynccontextmanager
    async def serving(self, parts: Parts) -> AsyncIterator[None]:
        forwarder = Forwarder()
        router = Router(parts.host, parts.advice, parts.verbs, forwarder)
        server = web.Server(
            router, access_log=None, keepalive_timeout=_KEEPALIVE_SECONDS, read_bufsize=1 << 20
        )
        runner = web.ServerRunner(server, shutdown_timeout=_DRAIN_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket, backlog=1024).start()
            yield
        finally:
            await runner.cleanup()
            await forwarder.close()
