"""Fills replayed clusters with nodes and pods, and keeps them changing."""

import asyncio
import itertools
import random
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import orjson

from bench import objects, servers
from bench.metrics import Scrape
from bench.replay import Replay, replay
from bench.run import BenchError, Run
from bench.servers import TENANT, Server

EVENTS_PER_SECOND = 200
# By name, as JSON.
Objects = dict[str, bytes]


def is_full(index: int) -> bool:
    return index % 5 == 0


def with_room(count: int) -> list[str]:
    return [objects.node_name(index) for index in range(count) if not is_full(index)]


def nodes(count: int) -> Objects:
    """Every other full node waits for a reboot, so avoidance is at work and filter still agrees with Go."""
    made = (objects.node(index, waits_for_reboot=is_full(index) and index % 2 == 0) for index in range(count))
    return {node["metadata"]["name"]: orjson.dumps(node) for node in made}


def pods(node_count: int, per_node: int) -> Objects:
    """Running pods of many sizes. They take all the cpu of one node in five, and up to 3/4 of the others'."""
    chance = random.Random(node_count)
    result: Objects = {}
    millicores = objects.NODE_CPUS * 1000
    for index, node in enumerate(objects.node_names(node_count)):
        cpus = [chance.randint(1, 20) * (millicores * 3 // 80 // per_node) for _ in range(per_node)]
        if is_full(index):
            cpus[0] += millicores - sum(cpus)
        for cpu in cpus:
            name = objects.pod_name(len(result))
            result[name] = objects.running_pod(name, node, f"{cpu}m", f"{chance.randint(1, 24) * 128}Mi")
    return result


@asynccontextmanager
async def cluster(run: Run, its_nodes: Objects, its_pods: Objects) -> AsyncIterator[Replay]:
    async with replay(run.directory) as api:
        api.nodes.objects, api.pods.objects = dict(its_nodes), dict(its_pods)
        yield api


def uncopied_pods(node_count: int) -> Objects:
    """A tenant's bound pods with no copy on the host, so that hostfit holds room for each."""
    held = {
        objects.pod_name(index, "held"): node for index, node in enumerate(with_room(node_count)[::8][:500])
    }
    return {name: orjson.dumps(objects.pod(name, on=node)) for name, node in held.items()}


@asynccontextmanager
async def served(
    run: Run, its_nodes: Objects, its_pods: Objects, originals: Objects | None = None
) -> AsyncIterator[tuple[Replay, Server]]:
    """A host, and hostfit with no shortlist serving one tenant of it that has holds, and also `originals`."""
    held = uncopied_pods(len(its_nodes))
    async with (
        cluster(run, its_nodes, its_pods) as host,
        cluster(run, its_nodes, held | (originals or {})) as tenant,
        servers.hostfit(run, host.kubeconfig, {TENANT: tenant.kubeconfig}, "--shortlist=0") as server,
    ):
        metrics = Scrape((await server.get("/metrics")).decode())
        if metrics.total("hostfit_holds") != len(held) or not metrics.total(
            "hostfit_nodes", reboot="waiting"
        ):
            raise BenchError("hostfit does not show the holds and the waiting nodes that it was given")
        yield host, server


@asynccontextmanager
async def churning(host: Replay, among: list[str]) -> AsyncIterator[None]:
    """Start and delete pods on the nodes `among`, so that each event changes a node's use."""
    alive: deque[str] = deque()

    async def churn() -> None:
        chance, start = random.Random(0), time.monotonic()
        for count in itertools.count():
            await asyncio.sleep(start + count / EVENTS_PER_SECOND - time.monotonic())
            if len(alive) > 20:
                host.pods.delete(alive.popleft())
            else:
                alive.append(name := objects.pod_name(host.pods.version, "job"))
                host.pods.put(name, objects.running_pod(name, chance.choice(among), "1"))

    task = asyncio.create_task(churn())
    try:
        yield
    finally:
        task.cancel()
        for name in alive:
            host.pods.delete(name)
