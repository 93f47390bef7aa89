"""The scheduler's paths: who may call them, and which replica answers."""

import asyncio
import logging
import time
from collections.abc import Awaitable

from extender import metrics
from extender.applicant import BadRequest
from extender.forward import FORWARDED, MISDIRECTED, Forwarder, Unreachable
from extender.messages import Failure, Handler, Reply, Request, plain
from extender.protocol import encode_error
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
_TENANTS = "/tenants/"
_TIMERS = {verb: metrics.REQUEST_SECONDS.labels(verb) for verb in ("filter", "prioritize", "preempt", "bind")}
# These need no tenant, and never wait for an API server.
_ADVICE = ("filter", "prioritize")


class Router:
    def __init__(
        self,
        host: Watches,
        advice: Advice,
        verbs: TenantVerbs | None,
        forwarder: Forwarder,
        operations: Handler | None,
    ) -> None:
        """`operations` answers all other paths, where this port has any."""
        self._host = host
        self._advice = advice
        self._verbs = verbs
        self._forwarder = forwarder
        self._operations = operations
        self._unreachable = ""

    def __call__(self, request: Request) -> Reply | Awaitable[Reply]:
        prefix, _, verb = request.path.rpartition("/")
        if verb not in _TIMERS:
            if self._operations:
                return self._operations(request)
            return plain(404, "no such path; probes and metrics are at --ops-listen", is_last=True)
        if request.method != b"POST":
            return plain(405, "use POST", allow=b"POST", is_last=True)
        try:
            name = _tenant_named(request, prefix, verb)
            if request.fault:
                return _failed(verb, request.fault)
            if verb in _ADVICE and not request.caller.must_wait:
                tenant = None if name is None else self._ready_tenant(name)
                if tenant or name is None:
                    return self._advise(request, verb, tenant)
        except (BadRequest, Failure) as error:
            return _failed(verb, error)
        return self._answer_in_turn(request, name, verb)

    async def _answer_in_turn(self, request: Request, name: str | None, verb: str) -> Reply:
        await request.caller.next_turn()
        try:
            if name is None:
                return self._advise(request, verb, None)
            if (verbs := self._verbs) is None:
                raise _no_tenant()
            tenant = await self._forward_or_wait(request, verbs, name, verb)
            if isinstance(tenant, Reply):
                return tenant
            if verb in _ADVICE:
                return self._advise(request, verb, tenant)
            started = time.perf_counter()
            try:
                return Reply(
                    200, await (verbs.bind if verb == "bind" else verbs.preempt)(request.body, tenant)
                )
            finally:
                _account(request, verb, started)
        except (BadRequest, Failure) as error:
            return _failed(verb, error)

    def _ready_tenant(self, name: str) -> Tenant | None:
        """The tenant, if this replica may answer for it now."""
        if self._verbs is None or (tenant := self._verbs.tenants.by_name.get(name)) is None:
            return None
        return None if self._verbs.tenants.trouble(tenant) else tenant

    def _advise(self, request: Request, verb: str, tenant: Tenant | None) -> Reply:
        if tenant is None and (trouble := self._host.trouble()):
            raise Failure(503, "not_ready", trouble)
        started = time.perf_counter()
        try:
            if verb == "prioritize":
                return Reply(200, self._advice.prioritize(request.body, tenant))
            if tenant and self._verbs:
                return Reply(200, self._verbs.filter(request.body, tenant))
            return Reply(200, self._advice.filter(request.body))
        finally:
            _account(request, verb, started)

    async def _forward_or_wait(
        self, request: Request, verbs: TenantVerbs, name: str, verb: str
    ) -> Tenant | Reply:
        """The leader's reply, or the tenant once this replica may answer. Every verb can be repeated."""
        tenants, started = verbs.tenants, time.monotonic()
        while (tenant := self._ready_tenant(name)) is None:
            if leader := tenants.election.leader_address:
                if request.header(FORWARDED):
                    return Reply(MISDIRECTED, encode_error("this replica of hostfit is not the leader"))
                if reply := await self._forward(leader, name, verb, request.body, started + _FORWARD_WAIT):
                    return reply
                failure = Failure(
                    503, "no_leader", "hostfit's leader does not answer; another replica will take over"
                )
            elif trouble := self._host.trouble():
                raise Failure(503, "not_ready", trouble)
            elif name not in tenants.by_name:
                raise _no_tenant()
            else:
                failure = Failure(503, "not_ready", tenants.trouble(tenants.by_name[name]))
            if time.monotonic() > started + _HANDOVER_WAIT:
                raise failure
            await asyncio.sleep(_POLL_SECONDS)
        return tenant

    async def _forward(self, leader: str, name: str, verb: str, body: bytes, deadline: float) -> Reply | None:
        try:
            seconds = max(deadline - time.monotonic(), _POLL_SECONDS)
            status, reply = await self._forwarder.forward(leader, name, verb, body, seconds)
        except Unreachable as error:
            if leader != self._unreachable:
                log.warning("cannot reach the leader", extra={"leader": leader, "cause": str(error)})
            self._unreachable = leader
            return None
        self._unreachable = ""
        return None if status == MISDIRECTED else Reply(status, reply)


def _tenant_named(request: Request, prefix: str, verb: str) -> str | None:
    """The tenant in the path, if any. A stranger is refused alike whether or not that tenant exists."""
    if not prefix.startswith(_TENANTS):
        if prefix or verb not in _ADVICE:
            raise Failure(404, "not_found", "no such path; use /filter, /prioritize or /tenants/NAME/VERB")
        return None
    name, identity = prefix[len(_TENANTS) :], request.identity
    if identity is None or (
        name and name == (request.header(FORWARDED) if identity == REPLICA else identity)
    ):
        return name
    raise Failure(403, "forbidden", f"the client certificate is for {identity!r}, not for this tenant")


def _account(request: Request, verb: str, started: float) -> None:
    elapsed = time.perf_counter() - started
    _TIMERS[verb].observe(elapsed)
    request.caller.spend(elapsed)


def _no_tenant() -> Failure:
    return Failure(404, "not_found", "hostfit has no tenant of this name")


def _failed(verb: str, error: BadRequest | Failure) -> Reply:
    status, cause = (error.status, error.cause) if isinstance(error, Failure) else (400, "bad_request")
    metrics.REQUEST_ERRORS.labels(verb, cause).inc()
    # The scheduler reads only the body of a 200, and only these two verbs have an Error field there.
    readable = verb in ("filter", "bind") and status not in (403, 404, 413)
    # A Service moves no open connection, so a scheduler would stay with a replica that cannot serve it.
    return Reply(200 if readable else status, encode_error(str(error)), is_last=status == 503)
