"""How long the commands that contact nothing take, from start to exit."""

import subprocess
import time
from collections.abc import AsyncIterator

from bench.report import Row
from bench.run import Run
from bench.servers import TENANT
from hostfit.sandbox.runner import COMMAND


async def measure(run: Run) -> AsyncIterator[Row]:
    for arguments in (["--help"], ["scheduler-config", "--url=http://127.0.0.1:8888", f"--tenant={TENANT}"]):
        times = []
        for _ in range(run.size(11, 3)):
            start = time.perf_counter()
            subprocess.run([*COMMAND, *arguments], stdout=subprocess.DEVNULL, check=True)
            times.append((time.perf_counter() - start) * 1000)
        yield Row(f"hostfit {arguments[0]}", times, "ms", at_most=200)
