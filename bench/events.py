"""How fast watch events are applied, and how soon one shows in an answer."""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import closing

import orjson

from bench import hosts, objects
from bench.probe import Probe
from bench.replay import Collection
from bench.report import Row, percentile, ratios, typical
from bench.run import BenchError, Run, pinned
from bench.servers import Server, checked, until
from bench.wrk import CONNECTIONS, Load

NODES = 1_000
_PROBE = orjson.dumps(objects.pod("probe"))


def _filler(node: str) -> bytes:
    return objects.running_pod("filler", node, str(objects.NODE_CPUS))


def _question(node: str) -> bytes:
    return b'{"Pod":%s,"NodeNames":["%s"]}' % (_PROBE, node.encode())


async def answer_becomes(server: Server, node: str, *, fits: bool, pause: float = 0) -> None:
    async def changed() -> bool:
        reply = orjson.loads(await server.post("filter", _question(node)))
        return not reply.get("Error") and bool(reply.get("NodeNames")) == fits

    await until(changed, f"the answer on {node} to change", pause)


def _lifetimes(pods: Collection, count: int) -> list[bytes]:
    """The events of `count` pods that are each created, start and are deleted."""
    events, nodes = [], hosts.with_room(NODES)
    for index in range(count):
        name, node = objects.pod_name(pods.version, "job"), nodes[index % len(nodes)]
        pod = objects.pod(name, f"{100 + index % 20 * 50}m", on=node)
        running = orjson.dumps(objects.started(pod))
        events.append(pods.record(name, orjson.dumps(pod)))
        events += [pods.record(name, running), pods.record(name, running, deleted=True)]
    return events


async def throughput(run: Run) -> AsyncIterator[Row]:
    ours, theirs, last = [], [], objects.node_name(1)
    async with hosts.served(run, hosts.nodes(NODES), hosts.pods(NODES, 4)) as (host, server):
        for _ in run.rounds:
            await host.pods.watched()
            version = host.pods.version
            events = _lifetimes(host.pods, run.size(2_000, 500))
            events.append(host.pods.record("filler", _filler(last)))
            start = server.cpu_seconds()
            host.pods.send(events)
            await answer_becomes(server, last, fits=False, pause=0.05)
            ours.append(len(events) / (server.cpu_seconds() - start))
            host.pods.delete("filler")
            await answer_becomes(server, last, fits=True)

            command = [sys.executable, "-m", "bench.official_watch", str(host.kubeconfig), str(version)]
            with pinned(run.server_core):
                process = subprocess.Popen([*command, str(len(events))], stdout=subprocess.PIPE)
            try:
                output, _ = await asyncio.to_thread(process.communicate, timeout=120)
            finally:
                process.kill()
            theirs.append(len(events) / float(output))
    detail = f"replayed; hostfit {typical(ours)}, Watch {typical(theirs)} per second of CPU"
    yield Row("Watch events applied", ratios(ours, theirs), "x Watch", at_least=8, detail=detail)


async def _delay_of_a_change(pods: Collection, probe: Probe, filler: bytes) -> float:
    """Fill the probed node or free it, and give the milliseconds until an answer shows that."""
    freeing = "filler" in pods.objects
    event = pods.record("filler", filler, deleted=freeing)
    start = time.time()
    pods.send([event])
    while time.time() < start + 10:
        await asyncio.sleep(0)  # The replay writes the event in this turn.
        reply, arrived = probe.ask()
        if bool(checked("filter", reply)["NodeNames"]) == freeing:
            return (arrived - start) * 1000
    raise BenchError("an event never changed the answer")


async def under_load(run: Run) -> AsyncIterator[Row]:
    for count in (1_000, 5_000):
        node, *others = hosts.with_room(count)
        load, filler = Load(run, objects.node_names(count)), _filler(node)
        p99, every = [], []
        async with hosts.served(run, hosts.nodes(count), hosts.pods(count, 4)) as (host, server):
            with closing(Probe(server.url("filter"), _question(node))) as probe:
                for _ in run.rounds:
                    delays = []
                    async with hosts.churning(host, others):
                        loading = asyncio.create_task(load.against(server, "filter", seconds=4))
                        await asyncio.sleep(0.5)  # wrk is still starting.
                        while not loading.done():
                            await asyncio.sleep(0.002)
                            delays.append(await _delay_of_a_change(host.pods, probe, filler))
                        await loading
                    p99.append(percentile(delays, 0.99))
                    every += delays
        detail = f"replayed; median {typical(every)} ms; {CONNECTIONS} connections saturate filter"
        yield Row(f"Event to changed answer, {count:,} nodes: p99", p99, "ms", at_most=5, detail=detail)
