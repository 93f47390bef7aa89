"""Filter: which of a request's nodes to offer the scheduler, and why not the others."""

from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from extender import reboot_order
from extender.applicant import Applicant
from extender.fit import Fit, Obstacle
from extender.rank import Strategies
from extender.table import Mask, Rows
from syncer.book import Book

SOONER_REBOOT = Obstacle("node(s) reboot sooner than others on host", True)
_MAX_CURSORS = 1024


class Sifted(NamedTuple):
    passing: Mask
    passed: int
    # The first obstacle of each refused node. Nodes that merely missed the shortlist are in neither.
    refused: list[tuple[Obstacle, Mask]]


class Sifter:
    def __init__(self, fit: Fit, strategies: Strategies, shortlist: int) -> None:
        self._fit = fit
        self._table = fit.table
        self._strategies = strategies
        self._shortlist = shortlist
        # One for each set of nodes: callers that shared one could fall into step, and miss some nodes.
        self._cursors: LRUCache[int, int] = LRUCache(_MAX_CURSORS)

    def sift(self, applicant: Applicant, book: Book | None, rows: Rows) -> Sifted:
        passing = np.empty(len(rows), np.bool_)
        passing.fill(True)
        if book is not None and (refusal := self._fit.refusal(applicant, book)):
            return Sifted(~passing, 0, [(Obstacle(refusal), passing)])
        refused = []
        for obstacle, mask in self._fit.across(applicant, book, rows):
            if np.count_nonzero(mask):
                mask &= passing
                passing ^= mask
                refused.append((obstacle, mask))
        if (worse := reboot_order.keep_best_group(self._table, applicant, rows, passing)) is not None:
            passing ^= worse
            refused.append((SOONER_REBOOT, worse))
        if book is not None and (hold := book.reservations.get(applicant.pod.uid)):
            here = rows == self._table.row_of.get(hold.node, -1)
            if np.count_nonzero(here & passing):
                return Sifted(here, 1, [])
            if np.count_nonzero(here):
                hold.refused_at = book.ledger.clock()

        count = int(np.count_nonzero(passing))
        if 0 < self._shortlist < count and self._any_will_do(applicant, rows, passing):
            return Sifted(self._next_in_turn(applicant, book, rows, passing), self._shortlist, [])
        return Sifted(passing, count, refused)

    def _any_will_do(self, applicant: Applicant, rows: Rows, passing: Mask) -> bool:
        if applicant.has_preferences or self._strategies.packs(applicant.size):
            return False
        tiers = reboot_order.tiers(self._table, applicant, rows[passing]) if applicant.offered_level else None
        return tiers is None or not (applicant.blocks_reboot or np.count_nonzero(tiers != tiers[0]))

    def _next_in_turn(self, applicant: Applicant, book: Book | None, rows: Rows, passing: Mask) -> Mask:
        """The passing nodes that come next on the ring. Their next shortlist starts where this one ends."""
        positions = passing.nonzero()[0]
        rows_passing = rows.take(positions)
        lots = self._table.lot.take(rows_passing)
        # The sum names the set, and is as good a place as any for its first turn.
        which = int(lots.sum(dtype=np.uint32))
        distance: NDArray[Any] = lots - np.uint32(self._cursors.get(which, which))
        # Each untolerated soft taint puts a node a whole lap behind.
        if (soft := self._table.bearings(applicant.tolerations, book, rows_passing).soft) is not None:
            distance = distance + (soft << 32)
        nearest = distance.argpartition(self._shortlist)
        self._cursors[which] = int(lots[nearest[self._shortlist]])
        chosen = np.zeros(len(rows), np.bool_)
        chosen[positions.take(nearest[: self._shortlist])] = True
        return chosen
