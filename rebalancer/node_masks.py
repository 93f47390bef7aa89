"""Answers questions about a tenant's nodes for many nodes at once, by the rows of the extender's table.

How this works. A column numbers the distinct values that nodes have for one label. A question is put once to
each distinct value, and the answers are spread over the rows by numpy. A node's change rewrites one cell of
each column.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from extender.table import Mask, Rows, Table
from syncer.mirror import Mirror
from syncer.selectors import Requirement
from syncer.workloads.nodes import Site, Standing
from syncer.workloads.rules import Alternatives, NodeRules
from syncer.workloads.selectors import Selector

_COLUMNS, _ANSWERS = 64, 256


class Column:
    """Number 0 stands for no value."""

    def __init__(self, read: Callable[[Site], Hashable], length: int) -> None:
        self.cells = np.zeros(length, np.int32)
        self.numbers: dict[Any, int] = {None: 0}
        self._read = read
        self._answers: LRUCache[Hashable, NDArray[Any]] = LRUCache(_ANSWERS)

    def set(self, row: int, site: Site | None) -> None:
        self.cells[row] = self.numbers.setdefault(self._read(site) if site else None, len(self.numbers))

    def ask(self, question: Hashable, answer: Callable[[Any], int], rows: Rows) -> NDArray[Any]:
        answers = self._answers.get(question)
        if answers is None or len(answers) < len(self.numbers):
            answers = self._answers[question] = np.array([answer(value) for value in self.numbers])
        return answers.take(self.cells.take(rows))

    def among(self, values: Iterable[str], rows: Rows) -> Mask:
        chosen = np.zeros(len(self.numbers), np.bool_)
        chosen[[self.numbers[value] for value in values if value in self.numbers]] = True
        return chosen.take(self.cells.take(rows))


class NodeMasks:
    def __init__(self, table: Table, nodes: Mirror[Site]) -> None:
        self._table = table
        self._nodes = nodes
        self._columns: LRUCache[str | None, Column] = LRUCache(_COLUMNS)
        self._joins = table.joins
        nodes.listeners.append(self._node_changed)

    def column(self, label: str | None) -> Column:
        """A label's column, or with None that of the nodes' standing."""
        if self._joins != self._table.joins:
            self._joins = self._table.joins
            self._columns.clear()
        column = self._columns.get(label)
        # Values that no node has any more are shed by starting afresh.
        if column is None or len(column.numbers) > 2 * len(column.cells) + _ANSWERS:
            column = self._columns[label] = Column(
                (lambda site: site.standing) if label is None else (lambda site: site.labels.get(label)),
                len(self._table.names),
            )
            for name, row in self._table.row_of.items():
                column.set(row, self._nodes.items.get(name))
        return column

    def by_standing(self, question: Hashable, answer: Callable[[Standing], int], rows: Rows) -> NDArray[Any]:
        """A node that the tenant does not have answers False."""
        return self.column(None).ask(question, lambda found: found is not None and answer(found), rows)

    def matching(self, selector: Selector, rows: Rows) -> Mask:
        found = np.ones(len(rows), np.bool_)
        for requirement in selector:
            found &= self._meeting(requirement, rows)
        return found

    def matching_any(self, alternatives: Alternatives, rows: Rows) -> Mask:
        found = np.zeros(len(rows), np.bool_)
        for selector in alternatives:
            found |= self.matching(selector, rows)
        return found

    def admitted(self, rules: NodeRules, rows: Rows) -> Mask:
        found = self.matching(rules.selector, rows)
        return found if rules.required is None else found & self.matching_any(rules.required, rows)

    def preference(self, rules: NodeRules, rows: Rows) -> NDArray[np.int64]:
        total = np.zeros(len(rows), np.int64)
        for weight, selector in rules.preferred:
            total += weight * self.matching(selector, rows)
        return total

    def _meeting(self, requirement: Requirement, rows: Rows) -> Mask:
        key = requirement.key
        if requirement.operator == "In":
            # Host names have as many values as there are nodes.
            return self.column(key).among(requirement.values, rows)
        return self.column(key).ask(
            requirement, lambda value: requirement.matches({} if value is None else {key: value}), rows
        )

    def _node_changed(self, name: str, old: Site | None, new: Site | None) -> None:
        if self._joins == self._table.joins and (row := self._table.row_of.get(name)):
            for column in self._columns.values():
                column.set(row, new)
