"""Prioritize: scores nodes by the host's real use."""

from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from extender import reboot_order
from extender.applicant import TOP_SCORE, Applicant
from extender.fit import Fit
from extender.table import Rows
from syncer.book import Book
from syncer.size import Size, is_extended

Strategy = Literal["spread", "pack"]

# Scores are relative to the best node of a request. Without this floor, a difference of one millicore could
# span the whole scale and outvote the scheduler's own spreading of replicas.
_LEAST_SPAN = 0.2


class Strategies(Struct, frozen=True):
    ordinary: Strategy = "spread"
    # For pods that ask for GPUs or other extended resources.
    extended: Strategy = "pack"

    def packs(self, size: Size) -> bool:
        return (self.extended if _extended(size) else self.ordinary) == "pack"


def _extended(size: Size) -> list[tuple[str, int]]:
    return [request for request in size.requests if is_extended(request[0])]


class Ranker:
    def __init__(self, fit: Fit, strategies: Strategies) -> None:
        self.strategies = strategies
        self._fit = fit
        self._table = fit.table

    def points_off(self, applicant: Applicant, book: Book | None, rows: Rows) -> Rows:
        """How far below the top score each node is. `rows` is not empty."""
        table = self._table
        cost = self._load_with(applicant.size, rows)
        tiers = reboot_order.tiers(table, applicant, rows)
        unfit = None
        # A pod that holds reboots up keeps close to its like, whose holds show only as load.
        if self.strategies.packs(applicant.size) or (applicant.blocks_reboot and tiers is not None):
            unfit = ~self._fit.passing(applicant, book, rows)
            cost = -cost
            cost[unfit] = cost.max()
        cost -= cost[cost.argmin()]
        span = max(cost[cost.argmax()], _LEAST_SPAN)

        soft = table.bearings(applicant.tolerations, book, rows).soft
        if soft is not None and np.count_nonzero(soft):
            tiers = soft if tiers is None else (tiers << 8) + np.minimum(soft, 255)
        off: Rows = (
            _banded(cost / span, tiers) if tiers is not None else (cost * (TOP_SCORE / span)).astype(np.intp)
        )
        if unfit is not None:
            off[unfit] = TOP_SCORE
        if applicant.top_score < TOP_SCORE:
            off = TOP_SCORE - (TOP_SCORE - off) * applicant.top_score // TOP_SCORE
        return off

    def _load_with(self, size: Size, rows: Rows) -> NDArray[np.float64]:
        """How full each node would be with this pod on it, in the resources that matter to it."""
        table = self._table
        if extended := _extended(size):
            load = np.zeros(len(rows))
            for resource, amount in extended:
                if resource in table.free:
                    offered = np.maximum(table.offered[resource].take(rows), 1)
                    load += 1 - (table.free[resource].take(rows) - amount) / offered
            return load / len(extended)
        requests = dict(size.requests)
        pod = np.array((1, requests.get("cpu", 0), requests.get("memory", 0)), np.float64)
        found: NDArray[np.float64] = table.load.take(rows, 0).dot(pod)
        return found


def _banded(cost: NDArray[np.float64], tiers: NDArray[Any]) -> Rows:
    """Give each tier a band of the scale, so that load decides only within a tier."""
    # Several times as fast as `np.unique`.
    ordered = np.sort(tiers)
    bounds = ordered[:-1].compress(ordered[1:] != ordered[:-1])
    width = max(1, (TOP_SCORE + 1) // (len(bounds) + 1))
    off: Rows = bounds.searchsorted(tiers) * width + (cost * (width - 1)).astype(np.intp)
    return np.minimum(off, TOP_SCORE)
