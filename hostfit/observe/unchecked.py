"""Counts the tenants' pods that were bound without hostfit: by another binder or an unconnected scheduler."""

import asyncio
from weakref import WeakKeyDictionary

from extender.tenants import Tenant
from syncer.accounts import Hold, HoldKind
from syncer.book import Book
from syncer.facts import TenantPod


class UncheckedBinds:
    def __init__(self) -> None:
        self.total = 0
        self._counts: WeakKeyDictionary[Book, int] = WeakKeyDictionary()

    def of(self, book: Book) -> int:
        return self._counts.get(book, 0)

    async def follow(self, tenant: Tenant) -> None:
        """A duty of the leader, since only the leader knows which binds are hostfit's."""
        book = tenant.book
        # Pods that hostfit has sent a Binding for, until the watch shows them bound or gone.
        ours = {
            hold.key
            for hold in book.holds.values()
            if hold.kind in (HoldKind.BINDING, HoldKind.BOUND)
            and not ((pod := book.pods.items.get(hold.key)) and pod.node)
        }

        def held(hold: Hold) -> None:
            if hold.kind is HoldKind.BINDING:
                ours.add(hold.key)

        def changed(uid: str, old: TenantPod | None, new: TenantPod | None) -> None:
            if new is not None and not new.node:
                return
            if new is not None and old is not None and not old.node and uid not in ours:
                self.total += 1
                self._counts[book] = self.of(book) + 1
            ours.discard(uid)

        book.hold_listeners.append(held)
        book.pods.listeners.append(changed)
        try:
            await asyncio.Future()
        finally:
            book.hold_listeners.remove(held)
            book.pods.listeners.remove(changed)
