"""Plays one rolling reboot. The scheduler and the StatefulSet controller are real; kured is a stand-in."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.reboot.history import History, Result
from hostfit.sandbox import Json, Sandbox, node, objects, pod, wait_until
from hostfit.sandbox.kured import Kured
from hostfit.sandbox.standin import StandIn

CPUS, REPLICAS_PER_NODE, SERVICES = 8, 5, 10
JOB_LABEL, JOB_SECONDS, JOBS_AT_ONCE = "long-job", 16, 4
SECONDS_PER_NODE_AT_MOST = 6


@dataclass(frozen=True)
class Arm:
    name: str
    start_scheduler: Callable[[Sandbox], object]
    kured_taints: bool = False


def _plain(sandbox: Sandbox) -> None:
    sandbox.host.start_scheduler()


def _always_tainted(sandbox: Sandbox) -> None:
    sandbox.serve(settings={"reboot": {"taint": {"mode": "always"}}})
    _plain(sandbox)
    wait_until(
        lambda: all("taints" in each["spec"] for each in sandbox.host.list("nodes")), "all are tainted"
    )


def _with_hostfit(sandbox: Sandbox) -> None:
    sandbox.serve(tenants=[sandbox.host]).start_scheduler(sandbox.host)


ARMS = (
    Arm("no help", _plain),
    Arm("kured's taint", _plain, kured_taints=True),
    Arm("taint always on", _always_tainted),
    Arm("hostfit", _with_hostfit),
)


class _Jobs(StandIn):
    """Jobs that block their node's reboot. They arrive, and end, on the same timetable in every arm."""

    def __init__(self, sandbox: Sandbox, nodes: list[str]) -> None:
        super().__init__()
        self._host = sandbox.host
        self._numbers = itertools.count(JOBS_AT_ONCE)
        step = len(nodes) // JOBS_AT_ONCE
        sandbox.run_on_host(self._job(number, nodes[number * step]) for number in range(JOBS_AT_ONCE))

    @staticmethod
    def _job(number: int, node: str = "") -> Json:
        return pod(f"job-{number}", cpu="1", node=node, labels={JOB_LABEL: "true"})

    def _begin(self) -> None:
        self._later(JOB_SECONDS / JOBS_AT_ONCE, self._turn_over)

    def _turn_over(self) -> None:
        self._later(JOB_SECONDS / JOBS_AT_ONCE, self._turn_over)
        number = next(self._numbers)
        self._host.create(self._job(number))
        self._later(0, partial(self._host.delete, "pods", f"job-{number - JOBS_AT_ONCE}", grace=0))


def _deploy_services(sandbox: Sandbox, nodes: list[str]) -> None:
    """StatefulSets, because a name that survives eviction lets each replica's moves be counted."""
    host, total = sandbox.host, len(nodes) * REPLICAS_PER_NODE
    for number in range(SERVICES):
        service = objects.replica_set(f"web{number}", total // SERVICES, cpu="1") | {"kind": "StatefulSet"}
        service["spec"] |= {"podManagementPolicy": "Parallel", "serviceName": "web"}
        host.create(service)
    host.start_controllers(["statefulset"])
    wait_until(lambda: len(host.phases("default")) == total, "every replica exists", interval=0.2)
    # Every arm starts from the same placement.
    for name, home in zip(sorted(host.phases("default")), itertools.cycle(nodes)):
        host.bind(name, home)


def play(sandbox: Sandbox, arm: Arm, node_count: int) -> Result:
    host, nodes = sandbox.host, [f"node-{number:02}" for number in range(node_count)]
    sandbox.add_nodes(node(name, cpu=str(CPUS)) for name in nodes)
    _deploy_services(sandbox, nodes)
    jobs = _Jobs(sandbox, nodes)
    with Kured(host, nodes, blocking_label=JOB_LABEL, taints=arm.kured_taints) as kured:
        kured.require_reboot(*nodes)
        arm.start_scheduler(sandbox)
        sandbox.settle()
        with History(host) as history:
            began = time.monotonic()
            jobs.start()
            kured.start()
            try:
                limit = SECONDS_PER_NODE_AT_MOST * node_count
                wait_until(
                    lambda: len(kured.rebooted) == node_count, "every node has rebooted", timeout=limit
                )
            finally:
                jobs.stop()
    return history.result(kured.evicted, sorted(moment - began for moment in kured.rebooted.values()))
