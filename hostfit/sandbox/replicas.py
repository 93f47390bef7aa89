"""Two replicas of hostfit behind a stand-in for a Service, and the faults that can befall their leader."""

import itertools
import threading
import time
from collections.abc import Sequence
from typing import Self

from hostfit.sandbox.client import Json
from hostfit.sandbox.cluster import Cluster
from hostfit.sandbox.proxy import Proxy
from hostfit.sandbox.runner import Hostfit
from hostfit.sandbox.sandbox import Sandbox
from hostfit.sandbox.waiting import wait_until

_PROBE_SECONDS = 0.25


class _Service(Proxy):
    """New connections go to the ready replicas in turn. Open ones stay where they are."""

    def __init__(self, replicas: Sequence[Hostfit]) -> None:
        self._ready = dict.fromkeys((replica.port for replica in replicas), True)
        self._turns = itertools.count()
        self._closed = threading.Event()
        super().__init__(replicas[0].port)
        for replica in replicas:
            threading.Thread(target=self._probe, args=[replica], daemon=True).start()

    @property
    def target_port(self) -> int:
        ports = [port for port, is_ready in self._ready.items() if is_ready] or list(self._ready)
        return ports[next(self._turns) % len(ports)]

    @target_port.setter
    def target_port(self, _: int) -> None:
        """The probes choose it."""

    def close(self) -> None:
        self._closed.set()
        super().close()

    def _probe(self, replica: Hostfit) -> None:
        while not self._closed.wait(_PROBE_SECONDS):
            self._ready[replica.port] = replica.is_ready()


class Replicas:
    """A context manager. Each fault returns once both replicas are ready again."""

    def __init__(self, sandbox: Sandbox, settings: Json) -> None:
        self._host = sandbox.host
        self._tenants = list(sandbox.tenants.values())
        # Each replica's own way to the host.
        self.uplinks: dict[Hostfit, Proxy] = {}
        for _ in range(2):
            uplink = sandbox.host.proxy()
            replica = sandbox.serve(
                tenants=self._tenants, kubeconfig=uplink.kubeconfig, settings=settings, wait=False
            )
            self.uplinks[replica] = uplink
        self.all = list(self.uplinks)
        self.wait_ready()
        self._service = _Service(self.all)
        self.url = f"http://127.0.0.1:{self._service.port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._service.close()

    def wait_ready(self) -> None:
        for replica in self.all:
            replica.wait_ready()

    def start_schedulers(self) -> None:
        for tenant in self._tenants:
            self.all[0].start_scheduler(tenant, url=self.url)

    def leader(self) -> Hostfit:
        return wait_until(lambda: lease_holder(self._host, self.all), "a replica holds the lease")

    def other_than(self, replica: Hostfit) -> Hostfit:
        return self.all[1 - self.all.index(replica)]

    def wait_for_successor(self, leader: Hostfit) -> None:
        wait_until(lambda: self.leader() is not leader, "the standby takes over", timeout=60)

    def freeze_leader(self, seconds: float) -> None:
        """For at least that long, and in any case until the standby has taken over."""
        leader, until = self.leader(), time.monotonic() + seconds
        leader.freeze()
        self.wait_for_successor(leader)
        time.sleep(max(0, until - time.monotonic()))
        leader.thaw()
        self.wait_ready()

    def kill_leader(self) -> None:
        leader = self.leader()
        leader.kill()
        self.wait_for_successor(leader)
        leader.restart()

    def cut_off_leader(self, seconds: float) -> None:
        """From the host alone: schedulers and tenants' API servers still reach it."""
        leader, until = self.leader(), time.monotonic() + seconds
        self.uplinks[leader].silence()
        self.wait_for_successor(leader)
        time.sleep(max(0, until - time.monotonic()))
        self.uplinks[leader].resume()
        self.wait_ready()

    def restart_in_turn(self) -> None:
        leader = self.leader()
        for replica in (leader, self.other_than(leader)):
            if status := replica.stop():
                raise AssertionError(f"a clean stop ended with status {status}:\n{replica.logs()}")
            replica.restart()


def lease_holder(host: Cluster, replicas: Sequence[Hostfit]) -> Hostfit | None:
    lease = host.find("leases", "hostfit")
    if lease is None or not lease["spec"].get("holderIdentity"):
        return None
    address = lease["metadata"]["annotations"]["hostfit.io/address"]
    return next((replica for replica in replicas if replica.url == address), None)
