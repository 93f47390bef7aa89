"""Requests a second and p99 latency of filter and prioritize, beside the Go baseline's."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from bench import hosts, objects, servers
from bench.replay import Replay
from bench.report import Row, ratios, typical
from bench.run import BenchError, Run
from bench.servers import Server
from bench.wrk import Load, Throughput

VERBS = ("filter", "prioritize")
# Times the Go baseline's rate, by node count and in the order of VERBS.
TARGETS = {100: (1.3, 1.3), 1_000: (3, 2.5), 5_000: (3, 2.5), 50_000: (None, None)}

Contenders = dict[str, tuple[Replay, Server]]


@asynccontextmanager
async def _contenders(run: Run, count: int) -> AsyncIterator[Contenders]:
    nodes, pods = hosts.nodes(count), hosts.pods(count, 1 if count > 5_000 else 4)
    # Each has its own copy of the host, so that the resting one spends nothing on events.
    async with (
        hosts.served(run, nodes, pods) as ours,
        hosts.cluster(run, nodes, pods) as host,
        servers.baseline(run, host.kubeconfig) as go,
    ):
        names = random.sample(objects.node_names(count), count)
        for cpu in ("100m", "550m", "2"):
            pod = objects.pod(f"check-{cpu}", cpu)
            mine, theirs = set(await ours[1].passing(pod, names)), set(await go.passing(pod, names))
            if not mine == theirs == set(hosts.with_room(count)):
                raise BenchError(f"the two filters disagree on {count} nodes for a pod of {cpu} cpu")
            for server in (ours[1], go):
                scores = await server.ask("prioritize", {"Pod": pod, "NodeNames": names})
                if not mine <= {entry["Host"] for entry in scores}:
                    raise BenchError(f"prioritize leaves out some of {count} nodes that have room")
        yield {"hostfit": ours, "Go": (host, go)}


async def _alternate(
    run: Run, contenders: Contenders, load: Load, verb: str, churn_on: list[str] | None = None
) -> dict[str, list[Throughput]]:
    results: dict[str, list[Throughput]] = {name: [] for name in contenders}
    for turn in range(run.size(9, 1)):
        for name in sorted(contenders, reverse=turn % 2 == 1):
            host, server = contenders[name]
            async with hosts.churning(host, churn_on) if churn_on else nullcontext():
                results[name].append(await load.against(server, verb, seconds=1))
    return results


def _rows(measure: str, results: dict[str, list[Throughput]], target: float | None) -> list[Row]:
    ours, theirs = ([each.per_second for each in results[name]] for name in ("hostfit", "Go"))
    detail = f"hostfit {typical(ours)}/s, Go {typical(theirs)}/s"
    rate = Row(f"{measure}: rate", ratios(ours, theirs), "x Go", at_least=target, detail=detail)
    ours, theirs = ([each.p99_ms for each in results[name]] for name in ("hostfit", "Go"))
    detail = f"hostfit {typical(ours)} ms, Go {typical(theirs)} ms"
    limit = 1 if target else None
    return [rate, Row(f"{measure}: p99", ratios(ours, theirs), "x Go", at_most=limit, detail=detail)]


async def steady(run: Run) -> AsyncIterator[Row]:
    for count, targets in TARGETS.items():
        if run.quick and count > 5_000:
            continue
        load = Load(run, objects.node_names(count))
        async with _contenders(run, count) as contenders:
            for verb, target in zip(VERBS, targets, strict=True):
                results = await _alternate(run, contenders, load, verb)
                for name, rounds in results.items():
                    curve = run.curves.setdefault(verb, {}).setdefault(name, {})
                    curve[count] = [each.per_second for each in rounds]
                for row in _rows(f"{verb}, {count:,} nodes", results, target):
                    yield row


async def new_shapes(run: Run) -> AsyncIterator[Row]:
    for count in (1_000, 5_000):
        load = Load(run, objects.node_names(count), shapes=0)
        async with _contenders(run, count) as contenders:
            for verb in VERBS:
                results = await _alternate(run, contenders, load, verb, churn_on=hosts.with_room(count))
                for row in _rows(f"{verb}, {count:,} nodes, new shapes and events", results, 2):
                    yield row
