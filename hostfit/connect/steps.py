"""The steps of `connect` and `disconnect`. Each can be repeated, so a run that fails is simply run again."""

import secrets
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import msgspec

from hostfit import scheduler_config as generate
from hostfit.connect import account, authority
from hostfit.connect.authority import Subject
from hostfit.connect.lifetimes import CERTIFICATE_EXPIRES, RENEWAL_DAYS, timestamp
from hostfit.connect.names import VCluster
from hostfit.connect.objects import Json, Objects, Ref, Report, secret_fields
from hostfit.connect.release import find_release
from hostfit.connect.rights import Right
from hostfit.connect.roles import Role
from hostfit.connect.vcluster import Login, current_values, find_login, open_api, pod_template
from hostfit.errors import Problem
from hostfit.scheduler_config import dig
from hostfit.settings import TenantSettings
from hostfit.tenant_secret import (
    CLIENT_ID_KEY,
    KUBECONFIG_KEY,
    LABEL,
    SETTINGS_KEY,
    client_id_in,
    secret_data,
)
from syncer.client import Client
from syncer.credentials import Credentials
from syncer.yaml_file import FileError, parse_yaml, read_yaml

_RELEASE = "hostfit.io/namespace"


@dataclass(frozen=True)
class Job:
    credentials: Credentials
    vcluster: VCluster
    hostfit_namespace: str
    # The vcluster's API. Empty for its Service, which this command reaches through a forwarded port.
    server: str
    dry_run: bool
    report: Report

    @property
    def registration(self) -> Ref:
        return Ref("Secret", self.vcluster.registration, self.hostfit_namespace)

    @property
    def scheduler_secret(self) -> Ref:
        return Ref("Secret", self.vcluster.scheduler_secret, self.vcluster.namespace)

    @property
    def renewal_role(self) -> Role:
        return Role(self.vcluster.scheduler_secret, self.vcluster.namespace)

    def objects(self, client: Client, where: str) -> Objects:
        return Objects(client, where, self.dry_run, self.report)


async def connect(job: Job, url: str, lifetime: timedelta, renew: bool, settings_file: Path | None) -> Json:
    """Returns the vcluster's Helm values."""
    vcluster = job.vcluster
    if vcluster.namespace == job.hostfit_namespace:
        raise Problem(
            f"a vcluster in hostfit's own namespace, {vcluster.namespace}, could read every tenant's "
            "credentials; name the vcluster's namespace with -n, or move it"
        )
    async with Client(job.credentials) as client:
        host = job.objects(client, "on the host")
        release = await find_release(host, job.hostfit_namespace)
        if (login := await find_login(host, vcluster)) is None:
            raise Problem(
                f"found no vcluster {vcluster.name} in the namespace {vcluster.namespace} (no Secret "
                f"vc-{vcluster.name}); check the name and -n, or wait until it has started"
            )
        registration = await host.own(job.registration)
        registered = secret_data(registration)
        issued = await host.own(job.scheduler_secret)
        _check_release(job, issued)
        current = await current_values(host, vcluster)
        settings = _settings(job, registered.get(SETTINGS_KEY, b""), settings_file, current)
        config = generate.scheduler_config(
            url or release.url,
            vcluster.tenant,
            generate.VCLUSTER_KUBECONFIG,
            generate.VCLUSTER_MOUNT,
            tls_server_name=release.server_name if url else "",
        )
        try:
            values = generate.vcluster_values(config, vcluster.scheduler_secret, current)
        except ValueError as error:
            raise Problem(f"the vcluster {vcluster.name} cannot use hostfit: {error}") from None

        async with open_api(host, vcluster, login, job.server) as api:
            tenant = job.objects(api, "in the vcluster")
            await account.grant(tenant, release.features, may_renew=release.renewer is not None)
            token = Login.registered(registered).token
            if renew or not await account.is_good(tenant, token):
                token = "not-issued" if job.dry_run else await account.new_token(tenant, lifetime)

        if release.renewer:
            right = Right("", "secrets", ("get", "patch"), vcluster.scheduler_secret)
            await job.renewal_role.grant(host, release.renewer, [right])
        else:
            await _end_renewal(job, host, registration)

        subject = _subject(vcluster, login, registered, secret_data(issued))
        files = None if renew else release.authority.keep(secret_data(issued), subject)
        files = files or release.authority.issue(subject, lifetime)
        fields = {"type": "kubernetes.io/tls", **secret_fields(files)}
        await host.put(job.scheduler_secret, fields, annotations={_RELEASE: job.hostfit_namespace})

        ends = authority.expiry(files)
        kubeconfig = Login(login.authority_data, {"token": token}).kubeconfig(job.server or vcluster.server)
        data = {
            KUBECONFIG_KEY: generate.to_yaml(kubeconfig).encode(),
            SETTINGS_KEY: settings,
            CLIENT_ID_KEY: subject.client_id.encode(),
        }
        notes = {
            CERTIFICATE_EXPIRES: timestamp(ends),
            RENEWAL_DAYS: str(lifetime.days) if release.renewer else None,
        }
        await host.put(job.registration, secret_fields(data), {LABEL: vcluster.tenant}, notes)

        if job.dry_run:
            job.report("This was a dry run: nothing was changed.")
            return values
        if granted := account.token_lifetime(token):
            ends = min(ends, granted[1])
        advice = f"Run this again before {timestamp(ends)}, or turn on the chart's renewal.enabled"
        future = "hostfit's CronJob renews its credentials" if release.renewer else advice
        job.report(f"Connected as the tenant {vcluster.tenant}. {future}.")
        running = dig(
            await pod_template(host, vcluster), "metadata", "annotations", generate.CONFIG_ANNOTATION
        )
        if running == generate.to_yaml(config):
            job.report("The vcluster has these values already.")
        else:
            job.report("Its scheduler consults hostfit once you add the printed values to its Helm release.")
        return values


