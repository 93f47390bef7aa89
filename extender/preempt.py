"""Preempt: choose one node on which the victims' removal makes the pod fit on the host, and hold it.

The room is held from this moment, or another tenant would take it. And while that room is coming no other
node is offered: the scheduler asks again as soon as its victim is gone, when the twin is still on the host.
"""

import asyncio
import logging
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from extender import metrics, reboot_order
from extender.applicant import Applicant
from extender.fit import Fit
from extender.protocol import Victims
from extender.tenants import Tenant
from syncer.accounts import Hold, HoldKind
from syncer.book import Book
from syncer.budgets import Budget, read_budgets, violators
from syncer.client import ApiError
from syncer.facts import HostPod, TenantPod

log = logging.getLogger(__name__)

_BUDGET_SECONDS = 2.0
# The most that passes between the filter call and the preempt call of one scheduling attempt.
_ATTEMPT_SECONDS = 1.0
# Makes priorities positive, so that one more victim always costs more.
_PRIORITY_OFFSET = 2**31


class Plan(NamedTuple):
    node: str
    victims: list[TenantPod]
    violations: int = 0


class _Residents(NamedTuple):
    """The room that one tenant has on one node."""

    staying: dict[str, Hold | HostPod]
    leaving: list[Hold | HostPod]

    def without(self, victims: Iterable[str]) -> "_Residents":
        self.leaving.extend(self.staying.pop(uid) for uid in victims if uid in self.staying)
        return self


