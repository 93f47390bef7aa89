"""The way from a laptop to a hostfit in a pod, through the real API server's proxy, and who may take it.

The sandbox has no pod network. A tunnel stands in for it: the API server is told to reach every pod through
that, and it leads to hostfit's ops port alone.
"""

import contextlib
import select
import socket
import socketserver
import threading

import pytest
import urllib3
import yaml

from hostfit.observe.reports import AUDIENCE, TOKEN_HEADER
from hostfit.sandbox import free_port, node, objects, wait_until
from tests.chart import render
from tests.observing import report, run

POD_IP = "192.0.2.10"


class Tunnel(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path, port):
        super().__init__(str(path), None)
        self.port = port
        self.sent = bytearray()

    def finish_request(self, caller, _):
        self.sent += caller.recv(4096)
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as pod:
            caller.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([caller, pod], [], [])[0][0]).recv(65536):
                if source is caller:
                    self.sent += data
                (pod if source is caller else caller).sendall(data)


@pytest.fixture
def tunnel(sandbox, host):
    path, config = sandbox.directory / "pods.sock", sandbox.directory / "egress.yaml"
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(path)}}}
    egress = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    config.write_text(yaml.safe_dump(egress))
    with Tunnel(path, free_port()) as tunnel:
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        host.restart_api_server(f"--egress-selector-config-file={config}")
        yield tunnel
        tunnel.shutdown()
    path.unlink()


def install(host, ops_port):
    """The chart's own accounts, roles and Service, and one pod as if its Deployment had made it."""
    host.create(objects.namespace("hostfit"))
    for item in render():
        if item["kind"] in ("ServiceAccount", "Service") or "Role" in item["kind"]:
            host.create(item)
        elif item["kind"] == "Deployment":
            template = item["spec"]["template"]
    ports = template["spec"]["containers"][0]["ports"]
    next(port for port in ports if port["name"] == "ops")["containerPort"] = ops_port
    containers = [objects.container() | {"ports": ports}]
    labels = template["metadata"]["labels"]
    host.create(objects.pod("hostfit-0", namespace="hostfit", labels=labels, containers=containers))
    status = {"status": {"phase": "Running", "podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}}
    host.patch("pods", "hostfit-0", status, "hostfit", subresource="status")
    address = {"ip": POD_IP, "targetRef": {"kind": "Pod", "namespace": "hostfit", "name": "hostfit-0"}}
    subsets = [{"addresses": [address], "ports": [{"name": "ops", "port": ops_port}]}]
    host.create(objects.manifest("v1", "Endpoints", "hostfit", "hostfit", subsets=subsets))


def token_for(host, account, audience, namespace="hostfit"):
    host.ensure(objects.manifest("v1", "ServiceAccount", account, namespace))
    path = host.path("serviceaccounts", namespace, account, "token")
    return host.request("POST", path, {"spec": {"audiences": [audience]}})["status"]["token"]


def test_only_an_operator_reaches_a_hostfit_in_a_pod_and_without_showing_credentials(
    sandbox, host, tenant, tunnel
):
    install(host, tunnel.port)
    host.create(node("n0"))
    own = host.write_kubeconfig({"token": host.service_account_token("hostfit", "hostfit")})
    flags = ("--namespace", "hostfit", "--ops-listen", f"0.0.0.0:{tunnel.port}")
    flags += ("--advertise", f"http://{POD_IP}:8888")
    leader = sandbox.serve(*flags, tenants=[tenant], kubeconfig=own, wait=False)
    ops = f"http://127.0.0.1:{tunnel.port}"
    leader.wait_for(lambda: "serving" in leader.logs(), "hostfit serves")

    person = host.service_account_token("person")
    laptop = ("--kubeconfig", host.write_kubeconfig({"token": person}))
    assert "cannot get resource" in run("status", "-n", "hostfit", *laptop).stderr
    assert "have the Role hostfit-operator bound to you" in run("status", "--url", ops, *laptop).stderr

    role = {"kind": "Role", "name": "hostfit-operator"}
    subjects = [{"kind": "ServiceAccount", "name": "person", "namespace": "default"}]
    version = "rbac.authorization.k8s.io/v1"
    host.create(objects.manifest(version, "RoleBinding", "ops", "hostfit", roleRef=role, subjects=subjects))
    wait_until(lambda: run("status", "-n", "hostfit", *laptop).exit_code == 0, "the binding counts")
    for way in (("-n", "hostfit"), (), ("--url", ops)):
        assert [each["name"] for each in report("status", *way, *laptop)["nodes"]] == ["n0"]
    assert report("status", "--name", "guessed", "--kubeconfig", host.kubeconfig)["isLeader"]
    checks = report("doctor", *laptop)["checks"]
    assert "pod hostfit/hostfit-0" in checks[0]["message"]
    assert [each["outcome"] for each in checks if each["topic"] == "rights"] == ["ok"] * 3
    assert f"CONNECT {POD_IP}:{tunnel.port}".encode() in tunnel.sent
    assert TOKEN_HEADER.encode() in tunnel.sent
    assert person.encode() not in tunnel.sent

    # These come from loopback, as they would through a sidecar proxy.
    for token in (
        "",
        "nonsense",
        host.service_account_token("hostfit-operator", "hostfit"),
        token_for(host, "someone", AUDIENCE),
        token_for(host, "hostfit-operator", AUDIENCE, namespace="default"),
    ):
        for question in ("status", "doctor", "explain?pod=web"):
            reply = urllib3.request("GET", f"{ops}/operator/{question}", headers={TOKEN_HEADER: token})
            assert reply.status == 403
    genuine = host.write_kubeconfig({"token": token_for(host, "hostfit-operator", AUDIENCE)})
    assert "Unauthorized" in run("status", "-n", "hostfit", "--kubeconfig", genuine).stderr

    leader.stop()
    advisor = sandbox.serve(*flags, kubeconfig=own, wait=False)
    advisor.wait_for(lambda: "serving" in advisor.logs(), "hostfit serves")
    assert "service hostfit/hostfit" in report("doctor", *laptop)["checks"][0]["message"]
