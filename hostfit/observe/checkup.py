"""The server's half of `hostfit doctor`: what only its own credentials, files and state can show."""

import asyncio
from collections.abc import Iterator, Sequence

from extender.tenants import Tenant
from hostfit.connect.rights import tenant_rights
from hostfit.observe import certificates
from hostfit.observe.certificates import Registered
from hostfit.observe.guard import is_loopback
from hostfit.observe.reports import Check, Checkup, TenantReport
from hostfit.observe.rights import Rule, missing_rights
from hostfit.observe.status import node_reports, replica, tenant_reports, tenants_of
from hostfit.observe.unchecked import UncheckedBinds
from hostfit.observe.words import duration, some_of
from hostfit.parts import Parts
from syncer.client import ApiError, Client
from syncer.ledger import Ledger
from syncer.mirror import Mirror

_TENANTS_AT_ONCE = 16


async def checkup(parts: Parts, unchecked: UncheckedBinds, secrets: Mirror[Registered]) -> Checkup:
    tenants, reports = tenants_of(parts), tenant_reports(parts, unchecked)
    is_standby = replica(parts).is_standby
    checks = [*_replica(parts), *_certificates(parts), *_registrations(secrets, reports), *_presented(parts)]
    for report in reports:
        checks += _tenant(report, is_standby, parts.ledger.has_rules)
    checks += await _rights(parts, tenants)
    checks += await ledger_checks(parts.ledger)
    return Checkup([*checks, *_limits(reports)])


def _replica(parts: Parts) -> Iterator[Check]:
    if trouble := replica(parts).trouble:
        yield Check("reachability", "host", "failed", trouble)
    else:
        counts = f"{len(parts.ledger.nodes.items)} node(s) and {len(parts.ledger.pods.items)} pod(s)"
        yield Check("reachability", "host", "ok", f"hostfit is watching {counts}")
    if (election := parts.election) is None:
        return
    if election.is_leader:
        yield Check("leadership", "hostfit", "ok", f"{election.identity} leads")
    elif election.leader_address:
        message = f"a standby answered; the leader at {election.leader_address} knows more"
        yield Check("leadership", "hostfit", "warning", message)
    else:
        cause = f": {election.error}" if election.error else ""
        yield Check("leadership", "hostfit", "failed", f"no replica leads, so nothing is bound{cause}")


def _certificates(parts: Parts) -> Iterator[Check]:
    files = certificates.files_of(parts.options)
    for role, path in files.items():
        try:
            ends = certificates.expiry(role, path)
            yield certificates.check("hostfit", role, ends, certificates.OWN_NOTICE, f"replace {path}")
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a PEM certificate"
            yield Check("certificates", "hostfit", "failed", f"cannot read {path}: {cause}")
    if not files and is_loopback(parts.options.listen.host):
        yield Check("certificates", "hostfit", "ok", "none are needed on loopback")
    elif not files:
        message = "it serves plain HTTP off loopback, so any caller can act as any tenant"
        yield Check("certificates", "hostfit", "warning", message)


def _registrations(secrets: Mirror[Registered], tenants: list[TenantReport]) -> Iterator[Check]:
    connected = {tenant.name for tenant in tenants}
    for secret, tenant, ends in sorted(secrets.items.values(), key=lambda each: each.tenant):
        subject, remedy = f"tenant {tenant}", "run `hostfit connect` again, or renew it in its Secret"
        if tenant not in connected:
            message = f"its Secret {secret} is refused; the Secret's Events say why"
            yield Check("reachability", subject, "failed", message)
        for role, end in ends.items():
            yield certificates.check(subject, role, end, certificates.TENANT_NOTICE, remedy)


def _presented(parts: Parts) -> Iterator[Check]:
    """Covers certificates that were made by hand, and a renewal that has not reached its scheduler."""
    for name, ends in sorted(parts.roster.expiries().items()):
        remedy = "renew it, and see that the scheduler gets the new files"
        yield certificates.check(f"tenant {name}", "presented", ends, certificates.TENANT_NOTICE, remedy)


