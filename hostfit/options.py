"""What `serve` was asked for, and the types of the flags that say it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import click

LEAST_SHORTLIST = 100
_TENANT_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class ServeOptions:
    kubeconfig: str | None
    context: str | None
    listen: Address
    tenants: tuple[tuple[str, str], ...]
    shortlist: int
    strategy: Literal["spread", "pack"]
    extended_strategy: Literal["spread", "pack"]
    settings: Path | None
    namespace: str | None
    name: str
    node_selector: str
    log_level: str
    tenant_secrets: bool
    rebalance_policy: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    tls_client_ca: Path | None
    allow_plain_http: bool
    ops_listen: Address | None
    advertise: str | None


def address(text: str) -> Address:
    host, colon, port = text.strip().rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8888")
    return Address(host.strip("[]") or "0.0.0.0", int(port))


def tenant_name(text: str) -> str:
    if not _TENANT_NAME.fullmatch(text):
        raise click.BadParameter(f"{text!r} is not a tenant name: use letters, digits, '.', '_' and '-'")
    return text


def tenant_and_kubeconfig(text: str) -> tuple[str, str]:
    name, _, kubeconfig = text.partition("=")
    if not kubeconfig:
        raise click.BadParameter(f"{text!r} is not NAME=KUBECONFIG")
    return tenant_name(name), kubeconfig


def shortlist_length(text: str) -> int:
    if not str(text).strip().isdecimal() or 0 < int(text) < LEAST_SHORTLIST:
        raise click.BadParameter(f"give 0 for no shortlist, or at least {LEAST_SHORTLIST}")
    return int(text)


def base_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"[\s?#]", text) or not text.isprintable():
        raise click.BadParameter(f"{text!r} is not a URL such as https://hostfit.hostfit:443")
    return text.rstrip("/")