class Preemptor:
    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    async def budgets_for(
        self, applicant: Applicant, tenant: Tenant, offered: Mapping[str, Victims]
    ) -> list[Budget]:
        """The disruption budgets that bear on victims which the caller has not weighed itself."""
        book = tenant.book
        namespaces = set()
        for node, victims in offered.items():
            staying, freed = self._residents(book, node).without(victims.uids)
            if staying and not self._fits(applicant, book, node, freed):
                namespaces |= {book.pods.items[uid].namespace for uid in staying}
        try:
            async with asyncio.timeout(_BUDGET_SECONDS):
                return await read_budgets(tenant.client, namespaces) if namespaces else []
        except (ApiError, TimeoutError, ValueError) as error:
            # As in the scheduler, budgets are a preference: they never stop a preemption.
            log.warning(
                "preempting without disruption budgets", extra={"tenant": book.name, "cause": repr(error)}
            )
            return []

    def preempt(
        self,
        applicant: Applicant,
        book: Book,
        offered: Mapping[str, Victims],
        budgets: Sequence[Budget] = (),
        spared: Container[str] = (),
    ) -> Plan | None:
        """The victims to remove now, if any. `offered` has the candidate nodes and the caller's victims.

        Pods in `spared` are never added to those victims.
        """
        earlier = book.holds.get(applicant.pod.uid)
        if not applicant.may_preempt or (earlier and earlier.kind is not HoldKind.NOMINATED):
            return None
        if earlier is not None and self._is_coming(applicant, book, earlier, offered):
            # Victims that still stand are offered again, in case their deletion failed.
            staying = self._residents(book, earlier.node).staying
            standing = [book.pods.items[uid] for uid in earlier.victims if uid in staying]
            if standing and earlier.node in offered:
                return Plan(earlier.node, standing, offered[earlier.node].violations)
            return None
        plans = [
            plan
            for node, victims in offered.items()
            if (plan := self._plan(applicant, book, node, victims, budgets, spared))
        ]
        if not plans:
            book.release(earlier)
            return None
        best = min(plans, key=lambda plan: self._cost(applicant, plan))
        book.hold_for(applicant.pod, best.node, HoldKind.NOMINATED).victims = tuple(
            victim.uid for victim in best.victims
        )
        metrics.PREEMPTIONS.inc()
        return best if best.victims else None

    def _is_coming(
        self, applicant: Applicant, book: Book, hold: Hold, offered: Mapping[str, Victims]
    ) -> bool:
        if not self._fits(applicant, book, hold.node, []):
            freed = self._residents(book, hold.node).without(hold.victims).leaving
            return self._fits(applicant, book, hold.node, freed)
        # The room is there. Either it came during this attempt, or the scheduler no longer wants the node.
        outdated = any(uid not in book.pods.items for uid in offered.get(hold.node, Victims()).uids)
        return outdated or book.ledger.clock() - hold.refused_at < _ATTEMPT_SECONDS

    def _plan(
        self,
        applicant: Applicant,
        book: Book,
        node: str,
        offered: Victims,
        budgets: Sequence[Budget],
        spared: Container[str] = (),
    ) -> Plan | None:
        pods = book.pods.items
        chosen = [pods[uid] for uid in offered.uids if uid in pods]
        if len(chosen) < len(offered.uids):
            return None
        staying, freed = self._residents(book, node).without(offered.uids)
        if self._fits(applicant, book, node, freed):
            return Plan(node, chosen, offered.violations) if chosen or freed else None
        # As the scheduler does: take every lesser pod, then spare the more important while it still fits.
        lesser = {
            uid: room
            for uid, room in staying.items()
            # On the host, other tenants' twins are pods too. They are never added.
            if pods[uid].priority < applicant.pod.priority
            and uid not in spared
            and not (book.is_host and isinstance(room, HostPod) and room.twin_of)
        }

        def enough(uids: list[str]) -> bool:
            return self._fits(applicant, book, node, freed + [lesser[uid] for uid in uids])

        if not enough(list(lesser)):
            return None
        by_importance = sorted(
            lesser, key=lambda uid: (-pods[uid].priority, pods[uid].start_time or "~", uid)
        )
        protected = violators(budgets, [*offered.uids, *by_importance])
        added = _those_needed(sorted(by_importance, key=lambda uid: uid not in protected), enough)
        violations = max(offered.violations, len(violators(budgets, [*offered.uids, *added])))
        return Plan(node, chosen + [pods[uid] for uid in added], violations)

    def _fits(self, applicant: Applicant, book: Book, node: str, without: list[Hold | HostPod]) -> bool:
        return not (
            self._fit.on(applicant, book, node, without) or self._fit.refusal(applicant, book, without)
        )

    def _cost(self, applicant: Applicant, plan: Plan) -> tuple[object, ...]:
        priorities = [victim.priority + _PRIORITY_OFFSET for victim in plan.victims if not victim.terminating]
        level = reboot_order.level_of(self._fit.table, applicant, plan.node)
        return (
            level,
            plan.violations,
            max(priorities, default=-1),
            sum(priorities),
            len(priorities),
            plan.node,
        )

    @staticmethod
    def _residents(book: Book, node: str) -> _Residents:
        found = _Residents({}, [])
        account = book.ledger.accounts.get(node)
        if account is None:
            return found
        for twin in account.pods.values():
            uid = twin.uid if book.is_host else twin.twin_of
            if pod := book.pods.items.get(uid):
                if pod.terminating or twin.terminating:
                    found.leaving.append(twin)
                else:
                    found.staying[uid] = twin
            elif uid and uid not in book.ledger.owners and book.rules.has_reached(twin.namespace):
                found.leaving.append(twin)  # Its tenant pod is gone, and vcluster is about to delete it.
        for hold in account.holds:
            if hold.tenant != book.name:
                continue
            pod = book.pods.items.get(hold.key)
            if hold.kind is HoldKind.DELETED:
                found.leaving.append(hold)
            elif pod is not None and pod.node == node:
                found.staying[hold.key] = hold
        return found


def _those_needed(uids: list[str], enough: Callable[[list[str]], bool]) -> list[str]:
    """Spare each pod in turn if the rest are still enough. Bisection finds the next that cannot be spared."""
    needed: list[str] = []
    while not enough(needed):
        spared = bisect_left(range(len(uids)), True, key=lambda n: not enough(needed + uids[n + 1 :]))
        needed.append(uids[spared])
        uids = uids[spared + 1 :]
    return needed
