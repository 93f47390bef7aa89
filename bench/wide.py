"""The less common requests, one at a time. Each pod is a new shape, so no cached answer helps."""

import itertools
import random
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import orjson

from bench import hosts, objects, servers
from bench.replay import authority
from bench.report import Row, typical
from bench.run import BenchError, Run
from bench.servers import TENANT, Server, checked
from hostfit.sandbox import GPU, Json, taint
from syncer.facts import TWIN_OF

NODES = 1_000
NAMES = objects.node_names(NODES)
PORTS = range(9100, 9150)
TEAMS = 50
_serial = itertools.count()


def _new_pod(cpu: str = "250m", **options: Any) -> Json:
    serial = next(_serial)
    return objects.pod(objects.pod_name(serial, "new"), cpu, f"{262_144 + serial}Ki", **options)


def _by_name(**options: Any) -> Json:
    return {"Pod": _new_pod(**options), "NodeNames": random.sample(NAMES, NODES)}


def _encoded(pods: list[Json]) -> hosts.Objects:
    return {pod["metadata"]["name"]: orjson.dumps(pod) for pod in pods}


async def _timed(run: Run, measure: str, server: Server, once: Callable[[], Awaitable[float]]) -> Row:
    medians, cpu, count = [], [], run.size(40, 10)
    await once()
    for _ in run.rounds:
        start = server.cpu_seconds()
        medians.append(median([await once() for _ in range(count)]) * 1000)
        cpu.append((server.cpu_seconds() - start) / count * 1000)
    return Row(measure, medians, "ms", detail=f"{typical(cpu)} ms of hostfit's CPU")


async def _calls(run: Run, measure: str, server: Server, verb: str, request: Callable[[], Json]) -> Row:
    async def once() -> float:
        body = orjson.dumps(request())
        start = time.perf_counter()
        answer = await server.post(verb, body)
        seconds = time.perf_counter() - start
        reply = checked(verb, answer)
        results = ("NodeNames", "Nodes", "NodeNameToMetaVictims")
        if verb != "bind" and not (reply if verb == "prioritize" else any(map(reply.get, results))):
            raise BenchError(f"{measure}: the reply names no node: {answer[:200]!r}")
        return seconds

    return await _timed(run, measure, server, once)


def _mixed_nodes() -> Iterator[Json]:
    """A quarter have GPUs, a quarter are kept for one team each, and one in seven waits for a reboot."""
    for index in range(NODES):
        taints = [taint("dedicated", value=f"team-{index // 4 % TEAMS}")] if index % 4 == 1 else []
        gpus = 8 if index % 4 == 2 else 0
        yield objects.node(index, gpus=gpus, taints=taints, waits_for_reboot=index % 7 == 0)


async def _pod_kinds(run: Run) -> AsyncIterator[Row]:
    nodes = list(_mixed_nodes())
    listeners = [
        objects.started(_new_pod("0", on=name, host_ports=random.sample(PORTS, 5))) for name in NAMES
    ]
    tolerations = [taint("dedicated", value=f"team-{team}") for team in range(TEAMS)]
    cases: dict[str, Callable[[], Json]] = {
        "a plain pod": _by_name,
        "the same 50 tolerations": partial(_by_name, tolerations=tolerations),
        "its own 25 tolerations": lambda: _by_name(tolerations=random.sample(tolerations, 25)),
        "a GPU": partial(_by_name, extended={GPU: "1"}),
        "3 host ports": lambda: _by_name(host_ports=random.sample(PORTS, 3)),
        "whole Nodes": lambda: {"Pod": _new_pod(), "Nodes": {"items": nodes}},
    }
    async with hosts.served(run, _encoded(nodes), hosts.pods(NODES, 4) | _encoded(listeners)) as (_, server):
        for (case, request), verb in itertools.product(cases.items(), ("filter", "prioritize")):
            yield await _calls(run, f"{verb}, {NODES:,} mixed nodes: {case}", server, verb, request)


