"""Probes, metrics and the operators' paths."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import cast

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from extender.limits import Caller, Limits
from extender.port import Connection
from extender.tenants import Tenants
from syncer.watches import Watches

Routes = Mapping[str, Callable[[web.BaseRequest], Awaitable[web.Response]]]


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

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        connection.handling = True
        try:
            # A handler that reads the body finds it here already.
            request = request.clone(client_max_size=self._limits.operator_body)
            await request.read()
            connection.receiving, connection.waited = False, 0
            response = await self._answer(request, connection)
        except ConnectionError:
            response = web.Response(status=400)
        finally:
            connection.handling = False
        if connection.retiring:
            response.force_close()
        return response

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

    async def _answer(self, request: web.BaseRequest, connection: Connection) -> web.Response:
        route = self._routes.get(request.path)
        if not route and request.path not in ("/healthz", "/readyz", "/metrics"):
            return web.Response(status=404, text="no such path\n")
        allowed = ("GET", "POST") if route else ("GET", "HEAD")
        if request.method not in allowed:
            return web.Response(status=405, text="use GET\n", headers={"Allow": ", ".join(allowed)})
        if route:
            return await route(request)
        if request.path == "/metrics":
            await self._scrapers.next_turn()
            started = time.perf_counter()
            body = generate_latest()
            self._scrapers.spend(time.perf_counter() - started)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        trouble = self.unreadiness() if request.path == "/readyz" else ""
        return web.Response(status=503 if trouble else 200, text=(trouble or "ok") + "\n")
