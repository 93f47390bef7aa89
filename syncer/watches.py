"""The watches that feed the ledger: one set for the host, and one for each tenant."""

import asyncio
import time
from functools import partial
from typing import Any

from syncer.book import Book
from syncer.client import Client, path_to
from syncer.facts import SignReader, hidden_taints, host_pod_facts, node_facts, tenant_pod_facts
from syncer.ledger import Ledger
from syncer.limit_ranges import LimitRangeObject, limit_range_facts
from syncer.objects import Node, Pod
from syncer.quotas import QuotaObject, quota_facts
from syncer.reflector import STALE_AFTER, Reflector, by_name


class Watches:
    def __init__(self, subject: str, client: Client) -> None:
        self.subject = subject
        self.client = client
        self.reflectors: list[Reflector[Any, Any]] = []
        # First-time work without which answers would be wrong, by what it is: "reading kured's state".
        self.unfinished: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for reflector in self.reflectors:
                tasks.create_task(reflector.run())

    async def synced(self) -> None:
        for reflector in self.reflectors:
            await reflector.synced.wait()

    @property
    def age(self) -> float:
        """Seconds since the watch that has been silent longest was heard from."""
        return time.monotonic() - min(reflector.heard_at for reflector in self.reflectors)

    def trouble(self) -> str:
        """Why the ledger cannot be trusted on this cluster, or an empty string. Fit for a tenant's eyes."""
        now = time.monotonic()
        for reflector in self.reflectors:
            if now - reflector.heard_at >= reflector.stale_after:
                if not reflector.synced.is_set():
                    return f"hostfit has not finished its first sync with {self.subject}"
                if reflector.heard_at == float("-inf"):
                    return f"hostfit is catching up with {self.subject}"
                return f"hostfit has lost contact with {self.subject} for over {reflector.stale_after:g} s"
        return f"hostfit is still {min(self.unfinished)}" if self.unfinished else ""


def watch_host(
    client: Client,
    ledger: Ledger,
    *,
    with_rules: bool,
    read_signs: SignReader | None = None,
    node_selector: str = "",
    stale_after: float = STALE_AFTER,
) -> Watches:
    """`with_rules` adds LimitRanges and ResourceQuotas, which matter only when there are tenants."""
    watches = Watches("the host's API server", client)
    watches.reflectors = [
        Reflector(
            client,
            path_to("nodes"),
            Node,
            partial(node_facts, read_signs=read_signs),
            ledger.nodes,
            key=by_name,
            params={"labelSelector": node_selector} if node_selector else None,
            stale_after=stale_after,
        ),
        Reflector(client, path_to("pods"), Pod, host_pod_facts, ledger.pods, stale_after=stale_after),
    ]
    if with_rules:
        ranges, quotas = path_to("limitranges"), path_to("resourcequotas")
        watches.reflectors += [
            Reflector(
                client,
                ranges,
                LimitRangeObject,
                limit_range_facts,
                ledger.limit_ranges,
                stale_after=stale_after,
            ),
            Reflector(
                client, quotas, QuotaObject, quota_facts, ledger.quotas, key=by_name, stale_after=stale_after
            ),
        ]
    return watches


def watch_tenant(client: Client, book: Book, stale_after: float = STALE_AFTER) -> Watches:
    watches = Watches("this cluster's API server", client)
    watches.reflectors = [
        Reflector(client, path_to("pods"), Pod, tenant_pod_facts, book.pods, stale_after=stale_after),
        Reflector(
            client,
            path_to("nodes"),
            Node,
            hidden_taints,
            book.hidden_taints,
            key=by_name,
            stale_after=stale_after,
        ),
    ]
    return watches
