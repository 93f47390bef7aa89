"""Finds the installed hostfit, through the Service that its chart made."""

from dataclasses import dataclass

from hostfit.connect.authority import Authority
from hostfit.connect.objects import Objects, Ref
from hostfit.connect.rights import FEATURES
from hostfit.errors import Problem
from hostfit.tenant_secret import secret_data

_AUTHORITY = "hostfit.io/authority-secret"
_FEATURES = "hostfit.io/tenant-features"
_RENEWER = "hostfit.io/renewal-account"


@dataclass(frozen=True)
class Release:
    # The name in its certificate, and its URL under that name.
    server_name: str
    url: str
    authority: Authority
    features: frozenset[str]
    # The ServiceAccount that runs `hostfit renew`, if the release has one.
    renewer: Ref | None


async def find_release(host: Objects, namespace: str) -> Release:
    # Never across namespaces: a tenant can give a Service of its own any label, and would get the secrets.
    services = await host.select("Service", namespace, "app.kubernetes.io/name=hostfit")
    services = [each for each in services if _AUTHORITY in each["metadata"].get("annotations", {})]
    if not services:
        raise Problem(
            f"hostfit's chart is not installed in the namespace {namespace}; "
            "install it, or name its namespace with --hostfit-namespace"
        )
    if len(services) > 1:
        raise Problem(f"the namespace {namespace} has several releases of hostfit; give each one of its own")
    metadata, ports = services[0]["metadata"], services[0]["spec"]["ports"]

    features = frozenset(filter(None, metadata["annotations"].get(_FEATURES, "").split(",")))
    if unknown := features - FEATURES.keys():
        raise Problem(f"this command does not know the release's feature {min(unknown)}; upgrade it")
    ref = Ref("Secret", metadata["annotations"][_AUTHORITY], namespace)
    if (secret := await host.find(ref)) is None:
        raise Problem(f"hostfit's authority, {ref}, does not exist; if cert-manager makes it, wait for that")
    try:
        authority = Authority(secret_data(secret))
    except ValueError as error:
        raise Problem(f"cannot issue certificates from {ref}: {error}") from None

    name = f"{metadata['name']}.{namespace}.svc"
    port = next((each["port"] for each in ports if each.get("name") == "https"), 443)
    account = metadata["annotations"].get(_RENEWER)
    renewer = Ref("ServiceAccount", account, namespace) if account else None
    return Release(name, f"https://{name}:{port}", authority, features, renewer)
