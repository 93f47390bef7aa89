"""A Secret's kubeconfig is data."""

import pytest
import trustme
import yaml

from hostfit.sandbox.objects import base64
from hostfit.tenant_secret import LABEL, SecretRefused, read_tenant_secret

CA = trustme.CA()
SERVER = "https://one.team.invalid:443"


def kubeconfig(cluster=(), user=(), **top):
    cluster = {"server": SERVER, "certificate-authority-data": base64(CA.cert_pem.bytes()), **dict(cluster)}
    document = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": "s3cret", **dict(user)}}],
    }
    return yaml.safe_dump(document | top)


def read(text, name="a", **more):
    files = {"kubeconfig": text, **more}
    data = {key: base64(each if isinstance(each, bytes) else each.encode()) for key, each in files.items()}
    return read_tenant_secret({"metadata": {"labels": {LABEL: name}}, "data": data})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_kubeconfig_and_settings_are_read_as_editors_save_them(encoding):
    def saved(text):
        return f"# mine\n\n{text}\n".replace("\n", "\r\n").encode(encoding)

    tenant = read(saved(kubeconfig(user={"exec": None})), settings=saved("hostNamespace: team"))
    access = tenant.credentials.access
    assert (tenant.name, tenant.settings.host_namespace) == ("a", "team")
    assert (access.server, access.authorization) == (SERVER, "Bearer s3cret")


def test_a_client_certificate_does_in_place_of_a_token():
    issued = CA.issue_cert("client.invalid")
    user = {
        "token": "",
        "client-certificate-data": base64(issued.cert_chain_pems[0].bytes()),
        "client-key-data": base64(issued.private_key_pem.bytes()),
    }
    tenant = read(kubeconfig(user=user))
    assert (tenant.credentials.access.authorization, tenant.settings) == (None, None)


REFUSED = {
    "an exec plugin": kubeconfig(user={"exec": {"command": "s3cret"}}),
    "an auth provider": kubeconfig(user={"auth-provider": {"name": "oidc"}}),
    "local file (`tokenFile`)": kubeconfig(user={"tokenFile": "s3cret"}),
    "local file (`client-key`)": kubeconfig(user={"client-key": "s3cret"}),
    "local file (`client-certificate`)": kubeconfig(user={"client-certificate": "s3cret"}),
    "local file (`certificate-authority`)": kubeconfig({"certificate-authority": "s3cret"}),
    "(`exec`)": kubeconfig(
        users=[{"name": "u", "user": {"token": "t"}}, {"name": "unused", "user": {"exec": {}}}]
    ),
    "has `as`": kubeconfig(user={"as": "s3cret"}),
    "has `Exec`": kubeconfig(user={"Exec": {"command": "s3cret"}}),
    "`token` is not one word": kubeconfig(user={"token": "s3cret\r\nHeader: x"}),
    "`server` is not an https": kubeconfig({"server": "http://one.invalid"}),
    "with no user": kubeconfig({"server": "https://me:s3cret@one.invalid"}),
    "`server` is not": kubeconfig({"server": "https://one.invalid:99999"}),
    "`server` is": kubeconfig({"server": "https://[1]"}),
    "has no `server`": kubeconfig({"server": ""}),
    "`tls-server-name` is not": kubeconfig({"tls-server-name": ".."}),
    "true or false": kubeconfig({"insecure-skip-tls-verify": "false"}),
    "not true or false": kubeconfig({"insecure-skip-tls-verify": "True"}),
    "cannot use kubeconfig": kubeconfig({"certificate-authority-data": base64(b"s3cret")}),
    "neither a token": kubeconfig(user={"token": None}),
    "`current-context` is missing": kubeconfig(**{"current-context": ["s3cret"]}),
    "context's `user` is missing": kubeconfig(users=[]),
    "`users` is not a list": kubeconfig(users="s3cret"),
    "have one name": kubeconfig(users=[{"name": "u"}] * 2),
    "not valid YAML at line 1": "token: *s3cret",
    "is not a kubeconfig": "s3cret",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_gives_its_reason_and_quotes_no_value(reason):
    with pytest.raises(SecretRefused) as refusal:
        read(REFUSED[reason])
    assert reason in str(refusal.value) and "s3cret" not in str(refusal.value)


def test_a_client_id_is_read_as_editors_save_it_and_an_empty_one_is_no_way_round_it():
    assert read(kubeconfig(), **{"client-id": "\ufeffab-1\r\n"}).client_id == "ab-1"
    for text in ("", "a b", "a" * 41):
        with pytest.raises(SecretRefused, match="`client-id` is not"):
            read(kubeconfig(), **{"client-id": text})


def test_the_label_the_key_and_the_settings_are_checked_too():
    for name in ("", "hostfit:replica"):
        with pytest.raises(SecretRefused, match="is not a tenant name"):
            read(kubeconfig(), name)
    with pytest.raises(SecretRefused, match="has no key `kubeconfig`"):
        read_tenant_secret({"metadata": {"labels": {LABEL: "a"}}})
    with pytest.raises(SecretRefused, match="unknown field `hostnamespace`"):
        read(kubeconfig(), settings="hostnamespace: a")
