"""Tenants that come and go as labelled Secrets in hostfit's namespace.

How this works. Each change leads to one pass from all Secrets to the tenants that there should be. A Secret
stands for the last of its contents that could be used, so a bad edit leaves its tenant as it was.
"""

import asyncio
import logging

import msgspec

from extender.tenants import Tenants
from hostfit.parts import Parts
from hostfit.settings import TenantSettings
from hostfit.tenant_secret import KEYS, LABEL, SecretRefused, TenantSecret, read_tenant_secret
from syncer.client import path_to
from syncer.mirror import Mirror
from syncer.objects import Metadata, Wire
from syncer.pod_writes import record_event
from syncer.reflector import Reflector

log = logging.getLogger(__name__)

_FIRST_PASS = "reading its tenants' Secrets"


class _Metadata(Metadata):
    creation_timestamp: str = ""


class _Secret(Wire):
    metadata: _Metadata
    data: dict[str, str | None] | None = None


def _essence(secret: _Secret) -> _Secret:
    """Without what may change to no effect, such as annotations."""
    whole = secret.metadata
    metadata = _Metadata(
        name=whole.name,
        uid=whole.uid,
        creation_timestamp=whole.creation_timestamp,
        labels={LABEL: (whole.labels or {}).get(LABEL, "")},
    )
    data = {key: value for key, value in (secret.data or {}).items() if key in KEYS}
    return _Secret(metadata, data)


class _Registry:
    def __init__(self, parts: Parts, tenants: Tenants) -> None:
        self._parts = parts
        self._tenants = tenants
        self._from_flags = {name for name, _ in parts.options.tenants}
        self._changed = asyncio.Event()
        self._has_new_refusals = asyncio.Event()
        self._secrets: Mirror[_Secret] = Mirror(lambda *_: self._changed.set())
        # These four are by the Secret's UID.
        self._read: dict[str, _Secret] = {}
        self._usable: dict[str, TenantSecret] = {}
        self._faults: dict[str, str] = {}
        self._refusals: dict[str, tuple[_Secret, str]] = {}
        self._connected: dict[str, TenantSecret] = {}
        self.reflector = Reflector(
            parts.client,
            path_to("secrets", parts.namespace),
            _Secret,
            _essence,
            self._secrets,
            params={"labelSelector": LABEL},
            stale_after=parts.settings.stale_after,
        )

    async def run(self) -> None:
        await self.reflector.synced.wait()
        while True:
            self._changed.clear()
            await self._read_changes()
            await self._connect(self._choose())
            self._parts.host.unfinished.discard(_FIRST_PASS)
            await self._changed.wait()

    async def publish_refusals(self) -> None:
        """Runs for one term, so that one replica writes the Events."""
        published: dict[str, tuple[_Secret, str]] = {}
        while True:
            self._has_new_refusals.clear()
            refusals = self._refusals
            for uid, (secret, reason) in refusals.items():
                if published.get(uid) != (secret, reason):
                    about = (self._parts.client, self._parts.namespace, secret.metadata.name, uid)
                    await record_event(*about, "TenantRefused", reason, warning=True, kind="Secret")
            published = refusals
            await self._has_new_refusals.wait()

    async def _read_changes(self) -> None:
        secrets = dict(self._secrets.items)
        for uid in self._read.keys() - secrets.keys():
            self._usable.pop(uid, None)
            self._faults.pop(uid, None)
        for uid, secret in secrets.items():
            if secret != self._read.get(uid):
                try:
                    # Loading certificates takes milliseconds, which requests should not wait for.
                    self._usable[uid] = await asyncio.to_thread(
                        read_tenant_secret, msgspec.to_builtins(secret)
                    )
                    self._faults.pop(uid, None)
                except SecretRefused as refusal:
                    self._faults[uid] = str(refusal)
        self._read = secrets

    def _choose(self) -> dict[str, TenantSecret]:
        """Of Secrets that name one tenant the oldest wins, so that all replicas choose alike."""
        chosen: dict[str, TenantSecret] = {}
        refusals: dict[str, tuple[_Secret, str]] = {}
        for secret in sorted(self._read.values(), key=_age):
            uid = secret.metadata.uid
            usable, fault = self._usable.get(uid), self._faults.get(uid, "")
            if usable and usable.name in self._from_flags:
                fault = fault or "a --tenant flag names the same tenant"
            elif usable and usable.name in chosen:
                fault = fault or "an older Secret names the same tenant"
            elif usable:
                chosen[usable.name] = usable
                fault = fault and f"{fault}. Its earlier contents stay in use until hostfit restarts"
            if fault:
                refusals[uid] = (secret, f"hostfit refuses this Secret: {fault}.")
                if refusals[uid] != self._refusals.get(uid):
                    log.warning(
                        "refused a tenant's Secret", extra={"secret": secret.metadata.name, "cause": fault}
                    )
        self._refusals = refusals
        self._has_new_refusals.set()
        return chosen

    async def _connect(self, chosen: dict[str, TenantSecret]) -> None:
        # First, so that an earlier tenant of the same name is shut out before its successor is served.
        self._parts.roster.register({name: tenant.client_id for name, tenant in chosen.items()})
        for name, tenant in chosen.items():
            if tenant is not self._connected.get(name):
                settings = tenant.settings or self._parts.settings.tenants.get(name, TenantSettings())
                await self._tenants.put(name, tenant.credentials, settings.registration())
                log.info("connected a tenant", extra={"tenant": name})
        for name in self._connected.keys() - chosen.keys():
            await self._tenants.remove(name)
            log.info("removed a tenant", extra={"tenant": name})
        self._connected = chosen


def _age(secret: _Secret) -> tuple[str, str]:
    return secret.metadata.creation_timestamp, secret.metadata.name


def wire(parts: Parts) -> None:
    if parts.options.tenant_secrets and parts.verbs:
        registry = _Registry(parts, parts.verbs.tenants)
        parts.host.reflectors.append(registry.reflector)
        parts.host.unfinished.add(_FIRST_PASS)
        parts.tasks.create_task(registry.run())
        parts.leader_work.append(registry.publish_refusals)
