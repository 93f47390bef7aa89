"""A stand-in for the one thing a kubelet does for `kubectl port-forward`, behind the real API server."""

import asyncio
import contextlib
import ssl
import threading

from aiohttp import web

from hostfit.sandbox import free_port, node, pod


class PortForwardingKubelet:
    def __init__(self, host, ports):
        """`ports` leads from (namespace, pod, port) to a loopback port."""
        self.ports = ports
        self._host = host
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        port, tls = free_port(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._host.ca.issue_cert("127.0.0.1").configure_cert(tls)
        app = web.Application()
        app.router.add_get("/portForward/{namespace}/{pod}", self._forward)
        self._runner = web.AppRunner(app, shutdown_timeout=1)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=tls).start())
        machine = node("forwarder")
        machine["status"]["addresses"] = [{"type": "InternalIP", "address": "127.0.0.1"}]
        machine["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
        self._host.create(machine)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run_pod(self, namespace, name, labels):
        wanted = pod(name, node="forwarder")
        wanted["metadata"] |= {"namespace": namespace, "labels": labels}
        self._host.create(wanted)
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self._host.patch("pods", name, {"status": status}, namespace, subresource="status")

    async def _forward(self, request):
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        port = int(request.query["port"])
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + port.to_bytes(2, "little"))
        target = self.ports.get((request.match_info["namespace"], request.match_info["pod"], port))
        if target is None:
            await socket.send_bytes(b"\1connection refused")
            await socket.receive()
            return socket
        reader, writer = await asyncio.open_connection("127.0.0.1", target)

        async def answer():
            while data := await reader.read(1 << 16):
                await socket.send_bytes(b"\0" + data)

        answering = asyncio.create_task(answer())
        with contextlib.closing(writer):
            async for message in socket:
                writer.write(message.data[1:])
        answering.cancel()
        return socket
