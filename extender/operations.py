"""Probes, metrics and the operators' paths."""

import asyncio
import time
from collections.abc import Awaitable, Mapping

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from extender.limits import Caller, Limits
from extender.messages import Handler, Reply, Request, plain
from extender.tenants import Tenants
from syncer.watches import Watches

Routes = Mapping[str, Handler]


class Operations:
    def __init__(
        self, host: Watches, tenants: Tenants | None, started: asyncio.Event, routes: Routes, limits: Limits
    ) -> None:
        self.stopping = False
        self._started = started
        self._host = host
        self._tenants = tenants
        self._routes = routes
        self._limits = limits
        # One share of the loop for all who scrape: a tenant's pods have many addresses.
        self._scrapers = Caller(limits.turn)

    def __call__(self, request: Request) -> Reply | Awaitable[Reply]:
        route = self._routes.get(request.path)
        if not route and request.path not in ("/healthz", "/readyz", "/metrics"):
            return plain(404, "no such path")
        allowed = (b"GET", b"POST") if route else (b"GET", b"HEAD")
        if request.method not in allowed:
            return plain(405, "use GET", allow=b", ".join(allowed))
        if request.fault or len(request.body) > self._limits.operator_body:
            return plain(413, "the request's body is too large")
        if route:
            return route(request)
        if request.path == "/metrics":
            return self._metrics()
        trouble = self.unreadiness() if request.path == "/readyz" else ""
        return plain(503 if trouble else 200, trouble or "ok")

    def unreadiness(self) -> str:
        if self.stopping:
            return "hostfit is stopping"
        if trouble := self._host.trouble():
            return trouble
        if self._tenants is not None:
            if self._tenants.election.is_stranded:
                return "hostfit can neither take the lease nor find its holder"
            if trouble := self._tenants.unreadiness():
                return trouble
        return "" if self._started.is_set() else "hostfit is starting"

    async def _metrics(self) -> Reply:
        await self._scrapers.next_turn()
        started = time.perf_counter()
        body = generate_latest()
        self._scrapers.spend(time.perf_counter() - started)
        return Reply(200, body, f"Content-Type: {CONTENT_TYPE_LATEST}\r\n".encode())
