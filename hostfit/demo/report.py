"""The demo's text, pictures and table."""

from collections.abc import Iterable

from rich import box
from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from hostfit.demo.case import HOST, Case, Fill, Outcome

LABELS = {False: "without hostfit", True: "with hostfit"}
MARKS = {HOST: ("#", "yellow"), "a": ("a", "cyan"), "b": ("b", "magenta")}
FREE = (".", "dim")
REFUSED = ("x", "bold red")


def introduction(kubernetes: str) -> RenderableType:
    parts = Table.grid(padding=(0, 2))
    parts.add_column(style="bold")
    parts.add_row(
        "Real", f"hostfit, etcd, and the API servers, schedulers and controllers of Kubernetes {kubernetes}."
    )
    parts.add_row(
        "Stand-ins",
        "vcluster, which copies nodes to a tenant and bound pods to the host; the kubelet, which admits "
        "or refuses each pod; and kured. No container runs.",
    )
    marks = [(MARKS[HOST], "host"), (MARKS["a"], "tenant a"), (MARKS["b"], "tenant b"), (FREE, "free")]
    legend = Text("One mark per cpu: ")
    for mark, meaning in marks:
        legend += Text.assemble(mark, f" {meaning}, ")
    parts.add_row("Pictures", legend + Text.assemble(REFUSED, " refused."))
    return parts


def heading(number: int, case: Case) -> RenderableType:
    return Group("", Rule(Text(f"{number}. {case.title}", "bold"), align="left"), Text(case.story), "")


def comparison(plain: Outcome, helped: Outcome) -> RenderableType:
    table = Table("", *LABELS.values(), box=None, padding=(0, 2))
    for before, after in zip(plain.fills, helped.fills, strict=True):
        table.add_row(before.node, _bar(before), _bar(after))
    if plain.note or helped.note:
        table.add_row("", Text(plain.note), Text(helped.note))
    return table


def summary(results: Iterable[tuple[Case, Outcome, Outcome]]) -> RenderableType:
    table = Table("case", "run", box=box.SIMPLE_HEAD)
    for column in ("bound", "refused", "Pending"):
        table.add_column(column, justify="right")
    for case, *outcomes in results:
        for title, label, outcome in zip((case.title, ""), LABELS.values(), outcomes, strict=True):
            refused = Text(str(outcome.refused), "bold red" if outcome.refused else "green")
            table.add_row(title, label, str(outcome.bound), refused, str(outcome.pending))
    meaning = (
        "A refused pod was bound, and then failed for good by the kubelet. A Pending pod waits for room."
    )
    return Group("", Rule(Text("What happened", "bold"), align="left"), table, meaning)


def _bar(fill: Fill) -> Text:
    def cells(mark: tuple[str, str], millicores: int) -> Text:
        return Text(mark[0] * round(millicores / 1000), mark[1])

    used = [cells(mark, fill.used[owner]) for owner, mark in MARKS.items()]
    free = cells(FREE, fill.capacity - fill.used.total())
    return Text.assemble("[", *used, free, "] ", cells(REFUSED, fill.refused))
