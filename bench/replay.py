"""A stand-in API server that serves prepared JSON over TLS, where a real one would be the bottleneck.

It pages and watches as the real one does. It ignores credentials, label selectors and a watch's field
selector, and keys objects by name alone. A collection that nobody filled is an empty list with a
quiet watch.
"""

import asyncio
import re
import ssl
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

import orjson
import trustme
import yaml
from aiohttp import web

from hostfit.sandbox import Json

_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<part>.+))?"
)
_VERSION = re.compile(rb'"resourceVersion":"\d*"')
_KINDS = {"pods": b"Pod", "nodes": b"Node"}


def _status(code: int, reason: str) -> Json:
    outcome = "Success" if code < 400 else "Failure"
    return {"kind": "Status", "status": outcome, "code": code, "reason": reason, "message": reason}


def _reply(body: bytes | Json, code: int = 200) -> web.Response:
    encoded = body if isinstance(body, bytes) else orjson.dumps(body)
    return web.Response(body=encoded, status=code, content_type="application/json")


def _merged(current: object, patch: object) -> object:
    if not isinstance(patch, dict):
        return patch
    base = current if isinstance(current, dict) else {}
    merged = base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _selected(body: bytes, selector: str) -> bool:
    stored = orjson.loads(body)
    return all(
        (stored.get(part, {}).get(key, "") == value) != bool(negated)
        for part, key, negated, value in re.findall(r"(\w+)\.(\w+)(!?)=+([^,]*)", selector)
    )


class Collection:
    """The objects of one resource, by name, and the watches that are open on them."""

    def __init__(self, kind: bytes = b"") -> None:
        self.objects: dict[str, bytes] = {}
        self.watches: set[asyncio.Queue[bytes | None]] = set()
        self._type = b'{"kind":"%s","apiVersion":"v1",' % kind if kind else b"{"
        self.version = 1
        self.lists = 0
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=10_000)
        self._snapshots: dict[str, tuple[int, list[bytes]]] = {}

    def record(self, name: str, body: bytes, *, deleted: bool = False) -> bytes:
        """Store a change and return its watch event, without sending it."""
        self.version += 1
        body = _VERSION.sub(b'"resourceVersion":"%d"' % self.version, body, count=1)
        change = b"DELETED" if deleted else b"MODIFIED" if name in self.objects else b"ADDED"
        self.objects[name] = body
        if deleted:
            del self.objects[name]
        event = b'{"type":"%s","object":%s%s}\n' % (change, self._type, body[1:])
        self._recent.append((self.version, event))
        return event

    def send(self, events: Iterable[bytes | None]) -> None:
        for event in events:
            for watch in self.watches:
                watch.put_nowait(event)

    def put(self, name: str, body: bytes) -> None:
        self.send([self.record(name, body)])

    def delete(self, name: str) -> None:
        self.send([self.record(name, self.objects[name], deleted=True)])

    def expire(self) -> None:
        """End every watch with 410 Gone, which forces a relist."""
        self.send([orjson.dumps({"type": "ERROR", "object": _status(410, "Expired")}) + b"\n", None])
        self.watches.clear()

    async def watched(self) -> None:
        async with asyncio.timeout(120):
            while not self.watches:
                await asyncio.sleep(0.01)

    def page(self, request: web.BaseRequest) -> web.Response:
        start, selector = int(request.query.get("continue") or 0), request.query.get("fieldSelector", "")
        if start == 0:
            self.lists += 1
            chosen = [body for body in self.objects.values() if not selector or _selected(body, selector)]
            self._snapshots[selector] = self.version, chosen
        version, listed = self._snapshots[selector]
        end = start + (int(request.query.get("limit", 0)) or len(listed))
        metadata = {"resourceVersion": str(version)} | ({"continue": str(end)} if end < len(listed) else {})
        return _reply(
            b'{"metadata":%s,"items":[%s]}' % (orjson.dumps(metadata), b",".join(listed[start:end]))
        )

    async def watch(self, request: web.BaseRequest) -> web.StreamResponse:
        since = int(request.query.get("resourceVersion") or self.version)
        if self.version - since > len(self._recent):
            return _reply(_status(410, "Expired"), 410)
        events: asyncio.Queue[bytes | None] = asyncio.Queue()
        for version, missed in self._recent:
            if version > since:
                events.put_nowait(missed)
        self.watches.add(events)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        try:
            with suppress(TimeoutError, ConnectionError):
                await response.prepare(request)
                async with asyncio.timeout(int(request.query.get("timeoutSeconds", 1800))):
                    while event := await events.get():
                        await response.write(event)
        finally:
            self.watches.discard(events)
        return response


class Replay:
    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self.collections = defaultdict(Collection, {name: Collection(kind) for name, kind in _KINDS.items()})
        self.nodes = self.collections["nodes"]
        self.pods = self.collections["pods"]

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = _PATH.fullmatch(request.path)
        if path is None:
            return _reply(_status(404, "NotFound"), 404)
        collection, name = self.collections[path["resource"]], path["name"]
        if name is None and request.method == "GET":
            watching = request.query.get("watch", "").lower() in ("1", "true")
            return await collection.watch(request) if watching else collection.page(request)

        sent = orjson.loads(await request.read() or b"{}")
        if name is None:
            name = (
                sent["metadata"].get("name") or f"{sent['metadata']['generateName']}{len(collection.objects)}"
            )
            if name in collection.objects:
                return _reply(_status(409, "AlreadyExists"), 409)
        elif name not in collection.objects:
            return _reply(_status(404, "NotFound"), 404)
        elif request.method == "GET":
            return _reply(collection.objects[name])
        elif path["part"] == "binding":
            patch = {"spec": {"nodeName": sent["target"]["name"]}}
            collection.put(name, orjson.dumps(_merged(orjson.loads(collection.objects[name]), patch)))
            return _reply(_status(201, "Created"), 201)
        elif request.method == "PATCH":
            sent = _merged(orjson.loads(collection.objects[name]), sent)
        elif request.method != "PUT":
            return _reply(_status(405, "MethodNotAllowed"), 405)
        sent["metadata"] |= {"name": name, "namespace": path["namespace"] or "", "resourceVersion": ""}
        collection.put(name, orjson.dumps(sent))
        return _reply(collection.objects[name], 201 if request.method == "POST" else 200)


@cache
def authority() -> trustme.CA:
    return trustme.CA()


@cache
def _tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority().issue_cert("127.0.0.1").configure_cert(context)
    return context


@asynccontextmanager
async def replay(directory: Path) -> AsyncIterator[Replay]:
    """Serve an empty cluster on loopback. Its kubeconfig is written into `directory`."""
    api = Replay(directory / "unbound")
    runner = web.ServerRunner(web.Server(api.handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=_tls()).start()
        port = runner.addresses[0][1]
        api.kubeconfig = directory / f"replay-{port}.yaml"
        authority().cert_pem.write_to_path(directory / "replay-ca.pem")
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(directory / "replay-ca.pem"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "replay", "cluster": cluster}],
            "users": [{"name": "replay", "user": {"token": "unchecked"}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
            "current-context": "replay",
        }
        api.kubeconfig.write_text(yaml.safe_dump(config))
        yield api
    finally:
        await runner.cleanup()
