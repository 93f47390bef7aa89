"""`hostfit doctor`: the server's checks, and those that need the operator's own view of the host."""

import asyncio
from collections.abc import Awaitable

from hostfit.errors import Problem
from hostfit.observe.reach import Operator
from hostfit.observe.reports import Check, Checkup
from hostfit.observe.words import some_of
from syncer.client import ApiError, Client, path_to

_TOPICS = ("reachability", "leadership", "rights", "certificates", "scheduler", "ledger", "limits")


async def examine(operator: Operator) -> Checkup:
    try:
        found = await operator.ask("doctor", Checkup)
        found.checks.insert(0, Check("reachability", "hostfit", "ok", f"it answers at {operator.where}"))
    except Problem as problem:
        found = Checkup([Check("reachability", "hostfit", "failed", problem.message)])
    try:
        found.checks += await host_limits(operator.host())
    except Problem as problem:
        found.checks.append(Check("limits", "host", "unknown", f"cannot look at the host: {problem.message}"))
    found.checks.sort(key=lambda check: _TOPICS.index(check.topic) if check.topic in _TOPICS else -1)
    return found


async def host_limits(host: Client) -> list[Check]:
    try:
        groups = {each["name"]: each["preferredVersion"] for each in (await host.get("/apis"))["groups"]}
    except ApiError as error:
        raise Problem(str(error)) from None
    devices = groups.get("resource.k8s.io", {}).get("groupVersion", "")
    looks = [
        _tried("other schedulers", _other_schedulers(host)),
        _tried("DRA", _devices(host, devices)),
        _tried("an autoscaler", _autoscaler(host, "karpenter.sh" in groups)),
    ]
    return [check for check in await asyncio.gather(*looks) if check]


async def _tried(what: str, look: Awaitable[Check | None]) -> Check | None:
    try:
        return await look
    except ApiError as error:
        return (
            None
            if error.status == 404
            else Check("limits", "host", "unknown", f"cannot look for {what}: {error}")
        )


async def _other_schedulers(host: Client) -> Check | None:
    query = {"fieldSelector": "spec.schedulerName!=default-scheduler", "limit": "100"}
    names = sorted(
        {pod["spec"]["schedulerName"] for pod in (await host.get(path_to("pods"), query))["items"]}
    )
    message = f"pods here name other schedulers ({some_of(names)}): theirs are counted, but not checked"
    return Check("limits", "host", "limit", message) if names else None


async def _devices(host: Client, group: str) -> Check | None:
    if group and (await host.get(path_to("resourceslices", group=group), {"limit": "1"}))["items"]:
        return Check("limits", "host", "limit", "it offers devices through DRA, and those are not counted")
    return None


async def _autoscaler(host: Client, has_karpenter: bool) -> Check:
    if not has_karpenter:
        await host.get(path_to("configmaps", "kube-system", "cluster-autoscaler-status"))
    name = "Karpenter" if has_karpenter else "Cluster Autoscaler"
    return Check("limits", "host", "limit", f"{name} does not see pods that are parked in a tenant")
