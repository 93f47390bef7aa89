"""The plot of request rates against node count."""

from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

_COLOURS = {"hostfit": "#0072b2", "Go": "#d55e00"}


def draw(curves: dict[str, dict[str, dict[int, list[float]]]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for panel, (verb, by_server) in zip(panels, curves.items(), strict=True):
        panel.set(title=verb, xlabel="nodes in the request", xscale="log", yscale="log")
        for name, rates in by_server.items():
            counts, rounds = list(rates), list(rates.values())
            panel.plot(counts, list(map(median, rounds)), marker="o", color=_COLOURS[name], label=name)
            panel.vlines(counts, list(map(min, rounds)), list(map(max, rounds)), color=_COLOURS[name])
            panel.set_xticks(counts, [f"{count:,}" for count in counts])
        panel.yaxis.set_major_formatter("{x:,.0f}")
        panel.grid(alpha=0.3)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("requests a second, one core")
    panels[0].legend(frameon=False)
    # Text stays text and ids are stable, which keeps the file small and its diffs readable.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hostfit"}):
        figure.savefig(path, metadata={"Date": None})
