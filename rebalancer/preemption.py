"""Preempts for a pod whose scheduler sees room that other tenants use, and so would never preempt itself."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from extender.applicant import Applicant
from extender.fit import Fit
from extender.preempt import Plan, Preemptor
from extender.protocol import Victims
from extender.tenants import Tenant
from extender.wake import Parked, Waker
from rebalancer import metrics
from rebalancer.gateway import DRY_RUN, Gateway, Result
from rebalancer.journal import Journal
from rebalancer.reporter import Note, Reporter
from rebalancer.slices import sliced
from rebalancer.store import Store
from syncer.book import PATIENCE, Book
from syncer.budgets import Budget, read_budgets
from syncer.client import ApiError

log = logging.getLogger(__name__)

_MERGE_SECONDS = 0.05
_FIRST_RETRY, _LAST_RETRY = 1.0, 30.0
# As in the scheduler, victims are weighed on a sample of the nodes that have any.
_SAMPLE = 100
_BUDGET_SECONDS = 30.0


@dataclass(slots=True)
class _Patience:
    retry_at: float = 0
    pause: float = _FIRST_RETRY
    told: str = ""
    offset: int = 0
    # The victims whose eviction has been refused.
    refused: set[str] = field(default_factory=set)


class HiddenPreemption:
    def __init__(
        self, fit: Fit, waker: Waker, preemptor: Preemptor, gateway: Gateway, journal: Journal, store: Store
    ) -> None:
        self._fit = fit
        self._waker = waker
        self._preemptor = preemptor
        self._gateway = gateway
        self._journal = journal
        self._store = store
        self._due: dict[str, asyncio.Event] = {}
        waker.park_listeners.append(self._parked)

    async def serve(self, tenant: Tenant) -> None:
        """The leader's duty for one tenant."""
        due = self._due[tenant.name] = asyncio.Event()
        reporter = Reporter(tenant.client)
        patience: dict[str, _Patience] = {}
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(reporter.run())
                while True:
                    due.clear()
                    started = time.process_time()
                    patience = await self._round(tenant, reporter, patience)
                    await asyncio.sleep(max(_MERGE_SECONDS, min(1, 9 * (time.process_time() - started))))
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_FIRST_RETRY):
                            await due.wait()
        finally:
            if self._due.get(tenant.name) is due:
                del self._due[tenant.name]

    def _parked(self, tenant: Tenant, parked: Parked) -> None:
        if due := self._due.get(tenant.name):
            due.set()

    async def _round(
        self, tenant: Tenant, reporter: Reporter, before: dict[str, _Patience]
    ) -> dict[str, _Patience]:
        book, parked, now = tenant.book, self._waker.parked(tenant.name), time.monotonic()
        self._forget_finished(tenant)
        patience = {uid: before.get(uid) or _Patience() for uid in parked}
        due = [
            each
            for uid, each in parked.items()
            if each.applicant.may_preempt and patience[uid].retry_at <= now
        ]
        # The lowest priority on each node, and the namespaces that have pods there.
        lowest: dict[str, int] = {}
        namespaces: dict[str, set[str]] = {}
        async for pod in sliced(list(book.pods.items.values()) if due else ()):
            if pod.node and not pod.ended:
                lowest[pod.node] = min(pod.priority, lowest.get(pod.node, pod.priority))
                namespaces.setdefault(pod.node, set()).add(pod.namespace)
        floor = min(lowest.values(), default=0)
        async for each in sliced(sorted(due, key=lambda each: -each.applicant.pod.priority)):
            pod, state = each.applicant.pod, patience[each.applicant.pod.uid]
            if self._gateway.trouble(tenant):
                break
            state.retry_at, state.pause = now + state.pause, min(2 * state.pause, _LAST_RETRY)
            if not lowest or pod.priority <= floor:
                continue
            nodes = [
                node for node in self._waker.candidates(each) if lowest.get(node, pod.priority) < pod.priority
            ]
            start, state.offset = state.offset % max(1, len(nodes)), state.offset + _SAMPLE
            sample = {node: namespaces[node] for node in (nodes[start:] + nodes[:start])[:_SAMPLE]}
            hindrance = await self._preempt(tenant, each.applicant, sample, reporter, state.refused)
            if hindrance and hindrance != state.told:
                state.told = hindrance
                metrics.DECLINED.labels("PreemptionBlocked").inc()
                message = f"No pod is preempted for it: {hindrance}."
                reporter.tell(
                    Note(pod.namespace, pod.name, pod.uid, "NotPreempting", message), is_refusal=True
                )
        return patience

    async def _preempt(
        self,
        tenant: Tenant,
        applicant: Applicant,
        nodes: dict[str, set[str]],
        reporter: Reporter,
        refused: set[str],
    ) -> str:
        """What stood in the way of a preemption, or an empty string. `nodes` has each one's namespaces."""
        book, pod = tenant.book, applicant.pod
        if not (nodes and self._needs_victims(tenant, applicant)):
            return ""
        try:
            async with asyncio.timeout(_BUDGET_SECONDS):
                budgets = await read_budgets(tenant.client, set().union(*nodes.values()))
        except (ApiError, TimeoutError, ValueError) as error:
            log.warning("cannot read disruption budgets", extra={"tenant": tenant.name, "cause": repr(error)})
            return "hostfit cannot read the disruption budgets"
        if not self._needs_victims(tenant, applicant):
            return ""
        plan = self._choose(applicant, book, nodes, budgets, spared=refused)
        if refused and isinstance(plan, str):
            plan = self._choose(applicant, book, nodes, budgets, spared=set())
        if isinstance(plan, str):
            return plan
        hold = book.holds[pod.uid]
        self._journal.record.preemptions[pod.uid] = (tenant.name, plan.node, time.time())
        try:
            await self._store.save()
        except ApiError:
            hindrance = "hostfit cannot store the preemption"
        else:
            hindrance = await self._evict(tenant, applicant, plan, reporter, refused)
        if hindrance:
            book.release(hold)
        return hindrance

    def _choose(
        self, applicant: Applicant, book: Book, nodes: Iterable[str], budgets: list[Budget], spared: set[str]
    ) -> Plan | str:
        """A plan, whose room is now held, or else what stood in the way."""
        offered, hindrance = dict.fromkeys(nodes, Victims()), ""
        # The scheduler would break a budget as a last resort. The Eviction API would stop halfway.
        while (
            plan := self._preemptor.preempt(applicant, book, offered, budgets, spared)
        ) and plan.violations:
            hindrance = "a disruption budget protects the pods of lower priority"
            book.release(book.holds.get(applicant.pod.uid))
            del offered[plan.node]
        return plan or hindrance

    def _needs_victims(self, tenant: Tenant, applicant: Applicant) -> bool:
        book, uid = tenant.book, applicant.pod.uid
        known, parked = book.pods.items.get(uid), self._waker.parked(tenant.name).get(uid)
        if parked is None or known is None or known.node or known.ended or known.terminating:
            return False
        # Room that its own scheduler is making, or that a move keeps for it, is left to come.
        if (hold := book.holds.get(uid)) and (hold.move or known.nominated):
            return False
        applicant.size = book.size_of(known.footprint, known.namespace)
        # So is room that has appeared since it was parked, for which it is about to be woken.
        rows = self._fit.table.rows(self._waker.candidates(parked))
        return bool(self._fit.refusal(applicant, book)) or not self._fit.passing(applicant, book, rows).any()

    async def _evict(
        self, tenant: Tenant, applicant: Applicant, plan: Plan, reporter: Reporter, refused: set[str]
    ) -> str:
        book, pod = tenant.book, applicant.pod
        # Those refused before go first, or each retry would evict the others' replacements for nothing.
        victims = sorted(plan.victims, key=lambda victim: victim.uid not in refused)
        # A refusal of the first costs nothing. The others are asked about before any pod goes.
        calls = [(each, DRY_RUN) for each in victims[1:]] + [(each, "preemption") for each in victims]
        for victim, purpose in calls:
            hold = book.reservations.get(pod.uid)
            if hold is None or hold.node != plan.node:
                break
            answer = await self._gateway.evict(tenant, victim.uid, purpose)
            if not (answer.is_granted or answer.result is Result.GONE):
                refused.add(victim.uid)
                return f"an eviction was refused: {answer.message}"
            if answer.is_granted and purpose != DRY_RUN:
                message = f"Preempted by pod {pod.uid} on node {plan.node}, which is full on the host."
                reporter.tell(Note(victim.namespace, victim.name, victim.uid, "Preempted", message))
        return ""

    def _forget_finished(self, tenant: Tenant) -> None:
        preemptions = self._journal.record.preemptions
        for uid, (name, _, began) in list(preemptions.items()):
            if (
                name == tenant.name and uid not in tenant.book.reservations
            ) or time.time() - began > PATIENCE:
                del preemptions[uid]
                self._store.save_soon()
