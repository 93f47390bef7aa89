"""`hostfit renew`: renews what `connect` issued, without any vcluster's administrator credentials.

The token is got with the token before it, and the certificate goes into the one Secret that `connect` has
opened to the chart's CronJob.
"""

from datetime import timedelta

from hostfit.connect import account
from hostfit.connect.authority import Authority, Subject, expiry
from hostfit.connect.lifetimes import CERTIFICATE_EXPIRES, RENEWAL_DAYS, is_fresh, timestamp
from hostfit.connect.names import VCluster
from hostfit.connect.objects import OURS, Objects, Ref, Report, secret_fields
from hostfit.connect.release import find_release
from hostfit.errors import Problem
from hostfit.scheduler_config import dig, to_yaml
from hostfit.tenant_secret import (
    KUBECONFIG_KEY,
    LABEL,
    SecretRefused,
    inline_kubeconfig,
    read_tenant_secret,
    secret_data,
)
from syncer.client import Client
from syncer.credentials import Credentials


async def renew_all(credentials: Credentials, namespace: str, report: Report) -> None:
    """One tenant's failure stops no other's renewal."""
    async with Client(credentials) as client:
        host = Objects(client, "on the host", False, report)
        authority = (await find_release(host, namespace)).authority
        names = [
            each["metadata"]["name"] for each in await host.select("Secret", namespace, f"{OURS},{LABEL}")
        ]
        failures = 0
        for name in names:
            try:
                await _renew(host, authority, Ref("Secret", name, namespace), report)
            except (Problem, SecretRefused) as error:
                report(f"Secret {namespace}/{name}: {error}")
                failures += 1
    if failures:
        raise Problem(
            f"{failures} of {len(names)} tenant(s) could not be renewed; run `hostfit connect` for each"
        )


async def _renew(host: Objects, authority: Authority, ref: Ref, report: Report) -> None:
    # Read afresh: the tenants before this one may have taken long.
    if (registration := await host.find(ref)) is None:
        return
    days = dig(registration, "metadata", "annotations", RENEWAL_DAYS) or ""
    if not (days.isdecimal() and len(days) < 5 and int(days)):
        raise Problem("it was connected while renewal was off")
    lifetime, tenant = timedelta(int(days)), read_tenant_secret(registration)
    vcluster, subject = VCluster.registered_as(ref.name), Subject(tenant.name, tenant.client_id)

    # The certificate comes first, since it can be renewed while the vcluster is paused.
    issued = Ref("Secret", vcluster.scheduler_secret, vcluster.namespace)
    files = authority.keep(secret_data(await host.find(issued)), subject) or authority.issue(
        subject, lifetime
    )
    await host.put(issued, secret_fields(files))
    await host.put(ref, {}, annotations={CERTIFICATE_EXPIRES: timestamp(expiry(files))})

    kubeconfig = inline_kubeconfig(secret_data(registration)[KUBECONFIG_KEY])
    user = kubeconfig["users"][0]["user"]
    if (granted := account.token_lifetime(user.get("token", ""))) is None or is_fresh(*granted):
        return
    async with Client(tenant.credentials) as api:
        user["token"] = await account.new_token(Objects(api, "in the vcluster", False, report), lifetime)
    await host.put(ref, secret_fields({KUBECONFIG_KEY: to_yaml(kubeconfig).encode()}))
