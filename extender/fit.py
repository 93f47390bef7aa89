"""Does this pod fit this node? The one rule that filter, bind, preempt, wake and the rebalancer all ask.

How this works. `_obstacles` is the rule. It puts its questions to a view: `_Many` answers with one array
element per node, and `_One` with plain values for a single node, optionally with pods taken off or put on.
The same comparisons work on both.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from extender.applicant import Applicant, Avoidance
from extender.table import Mask, Rows, Table
from extender.taint_classes import bearing
from syncer.accounts import Hold, HoldKind, NodeAccount
from syncer.book import Book
from syncer.facts import HostPod, NodeFacts
from syncer.size import HostPort, Size
from syncer.taints import Taint, Toleration


class Obstacle(NamedTuple):
    # Constant, and free of names: the scheduler counts reasons by text, and tenants read them.
    reason: str
    # Whether evicting pods cannot remove it.
    unresolvable: bool = False
    resource: str = ""


ABSENT = Obstacle("node(s) were not found on host", True)
CORDONED = Obstacle("node(s) were cordoned on host", True)
TAINTED = Obstacle("node(s) had an untolerated taint on host", True)
REBOOTING = Obstacle("node(s) wait for a reboot on host", True)
PORT_TAKEN = Obstacle("node(s) didn't have free ports on host")
TOO_MANY_PODS = Obstacle("Too many pods on host", resource="pods")
NO_MARGIN = Obstacle(
    "node(s) lack room on host for LimitRange defaults that may apply "
    "(state every request, or set the tenant's hostNamespace and namespaceMappings in hostfit)"
)

_NO_NODE = NodeFacts("", {})
_NOTHING_HIDDEN: frozenset[Taint] = frozenset()


class Fit:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.ledger = table.ledger

    def across(self, applicant: Applicant, book: Book | None, rows: Rows) -> list[tuple[Obstacle, Mask]]:
        """Each obstacle that the pod meets, with the positions in `rows` at which it does."""
        found = list(_obstacles(applicant, _Many(self.table, book, rows)))
        if book is not None and (own := self.own_holds(applicant, book)):
            # Room held for this very pod can only clear obstacles, and only on a node or two.
            credit: dict[str, list[Size]] = {}
            for hold in own:
                credit.setdefault(hold.node, []).append(hold.size)
            for node in credit.keys() & self.table.row_of.keys():
                standing = self._on(applicant, book, node, credit[node], ())
                here = rows == self.table.row_of[node]
                for obstacle, mask in found:
                    if obstacle not in standing:
                        mask[here] = False
        return found

    def passing(self, applicant: Applicant, book: Book | None, rows: Rows) -> Mask:
        passing = np.ones(len(rows), np.bool_)
        for _, mask in self.across(applicant, book, rows):
            passing[mask] = False
        return passing

    def on(
        self,
        applicant: Applicant,
        book: Book | None,
        node: str,
        without: Sequence[Hold | HostPod] = (),
        plus: Sequence[Size] = (),
    ) -> list[Obstacle]:
        """All that keeps the pod off one node, were `without` gone from it and `plus` on it."""
        gone = [each.size for each in self._credited(applicant, book, without) if each.node == node]
        return self._on(applicant, book, node, gone, plus)

    def _on(
        self, applicant: Applicant, book: Book | None, node: str, gone: Sequence[Size], plus: Sequence[Size]
    ) -> list[Obstacle]:
        hidden = book.hidden_taints.items.get(node, _NOTHING_HIDDEN) if book else _NOTHING_HIDDEN
        view = _One(self.ledger.accounts.get(node) or NodeAccount(node), hidden, gone, plus)
        return [obstacle for obstacle, met in _obstacles(applicant, view) if met]

    def refusal(
        self,
        applicant: Applicant,
        book: Book,
        without: Sequence[Hold | HostPod] = (),
        plus: Sequence[Size] = (),
    ) -> str:
        """Why the pod may go to no node at all (a quota, a LimitRange, too many holds), or ""."""
        return book.refusal(applicant.size, self._credited(applicant, book, without), plus)

    @staticmethod
    def own_holds(applicant: Applicant, book: Book) -> list[Hold]:
        """The holds that do not count against this pod: its own, and its tenant's lesser preemptors'."""
        pod = applicant.pod
        holds = [own] if (own := book.holds.get(pod.uid)) else []
        for hold in book.reservations.values():
            if hold.priority < pod.priority and hold.kind is HoldKind.NOMINATED and not hold.move:
                holds += [hold] if hold is not own else []
        return holds

    def _credited(
        self, applicant: Applicant, book: Book | None, without: Sequence[Hold | HostPod]
    ) -> Sequence[Hold | HostPod]:
        own = self.own_holds(applicant, book) if book and book.holds else ()
        return [*without, *(hold for hold in own if hold not in without)] if own else without


def _obstacles(applicant: Applicant, nodes: "_Many | _One") -> Iterator[tuple[Obstacle, Any]]:
    yield ABSENT, nodes.absent()
    cordoned, barred = nodes.taints(applicant.tolerations)
    if cordoned is not None:
        yield CORDONED, cordoned
    if barred is not None:
        yield TAINTED, barred
    if applicant.avoidance is Avoidance.STRICT:
        yield REBOOTING, nodes.reboot_level() > 0
    size = applicant.size
    if size.ports:
        yield PORT_TAKEN, nodes.any_taken(size.ports)
    for resource, amount in size.certain or size.requests:
        yield _lack_of(resource), nodes.free(resource) < amount
    if size.certain:
        yield NO_MARGIN, reduce(or_, (nodes.free(resource) < amount for resource, amount in size.requests))


@lru_cache(maxsize=64)
def _lack_of(resource: str) -> Obstacle:
    return (
        TOO_MANY_PODS if resource == "pods" else Obstacle(f"Insufficient {resource} on host", False, resource)
    )


class _One:
    def __init__(
        self, account: NodeAccount, hidden: frozenset[Taint], gone: Sequence[Size], added: Sequence[Size]
    ) -> None:
        self._account = account
        self._hidden = hidden
        self._changes = [(size, -1) for size in gone] + [(size, 1) for size in added]
        self._taken: dict[str, int] = {}
        for size, count in self._changes:
            for resource, amount in size.requests:
                self._taken[resource] = self._taken.get(resource, 0) + amount * count

    def absent(self) -> bool:
        return self._account.facts is None

    def taints(self, tolerations: tuple[Toleration, ...]) -> tuple[bool, bool]:
        facts = self._account.facts or _NO_NODE
        shown = [taint for taint in facts.taints if taint not in self._hidden]
        return bearing(shown, facts.cordoned, tolerations)[:2]

    def reboot_level(self) -> int:
        return self._account.reboot.level

    def any_taken(self, wanted: Sequence[HostPort]) -> bool:
        users = Counter(self._account.ports)
        for size, count in self._changes:
            users.update(dict.fromkeys(size.ports, count))
        addresses: dict[tuple[str, int], list[str]] = {}
        for port in +users:
            addresses.setdefault(port[:2], []).append(port.address)
        return any(port.clashes_with(addresses.get(port[:2], ())) for port in wanted)

    def free(self, resource: str) -> int:
        return self._account.free(resource) - self._taken.get(resource, 0)


class _Many:
    def __init__(self, table: Table, book: Book | None, rows: Rows) -> None:
        self._table = table
        self._book = book
        self._rows = rows

    def absent(self) -> Mask:
        return np.logical_not(self._rows)

    def taints(self, tolerations: tuple[Toleration, ...]) -> tuple[Mask | None, Mask | None]:
        cordoned, barred, _ = self._table.bearings(tolerations, self._book, self._rows)
        return cordoned, barred

    def reboot_level(self) -> Any:
        return self._table.reboot_level.take(self._rows)

    def any_taken(self, wanted: Sequence[HostPort]) -> Mask:
        taken = np.zeros(len(self._table.names), np.bool_)
        for port in wanted:
            users = self._table.port_rows.get(port[:2], {})
            for address in port.clashes_with(users):
                taken[np.fromiter(users[address], np.intp, len(users[address]))] = True
        return taken.take(self._rows)

    def free(self, resource: str) -> Any:
        column = self._table.free.get(resource)
        return np.zeros(len(self._rows), np.int64) if column is None else column[self._rows]
