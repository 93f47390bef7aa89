"""One control plane: a real API server, and on request its scheduler and controllers."""

import itertools
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

import trustme
import yaml

from hostfit.sandbox import objects, tools
from hostfit.sandbox.client import ApiError, Client, Json, Unreachable
from hostfit.sandbox.etcd import Etcd
from hostfit.sandbox.process import Process, free_port, release_port
from hostfit.sandbox.proxy import Proxy
from hostfit.sandbox.waiting import wait_until

# Memory is cheaper than the cores that several control planes share.
GO_ENV = {"GOGC": "300"}
_CLASS_FIELDS = {"PriorityClass": "priorityClassName", "RuntimeClass": "runtimeClassName"}


class Cluster(Client):
    """Its client methods and its `kubeconfig` act as an administrator."""

    def __init__(self, name: str, directory: Path, etcd: Etcd) -> None:
        directory.mkdir()
        self.name = name
        self.directory = directory
        self.port = free_port()
        self.ca = trustme.CA()
        self.unprivileged_token = secrets.token_hex(16)
        self._etcd = etcd
        self._prefix = f"/{directory.name}"
        self._serial = itertools.count()
        self._children: dict[int, Process] = {}  # by port
        self._proxies: list[Proxy] = []
        self._built_in: set[str] = set()

        self.ca.cert_pem.write_to_path(directory / "ca.crt")
        super().__init__(f"https://127.0.0.1:{self.port}", directory / "ca.crt", secrets.token_hex(16))
        self.kubeconfig = self.write_kubeconfig()

        serving = self.ca.issue_cert("127.0.0.1", "localhost")
        serving.cert_chain_pems[0].write_to_path(directory / "tls.crt")
        serving.private_key_pem.write_to_path(directory / "tls.key")
        users = f"{self.token},admin,admin,system:masters\n{self.unprivileged_token},nobody,nobody\n"
        (directory / "tokens.csv").write_text(users)
        self._command = [
            str(tools.kubernetes("kube-apiserver")),
            *self._serving_flags(self.port),
            f"--etcd-servers={etcd.url}",
            f"--etcd-prefix={self._prefix}",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={directory / 'tokens.csv'}",
            f"--service-account-key-file={directory / 'tls.key'}",
            f"--service-account-signing-key-file={directory / 'tls.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--advertise-address=127.0.0.1",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            "--allow-privileged",
        ]
        self.api_server = Process(self._command, directory / f"{name}-apiserver.log", GO_ENV)

    # The API server

    def wait_ready(self) -> None:
        self.api_server.wait_for(
            lambda: _status(self, "/readyz") == 200, f"{self.name}'s API server is ready"
        )
        if not self._built_in:
            for namespace in ("default", "kube-system", "kube-public", "kube-node-lease"):
                self.ensure(objects.namespace(namespace))
            # The server creates it after it is ready, and `wipe` would take it for a test's.
            self.api_server.wait_for(lambda: self.find("services", "kubernetes"), "it has its own Service")
            self._built_in = self._etcd.keys(self._prefix + "/")

    def stop_api_server(self) -> None:
        self.api_server.kill()

    def restart_api_server(self, *flags: str) -> None:
        """Start it again on the same port and data. Extra flags last until the next restart or reset."""
        self.api_server.kill()
        self.api_server.command = [*self._command, *flags]
        self.api_server.start()
        self.wait_ready()

    def compact(self) -> None:
        """Compact etcd. A watch from an older version fails once the API server's own cache lacks it too."""
        self._etcd.compact()

    def proxy(self) -> Proxy:
        """A way to the API server that can be broken, with an administrator's kubeconfig through it."""
        proxy = Proxy(self.port)
        proxy.kubeconfig = self.write_kubeconfig(server=f"https://127.0.0.1:{proxy.port}")
        self._proxies.append(proxy)
        return proxy

    # Credentials

    def write_kubeconfig(self, user: Json | None = None, *, server: str = "") -> Path:
        """`user` is a kubeconfig's user entry, such as {"token": …}. The default is the administrator."""
        authority = objects.base64(self.ca.cert_pem.bytes())
        cluster = {"server": server or self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "contexts": [{"name": self.name, "context": {"cluster": self.name, "user": self.name}}],
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": self.name, "user": {"token": self.token} if user is None else user}],
        }
        path = self._new_file("kubeconfig", "yaml")
        path.write_text(yaml.safe_dump(config))
        return path

    def service_account_token(self, name: str, namespace: str = "default", rules: Sequence[Json] = ()) -> str:
        """A new token of that account, which is created if need be and given `rules` cluster-wide."""
        self.ensure(objects.manifest("v1", "ServiceAccount", name, namespace))
        if rules:
            self.grant(f"system:serviceaccount:{namespace}:{name}", rules)
        path = self.path("serviceaccounts", namespace, name, "token")
        return str(self.request("POST", path, {"spec": {}})["status"]["token"])

    def client_certificate(self, user: str) -> Json:
        """A kubeconfig's user entry. The user has no rights until `grant` gives some."""
        issued = self.ca.issue_cert("client.invalid", common_name=user)
        return {
            "client-certificate-data": objects.base64(issued.cert_chain_pems[0].bytes()),
            "client-key-data": objects.base64(issued.private_key_pem.bytes()),
        }

    def grant(self, user: str, rules: Sequence[Json]) -> None:
        name, group = f"sandbox-{next(self._serial)}", "rbac.authorization.k8s.io"
        self.create(objects.manifest(f"{group}/v1", "ClusterRole", name, rules=rules))
        role = {"apiGroup": group, "kind": "ClusterRole", "name": name}
        subjects = [{"apiGroup": group, "kind": "User", "name": user}]
        self.create(
            objects.manifest(f"{group}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=subjects)
        )

    # The scheduler and the controllers

    def start_scheduler(self, config: str | Json | None = None) -> Process:
        """Text is used as it is. A dictionary is laid over a default configuration for this cluster."""
        if not isinstance(config, str):
            default = {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "clientConnection": {"kubeconfig": str(self.kubeconfig)},
                "leaderElection": {"leaderElect": False},
            }
            config = yaml.safe_dump(default | (config or {}))
        path = self._new_file("scheduler", "yaml")
        path.write_text(config)
        return self._start("kube-scheduler", f"--config={path}")

    def start_controllers(self, names: Iterable[str]) -> Process:
        """Controllers by kube-controller-manager's names: replicaset, disruption, resourcequota, …"""
        return self._start(
            "kube-controller-manager",
            f"--controllers={','.join(names)}",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        )

    # Shortcuts

    def create(self, item: Json) -> Json:
        """Admission reads classes from a cache, so a new class is waited for until pods can name it."""
        created = super().create(item)
        if field := _CLASS_FIELDS.get(item["kind"]):
            name = item["metadata"]["name"]
            trial, path = objects.pod("trial"), self.path("pods", "kube-public") + "?dryRun=All"
            trial["metadata"]["namespace"], trial["spec"][field] = "kube-public", name
            wait_until(lambda: _status(self, path, "POST", trial) == 200, f"pods can name the class {name}")
        return created

    def ensure(self, item: Json) -> None:
        """Create an object unless one of its name exists."""
        try:
            self.create(item)
        except ApiError as error:
            if error.status != 409:
                raise

    def placements(self, namespace: str | None = None) -> dict[str, str]:
        """The node of each bound pod, by the pod's name."""
        pods = self.list("pods", namespace, fieldSelector="spec.nodeName!=")
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}

    def phases(self, namespace: str | None = None) -> dict[str, str]:
        return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in self.list("pods", namespace)}

    def undecided(self) -> list[str]:
        """The pods that the scheduler has neither bound nor found unschedulable."""
        return [
            pod["metadata"]["name"]
            for pod in self.list("pods", fieldSelector="spec.nodeName=")
            if not any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))
        ]

    def events(self, name: str) -> list[str]:
        """The messages that `kubectl describe` shows for the object of that name."""
        found = self.list("events", fieldSelector=f"involvedObject.name={name}")
        return [event.get("message", "") for event in found]

    def bind(self, name: str, node: str, namespace: str = "default") -> None:
        """Bind a pod as a scheduler would."""
        binding = objects.manifest("v1", "Binding", name, namespace, target={"name": node})
        self.request("POST", self.path("pods", namespace, name, "binding"), binding)

    # Cleaning up

    def stop_clients(self) -> None:
        while self._children:
            port, process = self._children.popitem()
            process.kill()
            release_port(port)
        while self._proxies:
            self._proxies.pop().close()

    def wipe(self) -> None:
        """Remove every object that the API server did not start with."""
        if not self.api_server.running or self.api_server.command != self._command:
            self.restart_api_server()
        # Straight from etcd: it is fast, and no finalizer or grace period can hold it up.
        self._etcd.delete(self._etcd.keys(self._prefix + "/") - self._built_in)

    def _start(self, binary: str, *flags: str) -> Process:
        port = free_port()
        command = [str(tools.kubernetes(binary)), *self._serving_flags(port), *flags]
        process = Process(command, self._new_file(binary, "log"), GO_ENV)
        self._children[port] = process
        probe = Client(f"https://127.0.0.1:{port}", self.ca_file, "")

        def ready() -> bool:
            status = _status(probe, "/readyz")
            return (_status(probe, "/healthz") if status == 404 else status) == 200

        process.wait_for(ready, f"{self.name}'s {binary} is ready")
        return process

    def _serving_flags(self, port: int) -> list[str]:
        return [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self.directory / 'tls.crt'}",
            f"--tls-private-key-file={self.directory / 'tls.key'}",
        ]

    def _new_file(self, stem: str, suffix: str) -> Path:
        return self.directory / f"{stem}-{next(self._serial)}.{suffix}"


def _status(client: Client, path: str, method: str = "GET", body: object = None) -> int:
    try:
        client.request(method, path, body)
    except ApiError as error:
        return error.status
    except Unreachable:
        return 0
    return 200
