"""The server's answer to `hostfit explain`. `Fit` gives every verdict; this adds the numbers behind it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from extender import fit as rule
from extender import reboot_order
from extender.applicant import Applicant, BadRequest, applicant_from
from extender.fit import Fit, Obstacle
from extender.protocol import decode_pod
from extender.sift import SOONER_REBOOT
from hostfit.observe.find_pod import find_pod
from hostfit.observe.guard import Refusal
from hostfit.observe.reports import Explanation, NodeVerdict, QuotaLine, Reason, Shortfall, Verdict
from hostfit.observe.status import replica
from hostfit.parts import Parts
from rebalancer.slices import sliced
from syncer.accounts import NodeAccount
from syncer.book import Book
from syncer.taints import SOFT, untolerated

RULED_OUT = "node(s) were ruled out by the pod's own scheduler"
# Every reason that hostfit gives a scheduler has one of these.
_OUR_WORDS = (" on host", " the host")


async def explain(parts: Parts, query: Mapping[str, str]) -> Explanation:
    tenant, body = await find_pod(parts, query)
    if trouble := parts.host.trouble():
        raise Refusal(503, trouble)
    fit, book = parts.advice.fit, tenant.book if tenant else None
    try:
        applicant = applicant_from(decode_pod(body), parts.ledger, book)
    except BadRequest as error:
        raise Refusal(422, f"hostfit refuses this pod on every node: {error}") from None
    pod, document = applicant.pod, orjson.loads(body)
    conditions = document.get("status", {}).get("conditions") or ()
    scheduled: dict[str, Any] = next((each for each in conditions if each.get("type") == "PodScheduled"), {})
    found = Explanation(
        replica(parts),
        tenant.name if tenant else "",
        f"{pod.namespace}/{pod.name}",
        "ended",
        "It has ended, and takes no room.",
        scheduled.get("message", ""),
        dict(applicant.size.requests),
    )
    if pod.ended:
        return found
    if pod.node:
        found.verdict, found.summary = "bound", _whereabouts(applicant, book)
        return found

    waker = parts.verbs.waker if parts.verbs else None
    parked = waker.parked(tenant.name).get(pod.uid) if waker and tenant else None
    unasked = _why_unasked(scheduled, document["spec"].get("schedulerName", ""), parked is not None)
    candidates = None
    if waker and parked and not unasked:
        newer = np.flatnonzero(fit.table.joined > parked.joins)
        candidates = {*waker.candidates(parked), *(fit.table.names[row] for row in newer)}
    refusal = fit.refusal(applicant, book) if book else ""
    found.quotas = quota_lines(applicant, book) if book else []
    found.nodes = await node_verdicts(fit, applicant, book, candidates)
    found.verdict, found.summary = _conclusion(found.nodes, refusal, unasked)
    return found


async def node_verdicts(
    fit: Fit, applicant: Applicant, book: Book | None, candidates: set[str] | None
) -> list[NodeVerdict]:
    """`candidates` are the nodes that the pod's own scheduler accepts, where that is known."""
    table = fit.table
    table.refresh()
    names = sorted(table.row_of)
    rows = table.rows(names if candidates is None else list(candidates))
    reboot_order.keep_best_group(table, applicant, rows, fit.passing(applicant, book, rows))
    verdicts = []
    async for name in sliced(names):
        obstacles = fit.on(applicant, book, name)
        if candidates is not None and name not in candidates:
            obstacles.insert(0, Obstacle(RULED_OUT))
        if not obstacles and reboot_order.level_of(table, applicant, name) > applicant.offered_level:
            obstacles = [SOONER_REBOOT]
        account = fit.ledger.accounts.get(name) or NodeAccount(name)
        verdicts.append(NodeVerdict(name, [_reason(each, account, applicant, book) for each in obstacles]))
    return verdicts


def quota_lines(applicant: Applicant, book: Book) -> list[QuotaLine]:
    account = book.ledger.namespaces.get(applicant.size.namespace)
    credited = [hold for hold in Fit.own_holds(applicant, book) if hold.namespace == applicant.size.namespace]
    lines = []
    for quota, used in account.used.items() if account else ():
        cost = quota.cost_of(applicant.size)
        own = [quota.cost_of(hold.size) for hold in credited]
        lines += [
            QuotaLine(quota.name, name, cost[name], used[name] - sum(each.get(name, 0) for each in own), hard)
            for name, hard in quota.hard
            if name in cost
        ]
    return lines


def _reason(obstacle: Obstacle, account: NodeAccount, applicant: Applicant, book: Book | None) -> Reason:
    reason, facts = Reason(obstacle.reason), account.facts
    if facts is None:
        return reason
    if resource := obstacle.resource:
        own = [hold for hold in Fit.own_holds(applicant, book) if hold.node == account.name] if book else []
        reason.shortfall = Shortfall(
            resource,
            dict(applicant.size.requests)[resource],
            facts.allocatable.get(resource, 0),
            account.used.get(resource, 0),
            account.held.get(resource, 0) - sum(dict(hold.size.requests).get(resource, 0) for hold in own),
        )
    elif obstacle is rule.TAINTED:
        hidden = book.hidden_taints.items.get(account.name, ()) if book else ()
        reason.detail = ", ".join(
            f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"
            for taint in untolerated(facts.taints, applicant.tolerations)
            if taint.effect != SOFT and taint not in hidden
        )
    elif obstacle is rule.PORT_TAKEN:
        reason.detail = "asks " + ", ".join(f"{port.port}/{port.protocol}" for port in applicant.size.ports)
    elif obstacle in (rule.REBOOTING, SOONER_REBOOT):
        reason.detail = f"{account.reboot.level.name.lower()}, says {account.reboot.source}"
    return reason


def _why_unasked(scheduled: dict[str, Any], scheduler: str, is_parked: bool) -> str:
    """What stops the pod before hostfit has a say, going by its PodScheduled condition."""
    reason, message = scheduled.get("reason"), scheduled.get("message", "")
    if reason == "SchedulingGated":
        return "It has scheduling gates, so no scheduler looks at it."
    if not scheduled:
        return "" if is_parked else f"Its scheduler, {scheduler}, has not looked at it: is that running?"
    if reason == "SchedulerError":
        return "Its scheduler's last attempt ended in an error."
    if any(words in message for words in _OUR_WORDS):
        return ""
    return "Its own scheduler rejects every node before hostfit is asked."


def _conclusion(nodes: list[NodeVerdict], refusal: str, unasked: str) -> tuple[Verdict, str]:
    fitting = sum(not node.reasons for node in nodes)
    room = f"fits {fitting} of {len(nodes)} nodes"
    if unasked:
        ours = f"hostfit would refuse it: {refusal}." if refusal else f"By hostfit's count it {room}."
        return "scheduler", f"{unasked} {ours}"
    if refusal:
        return "refused", f"It may go to no node: {refusal}. Otherwise it {room}."
    return ("fits", f"It {room} now.") if fitting else ("no-node", f"It fits none of {len(nodes)} nodes.")


def _whereabouts(applicant: Applicant, book: Book | None) -> str:
    pod = applicant.pod
    if book is None or book.twin(pod.uid, pod.node):
        return f"It is bound to {pod.node}, and counted there."
    if hold := book.holds.get(pod.uid):
        age = book.ledger.clock() - hold.since
        return f"It is bound to {pod.node}. Its room has been held for {age:.0f} s, until its copy is there."
    refusal = book.refusal(applicant.size)
    return (
        f"It is bound to {pod.node}, with no copy there and no room held{f': {refusal}' if refusal else ''}."
    )
