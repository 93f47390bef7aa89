"""The server's answer to `hostfit status`."""

import math
import time
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any

from msgspec import Raw, json
from msgspec.structs import asdict

from extender.tenants import Tenant
from hostfit.observe.reports import HoldReport, NodeReport, RebootReport, Replica, Status, TenantReport
from hostfit.observe.unchecked import UncheckedBinds
from hostfit.parts import Parts
from rebalancer.slices import sliced
from syncer.accounts import Hold, NodeAccount
from syncer.ledger import Ledger
from syncer.watches import Watches

_VERSION = version("hostfit")


async def status(parts: Parts, unchecked: UncheckedBinds) -> Status:
    # Encoded as they come: doing so at the end, and freeing them all, would stall the loop on a large host.
    nodes: list[Any] = [Raw(json.encode(node)) async for node in node_reports(parts.ledger)]
    return Status(**asdict(replica(parts)), nodes=nodes, tenants=tenant_reports(parts, unchecked))


def replica(parts: Parts) -> Replica:
    election = parts.election
    return Replica(
        _VERSION,
        parts.client.server,
        election.identity if election else "",
        election.is_leader if election else False,
        election.leader_address if election else "",
        trouble_with(parts.host, parts.host.trouble()),
    )


async def node_reports(ledger: Ledger) -> AsyncIterator[NodeReport]:
    async for name in sliced(sorted(ledger.accounts)):
        if account := ledger.accounts.get(name):
            yield _node(ledger, account)


def tenants_of(parts: Parts) -> list[Tenant]:
    return [tenant for _, tenant in sorted(parts.verbs.tenants.by_name.items())] if parts.verbs else []


def tenant_reports(parts: Parts, unchecked: UncheckedBinds) -> list[TenantReport]:
    now = time.monotonic()
    return [
        TenantReport(
            tenant.name,
            tenant.book.namespace,
            tenant.book.is_host,
            _trouble(parts, tenant),
            round(age, 3) if math.isfinite(age := tenant.watches.age) else None,
            len(tenant.book.pods.items),
            len(tenant.book.holds),
            len(parts.verbs.waker.parked(tenant.name)) if parts.verbs else 0,
            None if tenant.last_called_at is None else round(now - tenant.last_called_at, 3),
            unchecked.of(tenant.book),
        )
        for tenant in tenants_of(parts)
    ]


def trouble_with(watches: Watches, trouble: str) -> str:
    """Adds the cause, which tenants are not shown. A failing watch counts before it has gone stale."""
    cause = next((each.error for each in watches.reflectors if each.error), None)
    return f"{trouble or 'a watch is failing'}: {cause}" if cause else trouble


def _trouble(parts: Parts, tenant: Tenant) -> str:
    if parts.verbs is not None and parts.verbs.tenants.election.is_leader:
        return trouble_with(tenant.watches, parts.verbs.tenants.trouble(tenant))
    return trouble_with(tenant.watches, tenant.watches.trouble())


def _node(ledger: Ledger, account: NodeAccount) -> NodeReport:
    facts, reboot = account.facts, account.reboot
    return NodeReport(
        account.name,
        facts is not None,
        facts is not None and facts.ready,
        facts is not None and facts.cordoned,
        facts.allocatable if facts else {},
        dict(account.used),
        dict(account.held),
        RebootReport(reboot.level.name.lower(), reboot.source, reboot.since, reboot.due, reboot.blocked),
        [_hold(ledger, hold) for hold in account.holds],
    )


def _hold(ledger: Ledger, hold: Hold) -> HoldReport:
    book = ledger.books[hold.tenant]
    pod = book.pods.items.get(hold.key)
    return HoldReport(
        hold.tenant,
        hold.key,
        f"{pod.namespace}/{pod.name}" if pod else "",
        hold.kind.value,
        round(ledger.clock() - hold.since, 3),
        book.is_overdue(hold),
        dict(hold.size.requests),
    )
