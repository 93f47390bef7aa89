"""The ledger's nodes as numpy columns, so that a request runs no Python bytecode per node.

How this works. Each node has a row, and row 0 stands for every name that the host does not have. The ledger
reports which nodes changed, and `refresh` copies those from their accounts before the next question. The
accounts stay the truth: nothing is ever added up here.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import orjson
from numpy.typing import NDArray

from extender.applicant import TOP_SCORE
from extender.name_index import NameIndex
from extender.taint_classes import PLAIN, Bearings, TaintClasses
from syncer.accounts import NodeAccount
from syncer.book import Book
from syncer.facts import NodeFacts
from syncer.ledger import Ledger
from syncer.size import HostPort
from syncer.taints import Toleration

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]

# How much each resource counts towards a node's load.
_CPU_SHARE, _MEMORY_SHARE, _PODS_SHARE = 0.45, 0.45, 0.1
# The most that is left for the next request to copy. A relist that is applied in one step stays below it.
_BACKLOG = 1024
# While nodes come and go, the index of names is rebuilt at most this often.
_INDEX_SECONDS = 1.0
_LATEST = 1 << 36


class Table:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.names: list[str] = [""]
        self.free: dict[str, NDArray[np.int64]] = {}
        self.offered: dict[str, NDArray[np.int64]] = {}
        # Per row: the load now, and the load that one more millicore and one more byte add.
        self.load = np.array([[1.0, 0.0, 0.0]])
        self.reboot_level = np.zeros(1, np.int8)
        # Lower is better: 0 for a clean node, then by level, then the later reboot first.
        self.reboot_order = np.zeros(1, np.int64)
        self.reboot_blocked = np.zeros(1, np.bool_)
        self.rebooting: set[int] = set()
        # A fixed place in a ring, unrelated to zones and to the order of a request.
        self.lot = np.zeros(1, np.uint32)
        # The value of `joins` when the row was given to its node.
        self.joined = np.zeros(1, np.int64)
        self.joins = 0
        # Prioritize's reply for each node, by points below the top score. A score of 0 is left out.
        self.score_text = np.full((1, TOP_SCORE + 1), "", object)
        self.port_rows: dict[tuple[str, int], dict[str, set[int]]] = {}
        self.row_of: dict[str, int] = {}
        self._facts: dict[int, NodeFacts] = {}
        self._ports: dict[int, frozenset[HostPort]] = {}
        self._offering: Counter[str] = Counter()
        self._taints = TaintClasses()
        self._shown: WeakKeyDictionary[Book, tuple[tuple[int, ...], TaintClasses]] = WeakKeyDictionary()
        self._spare: list[int] = []
        self._index: NameIndex | None = None
        self._indexed_at = float("-inf")
        self._changed = set(ledger.accounts)
        ledger.node_listeners.append(self._note_change)

    def rows(self, names: Sequence[str]) -> Rows:
        """The rows of these nodes, with every column up to date."""
        if self._changed:
            self.refresh()
        return np.fromiter(map(self.row_of.get, names, repeat(0)), np.intp, len(names))

    def index(self) -> NameIndex | None:
        """The index of the present names, unless it was rebuilt a moment ago and is out of date again."""
        if self._changed:
            self.refresh()
        if self._index is None and self.ledger.clock() - self._indexed_at >= _INDEX_SECONDS:
            self._index, self._indexed_at = NameIndex(self.names), self.ledger.clock()
        return self._index

    def all_rows(self) -> Rows:
        """Every row by its number. Those that no node has read as row 0."""
        self.refresh()
        rows = np.arange(len(self.names))
        rows[self._spare] = 0
        return rows

    def bearings(self, tolerations: tuple[Toleration, ...], book: Book | None, rows: Rows) -> Bearings:
        """What the taints of these rows mean for a pod, leaving out those hidden from its tenant."""
        taints = self._taints_shown_to(book) if book and book.hidden_taints.items else self._taints
        return taints.bearings(tolerations, rows)

    def _taints_shown_to(self, book: Book) -> TaintClasses:
        stamp = (book.hidden_taints.changes, self._taints.changes, self.joins)
        if book not in self._shown or self._shown[book][0] != stamp:
            hidden = book.hidden_taints.items
            by_row = {self.row_of[name]: hidden[name] for name in hidden.keys() & self.row_of.keys()}
            self._shown[book] = stamp, self._taints.without(by_row)
        return self._shown[book][1]

    def refresh(self) -> None:
        while self._changed:
            name = self._changed.pop()
            account, row = self.ledger.accounts.get(name), self.row_of.get(name)
            if account is not None and account.facts is not None:
                self._copy(account, account.facts, row or self._admit(name))
            elif row:
                self._dismiss(name, row)

    def _note_change(self, name: str) -> None:
        self._changed.add(name)
        if len(self._changed) > _BACKLOG:
            self.refresh()

    def _copy(self, account: NodeAccount, facts: NodeFacts, row: int) -> None:
        if self._facts.get(row) is not facts:
            self._describe(row, facts)
        offered, used, held = facts.allocatable, account.used, account.held
        for resource, amount in offered.items():
            self.free[resource][row] = max(0, amount - used.get(resource, 0) - held.get(resource, 0))
        load = 0.0
        for resource, share in (("cpu", _CPU_SHARE), ("memory", _MEMORY_SHARE), ("pods", _PODS_SHARE)):
            amount = offered.get(resource, 0)
            load += share * min(1, (used.get(resource, 0) + held.get(resource, 0)) / amount if amount else 1)
        self.load[row, 0] = load
        if account.ports or row in self._ports:
            self._set_ports(row, frozenset(account.ports))
        reboot = account.reboot
        if reboot.level or row in self.rebooting:
            self.reboot_level[row] = reboot.level
            # A reboot with no known time may come at any moment, so it counts as the earliest.
            due = max(0, int(min(reboot.due or 0, _LATEST)))
            self.reboot_order[row] = reboot.level and (reboot.level << 40) + _LATEST - due
            self.reboot_blocked[row] = reboot.blocked
            (self.rebooting.add if reboot.level else self.rebooting.discard)(row)

    def _describe(self, row: int, facts: NodeFacts | None) -> None:
        """Set what changes only with the node object: what it offers, and its taints."""
        old = self._facts.pop(row, None)
        if facts is not None:
            self._facts[row] = facts
            self._offering.update(facts.allocatable.keys())
            for resource, amount in facts.allocatable.items():
                if resource not in self.free:
                    self.free[resource] = np.zeros(len(self.lot), np.int64)
                    self.offered[resource] = np.zeros(len(self.lot), np.int64)
                self.offered[resource][row] = amount
            cpu, memory = facts.allocatable.get("cpu"), facts.allocatable.get("memory")
            self.load[row, 1:] = (_CPU_SHARE / cpu if cpu else 0, _MEMORY_SHARE / memory if memory else 0)
        for resource in old.allocatable if old else ():
            self._offering[resource] -= 1
            if not self._offering[resource]:
                del self._offering[resource], self.free[resource], self.offered[resource]
            elif facts is None or resource not in facts.allocatable:
                self.free[resource][row] = self.offered[resource][row] = 0
        self._taints.assign(row, (facts.taints, facts.cordoned) if facts else PLAIN)

    def _set_ports(self, row: int, ports: frozenset[HostPort]) -> None:
        before = self._ports.pop(row, frozenset())
        if ports:
            self._ports[row] = ports
        for protocol, number, address in ports - before:
            self.port_rows.setdefault((protocol, number), {}).setdefault(address, set()).add(row)
        for protocol, number, address in before - ports:
            users = self.port_rows[protocol, number]
            users[address].remove(row)
            if not users[address]:
                del users[address]
            if not users:
                del self.port_rows[protocol, number]

    def _admit(self, name: str) -> int:
        if self._spare:
            row = self._spare.pop()
            self.names[row] = name
        else:
            row = len(self.names)
            self.names.append(name)
            if row == len(self.lot):
                self._grow()
        self.row_of[name] = row
        self.joins += 1
        self._index = None
        self.joined[row] = self.joins
        self.lot[row] = zlib.crc32(name.encode())
        host = orjson.dumps(name).decode()
        self.score_text[row, :TOP_SCORE] = [
            f'{{"Host":{host},"Score":{n}}},' for n in range(TOP_SCORE, 0, -1)
        ]
        self.score_text[row, TOP_SCORE] = ""
        return row

    def _dismiss(self, name: str, row: int) -> None:
        self._describe(row, None)
        self._set_ports(row, frozenset())
        self.rebooting.discard(row)
        self.reboot_level[row] = self.reboot_order[row] = self.reboot_blocked[row] = 0
        self.names[row] = ""
        del self.row_of[name]
        self._spare.append(row)
        self._index = None

    def _grow(self) -> None:
        def doubled(column: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([column, np.zeros_like(column)])

        for name, column in list(vars(self).items()):
            if isinstance(column, np.ndarray):
                setattr(self, name, doubled(column))
        for columns in (self.free, self.offered):
            for resource, column in columns.items():
                columns[resource] = doubled(column)
