"""Each kind of credentials, against a real API server, with no more rights than reading nodes and pods."""

import sys

import pytest

from hostfit.sandbox import QUICK, node, objects, pod, wait_until

READ = [objects.rule(["nodes", "pods"], ["list", "watch"])]
PLUGIN = """
import datetime, json, pathlib, sys
token, runs = map(pathlib.Path, sys.argv[1:])
with runs.open("a") as file:
    file.write(".")
expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)
status = {"token": token.read_text(), "expirationTimestamp": expiry.strftime("%Y-%m-%dT%H:%M:%SZ")}
version = "client.authentication.k8s.io/v1"
print(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
"""
# A pod's credentials have a fixed path that a test must not write to, so the library is pointed elsewhere.
MOUNT = """
from kubernetes.config import incluster_config
incluster_config.SERVICE_TOKEN_FILENAME = "{0}/token"
incluster_config.SERVICE_CERT_FILENAME = "{0}/ca.crt"
"""


@pytest.fixture
def token_file(host, tmp_path):
    path = tmp_path / "token"
    path.write_text(host.service_account_token("first", rules=READ))
    return path


def assert_follows_the_host(host, hostfit, name="n0"):
    host.create(node(name))
    wait_until(
        lambda: hostfit.filter(pod("p"), [name]).get("NodeNames"), f"it sees {name}", show=hostfit.logs
    )


def assert_survives_rotation(host, hostfit, token_file):
    tokens = [token_file.read_text(), host.service_account_token("second", rules=READ)]
    token_file.write_text(tokens[1])
    host.delete("serviceaccounts", "first")
    host.restart_api_server()  # ends the open watches, and forgets that the first token was good
    assert_follows_the_host(host, hostfit, "after-rotation")
    assert not any(token in hostfit.logs() for token in tokens)


def test_a_token_in_the_kubeconfig_named_by_the_environment_works(sandbox, host, token_file):
    kubeconfig = host.write_kubeconfig({"token": token_file.read_text()})
    assert_follows_the_host(host, sandbox.serve(kubeconfig=False, env={"KUBECONFIG": str(kubeconfig)}))


def test_a_client_certificate_works(sandbox, host):
    host.grant("reader", READ)
    kubeconfig = host.write_kubeconfig(host.client_certificate("reader"))
    assert_follows_the_host(host, sandbox.serve(kubeconfig=kubeconfig))


def test_a_token_file_is_read_again_when_it_has_rotated(sandbox, host, token_file):
    hostfit = sandbox.serve(kubeconfig=host.write_kubeconfig({"tokenFile": str(token_file)}), settings=QUICK)
    assert_survives_rotation(host, hostfit, token_file)


def test_an_exec_plugin_is_run_again_when_its_token_expires(sandbox, host, token_file, tmp_path):
    runs = tmp_path / "runs"
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(token_file), str(runs)],
        "interactiveMode": "Never",
    }
    hostfit = sandbox.serve(kubeconfig=host.write_kubeconfig({"exec": plugin}), settings=QUICK)
    so_far = len(runs.read_text())
    # The server still accepts the token, so only the expiry can cause this.
    wait_until(lambda: len(runs.read_text()) > so_far, "the plugin runs again", timeout=10)
    assert_survives_rotation(host, hostfit, token_file)


def test_a_pods_service_account_is_found_and_may_rotate(sandbox, host, token_file, tmp_path):
    (tmp_path / "ca.crt").write_bytes(host.ca_file.read_bytes())
    (tmp_path / "namespace").write_text("default")
    (tmp_path / "sitecustomize.py").write_text(MOUNT.format(tmp_path))
    env = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(host.port),
        "KUBECONFIG": "",
        "HOME": str(tmp_path),
        "PYTHONPATH": str(tmp_path),
    }
    assert_survives_rotation(host, sandbox.serve(kubeconfig=False, env=env, settings=QUICK), token_file)
