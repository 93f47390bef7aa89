"""The real HTTP server on a loopback port and its own event loop, in front of verbs that only take note."""

import asyncio
import contextlib
import http.client
import socket
import threading
from types import SimpleNamespace

import orjson
import uvloop

from extender.forward import Forwarder
from extender.limits import Limits
from extender.operations import Operations
from extender.port import Port
from extender.server import Router
from extender.tls import Certificates
from tests.certificates import paths


class Replica:
    """It has the tenants a and b. Each verb answers with its request's body."""

    def __init__(self, files=None, leader="", **limits):
        self.tls = Certificates(*paths(files)) if files else None
        self.limits = Limits(**limits)
        self.election = SimpleNamespace(leader_address=leader, is_stranded=False)
        self.by_name = {name: SimpleNamespace(name=name) for name in "ab"}
        self.host_trouble = ""
        self.calls, self.routes = [], {}
        self.started = asyncio.Event()
        self.started.set()
        self.may_bind = threading.Event()
        self.may_bind.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.url = f"{'https' if files else 'http'}://127.0.0.1:{self.port}"
        self._opened = contextlib.ExitStack()
        self._started = threading.Event()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._serve()), daemon=True)
        self._thread.start()
        assert self._started.wait(30)

    def trouble(self, tenant):
        return self.host_trouble or ("not the leader" if self.election.leader_address else "")

    def unreadiness(self):
        return ""

    def filter(self, body, tenant=None):
        self.calls.append(tenant and tenant.name)
        return bytes(body)

    prioritize = filter

    async def bind(self, body, tenant):
        reply = self.filter(body, tenant)
        while not self.may_bind.is_set():
            await asyncio.sleep(0.01)
        return reply

    preempt = bind

    def connect(self, context=None):
        if context:
            connection = http.client.HTTPSConnection("localhost", self.port, timeout=30, context=context)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        self._opened.callback(connection.close)
        connection.connect()
        return connection

    def call(self, path, body=b"{}", context=None, **options):
        with contextlib.closing(self.connect(context)) as connection:
            return ask(connection, path, body, **options)

    def on_loop(self, function, *args):
        """Call it in the server's own thread, and give its result."""

        async def call():
            return function(*args)

        return asyncio.run_coroutine_threadsafe(call(), self.loop).result(30)

    @contextlib.contextmanager
    def paused(self):
        """All that is sent meanwhile is read in one turn of its loop."""
        stands, may_go_on = threading.Event(), threading.Event()
        self.loop.call_soon_threadsafe(lambda: (stands.set(), may_go_on.wait(30)))
        assert stands.wait(30)
        yield
        may_go_on.set()

    def begin_stop(self):
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._stop.set)

    def wait_stopped(self):
        self._thread.join(30)
        assert not self._thread.is_alive()

    def close(self):
        self.may_bind.set()
        self._opened.close()
        with contextlib.suppress(RuntimeError):  # Its loop has just closed.
            self.begin_stop()
        self.wait_stopped()

    async def _serve(self):
        self.loop, self._stop, self.tenants = asyncio.get_running_loop(), asyncio.Event(), self
        host, forwarder = SimpleNamespace(trouble=lambda: self.host_trouble), Forwarder(self.tls)
        self.operations = operations = Operations(host, self, self.started, self.routes, self.limits)
        router = Router(host, self, self, forwarder, operations)
        port = Port(router, self.limits, self.tls)
        self.callers, self.roster, self.announce_stop = port.callers, port.roster, port.announce_stop
        async with port.serving(self.listener):
            self._started.set()
            await self._stop.wait()
        await forwarder.close()


def ask(connection, path, body=b"{}", method="POST", headers=None):
    connection.request(method, path, body, headers or {})
    return answer(connection)


def answer(connection):
    response = connection.getresponse()
    response.body = response.read()
    response.error = orjson.loads(response.body)["Error"] if response.body.startswith(b'{"Error"') else ""
    return response


def begin(connection, path, length, sent):
    """Send the head of a request, and the first `sent` bytes of its body."""
    connection.putrequest("POST", path)
    connection.putheader("Content-Length", str(length))
    connection.endheaders(b" " * sent)


def is_hung_up(connection):
    try:
        return connection.sock.recv(1) == b""
    except TimeoutError:
        return False
    except OSError:
        return True


@contextlib.contextmanager
def replicas():
    """Gives a function that starts a Replica."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(contextlib.closing(Replica(*args, **options)))
