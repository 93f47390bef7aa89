"""Finds the leader from an operator's machine, and puts a question to it.

The operator's own credentials go only to the API server. hostfit gets a token that is good for nothing else.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
from yarl import URL

from hostfit.commands.kubectl_flags import KubectlFlags
from hostfit.errors import Problem
from hostfit.observe.guard import is_loopback
from hostfit.observe.reports import ACCOUNT_SUFFIX, AUDIENCE, TOKEN_HEADER, Report
from syncer.client import ApiError, Client, path_to
from syncer.lease import ADDRESS, GROUP

# Where `hostfit serve` listens unless told otherwise.
LOCAL_URL = "http://127.0.0.1:8888"
USUAL_NAMESPACE = "hostfit"
_OPS_PORT = "ops"
_OURS = {"labelSelector": "app.kubernetes.io/name=hostfit"}
_TIMEOUT = aiohttp.ClientTimeout(total=45, sock_connect=5)
# The least that Kubernetes grants.
_TOKEN_SECONDS = 600

Answer = TypeVar("Answer", bound=Report)
Result = TypeVar("Result")


class _Route(NamedTuple):
    # A URL, or the path of a proxy on the API server.
    base: str
    label: str
    # Where the installation was found. Only that one's token is sent there.
    namespace: str = ""
    hint: str = ""


class Operator:
    def __init__(self, kubectl: KubectlFlags, name: str, url: str | None) -> None:
        self.where = ""
        self._kubectl = kubectl
        self._name = name
        self._url = url
        self._host: Client | None = None

    def run(self, work: Callable[["Operator"], Awaitable[Result]]) -> Result:
        async def then_close() -> Result:
            try:
                return await work(self)
            finally:
                if self._host is not None:
                    await self._host.close()

        return asyncio.run(then_close())

    def host(self) -> Client:
        """Made on first use: with --url, a kubeconfig may not be needed."""
        self._host = self._host or Client(self._kubectl.credentials())
        return self._host

    async def ask(self, question: str, kind: type[Answer], query: Mapping[str, str] | None = None) -> Answer:
        route = _Route(self._url, self._url) if self._url else await self._find()
        self.where, path = route.label, f"/operator/{question}"
        try:
            try:
                body = await self._get(route, path, query, {})
            except ApiError as error:
                wanted = error.details if isinstance(error.details, dict) else {}
                if error.status != 403 or "serviceAccount" not in wanted:
                    raise
                body = await self._get(route, path, query, {TOKEN_HEADER: await self._token(route, wanted)})
            return msgspec.json.decode(body, type=kind)
        except ApiError as error:
            if error.status in (0, 401, 403) or str(error).startswith(("HTTP ", "error trying")):
                raise Problem(f"cannot ask hostfit at {route.label}: {error}{route.hint}") from None
            raise Problem(str(error)) from None
        except msgspec.DecodeError as error:
            raise Problem(f"{route.label} does not answer as this version of hostfit does: {error}") from None

    async def _find(self) -> _Route:
        host, given = self.host(), self._kubectl.namespace
        places = (
            [given] if given else list(dict.fromkeys([host.credentials.access.namespace, USUAL_NAMESPACE]))
        )
        denied = ""
        for namespace in places:
            try:
                if route := await self._find_in(namespace):
                    return route
            except ApiError as error:
                denied = f"cannot look for hostfit in the namespace {namespace} of {host.server}: {error}"
                if error.status != 403:
                    raise Problem(denied) from None
        # The operators' Role opens only its own release's Lease, so a denial may mean another name.
        if (name := await self._release_in(places[-1])) and name != self._name:
            self._name = name
            return await self._find()
        if denied:
            raise Problem(denied)
        absent = f"no Lease or Service {self._name} is in the namespace {' or '.join(places)}"
        if given:
            raise Problem(f"{absent}; check the namespace and --name, or give --url")
        # A local `serve` without tenants holds no Lease.
        return _Route(LOCAL_URL, LOCAL_URL, hint=f"; {absent} either, so name hostfit's own, or give --url")

    async def _release_in(self, namespace: str) -> str:
        """The name of the one release there, which Helm may have called anything."""
        try:
            services = (await self.host().get(path_to("services", namespace), _OURS))["items"]
        except ApiError:
            return ""
        return str(services[0]["metadata"]["name"]) if len(services) == 1 else ""

    async def _find_in(self, namespace: str) -> _Route | None:
        lease = await self._read(path_to("leases", namespace, self._name, group=GROUP))
        if lease and (holder := lease["spec"].get("holderIdentity")):
            address = lease["metadata"].get("annotations", {}).get(ADDRESS, "")
            leader = urlsplit(address).hostname or ""
            if is_loopback(leader):
                hint = "; its Lease names that address, so it has stopped or runs on another machine"
                return _Route(address, address, namespace, "" if address.startswith("https:") else hint)
            if route := await self._to_pod(namespace, holder.rpartition("_")[0], leader):
                return route
            raise Problem(
                f"the leader at {address} is no pod in {namespace} with a port named {_OPS_PORT}; "
                "if it has just gone, try again, and otherwise give its --ops-listen address as --url"
            )
        if await self._read(path_to("services", namespace, self._name)):
            path = path_to("services", namespace, f"{self._name}:{_OPS_PORT}", "proxy")
            return _Route(path, f"service {namespace}/{self._name}", namespace)
        return None

    async def _to_pod(self, namespace: str, hostname: str, address: str) -> _Route | None:
        query = _OURS | {"fieldSelector": "status.phase=Running"}
        for pod in (await self.host().get(path_to("pods", namespace), query))["items"]:
            name = pod["metadata"]["name"]
            ports = [port for each in pod["spec"]["containers"] for port in each.get("ports", ())]
            number = next((port["containerPort"] for port in ports if port.get("name") == _OPS_PORT), 0)
            if number and (name == hostname or pod["status"].get("podIP") == address):
                path = path_to("pods", namespace, f"{name}:{number}", "proxy")
                return _Route(path, f"pod {namespace}/{name}", namespace)
        return None

    async def _read(self, path: str) -> Any:
        try:
            return await self.host().get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _token(self, route: _Route, wanted: dict[str, Any]) -> str:
        namespace, account = route.namespace, self._name + ACCOUNT_SUFFIX
        if not namespace:
            namespace, account = str(wanted.get("namespace")), str(wanted["serviceAccount"])
        request = {"spec": {"audiences": [AUDIENCE], "expirationSeconds": _TOKEN_SECONDS}}
        try:
            path = path_to("serviceaccounts", namespace, account, "token")
            return str((await self.host().send("POST", path, request))["status"]["token"])
        except ApiError as error:
            remedies = {
                403: f"; have the Role {account} bound to you",
                404: f"; create it with `kubectl -n {namespace} create serviceaccount {account}`",
            }
            remedy = remedies.get(error.status, "")
            raise Problem(f"cannot prove that you are an operator: {error}{remedy}") from None

    async def _get(
        self, route: _Route, path: str, query: Mapping[str, str] | None, headers: dict[str, str]
    ) -> bytes:
        if route.base.startswith("/"):
            opening = self.host().open("GET", route.base + path, _TIMEOUT, params=query, headers=headers)
            async with opening as reply:
                return await reply.read()
        try:
            url = URL(route.base + path).with_query(query)
            async with aiohttp.request(
                "GET", url, headers=headers, timeout=_TIMEOUT, allow_redirects=False
            ) as reply:
                body = await reply.read()
        except TimeoutError:
            raise ApiError(0, "no answer in time") from None
        except aiohttp.ClientSSLError:
            raise ApiError(0, "TLS failed; give hostfit's plain --ops-listen address as --url") from None
        except aiohttp.ClientError as failure:
            raise ApiError(0, f"no connection ({getattr(failure, 'strerror', None) or failure})") from None
        if reply.status != 200:
            raise ApiError.from_status(reply.status, body)
        return body
