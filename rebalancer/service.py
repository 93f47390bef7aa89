"""Joins moves and preemption to the election: what runs for a term, and what for each tenant."""

import asyncio
import time
from functools import partial
from weakref import WeakSet

from extender.fit import Fit
from extender.tenants import Tenant
from extender.verbs import TenantVerbs
from rebalancer.engine import Engine
from rebalancer.gateway import Gateway
from rebalancer.holds import note_inheritance, release_holds, restore_holds
from rebalancer.journal import Journal
from rebalancer.policy import Policy
from rebalancer.preemption import HiddenPreemption
from rebalancer.scene import Scene
from rebalancer.settings import RebalanceSettings
from rebalancer.store import Store
from syncer.book import Book
from syncer.state import StateStore
from syncer.watches import Watches
from syncer.workloads.daemons import Daemons, watch_daemons
from syncer.workloads.view import watch_workloads


class Rebalancer:
    def __init__(
        self,
        policy: Policy | None,
        settings: RebalanceSettings,
        fit: Fit,
        verbs: TenantVerbs,
        host: Watches,
        state: StateStore,
        stale_after: float,
    ) -> None:
        self._fit = fit
        self._tenants = verbs.tenants
        self._host = host
        self._stale_after = stale_after
        self._journal = Journal(settings, has_limits=bool(policy and policy.has_limits))
        self._store = Store(state, self._journal)
        self._followed: WeakSet[Book] = WeakSet()
        self._daemons = Daemons(settings.gates.daemon_sets)
        self._engine: Engine | None = None
        gateway = Gateway(self._tenants.trouble)
        self._tenants.preparations.append(self._prepare)
        if policy and policy.rules:
            self._engine = Engine(policy, settings, fit, self._daemons, self._journal, self._store, gateway)
            self._tenants.duties.append(partial(self._serve, self._engine))
        if settings.hidden_preemption:
            preemption = HiddenPreemption(
                fit, verbs.waker, verbs.preemptor, gateway, self._journal, self._store
            )
            self._tenants.duties.append(preemption.serve)

    async def lead(self) -> None:
        """Runs for one term."""
        try:
            await self._store.load(self._tenants.election.term)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._store.run())
                if self._engine:
                    daemons = watch_daemons(self._host.client, self._daemons, self._stale_after)
                    tasks.create_task(daemons.run())
                    await daemons.synced()
                    await self._engine.start()
                    await self._engine.run(lambda: _answers(self._host) and _answers(daemons))
        finally:
            for book in self._fit.ledger.books.values():
                release_holds(book, self._journal)

    async def _prepare(self, tenant: Tenant) -> None:
        """Runs before any bind for the tenant, and before any other tenant's unless this one is slow."""
        await self._store.load(self._tenants.election.term)
        if tenant.book not in self._followed:
            self._followed.add(tenant.book)
            tenant.book.hold_listeners.append(partial(note_inheritance, self._journal, self._store))
        restore_holds(tenant.book, self._journal, time.time())

    async def _serve(self, engine: Engine, tenant: Tenant) -> None:
        scene = Scene(tenant.book, self._fit)
        watches = watch_workloads(tenant.client, scene.view, self._stale_after)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watches.run())
            await watches.synced()
            await engine.serve(tenant, scene, lambda: self._tenants.trouble(tenant) or watches.trouble())


def _answers(watches: Watches) -> bool:
    return not (watches.trouble() or any(reflector.error for reflector in watches.reflectors))
