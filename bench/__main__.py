"""Runs the sections and prints their table."""

import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from pkgutil import resolve_name

import click
import uvloop
from rich.console import Console

from bench import plot, report
from bench.report import Row
from bench.run import HERE, BenchError, Run, pinned

# Each is an async generator that takes a Run and yields Rows.
SECTIONS = {
    "rates": "bench.rates:steady",
    "new-shapes": "bench.rates:new_shapes",
    "scheduler": "bench.scheduler:measure",
    "race": "bench.race:measure",
    "wake": "bench.wake:measure",
    "watch": "bench.events:throughput",
    "event-delay": "bench.events:under_load",
    "host-change": "bench.host_change:measure",
    "cold-start": "bench.large_host:measure",
    "tenants": "bench.many_tenants:measure",
    "command-line": "bench.command_line:measure",
    "wide": "bench.wide:measure",
    "rebalance": "bench.rebalance:measure",
}
PAGE = HERE.parent / "docs" / "performance.md"
PLOT = PAGE.with_suffix(".svg")


def _machine(run: Run) -> str:
    models = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    go = subprocess.check_output([run.go, "env", "GOVERSION"], text=True).strip()
    processor = f"{len(run.cores)} cores of {models[0] if models else platform.machine()}"
    return f"{processor}, {memory:.0f} GiB, Linux, Python {platform.python_version()}, {go}."


def _ticks() -> tuple[int, int]:
    """The cores' time so far that a hypervisor gave to others, and all of it."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[-1], sum(ticks)


async def _collect(name: str, run: Run) -> list[Row]:
    with pinned(run.load_core):
        return [row async for row in resolve_name(SECTIONS[name])(run)]


def _write_docs(run: Run, results: dict[str, list[Row]], stolen: dict[str, float]) -> None:
    page = report.with_block(PAGE.read_text(), "machine", _machine(run))
    for name, rows in results.items():
        page = report.with_block(page, name, f"{report.markdown(rows)}\n\nStolen time: {stolen[name]:.0%}.")
    if "rates" in results:
        plot.draw(run.curves, PLOT)
        page = report.with_block(page, "plot", f"![Requests a second against node count]({PLOT.name})")
    PAGE.write_text(page)


@click.command(epilog=f"Sections: {', '.join(SECTIONS)}.")
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)), metavar="[SECTION]...")
@click.option("--quick", is_flag=True, help="One small round each: tries the harness, proves nothing.")
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@click.option("--docs", is_flag=True, help="Write the figures and the plot into docs/performance.md.")
def main(sections: tuple[str, ...], quick: bool, markdown: bool, docs: bool) -> None:
    """Measure hostfit against its targets. With no SECTION, run them all."""
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        raise click.ClickException("the benchmarks need Linux and two cores: for the server and the load")
    if quick and docs:
        raise click.UsageError("quick figures are not fit for the docs: leave out --quick or --docs")
    # 200 tenants need more sockets than the usual soft limit allows.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    progress, chosen = Console(stderr=True), list(dict.fromkeys(sections or SECTIONS))
    results: dict[str, list[Row]] = {}
    stolen: dict[str, float] = {}
    with tempfile.TemporaryDirectory(prefix="hostfit-bench-") as directory:
        run = Run(quick, Path(directory))
        progress.print(_machine(run), highlight=False)
        for name in chosen:
            progress.print(f"{name}: ", end="")
            start, before = time.monotonic(), _ticks()
            try:
                results[name] = uvloop.run(_collect(name, run))
                taken, total = (now - then for now, then in zip(_ticks(), before, strict=True))
                stolen[name] = taken / max(total, 1)
                progress.print(
                    f"{time.monotonic() - start:.0f} s, {stolen[name]:.0%} stolen", highlight=False
                )
            except BenchError as error:
                progress.print(f"failed: {error}", style="red", markup=False)
            except Exception:  # The other sections' figures took minutes, and are still good.
                traceback.print_exc()
        if docs:
            _write_docs(run, results, stolen)

    if markdown:
        print(report.markdown(row for rows in results.values() for row in rows))
    else:
        Console(width=None if sys.stdout.isatty() else 200).print(report.table(results.values()))
    if failed := [name for name in chosen if name not in results]:
        raise click.ClickException(f"no figures for {', '.join(failed)}")


if __name__ == "__main__":
    main()
