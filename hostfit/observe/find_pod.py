"""Finds the one pod that an operator means, among the tenants' and the host's."""

import re
from collections.abc import Mapping

import orjson

from extender.tenants import Tenant
from hostfit.observe.guard import Refusal
from hostfit.observe.status import tenants_of
from hostfit.parts import Parts
from rebalancer.slices import sliced
from syncer.client import ApiError, path_to

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_MOST_LISTED = 10


async def find_pod(parts: Parts, query: Mapping[str, str]) -> tuple[Tenant | None, bytes]:
    """Its tenant, and the pod as its API server has it now. The host's own pods are tried last."""
    name, namespace, whose = (query.get(key, "") for key in ("pod", "namespace", "tenant"))
    for word in (name, namespace or "default"):
        if not _NAME.fullmatch(word):
            raise Refusal(400, f"{word!r} is not the name of a pod or a namespace")
    tenants = [tenant for tenant in tenants_of(parts) if whose in ("", tenant.name)]
    if whose and not tenants:
        raise Refusal(404, f"hostfit has no tenant {whose!r}; `hostfit status` lists them")

    found: list[tuple[Tenant | None, str]] = []
    for tenant in tenants:
        async for pod in sliced(list(tenant.book.pods.items.values())):
            if pod.name == name and namespace in ("", pod.namespace):
                found.append((tenant, pod.namespace))
    try:
        if not found and not whose:
            selector = {"fieldSelector": f"metadata.name={name}"}
            listed = (await parts.client.get(path_to("pods", namespace), selector))["items"]
            if len(listed) == 1:
                return None, orjson.dumps(listed[0])
            found = [(None, each["metadata"]["namespace"]) for each in listed]
        if len(found) > 1:
            choices = [f"--tenant {t.name} -n {ns}" if t else f"-n {ns}" for t, ns in found[:_MOST_LISTED]]
            raise Refusal(409, f"{len(found)} pods are named {name}; choose with {', or '.join(choices)}")
        for owner, place in found:
            return owner, await (owner or parts).client.call("GET", path_to("pods", place, name))
    except ApiError as error:
        if error.status != 404:
            raise Refusal(502, f"hostfit cannot read the pod: {error}") from None
    where = f" in the namespace {namespace}" if namespace else ""
    unseen = [tenant.name for tenant in tenants if tenant.watches.trouble()]
    blind = f"; hostfit cannot see the pods of {', '.join(unseen[:_MOST_LISTED])}" if unseen else ""
    raise Refusal(404, f"there is no pod {name}{where} in {whose or 'any tenant or on the host'}{blind}")