async def disconnect(job: Job, force: bool) -> None:
    vcluster = job.vcluster
    async with Client(job.credentials) as client:
        host = job.objects(client, "on the host")
        # The vcluster can write the scheduler's Secret, so a registration here counts for more.
        if (registration := await host.find(job.registration)) is None:
            _check_release(job, await host.find(job.scheduler_secret))
        volumes = dig(await pod_template(host, vcluster), "spec", "volumes") or []
        sources = [source for volume in volumes for source in dig(volume, "projected", "sources") or []]
        if not force and vcluster.scheduler_secret in (dig(each, "secret", "name") for each in sources):
            raise Problem(
                f"the vcluster {vcluster.name} still uses hostfit, and would neither schedule nor restart "
                "without it; first take hostfit's values out of its Helm release, or give --force"
            )
        await _end_renewal(job, host, registration)
        await host.remove(job.registration)
        await host.remove(job.scheduler_secret)
        if login := await find_login(host, vcluster):
            async with open_api(host, vcluster, login, job.server) as api:
                await account.revoke(job.objects(api, "in the vcluster"))
        else:
            job.report(f"There is no vcluster {vcluster.name} in {vcluster.namespace} to clean up inside.")


def _subject(
    vcluster: VCluster, login: Login, registered: dict[str, bytes], issued: authority.Files
) -> Subject:
    """A new client ID voids all earlier certificates, which a former vcluster of this name may still have."""
    present = Subject(vcluster.tenant, client_id_in(registered))
    is_same_vcluster = Login.registered(registered).authority_data == login.authority_data
    if is_same_vcluster and present.is_named_in(issued):
        return present
    return Subject(vcluster.tenant, secrets.token_hex(16))


async def _end_renewal(job: Job, host: Objects, registration: Json | None) -> None:
    # Only if it was granted, so that nobody else needs the right to read Roles.
    if dig(registration, "metadata", "annotations", RENEWAL_DAYS):
        await job.renewal_role.revoke(host)


def _check_release(job: Job, scheduler_secret: Json | None) -> None:
    other = dig(scheduler_secret, "metadata", "annotations", _RELEASE)
    if other not in (None, job.hostfit_namespace):
        raise Problem(
            f"the vcluster {job.vcluster.name} is connected to the hostfit in the namespace {other}; "
            f"give --hostfit-namespace {other} to renew or disconnect it"
        )


def _settings(job: Job, registered: bytes, file: Path | None, values: object) -> bytes:
    """Those of the file, or without one those that the tenant has, with the vcluster's namespace mappings."""
    try:
        given = (read_yaml(file) if file else parse_yaml(registered)) or {}
        msgspec.convert(given, TenantSettings, strict=False)
    except (FileError, msgspec.ValidationError) as error:
        raise Problem(f"the settings in {file or job.registration}: {error}") from None
    synced = dig(values, "sync", "toHost", "namespaces")
    if dig(synced, "enabled") and (mappings := dig(synced, "mappings", "byName")):
        pairs = ([side.replace("${name}", job.vcluster.name) for side in pair] for pair in mappings.items())
        given["namespaceMappings"] = dict(pairs)
    return generate.to_yaml({"hostNamespace": job.vcluster.namespace, **given}).encode()