def _tenant(tenant: TenantReport, is_standby: bool, host_has_rules: bool) -> Iterator[Check]:
    subject = f"tenant {tenant.name}"
    if tenant.trouble:
        yield Check("reachability", subject, "failed", tenant.trouble)
    else:
        yield Check("reachability", subject, "ok", f"hostfit is watching {tenant.pods} pod(s)")

    bypassed = f"{tenant.unchecked_binds} pod(s) were bound without hostfit"
    if is_standby:
        yield Check("scheduler", subject, "unknown", "only the leader knows who calls")
    elif tenant.last_called_seconds is not None:
        ago = duration(tenant.last_called_seconds)
        yield Check("scheduler", subject, "ok", f"its scheduler called hostfit {ago} ago")
        if tenant.unchecked_binds:
            message = f"{bypassed}: what another binder places is counted, but not checked"
            yield Check("limits", subject, "limit", message)
    elif tenant.unchecked_binds:
        remedy = "apply the output of `hostfit connect` or `scheduler-config --tenant`, and restart it"
        yield Check("scheduler", subject, "failed", f"its scheduler never calls, and {bypassed}; {remedy}")
    else:
        message = "no call and no bind since this replica began to lead; create a pod there and ask again"
        yield Check("scheduler", subject, "unknown", message)

    if host_has_rules and not (tenant.is_host or tenant.host_namespace):
        message = "it gets one hold at a time until its first pod reaches the host and shows its namespace"
        yield Check("limits", subject, "limit", message)


async def _rights(parts: Parts, tenants: list[Tenant]) -> list[Check]:
    turns = asyncio.Semaphore(_TENANTS_AT_ONCE)

    async def check(subject: str, client: Client, rules: Sequence[Rule], namespace: str = "") -> Check:
        try:
            async with turns:
                missing = await missing_rights(client, rules, namespace)
        except ApiError as error:
            return Check("rights", subject, "unknown", f"cannot ask: {error}")
        if missing:
            return Check("rights", subject, "failed", f"hostfit may not {', '.join(missing)}")
        return Check("rights", subject, "ok", "hostfit has the rights that it needs")

    cluster, own = _host_rules(parts)
    features = {
        "rebalance": parts.options.rebalance_policy is not None,
        "hiddenPreemption": parts.settings.rebalance.hidden_preemption,
    }
    in_tenant = [right.rule() for right in tenant_rights([name for name, on in features.items() if on])]
    # Those that do not answer are reported already, and waiting for each would take long.
    tenants = [t for t in tenants if not any(r.error and not r.error.status for r in t.watches.reflectors)]
    return list(
        await asyncio.gather(
            check("host", parts.client, cluster),
            check(f"namespace {parts.namespace}", parts.client, own, parts.namespace),
            *(check(f"tenant {tenant.name}", tenant.client, in_tenant) for tenant in tenants),
        )
    )


def _host_rules(parts: Parts) -> tuple[list[Rule], list[Rule]]:
    """What this process needs on the host: everywhere, and in its own namespace."""

    def rule(verbs: str, resources: str, group: str = "", name: str = "") -> Rule:
        kinds = {"apiGroups": [group], "resources": resources.split(), "resourceNames": [name]}
        return {"verbs": verbs.split(), **kinds}

    name, leases = parts.options.name, "coordination.k8s.io"
    cluster, own = [rule("list watch", "nodes pods")], [rule("create", "configmaps")]
    own.append(rule("get list watch patch", "configmaps", name=name))
    if parts.settings.reboot.kured.enabled:
        cluster.append(rule("list watch", "daemonsets", "apps"))
    if parts.settings.reboot.taint.chosen != "off":
        cluster.append(rule("get patch", "nodes"))
    if parts.election is not None:
        cluster.append(rule("list watch", "limitranges resourcequotas"))
        own += [rule("get list watch update", "leases", leases, name), rule("create", "leases", leases)]
    if parts.options.tenant_secrets:
        own += [rule("list watch", "secrets"), rule("create", "events")]
    return cluster, own


async def ledger_checks(ledger: Ledger) -> list[Check]:
    over, late = [], []
    async for node in node_reports(ledger):
        late += [f"{hold.tenant}:{hold.pod or hold.uid}" for hold in node.holds if hold.overdue]
        # A preemptor's hold overlaps its victims by design.
        certain = [hold.requests for hold in node.holds if hold.kind != "nominated"]
        if any(
            node.used.get(resource, 0) + sum(each.get(resource, 0) for each in certain) > offered
            for resource, offered in node.allocatable.items()
        ):
            over.append(node.name)
    checks = []
    if over:
        message = f"more is used and held than {some_of(over)} can offer; look for pods that go round hostfit"
        checks.append(Check("ledger", "host", "warning", message))
    if late:
        message = f"room has long been held for {some_of(late)}; look for a sync error in the vcluster's log"
        checks.append(Check("ledger", "host", "warning", message))
    return checks or [Check("ledger", "host", "ok", "no node is overcommitted, and no hold is overdue")]


def _limits(tenants: list[TenantReport]) -> Iterator[Check]:
    if not tenants:
        message = "there are no tenants, so hostfit only advises: it holds no room and wakes no pod"
        yield Check("limits", "hostfit", "limit", message)
    elif not any(tenant.is_host for tenant in tenants):
        message = "its scheduler does not consult hostfit, and can take room between a bind and its host copy"
        yield Check("limits", "host", "limit", message)
