"""A loopback port that leads to a pod's port through the API server, as `kubectl port-forward` does.

Each connection gets a WebSocket of its own. A message's first byte is its channel, 0 for data and 1 for an
error, and each channel opens with the port's number in two bytes.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp

from hostfit.errors import Problem
from syncer.client import path_to
from syncer.credentials import Credentials

_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\0"


@contextlib.asynccontextmanager
async def forward_port(host: Credentials, namespace: str, pod: str, port: int) -> AsyncIterator[int]:
    """Gives the local port. A Problem in the block is replaced by the tunnel's own failure, if it had one."""
    failures: list[str] = []
    relays: list[asyncio.Task[None]] = []

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        access = await host.current()
        with contextlib.closing(writer):
            try:
                async with session.ws_connect(
                    f"{access.server}{path_to('pods', namespace, pod, 'portforward')}?ports={port}",
                    protocols=[_PROTOCOL],
                    headers={"Authorization": access.authorization} if access.authorization else None,
                    ssl=access.tls,
                    server_hostname=access.server_name,
                    proxy=access.proxy,
                ) as socket:
                    relays.append(asyncio.create_task(_send(reader, socket)))
                    await _receive(socket, writer)
            except aiohttp.WSServerHandshakeError as error:
                denied = error.status == 403
                failures.append("no permission for pods/portforward" if denied else f"HTTP {error.status}")
            except (aiohttp.ClientError, OSError) as error:
                failures.append(str(error))

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relays.append(asyncio.create_task(relay(reader, writer)))

    async with aiohttp.ClientSession() as session:
        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        try:
            yield server.sockets[0].getsockname()[1]
        except Problem:
            if failures:
                raise Problem(
                    f"cannot forward a port to Pod {namespace}/{pod}: {failures[0]}; "
                    "if its API has an address that you can reach, give that with --server"
                ) from None
            raise
        finally:
            server.close()
            for task in relays:
                task.cancel()
            await asyncio.gather(*relays, return_exceptions=True)


async def _send(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse[bool]) -> None:
    while data := await reader.read(1 << 16):
        await socket.send_bytes(_DATA + data)
    await socket.close()


async def _receive(socket: aiohttp.ClientWebSocketResponse[bool], writer: asyncio.StreamWriter) -> None:
    opened: set[bytes] = set()
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY:
            continue
        channel, data = message.data[:1], message.data[1 if message.data[:1] in opened else 3 :]
        opened.add(channel)
        if channel == _DATA:
            writer.write(data)
        elif data:
            raise ConnectionError(data.decode(errors="replace"))
