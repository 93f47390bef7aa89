"""When certificates and tokens run out: hostfit's own files, tenants' Secrets and what schedulers present."""

import base64
import contextlib
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from hostfit.connect.account import token_lifetime
from hostfit.connect.lifetimes import CERTIFICATE_EXPIRES
from hostfit.observe.reports import Check, Outcome
from hostfit.options import ServeOptions
from hostfit.tenant_secret import KUBECONFIG_KEY, LABEL, SecretRefused, inline_kubeconfig, secret_data
from syncer.client import Client, path_to
from syncer.mirror import Mirror
from syncer.objects import Metadata, Wire
from syncer.reflector import Reflector

_DAY = 86400
# cert-manager renews 30 days ahead by itself. A tenant's wait for someone to run `connect`.
OWN_NOTICE, TENANT_NOTICE = 14 * _DAY, 30 * _DAY
_NAMES = {
    "token": "hostfit's token there",
    "login": "hostfit's certificate there",
    "presented": "the certificate that its scheduler presents",
}


class _Secret(Wire):
    metadata: Metadata
    data: dict[str, str | None] | None = None


class Registered(NamedTuple):
    secret: str
    tenant: str
    # Unix times, under "client", "token" and "login".
    ends: dict[str, float]


def watch_registrations(client: Client, namespace: str) -> Reflector[_Secret, Registered]:
    path, mirror = path_to("secrets", namespace), Mirror[Registered]()
    reflector = Reflector(client, path, _Secret, _registered, mirror, params={"labelSelector": LABEL})
    # The watch that connects the tenants reports the same failures.
    reflector.quiet = True
    return reflector


def _registered(secret: _Secret) -> Registered:
    metadata, ends = secret.metadata, {}
    with contextlib.suppress(KeyError, ValueError):
        ends["client"] = datetime.fromisoformat((metadata.annotations or {})[CERTIFICATE_EXPIRES]).timestamp()
    with contextlib.suppress(KeyError, ValueError, SecretRefused):
        user = inline_kubeconfig(secret_data({"data": secret.data})[KUBECONFIG_KEY])["users"][0]["user"]
        if granted := token_lifetime(user.get("token", "")):
            ends["token"] = granted[1].timestamp()
        ends["login"] = min(_ends_in(base64.b64decode(user["client-certificate-data"])))
    return Registered(metadata.name, (metadata.labels or {}).get(LABEL, ""), ends)


def files_of(options: ServeOptions) -> dict[str, Path]:
    files = {"serving": options.tls_cert, "authority": options.tls_client_ca}
    return {role: path for role, path in files.items() if path}


def expiry(role: str, path: Path) -> float:
    """The Unix time at which it stops working. Raises OSError and ValueError."""
    ends = _ends_in(path.read_bytes())
    # A chain needs every link. A bundle of authorities keeps the old one beside the new.
    return max(ends) if role == "authority" else min(ends)


def _ends_in(pem: bytes) -> list[float]:
    return [each.not_valid_after_utc.timestamp() for each in x509.load_pem_x509_certificates(pem)]


def check(subject: str, role: str, ends: float, notice: float, remedy: str) -> Check:
    what = _NAMES.get(role, f"the {role} certificate")
    left, date = ends - time.time(), f"{datetime.fromtimestamp(ends, UTC):%Y-%m-%d}"
    outcome: Outcome = "failed" if left <= 0 else "warning" if left < notice else "ok"
    states = {"failed": "expired on", "warning": "expires on", "ok": "is good until"}
    advice = "" if outcome == "ok" else f"; {remedy}"
    return Check("certificates", subject, outcome, f"{what} {states[outcome]} {date}{advice}")