def _binding(pod: Json, node: str) -> Json:
    metadata = pod["metadata"]
    return {
        "PodName": metadata["name"],
        "PodNamespace": objects.NAMESPACE,
        "PodUID": metadata["uid"],
        "Node": node,
    }


async def _bind(run: Run) -> AsyncIterator[Row]:
    roomy = hosts.with_room(NODES)
    pending = [_new_pod() for _ in roomy]
    requests = map(_binding, pending, roomy)
    async with (
        hosts.cluster(run, hosts.nodes(NODES), hosts.pods(NODES, 4)) as host,
        hosts.cluster(run, {}, _encoded(pending)) as tenant,
        servers.hostfit(run, host.kubeconfig, {TENANT: tenant.kubeconfig}) as server,
    ):
        yield await _calls(run, "bind, with the replayed tenant's answer", server, "bind", requests.__next__)


async def _preempt(run: Run) -> AsyncIterator[Row]:
    running, twins, victims = [], [], {}
    for name, _ in itertools.product(NAMES, range(8)):
        pod = objects.started(_new_pod("4", on=name))
        twin = objects.started(_new_pod("4", on=name))
        twin["metadata"]["annotations"][TWIN_OF] = pod["metadata"]["uid"]
        victims[name] = {"Pods": [{"UID": pod["metadata"]["uid"]}], "NumPDBViolations": 0}
        running.append(pod)
        twins.append(twin)
    urgent = [_new_pod("4") for _ in range(200)]
    for pod in urgent:
        pod["spec"]["priority"] = 1000
    # A scheduler offers 100 candidates from a cluster of this size.
    requests = (
        {"Pod": pod, "NodeNameToMetaVictims": {name: victims[name] for name in random.sample(NAMES, 100)}}
        for pod in urgent
    )
    async with (
        hosts.cluster(run, hosts.nodes(NODES), _encoded(twins)) as host,
        hosts.cluster(run, {}, _encoded(running + urgent)) as tenant,
        servers.hostfit(run, host.kubeconfig, {TENANT: tenant.kubeconfig}) as server,
    ):
        yield await _calls(run, "preempt, 100 candidate nodes", server, "preempt", requests.__next__)


async def _tls(run: Run) -> AsyncIterator[Row]:
    serving = authority().issue_cert("127.0.0.1")
    files = {
        "cert": serving.cert_chain_pems[0],
        "key": serving.private_key_pem,
        "client-ca": authority().cert_pem,
    }
    for name, pem in files.items():
        pem.write_to_path(run.directory / name)
    context = ssl.create_default_context(cafile=run.directory / "client-ca")
    authority().issue_cert("scheduler.example.com", common_name=TENANT).configure_cert(context)
    secure = [f"--tls-{name}={run.directory / name}" for name in files]
    async with (
        hosts.cluster(run, hosts.nodes(NODES), hosts.pods(NODES, 4)) as host,
        hosts.cluster(run, {}, {}) as tenant,
    ):
        for case, flags, tls in (
            ("plain HTTP", [], None),
            ("TLS with a client certificate", secure, context),
        ):
            tenants = {TENANT: tenant.kubeconfig}
            async with servers.hostfit(
                run, host.kubeconfig, tenants, "--shortlist=0", *flags, tls=tls
            ) as server:
                yield await _calls(run, f"filter, {NODES:,} nodes: {case}", server, "filter", _by_name)


async def _scrape(run: Run) -> AsyncIterator[Row]:
    async def once() -> float:
        start = time.perf_counter()
        await server.get("/metrics")
        return time.perf_counter() - start

    async with hosts.served(run, hosts.nodes(5_000), hosts.pods(5_000, 4)) as (_, server):
        yield await _timed(run, "/metrics, 5,000 nodes", server, once)


async def measure(run: Run) -> AsyncIterator[Row]:
    for part in (_pod_kinds, _bind, _preempt, _scrape, _tls):
        async for row in part(run):
            yield row
