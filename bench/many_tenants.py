"""What 200 connected tenants cost in memory, and whether they slow one another."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from bench import hosts, objects, servers
from bench.report import Row, ratios, typical
from bench.run import Run
from bench.wrk import Load

TENANTS = 200
NODES_EACH = 100
HOST_NODES = 1_000


async def measure(run: Run) -> AsyncIterator[Row]:
    nodes = hosts.nodes(HOST_NODES)
    names = list(nodes)
    load = Load(run, names[:NODES_EACH])
    memory: dict[int, list[float]] = {1: [], TENANTS: []}
    rates: dict[int, list[float]] = {1: [], TENANTS: []}
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(hosts.cluster(run, nodes, hosts.pods(HOST_NODES, 4)))
        tenants = []
        for index in range(TENANTS):
            seen = names[index * NODES_EACH % HOST_NODES :][:NODES_EACH]
            placed = {objects.pod_name(place, f"app-{index}"): node for place, node in enumerate(seen)}
            pods = {name: objects.running_pod(name, node) for name, node in placed.items()}
            tenant = hosts.cluster(run, {name: nodes[name] for name in seen}, pods)
            tenants.append(await stack.enter_async_context(tenant))

        # One process at a time: the idle tenants of one would otherwise slow the other as well.
        for _ in run.rounds:
            for count in (1, TENANTS):
                connected = {f"team-{index}": api.kubeconfig for index, api in enumerate(tenants[:count])}
                async with servers.hostfit(run, host.kubeconfig, connected, "--shortlist=0") as server:
                    for api in tenants[:count]:
                        await api.pods.watched()
                        await api.nodes.watched()
                    await asyncio.sleep(1)
                    memory[count].append(server.megabytes())
                    rates[count].append((await load.against(server, "filter", run.size(3, 1))).per_second)

    each = [(many - one) / (TENANTS - 1) for one, many in zip(memory[1], memory[TENANTS], strict=True)]
    subject = f"{TENANTS} tenants, {NODES_EACH} nodes and pods each"
    detail = f"replayed; {typical(memory[TENANTS])} MB in all, {typical(memory[1])} MB with one"
    yield Row(f"{subject}: idle memory per tenant", each, "MB", at_most=2, detail=detail)
    detail = f"replayed; {typical(rates[TENANTS])}/s, {typical(rates[1])}/s alone"
    yield Row(f"{subject}: one's filter rate", ratios(rates[TENANTS], rates[1]), "x alone", 1, detail=detail)
