"""What a vcluster keeps on the host: its administrator's credentials, its values and its pods."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

from hostfit.connect.names import VCluster
from hostfit.connect.objects import Json, Objects, Ref
from hostfit.connect.tunnel import forward_port
from hostfit.errors import Problem
from hostfit.tenant_secret import KUBECONFIG_KEY, SecretRefused, inline_kubeconfig, secret_data
from syncer.client import Client
from syncer.credentials import Credentials, CredentialsError
from syncer.yaml_file import FileError, parse_yaml

_API_PORT = 8443


@dataclass(frozen=True)
class Login:
    """Only inline data. The tenant can write the Secret, and must not get to run or read anything here."""

    authority_data: str
    user: dict[str, str]

    def kubeconfig(self, server: str, server_name: str = "") -> Json:
        cluster = {"server": server, "certificate-authority-data": self.authority_data}
        if server_name:
            cluster["tls-server-name"] = server_name
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "tenant",
            "contexts": [{"name": "tenant", "context": {"cluster": "tenant", "user": "hostfit"}}],
            "clusters": [{"name": "tenant", "cluster": cluster}],
            "users": [{"name": "hostfit", "user": self.user}],
        }

    @classmethod
    def parse(cls, kubeconfig: bytes) -> "Login":
        """Raises SecretRefused."""
        checked = inline_kubeconfig(kubeconfig)
        if not (authority := checked["clusters"][0]["cluster"].get("certificate-authority-data")):
            raise SecretRefused(
                "its kubeconfig has no `certificate-authority-data` to verify the vcluster by"
            )
        return cls(authority, checked["users"][0]["user"])

    @classmethod
    def registered(cls, data: Mapping[str, bytes]) -> "Login":
        """hostfit's own, from the data of a registration. Empty if there is none to be read."""
        with contextlib.suppress(SecretRefused):
            return cls.parse(data.get(KUBECONFIG_KEY, b""))
        return cls("", {})

    @property
    def token(self) -> str:
        return self.user.get("token", "")


async def find_login(host: Objects, vcluster: VCluster) -> Login | None:
    """The administrator's, or None if there is no such vcluster."""
    ref = Ref("Secret", f"vc-{vcluster.name}", vcluster.namespace)
    if (secret := await host.find(ref)) is None:
        return None
    try:
        return Login.parse(secret_data(secret).get("config", b""))
    except SecretRefused as error:
        raise Problem(f"cannot use {ref}: {error}") from None


async def current_values(host: Objects, vcluster: VCluster) -> Any:
    ref = Ref("Secret", f"vc-config-{vcluster.name}", vcluster.namespace)
    try:
        return parse_yaml(secret_data(await host.find(ref)).get("config.yaml", b""))
    except FileError as error:
        raise Problem(f"cannot read the vcluster's values in {ref}: {error}") from None


async def pod_template(host: Objects, vcluster: VCluster) -> Any:
    """That of its control plane, or None."""
    for kind in ("StatefulSet", "Deployment"):
        if found := await host.find(Ref(kind, vcluster.name, vcluster.namespace, "apps/v1")):
            return found["spec"]["template"]
    return None


@contextlib.asynccontextmanager
async def open_api(host: Objects, vcluster: VCluster, login: Login, server: str) -> AsyncIterator[Client]:
    """At `server`, or without one through a forwarded port."""
    async with contextlib.AsyncExitStack() as stack:
        if server:
            kubeconfig = login.kubeconfig(server)
        else:
            pod = await _ready_pod(host, vcluster)
            tunnel = forward_port(host.client.credentials, vcluster.namespace, pod, _API_PORT)
            port = await stack.enter_async_context(tunnel)
            # Checked against the name that hostfit will use.
            kubeconfig = login.kubeconfig(f"https://127.0.0.1:{port}", str(vcluster))
        try:
            credentials = Credentials.from_document(kubeconfig)
        except CredentialsError as error:
            raise Problem(f"Secret {vcluster.namespace}/vc-{vcluster.name}: {error}") from None
        yield await stack.enter_async_context(Client(credentials))


async def _ready_pod(host: Objects, vcluster: VCluster) -> str:
    # A tenant's own pods can carry the first two labels, and always carry the third.
    labels = f"app=vcluster,release={vcluster.name},!vcluster.loft.sh/managed-by"
    for pod in await host.select("Pod", vcluster.namespace, labels):
        conditions = {(each["type"], each["status"]) for each in pod["status"].get("conditions", [])}
        if ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]:
            return str(pod["metadata"]["name"])
    raise Problem(
        f"the vcluster {vcluster.name} has no ready pod in {vcluster.namespace}; "
        "resume it or wait for it, then run this again"
    )
