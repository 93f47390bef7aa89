"""Reads a tenant from a Secret, whose kubeconfig is data: it can make hostfit run or open nothing."""

import base64
import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import click
import msgspec
from yarl import URL

from hostfit.options import tenant_name
from hostfit.settings import TenantSettings
from syncer.credentials import Credentials, CredentialsError
from syncer.yaml_file import FileError, parse_yaml

LABEL = "hostfit.io/tenant"
KUBECONFIG_KEY = "kubeconfig"
SETTINGS_KEY = "settings"
CLIENT_ID_KEY = "client-id"
KEYS = (KUBECONFIG_KEY, SETTINGS_KEY, CLIENT_ID_KEY)

_NOT_DATA = {
    "exec": "an exec plugin",
    "auth-provider": "an auth provider",
    "tokenFile": "a local file",
    "client-certificate": "a local file",
    "client-key": "a local file",
    "certificate-authority": "a local file",
}
_DNS_NAME = r"[\w-]{1,63}(\.[\w-]{1,63}){0,32}\.?"
_PORT = r"(6553[0-5]|655[0-2]\d|65[0-4]\d\d|6[0-4]\d{3}|[1-5]\d{4}|[1-9]\d{0,3})"
_PLACE = rf"({_DNS_NAME}|\[[0-9A-Fa-f:.]+\])(:{_PORT})?"
_BASE64 = (r"[A-Za-z0-9+/=\s]+", "base64")
# The only fields that reach the Kubernetes library, each with the form that it must have.
_FORMS = {
    "cluster": {
        "server": (rf"https://{_PLACE}(/[\w.~%:/-]*)?", "an https:// URL with no user or query"),
        "proxy-url": (rf"https?://([\w.~%:-]+@)?{_PLACE}/?", "an http:// or https:// URL"),
        "tls-server-name": (_DNS_NAME, "a host name"),
        "certificate-authority-data": _BASE64,
        "insecure-skip-tls-verify": ("True", "true or false"),
    },
    "user": {
        "token": (r"\s*[!-~]+\s*", "one word of ASCII"),
        "client-certificate-data": _BASE64,
        "client-key-data": _BASE64,
    },
}
_WITHOUT_EFFECT = ("extensions", "disable-compression")


class SecretRefused(Exception):
    """The message gives the reason, and quotes no value from the Secret."""


@dataclass(frozen=True)
class TenantSecret:
    name: str
    credentials: Credentials
    # None if the Secret has no such key.
    settings: TenantSettings | None
    # What its scheduler's certificate must repeat. Empty if the Secret has no such key.
    client_id: str


def read_tenant_secret(secret: Mapping[str, Any]) -> TenantSecret:
    """From a Secret as the API returns it. Contacts nothing. Raises SecretRefused."""
    try:
        name = tenant_name((secret["metadata"].get("labels") or {}).get(LABEL, ""))
    except click.BadParameter as error:
        raise SecretRefused(f"its label {LABEL}: {error.message}") from None
    data = secret_data(secret)
    if KUBECONFIG_KEY not in data:
        raise SecretRefused(f"it has no key `{KUBECONFIG_KEY}`")
    try:
        credentials = Credentials.from_document(inline_kubeconfig(data[KUBECONFIG_KEY]))
    except CredentialsError as error:
        raise SecretRefused(str(error)) from None
    settings = _settings(data[SETTINGS_KEY]) if SETTINGS_KEY in data else None
    client_id = client_id_in(data)
    if CLIENT_ID_KEY in data and not client_id:
        raise SecretRefused(f"its `{CLIENT_ID_KEY}` is not up to 40 ASCII letters, digits and '-'")
    return TenantSecret(name, credentials, settings, client_id)


def secret_data(secret: Mapping[str, Any] | None) -> dict[str, bytes]:
    return {key: base64.b64decode(value or "") for key, value in ((secret or {}).get("data") or {}).items()}


def client_id_in(data: Mapping[str, bytes]) -> str:
    """Empty if there is none that could go into a certificate."""
    found = data.get(CLIENT_ID_KEY, b"").removeprefix(codecs.BOM_UTF8).strip()
    return found.decode() if re.fullmatch(rb"[A-Za-z0-9-]{1,40}", found) else ""


