"""What every section is given: its size, a scratch directory, the cores and the programs."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from hostfit.sandbox import tools

HERE = Path(__file__).parent
T = TypeVar("T")


class BenchError(Exception):
    """A measurement cannot be taken, or would not be valid."""


@contextmanager
def pinned(*cores: int) -> Iterator[None]:
    """Keep this thread on `cores`. A process started meanwhile stays on them for good."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@dataclass
class Run:
    quick: bool
    directory: Path
    cores: list[int] = field(default_factory=lambda: sorted(os.sched_getaffinity(0)))
    # Requests a second for the plot, by verb, server and node count.
    curves: dict[str, dict[str, dict[int, list[float]]]] = field(default_factory=dict)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @property
    def rounds(self) -> range:
        return range(self.size(3, 1))

    @property
    def server_core(self) -> int:
        return self.cores[-1]

    @property
    def load_core(self) -> int:
        return self.cores[0]

    @cached_property
    def wrk(self) -> Path:
        return Path(shutil.which("wrk") or tools.program("wrk", "wrk"))

    @cached_property
    def go(self) -> Path:
        return tools.program("go-nocgo", "go")

    @cached_property
    def baseline(self) -> Path:
        program = self.directory / "baseline"
        command: list[str | Path] = [self.go, "build", "-buildvcs=false", "-o", program]
        subprocess.run(command, cwd=HERE / "baseline", env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        return program
