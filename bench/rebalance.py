"""How soon the rebalancer acts, what one node's change costs it, and what filter notices of that.

Run it as `python -m bench rebalance`.
"""

import asyncio
import itertools
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path

import orjson

from bench import hosts, objects, servers
from bench.replay import Replay
from bench.report import Row, number, percentile, ratios, typical
from bench.run import Run, pinned
from bench.servers import TENANT, Server
from hostfit.sandbox import Sandbox, node, pod, replica_set, taint

POLICY = """\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: bench
    plugins: {deschedule: {enabled: [RemovePodsViolatingNodeTaints]}}
"""
# The pods on each of the nodes that change. Every other node has two.
CROWDS = (10, 30, 100)
TAINTS, CHANGES = 10, 3
_serial = itertools.count()


def first_eviction(policy: Path) -> Row:
    delays = []
    with Sandbox([TENANT]) as sandbox:
        tenant = sandbox.tenants[TENANT]
        sandbox.add_nodes([node("spare"), *(node(f"n{index}") for index in range(TAINTS))])
        for index in range(TAINTS):
            owner = tenant.create(replica_set(f"app{index}", 2))["metadata"]
            reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
            for replica in range(2):
                item = pod(f"app{index}-{replica}", node=f"n{index}")
                item["metadata"]["ownerReferences"] = [
                    reference | {key: owner[key] for key in ("name", "uid")}
                ]
                tenant.create(item)
        sandbox.settle()
        sandbox.serve("--rebalance-policy", policy, tenants=[tenant])
        for index in range(TAINTS):
            time.sleep(0.3)
            with tenant.watch("pods", fieldSelector=f"spec.nodeName=n{index}") as watch:
                start = time.perf_counter()
                sandbox.host.patch("nodes", f"n{index}", {"spec": {"taints": [taint("retired")]}})
                next(each for _, each in watch if "deletionTimestamp" in each["metadata"])
                delays.append((time.perf_counter() - start) * 1000)
    return Row(
        "New taint to first eviction",
        delays,
        "ms",
        at_most=1000,
        detail="real API servers",
        worst_counts=True,
    )


def crowded_pods(node_count: int) -> hosts.Objects:
    """Pods whose other nodes are all too full for them, so that each costs a whole search and none moves."""
    places = [index for index, crowd in enumerate(CROWDS) for _ in range(crowd)]
    pods = {f"crowd-{count}": (index, "250m") for count, index in enumerate(places)}
    for index in range(len(CROWDS), node_count):
        pods |= {f"filler-{index}-{half}": (index, str(objects.NODE_CPUS // 2)) for half in range(2)}
    return {name: objects.running_pod(name, objects.node_name(at), cpu) for name, (at, cpu) in pods.items()}


def retaint(api: Replay, index: int) -> None:
    changed = objects.node(index, taints=[taint("retired", value=str(next(_serial)))])
    api.nodes.put(objects.node_name(index), orjson.dumps(changed))


async def has_declined_all(server: Server) -> bool:
    found = re.search(rb'moves_declined_total{reason="NoRoom"} (\S+)', await server.get("/metrics"))
    return bool(found and float(found[1]) == sum(CROWDS))


async def cost_of_change(api: Replay, server: Server, index: int) -> float:
    before = server.cpu_seconds()
    retaint(api, index)
    await asyncio.sleep(0.2 + CROWDS[index] / 400)
    return (server.cpu_seconds() - before) * 1000


async def filter_times(api: Replay, server: Server, body: bytes) -> list[float]:
    """Filter calls, while a node with 30 pods changes twice a second."""
    server.process.thaw()
    await asyncio.sleep(0.3)
    times = []
    for _ in range(3):
        retaint(api, 1)
        ends = time.perf_counter() + 0.5
        while (start := time.perf_counter()) < ends:
            reply = await server.post("filter", body)
            times.append((time.perf_counter() - start) * 1000)
        servers.checked("filter", reply)
    server.process.freeze()
    return times


async def compare_filter(run: Run, api: Replay, on: Server, node_count: int) -> AsyncIterator[Row]:
    body = orjson.dumps({"Pod": objects.pod("probe", "0"), "NodeNames": objects.node_names(node_count)})
    async with (
        hosts.cluster(run, api.nodes.objects, api.pods.objects) as twin,
        servers.hostfit(run, twin.kubeconfig, {TENANT: twin.kubeconfig}) as off,
    ):
        sides = ((api, on), (twin, off))
        for _, server in sides:
            server.process.freeze()
        rounds = [[await filter_times(*side, body) for side in sides] for _ in run.rounds]
        for _, server in sides:
            server.process.thaw()
    for label, share in (("median", 0.5), ("p99", 0.99)):
        with_it, without = ([percentile(each[side], share) for each in rounds] for side in (0, 1))
        detail = f"{typical(with_it)} ms on, {typical(without)} ms off"
        yield Row(
            f"Filter's {label}, rebalancer on against off", ratios(with_it, without), "x", detail=detail
        )


async def at_scale(run: Run, policy: Path, node_count: int) -> AsyncIterator[Row]:
    async with hosts.cluster(run, hosts.nodes(node_count), crowded_pods(node_count)) as api:
        owner = replica_set("checkout", len(api.pods.objects))
        owner["metadata"]["uid"] = objects.uid_of("checkout")
        api.collections["replicasets"].objects["checkout"] = orjson.dumps(owner)
        for index in range(len(CROWDS)):
            retaint(api, index)
        flag = f"--rebalance-policy={policy}"
        async with servers.hostfit(run, api.kubeconfig, {TENANT: api.kubeconfig}, flag) as server:
            await servers.until(lambda: has_declined_all(server), "the first pass", pause=0.2)
            # Each pod's Event is written once, and is no part of a later change.
            while len(api.collections["events"].objects) < sum(CROWDS):
                await asyncio.sleep(0.1)
            for index, crowd in enumerate(CROWDS):
                costs = [await cost_of_change(api, server, index) for _ in range(CHANGES)]
                detail = f"{number(percentile(costs, 0.5) / crowd)} ms a pod"
                yield Row(
                    f"CPU for a taint on {crowd} pods, {node_count:,} nodes", costs, "ms", detail=detail
                )
            if node_count == 5000:
                async for row in compare_filter(run, api, server, node_count):
                    yield row


async def measure(run: Run) -> AsyncIterator[Row]:
    policy = run.directory / "policy.yaml"
    policy.write_text(POLICY)
    with pinned(*run.cores):
        yield first_eviction(policy)
    for node_count in run.size((500, 5000), (500,)):
        async for row in at_scale(run, policy, node_count):
            yield row
