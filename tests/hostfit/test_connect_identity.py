"""The names and certificates by which hostfit tells tenants apart."""

import base64
import random
import re
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import trustme
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from hostfit.connect.account import is_good, new_token, token_lifetime
from hostfit.connect.authority import Authority, Subject, expiry
from hostfit.connect.lifetimes import is_fresh
from hostfit.connect.names import VCluster
from hostfit.connect.objects import Objects
from hostfit.errors import Problem
from hostfit.options import tenant_name

YEAR = timedelta(365)
DEV = Subject("dev.a", "present")


def files_of(authority):
    return {"tls.crt": authority.cert_pem.bytes(), "tls.key": authority.private_key_pem.bytes()}


def files_of_leaf():
    leaf = trustme.CA().issue_cert("leaf.test")
    return {"tls.crt": leaf.cert_chain_pems[0].bytes(), "tls.key": leaf.private_key_pem.bytes()}


def test_every_vcluster_gets_a_tenant_name_of_its_own_that_fits_a_label():
    rng = random.Random(1)

    def label():
        return "a" * rng.randrange(60) + rng.choice(["b", "a-b", "b-0"])

    vclusters = {VCluster(label(), label()) for _ in range(3000)}
    tenants = {each.tenant for each in vclusters}
    assert len(tenants) == len(vclusters)
    assert all(len(each) <= 63 and tenant_name(each) for each in tenants)
    assert VCluster("dev", "team-a").tenant == "dev.team-a"


def test_no_vcluster_can_be_named_after_anothers_shortened_name():
    assert not re.fullmatch(r"[a-z0-9.-]+", VCluster("a" * 40, "b" * 40).tenant)


@pytest.mark.parametrize("key_type", trustme.KeyType)
def test_a_certificate_names_its_tenant_and_cannot_serve_or_sign(key_type):
    files = Authority(files_of(trustme.CA(key_type=key_type))).issue(DEV, YEAR)
    certificate = x509.load_pem_x509_certificate(files["tls.crt"])
    certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(files["ca.crt"]))
    extensions = {type(each.value): each.value for each in certificate.extensions}
    assert certificate.subject.rfc4514_string() == "CN=dev.a,OU=hostfit:client-id:present"
    assert list(extensions[x509.ExtendedKeyUsage]) == [ExtendedKeyUsageOID.CLIENT_AUTH]
    assert not extensions[x509.BasicConstraints].ca


def test_a_certificate_ends_no_later_than_its_authority():
    own = files_of(trustme.CA())
    assert expiry(Authority(own).issue(DEV, 5000 * YEAR)) == expiry(own)


def test_only_a_sound_certificate_of_that_tenant_and_authority_is_kept():
    authority, other = Authority(files_of(trustme.CA())), Authority(files_of(trustme.CA()))
    files = authority.issue(DEV, YEAR)
    assert authority.keep(files, DEV) == files
    assert [each.is_named_in(files) for each in (DEV, DEV._replace(client_id=""))] == [True, False]
    assert authority.keep(files | {"ca.crt": b"damaged"}, DEV) == files
    for unfit in (
        {},
        files | {"tls.crt": b"damaged"},
        files | {"tls.key": authority.issue(DEV, YEAR)["tls.key"]},
        authority.issue(DEV._replace(tenant="dev.b"), YEAR),
        authority.issue(DEV._replace(client_id="earlier"), YEAR),
        authority.issue(DEV, timedelta(seconds=1)),
        other.issue(DEV, YEAR),
    ):
        assert authority.keep(unfit, DEV) is None


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (dict, "needs a PEM certificate"),
        (lambda: files_of(trustme.CA()) | {"tls.key": files_of_leaf()["tls.key"]}, "not that of its cert"),
        (files_of_leaf, "not an authority's"),
        (lambda: files_of(trustme.CA().create_child_ca()), "not self-signed"),
    ],
)
def test_an_unfit_authority_is_refused_with_the_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        Authority(make())


@pytest.mark.parametrize(("days_left", "fresh"), [(90, True), (31, True), (29, False), (-1, False)])
def test_credentials_are_due_in_their_last_third(days_left, fresh):
    end = datetime.now(UTC) + timedelta(days_left)
    assert is_fresh(end - timedelta(90), end) is fresh


@pytest.mark.parametrize("token", ["", "opaque", "a.b.c", "a.W10.c", "a.e30.c", "a.é.c"])
def test_a_token_without_readable_claims_has_no_lifetime(token):
    assert token_lifetime(token) is None


@pytest.mark.parametrize("end", [10**12, 10**17, 10**30])
def test_a_token_that_claims_an_impossible_end_has_no_lifetime(end):
    claims = base64.urlsafe_b64encode(b'{"iat": 0, "exp": %d}' % end).decode().rstrip("=")
    assert token_lifetime(f"a.{claims}.c") is None


@pytest.mark.parametrize(
    "answer", [[], {}, {"status": 1}, {"status": {}}, {"status": {"token": "two words"}}]
)
async def test_an_answer_without_a_usable_token_is_that_vclusters_problem(answer):
    class Api:
        async def send(self, *_):
            return answer

    with pytest.raises(Problem, match="answer"):
        await new_token(Objects(Api(), "in the vcluster", False, print), YEAR)


@pytest.mark.parametrize(
    ("change", "good"),
    [
        ({}, True),
        ({"days_left": 29}, False),
        ({"token": "opaque"}, False),
        ({"account": None}, False),
        ({"account": {"metadata": {"uid": "made anew"}}}, False),
        ({"authenticated": False}, False),
    ],
)
async def test_a_token_is_kept_only_if_it_is_fresh_accepted_and_of_the_present_account(change, good):
    end = time.time() + change.get("days_left", 31) * 86400
    claims = base64.urlsafe_b64encode(b'{"iat": %d, "exp": %d}' % (end - 90 * 86400, end)).decode()

    async def find(_):
        return change.get("account", {"metadata": {"uid": "u"}})

    async def ask(*_):
        return {"authenticated": change.get("authenticated", True), "user": {"uid": "u"}}

    assert await is_good(SimpleNamespace(find=find, ask=ask), change.get("token", f"a.{claims}.c")) is good
