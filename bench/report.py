"""Rows of results, and their forms on a terminal and in the docs."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from rich.table import Table
from rich.text import Text

HEADINGS = ("Measure", "Median", "Range", "Target", "Met", "Detail")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[min(len(samples) - 1, int(share * len(samples)))]


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Round by round, so that drift in the machine's speed cancels."""
    return [mine / other for mine, other in zip(ours, theirs, strict=True)]


def typical(samples: Sequence[float]) -> str:
    return number(median(samples))


@dataclass(frozen=True)
class Row:
    """One measure, with a sample per round. Its median is held against the target, or its worst."""

    measure: str
    samples: Sequence[float]
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""
    # For a target that no single sample may pass.
    worst_counts: bool = False

    def cells(self) -> tuple[str, ...]:
        middle = median(self.samples)
        unit = self.unit if self.unit.startswith(("x", "%")) else f" {self.unit}"
        target = met = ""
        if self.at_least is not None:
            target, met = f"≥ {number(self.at_least)}{unit}", "yes" if middle >= self.at_least else "no"
        elif self.at_most is not None:
            judged, note = (max(self.samples), ", each") if self.worst_counts else (middle, "")
            target, met = f"≤ {number(self.at_most)}{unit}{note}", "yes" if judged <= self.at_most else "no"
        spread = (
            f"{number(min(self.samples))} to {number(max(self.samples))}" if len(self.samples) > 1 else ""
        )
        return self.measure, f"{number(middle)}{unit}".strip(), spread, target, met, self.detail


def table(sections: Iterable[Sequence[Row]]) -> Table:
    result = Table(*HEADINGS)
    for rows in sections:
        for row in rows:
            *figures, met, detail = row.cells()
            result.add_row(*figures, Text(met, "green" if met == "yes" else "bold red"), detail)
        result.add_section()
    return result


def markdown(rows: Iterable[Row]) -> str:
    lines = [HEADINGS, ("---",) * len(HEADINGS), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def with_block(page: str, name: str, text: str) -> str:
    """The page with `text` between the comments `name` and `/name`, which are appended if it has none."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    block = f"{opening}\n{text}\n{closing}"
    updated, found = re.subn(f"{opening}.*?{closing}", lambda _: block, page, flags=re.DOTALL)
    return updated if found else f"{page}\n{block}\n"
