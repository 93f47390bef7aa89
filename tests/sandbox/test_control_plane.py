import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from hostfit.sandbox import ApiError, Client, SandboxError, node, objects, pod, wait_until

OWNER = """
import signal, time
from hostfit.sandbox import Sandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
with Sandbox() as sandbox:
    sandbox.host.api_server.freeze()
    print(sandbox.directory, sandbox.etcd.process.pid, sandbox.host.api_server.pid, flush=True)
    time.sleep(60)
"""


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state and not state.startswith("Z")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_nothing_is_left_behind_when_the_owner_gets(ending):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True) as owner:
        directory, *children = owner.stdout.readline().split()
        assert all(map(is_alive, children))
        os.kill(owner.pid, ending)
    wait_until(lambda: not any(map(is_alive, children)), "its children are gone", timeout=5)
    wait_until(lambda: not Path(directory).exists(), "its files are gone", timeout=5)


def test_reset_removes_what_a_test_made_and_restores_the_stand_ins(sandbox, host, tenant):
    sandbox.add_nodes([node("n0")])
    stuck = pod("stuck", node="n0")
    stuck["metadata"]["finalizers"] = ["example.com/never"]
    host.create_all([stuck, objects.manifest("coordination.k8s.io/v1", "Lease", "hostfit")])
    scheduler = tenant.start_scheduler()
    tenant.vcluster.lag = 9
    tenant.vcluster.stop()

    sandbox.reset()
    assert host.list("pods") == host.list("leases", "default") == tenant.list("nodes") == []
    assert (scheduler.running, tenant.vcluster.running, tenant.vcluster.lag) == (False, True, 0)


def test_only_granted_rights_work(host):
    token = host.service_account_token("reader", rules=[objects.rule(["nodes"], ["list"])])
    reader = Client(host.url, host.ca_file, token)
    assert reader.list("nodes") == []
    for client, resource in [
        (reader, "pods"),
        (Client(host.url, host.ca_file, host.unprivileged_token), "nodes"),
    ]:
        with pytest.raises(ApiError, match="403"):
            client.list(resource)


def test_a_scheduler_that_rejects_its_configuration_fails_with_its_own_words(tenant):
    with pytest.raises(SandboxError, match="noSuchField"):
        tenant.start_scheduler({"noSuchField": 1})


def test_the_proxy_goes_silent_refuses_and_resumes(host):
    proxy = host.proxy()

    def outcome():
        with urllib3.PoolManager(ca_certs=str(host.ca_file), retries=False, timeout=1) as pool:
            try:
                return pool.request("GET", f"https://127.0.0.1:{proxy.port}/readyz").status
            except urllib3.exceptions.HTTPError as error:
                return type(error).__name__

    proxy.silence()
    assert outcome() == "ReadTimeoutError"
    proxy.refuse()
    assert outcome() == "NewConnectionError"
    proxy.resume()
    assert outcome() == 200
