"""Mutual TLS in `serve`, with a real scheduler and two replicas."""

import os
import signal

import orjson
import pytest
import urllib3

from extender.tls import REPLICA
from hostfit.sandbox import QUICK, free_port, node, pod, wait_until
from tests.certificates import Authority, flags

PATIENT = QUICK | {"staleAfter": 30}


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def serve(sandbox, files, *args, **options):
    """Its `get` goes to the ops port, and `secure_url` is the main one."""
    ops = f"127.0.0.1:{free_port()}"
    server = sandbox.serve(*flags(files), "--ops-listen", ops, *args, settings=PATIENT, wait=False, **options)
    server.url, server.secure_url = f"http://{ops}", f"https://localhost:{server.port}"
    server.wait_ready()
    return server


def call(server, context, path, method="POST", headers=None):
    body = orjson.dumps({"Pod": pod("web", cpu="1"), "NodeNames": ["n0"]}) if method == "POST" else None
    with urllib3.PoolManager(ssl_context=context, retries=False) as pool:
        return pool.request(method, server.secure_url + path, body=body, headers=headers)


def test_a_scheduler_binds_through_a_standby_and_no_tenant_can_act_as_another(
    sandbox, tenant, neighbour, authority
):
    sandbox.add_nodes([node("n0")])
    leader, standby = (serve(sandbox, authority.replica(), tenants=[tenant, neighbour]) for _ in range(2))
    standby.start_scheduler(tenant, "--tls-dir", str(authority.issue("a")), url=standby.secure_url)
    tenant.create(pod("web", cpu="1"))
    wait_until(lambda: tenant.placements() == {"web": "n0"}, "web is bound", show=sandbox.logs)
    wait_until(lambda: 'hostfit_binds_total{outcome="bound"} 1.0' in leader.get("/metrics")[1])
    assert "cannot forward" not in sandbox.logs()

    as_b = authority.client("b")
    for replica in (leader, standby):
        assert call(replica, as_b, "/tenants/b/filter").json()["NodeNames"] == ["n0"]
        for verb in ("filter", "prioritize", "preempt", "bind"):
            assert call(replica, as_b, f"/tenants/a/{verb}", headers={"Hostfit-Forwarded": "a"}).status == 403
        assert call(replica, as_b, "/tenants/a/bind").data == call(replica, as_b, "/tenants/none/bind").data


def test_a_renewed_certificate_and_a_new_authority_need_no_restart(sandbox, authority, tmp_path):
    files, successor = authority.replica(), Authority(tmp_path)
    server = serve(sandbox, files)
    assert call(server, authority.client("a"), "/filter").status == 200
    successor.issue(REPLICA, into=files)
    wait_until(lambda: "loaded new certificates" in server.logs())

    def is_accepted(context):
        try:
            return call(server, context, "/filter").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    wait_until(lambda: is_accepted(successor.client("a")), "the new authority is in use")
    assert not is_accepted(authority.client("a", trusting=[successor]))


def test_off_loopback_probes_have_their_own_port_and_a_stop_lingers(sandbox, authority):
    port, as_a = free_port(), authority.client("a")
    server = serve(sandbox, authority.replica(), "--listen", f"0.0.0.0:{port}")
    server.secure_url = f"https://localhost:{port}"
    for path in ("/metrics", "/readyz", "/operator/status"):
        assert call(server, as_a, path, "GET").status == 404
    assert server.get("/metrics")[0] == 200
    assert urllib3.request("POST", server.url + "/filter", body=b"{}").status == 404

    os.kill(server.pid, signal.SIGTERM)
    wait_until(lambda: server.get("/readyz") == (503, "hostfit is stopping\n"), interval=0.01)
    reply = call(server, as_a, "/filter")
    assert (reply.status, reply.headers["Connection"]) == (200, "close")
    assert server.wait() == 0


def test_a_certificate_that_a_standby_could_not_forward_with_is_reported(sandbox, tenant, authority):
    server = serve(sandbox, authority.issue("something-else"), tenants=[tenant])
    assert "replicas cannot forward with this certificate" in server.logs()
