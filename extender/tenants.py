"""The connected tenants, and whether this replica may act for each of them right now."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

from extender.applicant import Applicant
from extender.takeover import catch_up
from syncer.book import Book
from syncer.client import Client
from syncer.credentials import Credentials
from syncer.host_rules import Registration
from syncer.lease import Election
from syncer.ledger import Ledger
from syncer.watches import Watches, watch_tenant

log = logging.getLogger(__name__)

# How long a new leader's binds wait for the slowest tenant.
GRACE = 10.0
_MAX_TICKETS, _MAX_TICKET_WEIGHT = 2048, 8
_SWEEP_SECONDS = 1.0

Duty = Callable[["Tenant"], Coroutine[Any, Any, None]]


class Tickets(OrderedDict[str, Applicant]):
    """Pods between filter and bind, by UID. A bind call carries no pod, and without a ticket it reads one."""

    # cachetools would add a tenth to a small request's time.
    def keep(self, applicant: Applicant) -> None:
        if applicant.weight <= _MAX_TICKET_WEIGHT:
            self[applicant.pod.uid] = applicant
            if len(self) > _MAX_TICKETS:
                self.popitem(last=False)


class Tenant:
    def __init__(self, book: Book, credentials: Credentials, stale_after: float) -> None:
        self.name = book.name
        self.book = book
        self.client = Client(credentials)
        self.watches = watch_tenant(self.client, book, stale_after)
        self.tickets = Tickets()
        self.caught_up_term = 0
        # When its scheduler last called filter, on the monotonic clock.
        self.last_called_at: float | None = None
        self.watching: asyncio.Task[None] | None = None
        self.leading: asyncio.Task[None] | None = None


class Tenants:
    def __init__(
        self, ledger: Ledger, host: Watches, election: Election, tasks: asyncio.TaskGroup, stale_after: float
    ) -> None:
        self.by_name: dict[str, Tenant] = {}
        self.election = election
        # Each runs for every tenant while this replica leads, once it has caught up with that tenant.
        self.duties: list[Duty] = []
        # Each is awaited for every tenant at the start of a term, before any bind.
        self.preparations: list[Duty] = []
        self._ledger = ledger
        self._host = host
        self._tasks = tasks
        self._stale_after = stale_after
        self._leading = False
        self._open_term = 0
        self._has_served = False

    async def put(self, name: str, credentials: Credentials, registration: Registration) -> Tenant:
        """Connect a tenant, or give a connected one new credentials. Its holds stay."""
        replaced = self.by_name.get(name)
        book = replaced.book if replaced else self._ledger.add_tenant(name, registration)
        book.register(registration)
        tenant = self.by_name[name] = Tenant(book, credentials, self._stale_after)
        tenant.watching = self._tasks.create_task(tenant.watches.run())
        if self._leading:
            tenant.leading = self._tasks.create_task(self._lead_for(tenant))
        if replaced:
            await _disconnect(replaced)
        return tenant

    async def remove(self, name: str) -> None:
        tenant = self.by_name.pop(name)
        self._ledger.remove_tenant(name)
        await _disconnect(tenant)

    async def close(self) -> None:
        for name in list(self.by_name):
            await self.remove(name)

    def trouble(self, tenant: Tenant) -> str:
        """Why this replica may not bind, wake or evict for the tenant at this instant, or an empty string."""
        if trouble := self._host.trouble() or tenant.watches.trouble():
            return trouble
        if not self.election.is_leader:
            return "hostfit is electing a leader"
        if not self._open_term == tenant.caught_up_term == self.election.term:
            return "hostfit has just become the leader and is catching up"
        return "" if self.by_name.get(tenant.name) is tenant else "this cluster's registration has changed"

    def unreadiness(self) -> str:
        """Why tenants' calls cannot be answered or forwarded yet. Once they can, a handover is waited out."""
        if not self._has_served:
            self._has_served = bool(self._open_term or self.election.leader_address)
        return "" if self._has_served else "hostfit is waiting for its election, and for its tenants' pods"

    async def expire_holds(self) -> None:
        """Runs on standbys too, whose books must be right on the day that they lead."""
        host_pods = next(each for each in self._host.reflectors if each.mirror is self._ledger.pods)
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            if any(book.given_up() for book in self._ledger.books.values()):
                # A watch that has gone silent is no sign that no copy was made.
                await host_pods.confirm(age=_SWEEP_SECONDS)
            self._ledger.expire(time.time())

    async def lead(self) -> None:
        """Runs for one term."""
        deadline = time.monotonic() + GRACE
        self._leading = True
        try:
            for tenant in self.by_name.values():
                tenant.leading = self._tasks.create_task(self._lead_for(tenant))
            await asyncio.gather(*(reflector.confirm() for reflector in self._host.reflectors))
            while behind := [each.name for each in self.by_name.values() if not self._has_caught_up(each)]:
                if time.monotonic() >= deadline:
                    log.warning("binding without the pods of unreachable tenants", extra={"tenants": behind})
                    break
                await asyncio.sleep(0.02)
            self._open_term = self.election.term
            self._ledger.announce_room()
            await asyncio.Future()
        finally:
            self._leading = False
            for tenant in self.by_name.values():
                if tenant.leading:
                    tenant.leading.cancel()

    def _has_caught_up(self, tenant: Tenant) -> bool:
        return tenant.caught_up_term == self.election.term

    async def _lead_for(self, tenant: Tenant) -> None:
        term = self.election.term
        await tenant.watches.synced()
        for prepare in self.preparations:
            await prepare(tenant)
        await catch_up(tenant.client, tenant.book)
        tenant.caught_up_term = term
        async with asyncio.TaskGroup() as duties:
            for duty in self.duties:
                duties.create_task(duty(tenant))


async def _disconnect(tenant: Tenant) -> None:
    for task in (tenant.watching, tenant.leading):
        if task is not None:
            task.cancel()
    await tenant.client.close()
