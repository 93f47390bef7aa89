import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import trustme
from msgspec.structs import replace

from hostfit.connect.vcluster import Login
from hostfit.observe import certificates, checkup
from hostfit.observe.checkup import ledger_checks
from hostfit.observe.doctor import host_limits
from hostfit.observe.reports import TenantReport
from hostfit.options import Address
from hostfit.sandbox import node
from hostfit.sandbox.objects import base64
from syncer.accounts import HoldKind
from syncer.client import ApiError
from tests.world import World, decoded


@pytest.mark.parametrize(("days", "outcome"), [(-1, "failed"), (13, "warning"), (15, "ok")])
def test_a_certificate_is_judged_by_the_time_it_has_left(days, outcome):
    ends = time.time() + days * 86400
    assert certificates.check("hostfit", "serving", ends, certificates.OWN_NOTICE, "").outcome == outcome


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_chain_ends_with_its_first_link_and_a_bundle_with_its_last(tmp_path, line_end):
    soon = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    later, path = soon + timedelta(days=9), tmp_path / "tls.crt"
    pems = [trustme.CA().issue_cert("a.test", not_after=end).cert_chain_pems[0] for end in (later, soon)]
    path.write_bytes(b"".join(pem.bytes() for pem in pems).replace(b"\n", line_end))
    assert certificates.expiry("serving", path) == soon.timestamp()
    assert certificates.expiry("authority", path) == later.timestamp()


def test_the_credentials_in_a_registration_tell_their_own_ends_and_bad_ones_tell_none():
    ends = datetime.now(UTC).replace(microsecond=0) + timedelta(days=9)
    issued = trustme.CA().issue_cert("a.test", not_after=ends)
    user = {
        "token": "a." + base64(b'{"iat": 1, "exp": 50}').rstrip("=") + ".c",
        "client-certificate-data": base64(issued.cert_chain_pems[0].bytes()),
    }

    def ends_in(kubeconfig):
        secret = {"metadata": {"name": "a"}, "data": {"kubeconfig": base64(kubeconfig.encode())}}
        return certificates._registered(decoded(secret, certificates._Secret)).ends

    kubeconfig = json.dumps(Login("AAAA", user).kubeconfig("https://a.invalid"))
    assert ends_in(kubeconfig) == {"token": 50, "login": ends.timestamp()}
    assert ends_in("[") == {}


async def test_a_preemptors_hold_is_no_overcommit_but_a_late_bound_pods_is():
    world = World(node("n", cpu="4"))
    book = world.ledger.add_tenant("a")
    world.host_pod("victim", cpu="4", node="n")
    urgent = world.tenant_pod(book, "urgent", cpu="1")
    book.hold_for(urgent, "n", HoldKind.NOMINATED)
    assert [each.outcome for each in await ledger_checks(world.ledger)] == ["ok"]
    book.hold_for(urgent, "n", HoldKind.BOUND)
    world.now += 301
    over, late = await ledger_checks(world.ledger)
    assert "than n can offer" in over.message
    assert "a:default/urgent" in late.message


async def test_dra_and_karpenter_are_found_and_a_refused_look_is_unknown_not_fine():
    class Host:
        async def get(self, path, query=None):
            if path == "/apis":
                names = ("resource.k8s.io", "karpenter.sh")
                return {
                    "groups": [{"name": n, "preferredVersion": {"groupVersion": f"{n}/v1"}} for n in names]
                }
            if path == "/apis/resource.k8s.io/v1/resourceslices":
                return {"items": [{}]}
            raise ApiError(403, "forbidden")

    schedulers, devices, autoscaler = await host_limits(Host())
    assert (schedulers.outcome, devices.outcome, autoscaler.outcome) == ("unknown", "limit", "limit")
    assert "DRA" in devices.message
    assert "Karpenter" in autoscaler.message


@pytest.mark.parametrize(
    ("facts", "is_standby", "outcomes"),
    [
        ({}, False, ["ok", "unknown"]),
        ({"trouble": "lost"}, False, ["failed", "unknown"]),
        ({"last_called_seconds": 0}, False, ["ok", "ok"]),
        ({"last_called_seconds": 0, "unchecked_binds": 1}, False, ["ok", "ok", "limit"]),
        ({"unchecked_binds": 1}, False, ["ok", "failed"]),
        ({"unchecked_binds": 1}, True, ["ok", "unknown"]),
        ({"host_namespace": ""}, False, ["ok", "unknown", "limit"]),
        ({"host_namespace": "", "is_host": True}, False, ["ok", "unknown"]),
    ],
)
def test_a_tenant_fails_only_on_evidence(facts, is_standby, outcomes):
    tenant = replace(TenantReport("a", "a", False, "", 0, 0, 0, 0, None, 0), **facts)
    assert [each.outcome for each in checkup._tenant(tenant, is_standby, host_has_rules=True)] == outcomes


@pytest.mark.parametrize(("host", "outcome"), [("127.0.0.1", "ok"), ("0.0.0.0", "warning")])
def test_serving_without_tls_is_fine_only_on_loopback(host, outcome):
    options = SimpleNamespace(tls_cert=None, tls_client_ca=None, listen=Address(host, 1))
    assert [each.outcome for each in checkup._certificates(SimpleNamespace(options=options))] == [outcome]


async def test_a_host_without_devices_autoscalers_or_other_schedulers_has_no_such_limit():
    class Host:
        async def get(self, path, query=None):
            if "configmaps" in path:
                raise ApiError(404, "not found")
            devices = {"name": "resource.k8s.io", "preferredVersion": {"groupVersion": "resource.k8s.io/v1"}}
            return {"groups": [devices], "items": []}

    assert await host_limits(Host()) == []
