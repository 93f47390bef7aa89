import json
import time
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from hostfit.connect.vcluster import Login
from hostfit.observe import certificates
from hostfit.observe.checkup import ledger_checks
from hostfit.observe.doctor import host_limits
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
