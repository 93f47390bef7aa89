"""The scheduler's paths: who may call them, and which replica answers."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError, HttpVersion11

from extender import metrics
from extender.applicant import BadRequest
from extender.forward import FORWARDED, MISDIRECTED, Forwarder, Unreachable
from extender.limits import Caller, Callers, Limits
from extender.port import Connection, Handler
from extender.protocol import encode_error
from extender.reply import send_ok
from extender.tenants import Tenant
from extender.tls import REPLICA
from extender.verbs import Advice, TenantVerbs
from syncer.watches import Watches

log = logging.getLogger(__name__)

# How long a tenant's call waits out a change of leader, and how long it may take in all if it is forwarded.
# Both are below the scheduler's own 5 s, so that it hears why.
_HANDOVER_WAIT = 3.0
_FORWARD_WAIT = 4.5
_POLL_SECONDS = 0.02
# A body that has arrived whole and is no larger than this is bounded by the number of connections alone.
_UNCOUNTED = 64 << 10
_REPLY_SLICE = 256 << 10
_TENANTS = "/tenants/"
_JSON = {"Content-Type": "application/json"}
_TIMERS = {verb: metrics.REQUEST_SECONDS.labels(verb) for verb in ("filter", "prioritize", "preempt", "bind")}


class _Failure(Exception):
    def __init__(self, status: int, cause: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause


class Router:
    def __init__(
        self,
        host: Watches,
        advice: Advice,
        verbs: TenantVerbs | None,
        forwarder: Forwarder,
        callers: Callers,
        limits: Limits,
        operations: Handler | None,
    ) -> None:
        """`operations` answers all other paths, where this port has any."""
        self._host = host
        self._advice: dict[str, Callable[[bytes], bytes]] = {
            "filter": advice.filter,
            "prioritize": advice.prioritize,
        }
        self._verbs = verbs
        self._forwarder = forwarder
        self._callers = callers
        self._limits = limits
        self._operations = operations
        self._unreachable = ""

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        prefix, _, verb = request.path.rpartition("/")
        if verb not in _TIMERS or request.method != "POST":
            return await self._other(request, verb)
        connection = cast(Connection, request.protocol)
        caller, content, counted = connection.caller, request.content, 0
        connection.handling = True
        try:
            name = prefix[len(_TENANTS) :] if prefix.startswith(_TENANTS) else None
            if name is None:
                if prefix or verb not in self._advice:
                    raise _Failure(
                        404, "not_found", "no such path; use /filter, /prioritize or /tenants/NAME/VERB"
                    )
            elif connection.identity is not None and (connection.identity != name or not name):
                caller = self._forwarded_caller(request, connection, name)
            try:
                body = content.read_nowait()
                if len(body) > _UNCOUNTED or not content.at_eof():
                    body = await self._read_on(request, connection, caller, body)
                    counted = len(body)
            except (OSError, HttpProcessingError, web.RequestPayloadError):
                raise BadRequest("bad request: its body broke off") from None
            connection.receiving, connection.waited = False, 0
            if caller.must_wait:
                await caller.next_turn()
            status, reply = await self._answer(request, caller, name, verb, body)
            if len(reply) > self._limits.small_body:
                return await self._write_in_slices(request, connection, status, reply)
            is_kept = request.keep_alive and not (connection.retiring or connection.receiving)
            if status == 200 and is_kept and request.version == HttpVersion11:
                return await send_ok(request, reply)
            response = web.Response(status=status, body=reply, headers=_JSON)
        except BadRequest as error:
            response = _failed(verb, _Failure(400, "bad_request", str(error)))
        except _Failure as failure:
            response = _failed(verb, failure)
        finally:
            connection.handling = False
            if counted:
                self._callers.give_back(caller, counted)
        if connection.retiring or connection.receiving:
            response.force_close()
        return response

    async def _other(self, request: web.BaseRequest, verb: str) -> web.StreamResponse:
        if verb in _TIMERS:
            response = web.Response(status=405, text="use POST\n", headers={"Allow": "POST"})
        elif self._operations:
            return await self._operations(request)
        else:
            response = web.Response(status=404, text="no such path; probes and metrics are at --ops-listen\n")
        response.force_close()
        return response

    def _forwarded_caller(self, request: web.BaseRequest, connection: Connection, name: str) -> Caller:
        """Refuses alike whether or not the path's tenant exists."""
        if connection.identity == REPLICA and request.headers.get(FORWARDED) == name:
            return self._callers.named(name)
        raise _Failure(
            403, "forbidden", f"the client certificate is for {connection.identity!r}, not for this tenant"
        )

    async def _answer(
        self, request: web.BaseRequest, caller: Caller, name: str | None, verb: str, body: bytes
    ) -> tuple[int, bytes]:
        verbs, tenant = self._verbs, None
        if name is None:
            if trouble := self._host.trouble():
                raise _Failure(503, "not_ready", trouble)
        elif verbs is None:
            raise _no_tenant()
        elif (tenant := verbs.tenants.by_name.get(name)) is None or verbs.tenants.trouble(tenant):
            outcome = await self._forward_or_wait(request, verbs, name, verb, body)
            if isinstance(outcome, tuple):
                return outcome
            tenant = outcome
        started = time.perf_counter()
        try:
            if verbs is None or tenant is None:
                return 200, self._advice[verb](body)
            if verb == "filter":
                return 200, verbs.filter(body, tenant)
            if verb == "prioritize":
                return 200, verbs.prioritize(body, tenant)
            if verb == "preempt":
                return 200, await verbs.preempt(body, tenant)
            return 200, await verbs.bind(body, tenant)
        finally:
            elapsed = time.perf_counter() - started
            _TIMERS[verb].observe(elapsed)
            caller.spend(elapsed)

    async def _forward_or_wait(
        self, request: web.BaseRequest, verbs: TenantVerbs, name: str, verb: str, body: bytes
    ) -> Tenant | tuple[int, bytes]:
        """The leader's reply, or the tenant once this replica may answer. Every verb can be repeated."""
        tenants, started = verbs.tenants, time.monotonic()
        while True:
            tenant = tenants.by_name.get(name)
            if tenant and not tenants.trouble(tenant):
                return tenant
            if leader := tenants.election.leader_address:
                if FORWARDED in request.headers:
                    return MISDIRECTED, encode_error("this replica of hostfit is not the leader")
                if reply := await self._forward(leader, name, verb, body, started + _FORWARD_WAIT):
                    return reply
                failure = _Failure(
                    503, "no_leader", "hostfit's leader does not answer; another replica will take over"
                )
            elif trouble := self._host.trouble():
                raise _Failure(503, "not_ready", trouble)
            elif tenant is None:
                raise _no_tenant()
            else:
                failure = _Failure(503, "not_ready", tenants.trouble(tenant))
            if time.monotonic() > started + _HANDOVER_WAIT:
                raise failure
            await asyncio.sleep(_POLL_SECONDS)

    async def _forward(
        self, leader: str, name: str, verb: str, body: bytes, deadline: float
    ) -> tuple[int, bytes] | None:
        try:
            seconds = max(deadline - time.monotonic(), _POLL_SECONDS)
            status, reply = await self._forwarder.forward(leader, name, verb, body, seconds)
        except Unreachable as error:
            if leader != self._unreachable:
                log.warning("cannot reach the leader", extra={"leader": leader, "cause": str(error)})
            self._unreachable = leader
            return None
        self._unreachable = ""
        return None if status == MISDIRECTED else (status, reply)

    async def _read_on(
        self, request: web.BaseRequest, connection: Connection, caller: Caller, chunk: bytes
    ) -> bytes:
        """The whole body, counted against the caller. If this fails, nothing is left counted."""
        limits, content, body = self._limits, request.content, bytearray()
        try:
            while max(len(body) + len(chunk), request.content_length or 0) <= limits.body:
                if not self._callers.take(caller, len(chunk), len(body)):
                    raise _Failure(429, "overloaded", "too many bytes of requests are in flight; try again")
                body += chunk
                connection.waited -= len(chunk) / limits.slowest_rate
                if content.at_eof():
                    # The decoders take any buffer, and a copy would double the memory.
                    return cast(bytes, body)
                chunk = await content.readany()
            raise _Failure(
                413, "too_large", f"the request's body is over the limit of {limits.body / (1 << 20):g} MiB"
            )
        except BaseException:
            self._callers.give_back(caller, len(body))
            raise

    async def _write_in_slices(
        self, request: web.BaseRequest, connection: Connection, status: int, reply: bytes
    ) -> web.StreamResponse:
        """Keeps the request counted until the caller has read the reply, which a single write would not."""
        response = web.StreamResponse(status=status, headers=_JSON)
        response.content_length = len(reply)
        if connection.retiring:
            response.force_close()
        connection.waited -= len(reply) / self._limits.slowest_rate
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            for start in range(0, len(reply), _REPLY_SLICE):
                await response.write(reply[start : start + _REPLY_SLICE])
        return response


def _no_tenant() -> _Failure:
    return _Failure(404, "not_found", "hostfit has no tenant of this name")


def _failed(verb: str, failure: _Failure) -> web.Response:
    metrics.REQUEST_ERRORS.labels(verb, failure.cause).inc()
    # The scheduler reads only the body of a 200, and only these two verbs have an Error field there.
    readable = verb in ("filter", "bind") and failure.status not in (403, 404, 413)
    response = web.Response(
        status=200 if readable else failure.status, body=encode_error(str(failure)), headers=_JSON
    )
    # A Service moves no open connection, so a scheduler would stay with a replica that cannot serve it.
    if failure.status == 503:
        response.force_close()
    return response