def _settings(text: bytes) -> TenantSettings:
    try:
        return msgspec.convert(_parse(text, SETTINGS_KEY) or {}, TenantSettings, strict=False)
    except msgspec.ValidationError as error:
        raise SecretRefused(f"its `{SETTINGS_KEY}`: {error}") from None


def _parse(text: bytes, key: str) -> Any:
    try:
        return parse_yaml(text)
    except FileError as error:
        # PyYAML quotes what it stumbles over, which may be a token.
        cause = re.sub(r"""(['"]).{2,}\1""", "…", str(error))
        raise SecretRefused(f"its `{key}`: {cause}") from None


def inline_kubeconfig(text: bytes) -> dict[str, Any]:
    """A new kubeconfig with one context, built from checked fields alone. Raises SecretRefused."""
    kubeconfig = _parse(text, KUBECONFIG_KEY)
    if not isinstance(kubeconfig, dict):
        raise SecretRefused(f"its `{KUBECONFIG_KEY}` is not a kubeconfig, which is a YAML mapping")
    entries = {kind: _entries(kubeconfig, kind) for kind in ("context", "cluster", "user")}
    for kind in _FORMS:
        for fields in entries[kind].values():
            for field, what in _NOT_DATA.items():
                if field in fields:
                    raise SecretRefused(
                        f"its kubeconfig names {what} (`{field}`); put a token or certificates in it instead"
                    )
    context = _chosen(entries["context"], kubeconfig.get("current-context"), "`current-context`")
    cluster, user = (
        _checked(kind, _chosen(entries[kind], context.get(kind), f"context's `{kind}`")) for kind in _FORMS
    )
    if "server" not in cluster:
        raise SecretRefused("its kubeconfig's cluster has no `server`")
    if not ("token" in user or {"client-certificate-data", "client-key-data"} <= user.keys()):
        raise SecretRefused("its kubeconfig's user has neither a token nor a certificate with its key")
    return {
        "current-context": "tenant",
        "contexts": [{"name": "tenant", "context": {"cluster": "tenant", "user": "tenant"}}],
        "clusters": [{"name": "tenant", "cluster": cluster}],
        "users": [{"name": "tenant", "user": user}],
    }


def _entries(kubeconfig: dict[Any, Any], kind: str) -> dict[str, dict[str, Any]]:
    """The named entries of one list, without their empty fields."""
    found: dict[str, dict[str, Any]] = {}
    try:
        for entry in msgspec.convert(kubeconfig.get(f"{kind}s") or [], list[dict[str, Any]]):
            name = msgspec.convert(entry.get("name"), str)
            if name in found:
                raise SecretRefused(f"two of its kubeconfig's `{kind}s` have one name")
            fields = msgspec.convert(entry.get(kind) or {}, dict[str, Any])
            found[name] = {field: value for field, value in fields.items() if value or value == {}}
    except msgspec.ValidationError:
        raise SecretRefused(f"its kubeconfig's `{kind}s` is not a list of `name` and `{kind}`") from None
    return found


def _chosen(entries: dict[str, dict[str, Any]], name: object, chooser: str) -> dict[str, Any]:
    if not isinstance(name, str) or name not in entries:
        raise SecretRefused(f"its kubeconfig's {chooser} is missing, or names no entry")
    return entries[name]


def _checked(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    kept = {field: value for field, value in fields.items() if field not in _WITHOUT_EFFECT}
    for field, value in kept.items():
        if field not in _FORMS[kind]:
            named = f"`{field}`" if re.fullmatch(r"[A-Za-z-]{1,30}", field) else "a field"
            raise SecretRefused(
                f"its kubeconfig's {kind} has {named}, and may only have {', '.join(_FORMS[kind])}"
            )
        pattern, form = _FORMS[kind][field]
        expected = bool if pattern == "True" else str
        if not (isinstance(value, expected) and _has_form(str(value), pattern)):
            raise SecretRefused(f"its kubeconfig's `{field}` is not {form}")
    return kept


def _has_form(text: str, pattern: str) -> bool:
    try:
        # Only a parser can tell whether an address in brackets is one.
        return bool(
            re.fullmatch(pattern, text, re.ASCII) and (not pattern.startswith("http") or URL(text).host)
        )
    except ValueError:
        return False
