"""The four verbs, from a request's bytes to a reply's bytes."""

import time

import numpy as np

from extender import metrics, protocol
from extender.applicant import applicant_from
from extender.bind import Binder
from extender.fit import Fit
from extender.preempt import Preemptor
from extender.rank import Ranker, Strategies
from extender.sift import Sifted, Sifter
from extender.table import Table
from extender.tenants import Tenant, Tenants
from extender.wake import Waker
from syncer.ledger import Ledger


class Advice:
    """Filter and prioritize from the ledger alone. This is all that is needed without tenants."""

    def __init__(self, ledger: Ledger, strategies: Strategies, shortlist: int) -> None:
        self.ledger = ledger
        self.table = Table(ledger)
        self.fit = Fit(self.table)
        self.sifter = Sifter(self.fit, strategies, shortlist)
        self.ranker = Ranker(self.fit, strategies)

    def filter(self, body: bytes) -> bytes:
        pod, candidates = protocol.decode_nodes_args(body, self.table)
        sifted = self.sifter.sift(applicant_from(pod, self.ledger), None, candidates.rows)
        if not sifted.passed:
            _count_refusal(sifted, self.table)
        return protocol.encode_filter(candidates, sifted)

    def prioritize(self, body: bytes, tenant: Tenant | None = None) -> bytes:
        pod, candidates = protocol.decode_nodes_args(body, self.table)
        book = tenant.book if tenant else None
        applicant = applicant_from(pod, self.ledger, book)
        rows = candidates.rows
        points_off = self.ranker.points_off(applicant, book, rows) if len(rows) else rows
        return protocol.encode_scores(candidates, points_off)


class TenantVerbs:
    """The verbs with holds, for the leader to answer."""

    def __init__(self, advice: Advice, tenants: Tenants) -> None:
        self.tenants = tenants
        self.waker = Waker(advice.fit, tenants)
        self.binder = Binder(advice.fit, tenants)
        self.preemptor = Preemptor(advice.fit)
        self._advice = advice
        tenants.duties.append(self.binder.tend)

    def filter(self, body: bytes, tenant: Tenant) -> bytes:
        advice, book = self._advice, tenant.book
        pod, candidates = protocol.decode_nodes_args(body, advice.table)
        applicant = applicant_from(pod, advice.ledger, book)
        tenant.last_called_at = time.monotonic()
        if applicant.controller:
            book.inherit(applicant.pod, applicant.controller)
            advice.table.refresh()
        sifted = advice.sifter.sift(applicant, book, candidates.rows)
        if sifted.passed:
            tenant.tickets.keep(applicant)
            self.waker.unpark(tenant, applicant.pod.uid)
        else:
            _count_refusal(sifted, advice.table)
            self.waker.park(tenant, applicant, candidates.rows)
        return protocol.encode_filter(candidates, sifted)

    async def preempt(self, body: bytes, tenant: Tenant) -> bytes:
        pod, offered = protocol.decode_preempt_args(body)
        applicant = applicant_from(pod, self._advice.ledger, tenant.book)
        budgets = await self.preemptor.budgets_for(applicant, tenant, offered)
        trouble = self.tenants.trouble(tenant)
        plan = None if trouble else self.preemptor.preempt(applicant, tenant.book, offered, budgets)
        if plan is None:
            return protocol.encode_preempt({})
        victims = protocol.Victims(tuple(victim.uid for victim in plan.victims), plan.violations)
        return protocol.encode_preempt({plan.node: victims})

    async def bind(self, body: bytes, tenant: Tenant) -> bytes:
        args = protocol.decode_bind_args(body)
        self.waker.bind_began(tenant, args.pod_uid)
        return protocol.encode_error(await self.binder.bind(tenant, args))


def _count_refusal(sifted: Sifted, table: Table) -> None:
    for obstacle, mask in sifted.refused:
        if np.count_nonzero(mask):
            # Pods can name any resource, and a label's values must stay few.
            known = obstacle.resource in table.free or not obstacle.resource
            metrics.REFUSALS.labels(obstacle.reason if known else "A resource that no node offers").inc()
