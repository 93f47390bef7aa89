"""Cold start on a host of Kubernetes' largest supported size, and a relist of it."""

import time
from collections.abc import AsyncIterator

from bench import hosts, objects
from bench.replay import Replay
from bench.report import Row, typical
from bench.run import BenchError, Run
from bench.wrk import longest_wait

PODS_PER_NODE = 30
# Pods that are replaced while the watch is down, so that the relist has changes to apply.
MISSED = 400


async def _relist(host: Replay) -> None:
    host.nodes.expire()
    host.pods.expire()
    await host.nodes.watched()
    await host.pods.watched()


async def measure(run: Run) -> AsyncIterator[Row]:
    count = run.size(5_000, 500)
    nodes, pods = hosts.nodes(count), hosts.pods(count, PODS_PER_NODE)
    names, roomy = list(nodes), hosts.with_room(count)
    cpu, wall, peak, stall, relist_peak = [], [], [], [], []
    for _ in run.rounds:
        start = time.perf_counter()
        async with hosts.served(run, nodes, pods) as (host, server):
            wall.append(time.perf_counter() - start)
            cpu.append(server.cpu_seconds())
            peak.append(server.megabytes(peak=True))
            if set(await server.passing(objects.pod("check"), names)) != set(roomy):
                raise BenchError("hostfit was ready before it knew every pod")

            await host.pods.watched()
            for old, node in zip(list(pods)[:MISSED], roomy, strict=False):
                host.pods.record(old, pods[old], deleted=True)
                host.pods.record(f"{old}-next", objects.running_pod(f"{old}-next", node))
            stall.append(await longest_wait(run, f"{server.origin}/healthz", during=_relist(host)))
            relist_peak.append(server.megabytes(peak=True))
            # The first node was full, and has lost its pods.
            if host.pods.lists != 2 or not await server.passing(objects.pod("check"), names[:1]):
                raise BenchError("hostfit did not list again, or missed the changes")

    size = f"{count:,} nodes and {len(pods):,} pods"
    listed = f"replayed; {sum(map(len, [*nodes.values(), *pods.values()])) / 1e6:,.0f} MB of JSON"
    yield Row(
        f"Cold start, {size}: CPU", cpu, "s", at_most=10, detail=f"{listed}; ready in {typical(wall)} s"
    )
    yield Row(f"Cold start, {size}: peak memory", peak, "MB", at_most=300, detail="replayed")
    yield Row(
        "Relist of that size: longest stall", stall, "ms", at_most=20, detail="replayed", worst_counts=True
    )
    yield Row("Relist of that size: peak memory", relist_peak, "MB", detail="replayed")
    async for row in _with_twins(run, nodes, pods):
        yield row


async def _with_twins(run: Run, nodes: hosts.Objects, pods: hosts.Objects) -> AsyncIterator[Row]:
    """The same host, where a third of the pods are copies of the tenant's."""
    originals, copies = {}, {}
    for name in list(pods)[::3]:
        uid = objects.uid_of(f"original {name}")
        originals[name] = pods[name].replace(objects.uid_of(name).encode(), uid.encode())
        copies[name] = objects.twin_of(pods[name], uid)
    measure = f"Cold start with {len(originals):,} of those pods in the tenant too"
    async with hosts.served(run, nodes, pods | copies, originals) as (_, server):
        yield Row(f"{measure}: CPU", [server.cpu_seconds()], "s", detail="replayed; one round")
        yield Row(
            f"{measure}: peak memory", [server.megabytes(peak=True)], "MB", detail="replayed; one round"
        )
