"""Holds that are read from a tenant's pods and were not checked here: after a restart, or for other binders.

They stand only as far as the bound on holds and the host's quota allow, or a tenant could take the host's
room with pods that will never be copied. A bound pod that is past either waits here for leave.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from syncer.accounts import MAX_HOLDS, ONE_AT_A_TIME, Hold, HoldKind
from syncer.facts import TenantPod

if TYPE_CHECKING:
    from syncer.book import Book


class Adoption:
    def __init__(self, book: Book) -> None:
        self._book = book
        # By UID, each with any hold that it has lost.
        self.waiting: dict[str, Hold | None] = {}

    def adopt(self, pod: TenantPod) -> None:
        if self._try(pod):
            return
        self.waiting[pod.uid] = None
        # After a restart, pods that went round the scheduler must not crowd out those that hostfit bound.
        holds = self._book.holds.values()
        if pod.scheduled and (presets := [hold for hold in holds if hold.kind is HoldKind.PRESET]):
            self.reconsider(presets)

    def follow_nomination(self, pod: TenantPod, node: str, since: float) -> None:
        book = self._book
        if pod.ended or pod.uid in book.holds or book.twin(pod.uid, node):
            return
        # Its victims still count against the quota. Any of the tenant's pods on that node may be among them.
        account = book.ledger.accounts.get(node)
        there = list(account.pods.values()) if account else []
        if not book.refusal(book.size_of(pod.footprint, pod.namespace), there):
            hold = book.hold_for(pod, node, HoldKind.NOMINATED)
            hold.adopted, hold.since = True, since

    def reconsider(self, holds: Iterable[Hold]) -> None:
        """End these adopted holds, and give back those for which there is leave."""
        nominees = []
        for hold in holds:
            self._book.strike(hold)
            if hold.kind is HoldKind.NOMINATED:
                nominees.append(hold)
            else:
                self.waiting[hold.key] = hold
        self.retry()
        for hold in nominees:
            self.follow_nomination(self._book.pods.items[hold.key], hold.node, hold.since)

    def retry(self) -> None:
        """Give holds to the pods that wait, as far as there is leave now."""
        book = self._book
        if not self.waiting or len(book.holds) - len(book.reservations) >= MAX_HOLDS:
            return
        refused = set()
        for pod in sorted(map(book.pods.items.__getitem__, self.waiting), key=lambda pod: not pod.scheduled):
            shape = (pod.footprint, book.rules.of(pod.namespace), pod.scheduled)
            if shape not in refused and not self._try(pod):
                refused.add(shape)

    def _try(self, pod: TenantPod) -> bool:
        book = self._book
        # The host's quota knows nothing of reservations, so it will admit a scheduled pod's twin beside them.
        ignored = list(book.reservations.values()) if pod.scheduled else []
        refusal = book.refusal(book.size_of(pod.footprint, pod.namespace), ignored)
        if refusal and not (pod.scheduled and refusal == ONE_AT_A_TIME):
            return False
        hold = book.hold_for(pod, pod.node, HoldKind.BOUND if pod.scheduled else HoldKind.PRESET)
        hold.adopted = True
        if earlier := self.waiting.pop(pod.uid, None):
            hold.since, hold.warned = earlier.since, earlier.warned
        return True
