"""Nodes with the same taints share a class, so tolerations are matched once per class, not per node."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from msgspec import msgpack
from numpy.typing import NDArray

from syncer.taints import CORDON, SOFT, Taint, Toleration, untolerated

_Class = tuple[tuple[Taint, ...], bool]
PLAIN: _Class = ((), False)
_CACHE_BYTES = 2 << 20


class Bearing(NamedTuple):
    """What one node's taints mean for one pod."""

    cordoned: bool
    barred: bool
    soft: int


class Bearings(NamedTuple):
    """The same for many. A column is None if it is zero on every node of the host."""

    cordoned: NDArray[np.bool_] | None
    barred: NDArray[np.bool_] | None
    soft: NDArray[np.int64] | None


_NO_BEARINGS = Bearings(None, None, None)


def bearing(taints: Iterable[Taint], cordoned: bool, tolerations: tuple[Toleration, ...]) -> Bearing:
    effects = [taint.effect for taint in untolerated(taints, tolerations)]
    soft = effects.count(SOFT)
    return Bearing(cordoned and bool(untolerated([CORDON], tolerations)), len(effects) > soft, soft)


class TaintClasses:
    def __init__(self) -> None:
        self.changes = 0
        self._class_of_row = np.zeros(1, np.intp)
        self._classes: list[_Class] = [PLAIN]
        self._number_of = {PLAIN: 0}
        self._members = [0]
        self._spare: list[int] = []
        self._by_class: LRUCache[tuple[Toleration, ...], tuple[Bearings, int]] = LRUCache(
            _CACHE_BYTES, getsizeof=lambda entry: entry[1]
        )

    def assign(self, row: int, kind: _Class) -> None:
        if row >= len(self._class_of_row):
            self._class_of_row = np.pad(self._class_of_row, (0, row))
        old = self._class_of_row[row]
        if kind == self._classes[old]:
            return
        self._members[old] -= 1
        if old and not self._members[old]:
            del self._number_of[self._classes[old]]
            self._classes[old] = PLAIN
            self._spare.append(int(old))
        new = self._class_of_row[row] = self._number_of[kind] if kind in self._number_of else self._add(kind)
        self._members[new] += 1
        self.changes += 1

    def without(self, hidden: Mapping[int, frozenset[Taint]]) -> "TaintClasses":
        """A copy in which each given row lacks the given taints."""
        copy = TaintClasses()
        copy._class_of_row, copy._classes = self._class_of_row.copy(), self._classes.copy()
        copy._number_of, copy._members = self._number_of.copy(), self._members.copy()
        for row, unseen in hidden.items():
            taints, cordoned = self._classes[self._class_of_row[row]]
            copy.assign(row, (tuple(taint for taint in taints if taint not in unseen), cordoned))
        return copy

    def bearings(self, tolerations: tuple[Toleration, ...], rows: NDArray[np.intp]) -> Bearings:
        if len(self._number_of) == 1:
            return _NO_BEARINGS
        try:
            cordoned, barred, soft = self._by_class[tolerations][0]
        except KeyError:
            cordoned, barred, soft = self._match(tolerations)
        classes = self._class_of_row.take(rows)
        return Bearings(
            None if cordoned is None else cordoned.take(classes),
            None if barred is None else barred.take(classes),
            None if soft is None else soft.take(classes),
        )

    def _match(self, tolerations: tuple[Toleration, ...]) -> Bearings:
        by_class = [bearing(taints, cordoned, tolerations) for taints, cordoned in self._classes]
        columns: list[Any] = [np.array(each) if any(each) else None for each in zip(*by_class, strict=True)]
        weight = 512 + 10 * len(by_class) + 2 * len(msgpack.encode(tolerations))
        self._by_class[tolerations] = Bearings(*columns), min(weight, _CACHE_BYTES)
        return Bearings(*columns)

    def _add(self, kind: _Class) -> int:
        if not self._spare:
            self._spare.append(len(self._classes))
            self._classes.append(PLAIN)
            self._members.append(0)
        number = self._number_of[kind] = self._spare.pop()
        self._classes[number] = kind
        self._by_class.clear()
        return number
