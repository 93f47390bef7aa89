"""Pods a second through a real kube-scheduler, how evenly they land, and the pod that fits one node."""

import asyncio
import random
import subprocess
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from statistics import pstdev

import yaml

from bench import hosts, objects, servers
from bench.events import answer_becomes
from bench.report import Row, ratios, typical
from bench.run import BenchError, Run, pinned
from bench.servers import TENANT
from hostfit.sandbox import Cluster, Json, Sandbox
from hostfit.sandbox.runner import COMMAND

NODES = 1_000
PLAIN, GO, HOSTFIT, FULL_LIST, BINDING = SETUPS = (
    "no extender",
    "Go",
    "hostfit",
    "hostfit, --shortlist 0",
    "hostfit with the bind verb",
)


@dataclass(frozen=True)
class Outcome:
    per_second: float
    pods_per_node: list[int]

    @property
    def zone_gap(self) -> float:
        """The fullest zone's lead over the emptiest, in percent of a zone's share."""
        step = len(objects.ZONES)
        zones = [sum(self.pods_per_node[first::step]) for first in range(step)]
        return 100 * (max(zones) - min(zones)) * step / sum(zones)


def _config(cluster: Cluster, *flags: str) -> Json:
    """What `hostfit scheduler-config` prints for these flags, or with none the scheduler's defaults."""
    config = yaml.safe_load(subprocess.check_output([*COMMAND, "scheduler-config", *flags])) if flags else {}
    # The default of 50 requests a second would be all that is measured.
    connection = {"kubeconfig": str(cluster.kubeconfig), "qps": 5_000, "burst": 5_000}
    return config | {"clientConnection": connection, "leaderElection": {"leaderElect": False}}


@asynccontextmanager
async def _extender(run: Run, cluster: Cluster, setup: str) -> AsyncIterator[Json]:
    """Start a setup's extender, and give the scheduler's configuration for it."""
    if setup == PLAIN:
        yield _config(cluster)
        return
    tenants = {TENANT: cluster.kubeconfig} if setup == BINDING else {}
    flags = ["--shortlist=0"] if setup == FULL_LIST else []
    async with (
        servers.baseline(run, cluster.kubeconfig, pin=False)
        if setup == GO
        else servers.hostfit(run, cluster.kubeconfig, tenants, *flags, pin=False)
    ) as server:
        yield _config(cluster, f"--url={server.origin}", *(f"--tenant={name}" for name in tenants))


def _bindings(cluster: Cluster, version: str, count: int) -> list[tuple[float, str]]:
    """When each of the next `count` pods after `version` was bound, and to which node."""
    bound: dict[str, tuple[float, str]] = {}
    deadline = time.monotonic() + 120
    # The API server ends a watch that falls behind, as happens when the cores are busy.
    while time.monotonic() < deadline:
        with cluster.watch("pods", since=version, timeoutSeconds="10") as watch:
            for _, pod in watch:
                version = _version(pod)
                if node := pod["spec"].get("nodeName"):
                    bound.setdefault(pod["metadata"]["name"], (time.perf_counter(), node))
                if len(bound) == count:
                    return list(bound.values())
    raise BenchError(f"the scheduler bound only {len(bound)} of {count} pods")


def _version(stored: Json) -> str:
    return str(stored["metadata"]["resourceVersion"])


async def _drain_queue(run: Run, sandbox: Sandbox, setup: str) -> Outcome:
    cluster, count = sandbox.host, run.size(1_000, 200)
    pods = (objects.pod(objects.pod_name(index), "2", "8Gi") for index in range(count))
    created = cluster.create_all(objects.for_creation("Pod", pod) for pod in pods)
    version = max(map(_version, created), key=int)
    async with _extender(run, cluster, setup) as config:
        watching = asyncio.to_thread(_bindings, cluster, version, count)
        bound, _ = await asyncio.gather(watching, asyncio.to_thread(cluster.start_scheduler, config))
        cluster.stop_clients()
    sandbox.etcd.delete(sandbox.etcd.keys("/host/pods/") | sandbox.etcd.keys("/host/events/"))
    times = [when for when, _ in bound[count // 10 :]]  # The first tenth warms up.
    landed = Counter(node for _, node in bound)
    rate = (len(times) - 1) / (times[-1] - times[0])
    return Outcome(rate, [landed[name] for name in objects.node_names(NODES)])


async def _needles(run: Run, tenant: Cluster) -> list[float]:
    """Seconds from creation to binding, for pods that the tenant thinks fit anywhere."""
    names, seconds = objects.node_names(NODES), []
    fillers = {name: objects.running_pod(name, name, str(objects.NODE_CPUS)) for name in names}
    async with (
        hosts.cluster(run, hosts.nodes(NODES), fillers) as host,
        servers.hostfit(run, host.kubeconfig, {TENANT: tenant.kubeconfig}, pin=False) as server,
    ):
        config = _config(tenant, f"--url={server.origin}", f"--tenant={TENANT}")
        await asyncio.to_thread(tenant.start_scheduler, config)
        for index, free in enumerate(random.sample(names, 9)):
            host.pods.delete(free)
            await answer_becomes(server, free, fits=True)
            pod = objects.for_creation("Pod", objects.pod(f"needle-{index}", str(objects.NODE_CPUS)))
            start = time.perf_counter()
            [(when, node)] = await asyncio.to_thread(_bindings, tenant, _version(tenant.create(pod)), 1)
            if node != free:
                raise BenchError(f"a pod was bound to {node}, which is full")
            seconds.append(when - start)
    return seconds


def _rows(outcomes: dict[str, list[Outcome]]) -> Iterator[Row]:
    rates = {setup: [each.per_second for each in rounds] for setup, rounds in outcomes.items()}
    for setup in (HOSTFIT, FULL_LIST, BINDING):
        against_plain = typical(ratios(rates[setup], rates[PLAIN]))
        detail = f"{typical(rates[setup])}/s, Go {typical(rates[GO])}/s; {against_plain}x no extender"
        target = None if setup == FULL_LIST else 1.5
        yield Row(f"Pods a second: {setup}", ratios(rates[setup], rates[GO]), "x Go", target, detail=detail)
    yield Row(f"Pods a second: {PLAIN}", rates[PLAIN], "pods/s")
    compared = (PLAIN, HOSTFIT, FULL_LIST, BINDING)
    for setup in compared:
        counts = [outcome.pods_per_node for outcome in outcomes[setup]]
        detail = f"standard deviation per node; the fullest has {typical([max(each) for each in counts])}"
        yield Row(f"Spread of load: {setup}", [pstdev(each) for each in counts], "pods", detail=detail)
    for setup in compared:
        gaps = [outcome.zone_gap for outcome in outcomes[setup]]
        yield Row(f"Spread of zones: {setup}", gaps, "%", detail="fullest zone less emptiest, over the mean")


async def measure(run: Run) -> AsyncIterator[Row]:
    outcomes: dict[str, list[Outcome]] = {setup: [] for setup in SETUPS}
    with pinned(*run.cores), Sandbox(stand_ins=False) as sandbox:
        sandbox.host.create_all(objects.for_creation("Node", objects.node(index)) for index in range(NODES))
        # A round lasts seconds, and the machine's speed can halve between two.
        for _ in range(run.size(7, 1)):
            for setup in SETUPS:
                outcomes[setup].append(await _drain_queue(run, sandbox, setup))
        needles = await _needles(run, sandbox.host)
    for row in _rows(outcomes):
        yield row
    yield Row(
        f"A pod that fits one of {NODES:,} nodes is bound",
        needles,
        "s",
        at_most=2,
        detail="host replayed",
        worst_counts=True,
    )
