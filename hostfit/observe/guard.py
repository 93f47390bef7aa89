"""Lets only the host's operators through to the operator routes.

How this works. An operator is whoever may create a token for the rightless ServiceAccount `NAME-operator` in
hostfit's namespace, so the host's RBAC decides. The token is made out to an audience of hostfit's own, and
the host's API server is asked whether it is genuine. A process that listens only on loopback needs none.
"""

import asyncio
import ipaddress
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import parse_qsl, urlsplit

import msgspec

from extender.messages import Handler, Reply, Request
from hostfit.observe.reports import ACCOUNT_SUFFIX, AUDIENCE, TOKEN_HEADER, Report
from syncer.client import ApiError, Client, path_to

# Anyone who reaches the port can cause a review, so they go one at a time with a pause between.
_REVIEW_PAUSE = 0.1
_MAX_WAITING = 32

Answer = Callable[[Mapping[str, str]], Awaitable[Report]]


class Refusal(Exception):
    def __init__(self, status: int, message: str, details: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.details = details


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(self, client: Client, namespace: str, name: str, *, only_loopback: bool) -> None:
        self._client = client
        self._namespace = namespace
        self._account = name + ACCOUNT_SUFFIX
        self._only_loopback = only_loopback
        self._turn = asyncio.Lock()
        self._waiting = 0

    def route(self, answer: Answer) -> Handler:
        async def handle(request: Request) -> Reply:
            try:
                await self._admit(request)
                report = await answer(
                    dict(parse_qsl(request.query.decode("latin-1"), keep_blank_values=True))
                )
            except Refusal as refusal:
                # In the form of a Kubernetes Status, which is what a caller gets from the proxy's own errors.
                status = {"code": refusal.status, "message": str(refusal), "details": refusal.details}
                return Reply(refusal.status, msgspec.json.encode(status))
            return Reply(200, msgspec.json.encode(report))

        return handle

    async def _admit(self, request: Request) -> None:
        # A web page can reach loopback under a name of its own, but cannot hide that name.
        if self._only_loopback and is_loopback(_host_named_by(request)):
            return
        token = request.header(TOKEN_HEADER)
        if not (token and token.isascii() and await self._is_operator(token)):
            details = {"namespace": self._namespace, "serviceAccount": self._account}
            raise Refusal(403, "this is for the host's operators only; use the hostfit command", details)

    async def _is_operator(self, token: str) -> bool:
        if self._waiting >= _MAX_WAITING:
            raise Refusal(429, "too many callers are waiting to be checked; try again")
        self._waiting += 1
        try:
            async with self._turn:
                await asyncio.sleep(_REVIEW_PAUSE)
                path = path_to("tokenreviews", group="authentication.k8s.io/v1")
                spec = {"token": token, "audiences": [AUDIENCE]}
                review = (await self._client.send("POST", path, {"spec": spec}))["status"]
        except ApiError as error:
            cause = "it may not create tokenreviews" if error.status == 403 else "the host did not answer it"
            raise Refusal(503, f"hostfit cannot check who is calling: {cause}") from None
        finally:
            self._waiting -= 1
        return bool(
            review.get("authenticated")
            and AUDIENCE in review.get("audiences", ())
            and review["user"].get("username") == f"system:serviceaccount:{self._namespace}:{self._account}"
        )


def _host_named_by(request: Request) -> str:
    try:
        return urlsplit("//" + request.header("Host")).hostname or ""
    except ValueError:
        return ""
