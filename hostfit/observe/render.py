"""Reports as text for a terminal. Names come from tenants, so they are never markup or control codes."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import click
import msgspec

from hostfit.observe.reports import Checkup, Explanation, NodeReport, Reason, Replica, Report, Status
from hostfit.observe.words import amount, duration, plain
from syncer.size import is_extended

_BAR_WIDTH = 10
_USED, _HELD, _FREE = "█", "▒", "·"
_COLOURS = {"ok": "green", "limit": "cyan", "unknown": "blue", "warning": "yellow", "failed": "red"}


def as_json(report: Report) -> str:
    # Only ASCII, since JSON need not escape the 8-bit control codes that terminals obey.
    return json.dumps(msgspec.to_builtins(report), indent=2)


def status_lines(status: Status, most: int) -> Iterator[str]:
    """`most` bounds the rows of each table. 0 shows all."""
    role = "standby" if status.is_standby else "leader" if status.is_leader else "advice only"
    yield plain(f"hostfit {status.version} ({role}), watching {status.server}")
    yield from _caveats(status)

    nodes = sorted(status.nodes, key=_urgency) if 0 < most < len(status.nodes) else status.nodes
    extended = {name for node in nodes for name, n in node.allocatable.items() if n and is_extended(name)}
    resources = ["cpu", "memory", "pods", *sorted(extended)]
    yield f"\n{_USED} used  {_HELD} held  {_FREE} free"
    rows = [
        [plain(node.name), *(_use(node, each) for each in resources), str(len(node.holds)), _state(node)]
        for node in nodes[: most or None]
    ]
    yield from _table(["NODE", *(plain(each.upper()) for each in resources), "HOLDS", "STATE"], rows)
    yield from _rest(len(nodes), most, "calmer nodes")

    holds = sorted(((h, n.name) for n in nodes for h in n.holds), key=lambda pair: -pair[0].age_seconds)
    rows = [
        [
            *map(plain, (hold.tenant, hold.pod or "-", node, hold.kind)),
            click.style(duration(hold.age_seconds) + " overdue", "red")
            if hold.overdue
            else duration(hold.age_seconds),
            _requests(hold.requests),
        ]
        for hold, node in holds[: most or None]
    ]
    if rows:
        yield ""
        yield from _table(["HELD FOR", "POD", "NODE", "KIND", "AGE", "REQUESTS"], rows)
        yield from _rest(len(holds), most, "younger holds")

    rows = [
        [
            plain(each.name),
            "(the host)" if each.is_host else plain(each.host_namespace or "(unknown)"),
            *map(str, (each.pods, each.holds, each.parked, each.unchecked_binds)),
            "-" if each.last_called_seconds is None else f"{duration(each.last_called_seconds)} ago",
            click.style(plain(each.trouble), "red") if each.trouble else click.style("ok", "green"),
        ]
        for each in status.tenants
    ]
    heads = ["TENANT", "NAMESPACE", "PODS", "HOLDS", "PARKED", "UNCHECKED", "LAST CALL", "HEALTH"]
    yield ""
    yield from _table(heads, rows) if rows else ["No tenants."]


def explanation_lines(found: Explanation, most: int) -> Iterator[str]:
    yield from _caveats(found.replica)
    yield plain(f"Pod {found.pod} " + (f"of tenant {found.tenant}" if found.tenant else "on the host"))
    yield click.style(plain(found.summary), bold=True)
    yield f"Size on the host: {_requests(found.requests)}"
    if found.scheduler_message:
        yield plain(f"Its scheduler says: {found.scheduler_message}")
    if found.quotas:
        rows = [
            [plain(q.quota), plain(q.resource), *(amount(q.resource, n) for n in (q.asks, q.used, q.hard))]
            for q in found.quotas
        ]
        yield ""
        yield from _table(["QUOTA", "RESOURCE", "ASKS", "USED AND HELD", "HARD"], rows)
    if not found.nodes:
        return
    nodes = sorted(found.nodes, key=lambda node: len(node.reasons))
    rows = []
    for node in nodes[: most or None]:
        texts = [_reason(each) for each in node.reasons] or [click.style("fits", "green")]
        rows += [[plain(node.name) if index == 0 else "", text] for index, text in enumerate(texts)]
    yield ""
    yield from _table(["NODE", "VERDICT"], rows)
    yield from _rest(len(nodes), most, "nodes")
    if 0 < most < len(nodes):
        yield ""
        counts = Counter(each.reason for node in nodes for each in node.reasons)
        yield from (plain(f"{count} {reason}") for reason, count in counts.most_common())


def checkup_lines(found: Checkup) -> Iterator[str]:
    rows = [
        [
            click.style(each.outcome, _COLOURS[each.outcome]),
            *map(plain, (each.topic, each.subject, each.message)),
        ]
        for each in found.checks
    ]
    return _table(["RESULT", "CHECK", "OF", "FINDING"], rows)


def bar(used: int, held: int, offered: int) -> str:
    """Anything used, held or free gets at least one cell, so a full bar means a full node."""
    parts = [used, held, max(0, offered - used - held)]
    total = sum(parts)
    if not total:
        return " " * _BAR_WIDTH
    cells = [max(1, round(_BAR_WIDTH * part / total)) if part else 0 for part in parts]
    cells[cells.index(max(cells))] += _BAR_WIDTH - sum(cells)
    colour = "red" if used + held > offered else "green"
    return click.style(_USED * cells[0], colour) + click.style(_HELD * cells[1], "yellow") + _FREE * cells[2]


def _caveats(replica: Replica) -> Iterator[str]:
    if replica.trouble:
        yield click.style(plain(f"These figures may be out of date: {replica.trouble}."), "red")
    if replica.is_standby:
        leader = f"the leader is at {replica.leader_address}" if replica.leader_address else "none leads now"
        text = f"A standby answered, which does not know of parked pods or binds under way; {leader}."
        yield click.style(plain(text), "yellow")


def _use(node: NodeReport, resource: str) -> str:
    used, held, offered = (each.get(resource, 0) for each in (node.used, node.held, node.allocatable))
    if not (used or held or offered):
        return "-"
    extra = f"+{amount(resource, held)}" if held else ""
    return f"{bar(used, held, offered)} {amount(resource, used)}{extra}/{amount(resource, offered)}"


def _state(node: NodeReport) -> str:
    if not node.present:
        return click.style("not on the host", "red")
    words, reboot = ["not ready"] * (not node.ready) + ["cordoned"] * node.cordoned, node.reboot
    if reboot.level != "clean":
        since = f" for {duration(time.time() - reboot.since)}" if reboot.since else ""
        due = f", due in {duration(reboot.due - time.time())}" if reboot.due else ""
        words.append(f"reboot {reboot.level}{since}{due}{', blocked' * reboot.blocked} ({reboot.source})")
    return click.style(plain(", ".join(words)), "yellow") if words else "ok"


def _urgency(node: NodeReport) -> tuple[bool, bool, float]:
    calm = node.ready and not node.cordoned and node.reboot.level == "clean"
    shares = [(node.used.get(r, 0) + node.held.get(r, 0)) / n for r, n in node.allocatable.items() if n]
    return calm, not node.holds, -max(shares, default=0)


def _requests(requests: dict[str, int]) -> str:
    named = [f"{name} {amount(name, units)}" for name, units in requests.items() if name != "pods"]
    return plain(", ".join(named)) or "no requests"


def _reason(reason: Reason) -> str:
    text, detail = re.sub(r"^node\(s\) (were )?", "", reason.reason), reason.detail
    if lack := reason.shortfall:
        free = max(0, lack.allocatable - lack.used - lack.held)
        figures = (
            amount(lack.resource, n) for n in (lack.asks, free, lack.allocatable, lack.used, lack.held)
        )
        detail = "asks {}, free {} ({} allocatable, {} used, {} held)".format(*figures)
    return plain(f"{text}: {detail}" if detail else text)


def _rest(count: int, most: int, what: str) -> Iterator[str]:
    if 0 < most < count:
        yield f"and {count - most} more {what}; --limit 0 shows all"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """One line for each row, as kubectl prints them, so that grep works and nothing is cut off."""
    lines = [[(cell, len(click.unstyle(cell))) for cell in row] for row in (heads, *rows)]
    widths = [max(width for _, width in column) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (room - width) for (cell, width), room in zip(line, widths, strict=True))
        yield "  ".join(cells).rstrip()
