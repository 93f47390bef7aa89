"""Which nodes a pod should get first, given their reboot state."""

import numpy as np
from numpy.typing import NDArray

from extender.applicant import Applicant, Avoidance
from extender.table import Mask, Rows, Table
from syncer.facts import RebootLevel


def keep_best_group(table: Table, applicant: Applicant, rows: Rows, passing: Mask) -> Mask | None:
    """Note the best group that has a passing node. Return the passing nodes outside it, if any."""
    if applicant.avoidance is Avoidance.OFF:
        return None
    applicant.offered_level = RebootLevel.CLEAN
    if not table.rebooting:
        return None
    levels = table.reboot_level.take(rows)
    if not np.count_nonzero(np.logical_and(levels, passing)):
        return None
    offered = levels.compress(passing)
    applicant.offered_level = best = int(offered[offered.argmin()])
    worse: Mask = passing & (levels > best)
    if best and applicant.blocks_reboot:
        # Scores can be outvoted, and each further node that such a pod takes is held up for hours.
        blocked = table.reboot_blocked.take(rows) & (levels == best)
        if np.count_nonzero(blocked & passing):
            worse = passing & ~blocked
    return worse


def tiers(table: Table, applicant: Applicant, rows: Rows) -> NDArray[np.int64] | None:
    """A number below 2**48 for each node, lower being better, or None if all are clean."""
    if not table.rebooting or applicant.avoidance is Avoidance.OFF:
        return None
    order = table.reboot_order.take(rows)
    if not np.count_nonzero(order):
        return None
    if applicant.blocks_reboot:
        order += ((order > 0) & ~table.reboot_blocked.take(rows)).astype(np.int64) << 38
    return order


def level_of(table: Table, applicant: Applicant, node: str) -> int:
    account = table.ledger.accounts.get(node)
    return (
        RebootLevel.CLEAN if account is None or applicant.avoidance is Avoidance.OFF else account.reboot.level
    )
