"""The time from a write to a real API server until filter's answer shows it."""

import asyncio
import time
from collections.abc import AsyncIterator

from bench import objects, servers
from bench.events import answer_becomes
from bench.report import Row, number, percentile, typical
from bench.run import Run, pinned
from hostfit.sandbox import Sandbox

NODES = 100


async def measure(run: Run) -> AsyncIterator[Row]:
    delays, writes = [], []
    with pinned(*run.cores), Sandbox(stand_ins=False) as sandbox:
        host = sandbox.host
        host.create_all(objects.for_creation("Node", objects.node(index)) for index in range(NODES))
        async with servers.hostfit(run, host.kubeconfig, {}, pin=False) as server:
            for index, name in enumerate(objects.node_names(NODES)):
                pod = objects.for_creation(
                    "Pod", objects.pod(f"filler-{index}", str(objects.NODE_CPUS), on=name)
                )
                await asyncio.sleep(0.01)
                start = time.perf_counter()
                host.create(pod)
                writes.append((time.perf_counter() - start) * 1000)
                await answer_becomes(server, name, fits=False)
                delays.append((time.perf_counter() - start) * 1000)
    detail = f"p95 {number(percentile(delays, 0.95))} ms; the write itself takes {typical(writes)} ms"
    yield Row("Host change to changed answer", delays, "ms", detail=detail)
