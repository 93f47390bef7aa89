"""A small JSON client for a Kubernetes API server. Objects are plain dictionaries."""

import builtins
import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import orjson
import urllib3

Json = dict[str, Any]
Unreachable = urllib3.exceptions.HTTPError


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Watch:
    """An open watch: iterate for (type, object). Any thread may close it."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response
        self._closed = False

    def __iter__(self) -> Iterator[tuple[str, Json]]:
        rest = b""
        try:
            for chunk in self._response.stream(None):
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(orjson.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event["type"], event["object"]
        except (Unreachable, ValueError):
            # After `close`, a read that is under way ends short or gets bytes that were never decrypted.
            if not self._closed:
                raise

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # it has ended already
            self._response.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._response.close()


class Client:
    """Resources are named as kubectl names them in the plural ("pods", "leases"), or by kind."""

    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self.url = url
        self.ca_file = ca_file
        self.token = token
        self._pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, retries=False)
        self._resources: dict[str, tuple[str, Json]] = {}

    def request(self, method: str, path: str, body: object = None, content_type: str = "json") -> Any:
        response = self._send(method, path, body, content_type, stream=False)
        is_json = "json" in response.headers.get("Content-Type", "")
        return orjson.loads(response.data) if is_json else response.data.decode()

    def get(self, resource: str, name: str, namespace: str = "default") -> Json:
        return dict(self.request("GET", self.path(resource, namespace, name)))

    def find(self, resource: str, name: str, namespace: str = "default") -> Json | None:
        """Like `get`, but None for an object that does not exist."""
        try:
            return self.get(resource, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, resource: str, namespace: str | None = None, **query: str) -> builtins.list[Json]:
        """All namespaces unless one is given. `query` takes labelSelector and fieldSelector."""
        return builtins.list(
            self.request("GET", f"{self.path(resource, namespace)}?{urlencode(query)}")["items"]
        )

    def create(self, item: Json) -> Json:
        namespace = item["metadata"].get("namespace", "default")
        return dict(self.request("POST", self.path(item["kind"], namespace), item))

    def create_all(self, items: Iterable[Json]) -> builtins.list[Json]:
        """Create many objects, several at a time and so in no fixed order."""
        with ThreadPoolExecutor(8) as pool:
            return builtins.list(pool.map(self.create, items))

    def patch(
        self,
        resource: str,
        name: str,
        patch: object,
        namespace: str = "default",
        *,
        subresource: str = "",
        kind: str = "merge",
    ) -> Json:
        """`kind` is "merge", "strategic-merge" or "json"."""
        path = self.path(resource, namespace, name, subresource)
        return dict(self.request("PATCH", path, patch, f"{kind}-patch+json"))

    def delete(
        self, resource: str, name: str, namespace: str = "default", *, grace: int | None = None, uid: str = ""
    ) -> None:
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": uid} if uid else None}
        self.request("DELETE", self.path(resource, namespace, name), options)

    def watch(self, resource: str, namespace: str | None = None, *, since: str = "", **query: str) -> Watch:
        """Changes after the version `since`, or from now on."""
        path = self.path(resource, namespace)
        if not since:
            since = self.request("GET", f"{path}?limit=1")["metadata"]["resourceVersion"]
        query |= {"watch": "true", "resourceVersion": since}
        return Watch(self._send("GET", f"{path}?{urlencode(query)}", None, "json", stream=True))

    def path(self, resource: str, namespace: str | None = None, *rest: str) -> str:
        if resource not in self._resources:
            self._discover(resource)
        root, found = self._resources[resource]
        scope = ["namespaces", namespace] if namespace and found["namespaced"] else []
        return "/".join([root, *scope, found["name"], *filter(None, rest)])

    def _discover(self, resource: str) -> None:
        groups = self.request("GET", "/apis")["groups"]
        for root in ["/api/v1", *(f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups)]:
            for found in self.request("GET", root)["resources"]:
                if "/" not in found["name"]:
                    self._resources.setdefault(found["name"], (root, found))
                    self._resources.setdefault(found["kind"], (root, found))
            if resource in self._resources:
                return
        raise ApiError(404, f"the server has no resource {resource}")

    def _send(
        self, method: str, path: str, body: object, content_type: str, stream: bool
    ) -> urllib3.BaseHTTPResponse:
        response = self._pool.request(
            method,
            self.url + path,
            body=None if body is None else orjson.dumps(body),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{content_type}"},
            preload_content=not stream,
            timeout=urllib3.Timeout(connect=10, read=None if stream else 60),
        )
        if response.status >= 400:
            is_json = "json" in response.headers.get("Content-Type", "")
            message = response.json().get("message") if is_json else response.data.decode()
            raise ApiError(response.status, f"{method} {path}: {message}")
        return response
