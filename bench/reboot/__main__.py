"""Runs the four arms, prints their table and, if asked, writes it and the plot into the docs."""

import os
import platform
from collections.abc import Callable
from pathlib import Path

import click
from matplotlib import rc_context
from matplotlib.figure import Figure

from bench import report
from bench.reboot.history import Result
from bench.reboot.rollout import ARMS, play
from bench.run import HERE, BenchError
from hostfit.sandbox import Sandbox, SandboxError, tools

PAGE = HERE.parent / "docs" / "kured.md"
PLOT = PAGE.with_suffix(".svg")
_COLOURS = ("#999999", "#d55e00", "#e69f00", "#0072b2")
_REPEATS, _MISPLACED = "Repeat evictions", "Pods placed on a waiting node while a clean one had room"
FIGURES: dict[str, Callable[[Result], float]] = {
    "Evictions per pod": lambda result: result.evictions / result.pods,
    _REPEATS: lambda result: result.repeats,
    "Repeat evictions of a pod that a clean node had room for": lambda result: result.avoidable_repeats,
    _MISPLACED: lambda result: result.misplaced,
    "Seconds until every node has rebooted": lambda result: result.rebooted_at[-1],
}


def _markdown(results: dict[str, Result]) -> str:
    rows = [["", *results], ["---", *("---:" for _ in results)]]
    rows += [
        [name, *(report.number(read(each)) for each in results.values())] for name, read in FIGURES.items()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _draw(results: dict[str, Result], path: Path) -> None:
    figure = Figure(figsize=(10, 3), layout="constrained")
    repeats, misplaced, progress = figure.subplots(1, 3)
    bars = ((repeats, _REPEATS, _REPEATS), (misplaced, _MISPLACED, "On a waiting node, with clean room"))
    for panel, name, title in bars:
        panel.bar_label(
            panel.barh(list(results), list(map(FIGURES[name], results.values())), color=_COLOURS), padding=3
        )
        panel.set(title=title, xlabel="evictions" if panel is repeats else "pods", xmargin=0.12)
        panel.invert_yaxis()
    misplaced.tick_params(labelleft=False)
    for (name, result), colour in zip(results.items(), _COLOURS, strict=True):
        times = [0, *result.rebooted_at]
        progress.step(times, range(len(times)), where="post", color=colour, label=name)
    progress.set(title="Nodes rebooted", xlabel="seconds")
    progress.locator_params(axis="y", integer=True)
    progress.legend(frameon=False)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "hostfit"}):
        figure.savefig(path, metadata={"Date": None})


@click.command()
@click.option("--quick", is_flag=True, help="6 nodes in place of 20: tries the harness, proves nothing.")
@click.option("--docs", is_flag=True, help="Write the figures and the plot into docs/kured.md.")
def main(quick: bool, docs: bool) -> None:
    """Reboot every node in turn under a steady workload, in four ways."""
    if quick and docs:
        raise click.UsageError("quick figures are not fit for the docs: leave out --quick or --docs")
    results = {}
    try:
        with Sandbox() as sandbox:
            for arm in ARMS:
                click.echo(f"{arm.name}: ", nl=False, err=True)
                results[arm.name] = result = play(sandbox, arm, 6 if quick else 20)
                click.echo(f"{result.rebooted_at[-1]:.0f} s", err=True)
                sandbox.reset()
    except (BenchError, SandboxError, TimeoutError) as error:
        raise click.ClickException(str(error)) from None
    machine = f"{os.cpu_count()} {platform.machine()} cores, Kubernetes {tools.kubernetes_version()}"
    text = f"{_markdown(results)}\n\nOne run on {machine}."
    click.echo(text)
    if docs:
        _draw(results, PLOT)
        picture = f"![Repeat evictions, misplaced pods and progress in each arm]({PLOT.name})"
        PAGE.write_text(report.with_block(PAGE.read_text(), "reboot", f"{text}\n\n{picture}"))


if __name__ == "__main__":
    main()
