"""A host, its tenants and the stand-ins between them."""

import itertools
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import yaml

from hostfit.sandbox import tools
from hostfit.sandbox.client import Json
from hostfit.sandbox.cluster import Cluster
from hostfit.sandbox.etcd import Etcd
from hostfit.sandbox.kubelet import Kubelet
from hostfit.sandbox.process import at_end
from hostfit.sandbox.runner import Hostfit
from hostfit.sandbox.vcluster import VCluster
from hostfit.sandbox.waiting import wait_until


class Tenant(Cluster):
    vcluster: VCluster


class Sandbox:
    """A context manager. The tenants named here start together with the host, which is faster."""

    def __init__(self, tenants: Iterable[str] = (), *, stand_ins: bool = True) -> None:
        self.tenants: dict[str, Tenant] = {}
        self._first_tenants = list(tenants)
        self._stand_ins_on = stand_ins
        self._servers: list[Hostfit] = []
        self._serial = itertools.count()

    def __enter__(self) -> Self:
        tools.kubernetes("kube-apiserver")
        with ExitStack() as stack:
            self.directory = Path(tempfile.mkdtemp(prefix="hostfit-sandbox-"))
            # If this process is killed, the pause lets its children die first.
            stack.enter_context(at_end('[ -d "$1" ] && sleep 1 && rm -rf "$1"', str(self.directory)))
            stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
            self.etcd = Etcd(self.directory)
            stack.callback(self.etcd.process.kill)
            self.host = Cluster("host", self.directory / "host", self.etcd)
            self.kubelet = Kubelet(self.host)
            stack.callback(self._close)
            for name in self._first_tenants:
                self.add_tenant(name, wait=False)
            for cluster in self._clusters():
                cluster.wait_ready()
            self._start_stand_ins()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add_tenant(
        self,
        name: str,
        *,
        lag: float = 0,
        host_namespace: str = "",
        enforce_tolerations: Sequence[str] = (),
        vcluster_name: str = "",
        wait: bool = True,
    ) -> Tenant:
        """The host namespace and the vcluster's name default to the tenant's name.

        Without `wait`, only its API server is started.
        """
        if name in self.tenants:
            raise ValueError(f"the sandbox already has a tenant {name}")
        tenant = Tenant(name, self.directory / f"tenant-{next(self._serial)}-{name}", self.etcd)
        tenant.vcluster = VCluster(
            self.host,
            tenant,
            name=vcluster_name or name,
            host_namespace=host_namespace or name,
            lag=lag,
            enforce_tolerations=enforce_tolerations,
        )
        self.tenants[name] = tenant
        if wait:
            tenant.wait_ready()
            if self._stand_ins_on:
                tenant.vcluster.start()
        return tenant

    def remove_tenant(self, name: str) -> None:
        """Stop its processes. Its twins stay on the host."""
        tenant = self.tenants.pop(name)
        tenant.api_server.kill()
        tenant.vcluster.stop()
        tenant.stop_clients()

    def add_nodes(self, nodes: Iterable[Json]) -> None:
        """Create nodes on the host, and wait until the tenants have them."""
        self.host.create_all(nodes)
        self.settle()

    def run_on_host(self, pods: Iterable[Json]) -> None:
        """Create pods that name their node on the host, and wait until the stand-ins have reacted."""
        self.host.create_all(pods)
        self.settle()

    def settle(self, timeout: float = 60) -> None:
        """Wait until the stand-ins that run have nothing left to do. Schedulers are not waited for."""

        def progress() -> list[int | None]:
            return [stand_in.progress() for stand_in in self._stand_ins()]

        def settled() -> bool:
            # Twice, because one stand-in's last write is work for another.
            first = progress()
            return None not in first and first == progress()

        wait_until(settled, "the stand-ins are idle", timeout=timeout, show=progress)

    def wait_scheduled(self, timeout: float = 60) -> None:
        """Wait until every pod is bound or unschedulable, and the kubelet has judged the bound ones."""

        def undecided() -> list[str]:
            return [name for cluster in self._clusters() for name in cluster.undecided()]

        def finished() -> bool:
            if undecided():
                return False
            before = [cluster.placements() for cluster in self.tenants.values()]
            self.settle(timeout)
            return not undecided() and before == [cluster.placements() for cluster in self.tenants.values()]

        wait_until(
            finished, "every pod is bound or unschedulable", timeout=timeout, interval=0.1, show=undecided
        )

    def serve(
        self,
        *args: str | Path,
        tenants: Iterable[Cluster] | Mapping[str, Path] = (),
        kubeconfig: Path | bool = True,
        settings: Json | None = None,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Hostfit:
        """Start `hostfit serve`. `kubeconfig` is the host's, another path, or False for no such flag."""
        if kubeconfig:
            args = ("--kubeconfig", self.host.kubeconfig if kubeconfig is True else kubeconfig, *args)
        if settings is not None:
            path = self.directory / f"settings-{next(self._serial)}.yaml"
            path.write_text(yaml.safe_dump(settings))
            args = ("--settings", path, *args)
        if not isinstance(tenants, Mapping):
            tenants = {tenant.name: tenant.kubeconfig for tenant in tenants}
        server = Hostfit(self.directory / f"hostfit-{next(self._serial)}.log", args, tenants, env)
        self._servers.append(server)
        if wait:
            server.wait_ready()
        return server

    def logs(self) -> str:
        """What every hostfit since the last reset has printed."""
        return "\n".join(f"--- {server.log.name}\n{server.logs()}" for server in self._servers)

    def reset(self) -> None:
        """Stop all but the API servers, empty them, and start the stand-ins with their first settings."""
        self._stop_clients()
        for cluster in self._clusters():
            cluster.wipe()
        self._start_stand_ins()

    def _clusters(self) -> list[Cluster]:
        return [self.host, *self.tenants.values()]

    def _stand_ins(self) -> list[Kubelet | VCluster]:
        return [self.kubelet, *(tenant.vcluster for tenant in self.tenants.values())]

    def _start_stand_ins(self) -> None:
        for stand_in in self._stand_ins():
            stand_in.restore_defaults()
            if self._stand_ins_on:
                stand_in.start()

    def _stop_clients(self) -> None:
        while self._servers:
            self._servers.pop().close()
        for cluster in self._clusters():
            cluster.api_server.thaw()
            cluster.stop_clients()
        for stand_in in self._stand_ins():
            stand_in.stop()

    def _close(self) -> None:
        for cluster in self._clusters():
            cluster.api_server.kill()
        self._stop_clients()
