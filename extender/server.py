"""The HTTP side: routes, body limits, readiness and errors."""

import asyncio
import logging
import time

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from extender import metrics
from extender.applicant import BadRequest
from extender.forward import FORWARDED, Forwarder, Unreachable
from extender.protocol import encode_error
from extender.verbs import Advice, TenantVerbs
from syncer.watches import Watches

log = logging.getLogger(__name__)

# 5,000 whole Node objects of 50 kB each fit.
MAX_BODY = 256 << 20
# How long a tenant's call waits out a change of leader. The scheduler's own timeout is 5 s.
_HANDOVER_WAIT = 3.0
_JSON = {"Content-Type": "application/json"}
_TIMERS = {verb: metrics.REQUEST_SECONDS.labels(verb) for verb in ("filter", "prioritize", "preempt", "bind")}


class _Failure(Exception):
    def __init__(self, status: int, cause: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause


class Router:
    def __init__(
        self, host: Watches, advice: Advice, verbs: TenantVerbs | None, forwarder: Forwarder
    ) -> None:
        self._host = host
        self._advice = advice
        self._verbs = verbs
        self._forwarder = forwarder

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        prefix, _, verb = request.path.rpartition("/")
        if request.method != "POST" or verb not in _TIMERS:
            return self._operations(request)
        try:
            body = await _read_body(request)
            started = time.perf_counter()
            if prefix.startswith("/tenants/"):
                status, reply = await self._for_tenant(request, prefix[len("/tenants/") :], verb, body)
            elif prefix or verb not in ("filter", "prioritize"):
                raise _Failure(
                    404, "not_found", "no such path; use /filter, /prioritize or /tenants/NAME/VERB"
                )
            elif trouble := self._host.trouble():
                raise _Failure(503, "not_ready", trouble)
            else:
                status, reply = (
                    200,
                    (self._advice.filter if verb == "filter" else self._advice.prioritize)(body),
                )
            _TIMERS[verb].observe(time.perf_counter() - started)
            return web.Response(status=status, body=reply, headers=_JSON)
        except BadRequest as error:
            return _failed(verb, _Failure(400, "bad_request", str(error)))
        except _Failure as failure:
            return _failed(verb, failure)

    async def _for_tenant(
        self, request: web.BaseRequest, name: str, verb: str, body: bytes
    ) -> tuple[int, bytes]:
        verbs, deadline = self._verbs, time.monotonic() + _HANDOVER_WAIT
        while True:
            if verbs is None or (tenant := verbs.tenants.by_name.get(name)) is None:
                raise _Failure(404, "not_found", "hostfit has no tenant of this name")
            if not (trouble := verbs.tenants.trouble(tenant)):
                break
            election = verbs.tenants.election
            if (leader := election.leader_address) and FORWARDED not in request.headers:
                try:
                    return await self._forwarder.forward(leader, request.raw_path, body)
                except Unreachable as error:
                    raise _Failure(503, "no_leader", str(error)) from None
            if self._host.trouble() or time.monotonic() > deadline:
                raise _Failure(503, "not_ready", trouble)
            await asyncio.sleep(0.02)
        if verb == "filter":
            return 200, verbs.filter(body, tenant)
        if verb == "prioritize":
            return 200, verbs.prioritize(body, tenant)
        if verb == "preempt":
            return 200, await verbs.preempt(body, tenant)
        return 200, await verbs.bind(body, tenant)

    def _operations(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/healthz":
            return web.Response(text="ok\n")
        if request.path == "/readyz":
            trouble = self._host.trouble() or (self._verbs.tenants.unreadiness() if self._verbs else "")
            return web.Response(status=503 if trouble else 200, text=(trouble or "ok") + "\n")
        if request.path == "/metrics":
            return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
        if request.path.rpartition("/")[2] in _TIMERS:
            return web.Response(status=405, text="use POST\n", headers={"Allow": "POST"})
        return web.Response(status=404, text="no such path\n")


async def _read_body(request: web.BaseRequest) -> bytes:
    chunks: list[bytes] = []
    size, content = 0, request.content
    while size <= MAX_BODY >= (request.content_length or 0):
        if content.at_eof():
            return b"".join(chunks)
        chunks.append(await content.readany())
        size += len(chunks[-1])
    raise _Failure(413, "too_large", f"the request's body is over the limit of {MAX_BODY >> 20} MiB")


def _failed(verb: str, failure: _Failure) -> web.Response:
    metrics.REQUEST_ERRORS.labels(verb, failure.cause).inc()
    # The scheduler reads only the body of a 200, and only these two verbs have an Error field there.
    readable = verb in ("filter", "bind") and failure.status not in (404, 413)
    response = web.Response(
        status=200 if readable else failure.status, body=encode_error(str(failure)), headers=_JSON
    )
    if failure.status == 413:
        response.force_close()
    return response
