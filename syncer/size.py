"""What a pod takes from a node and from a quota, by the kubelet's and the API server's arithmetic."""

import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from syncer.footprint import Footprint, SizeFields, unpack
from syncer.limit_ranges import Amounts, Limit, largest
from syncer.objects import Container, ContainerStatus, ResourceList, Resources
from syncer.quantity import parse_list, to_units

ANY_ADDRESS = "0.0.0.0"
_CACHE_BYTES = 4 << 20

# vcluster puts this in front of a pod that has a subdomain, to rewrite /etc/hosts.
_REWRITE_HOSTS_SIZE: ResourceList = {"cpu": "30m", "memory": "64Mi"}
_REWRITE_HOSTS = Container(resources=Resources(_REWRITE_HOSTS_SIZE, _REWRITE_HOSTS_SIZE))


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str

    def clashes_with(self, addresses: Iterable[str]) -> list[str]:
        """Of the addresses that have this protocol and port in use, those in its way."""
        return [each for each in addresses if ANY_ADDRESS in (each, self.address) or each == self.address]


class Size(Struct, frozen=True, cache_hash=True, gc=False):
    """Amounts are in millicores for cpu and whole units otherwise. Zero amounts are left out."""

    requests: Amounts = ()
    ports: tuple[HostPort, ...] = ()
    # Where `requests` has defaults that may not apply, the requests without them.
    certain: Amounts = ()
    # The rest matters only to the rules of a host namespace: this one, for a copy that is still to be made.
    namespace: str = ""
    limits: Amounts = ()
    unstated: frozenset[str] = frozenset()
    has_deadline: bool = False
    priority_class: str = ""
    out_of_range: str = ""


ENDED = Size()


class CopyRules(Struct, frozen=True, cache_hash=True):
    """How a tenant's pod changes on its way to the host. Amounts are in billionths."""

    limits: tuple[Limit, ...] = ()
    extra_requests: Amounts = ()
    extra_limits: Amounts = ()
    # Empty while the host namespace is unknown, and `limits` has the largest defaults of any.
    namespace: str = ""


class _Part(NamedTuple):
    """One container, in billionths."""

    requests: dict[str, int]
    limits: dict[str, int]
    keeps_running: bool


_sizes: LRUCache[tuple[Footprint, CopyRules | None], tuple[Size, int]] = LRUCache(
    _CACHE_BYTES, getsizeof=lambda entry: entry[1]
)


def size_of(footprint: Footprint, rules: CopyRules | None = None) -> Size:
    """The size of a pod as it stands or, given `rules`, the size that its copy on the host will have."""
    try:
        return _sizes[footprint, rules][0]
    except KeyError:
        size = _measure(unpack(footprint), rules)
        _sizes[footprint, rules] = size, min(len(footprint) + 512, _CACHE_BYTES)
        return size


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _measure(pod: SizeFields, rules: CopyRules | None) -> Size:
    init = list(_parts(pod, "initContainers", pod.init_containers, pod.init_statuses))
    if rules is not None and pod.has_subdomain:
        init[:0] = _parts(pod, "initContainers", [_REWRITE_HOSTS], None)
    parts = init + list(_parts(pod, "containers", pod.containers, pod.statuses))
    if rules is not None and rules.limits:
        parts = _with_defaults(parts, rules.limits)

    requests = _peak([(part.requests, part.keeps_running) for part in parts])
    limits = _peak([(part.limits, part.keeps_running) for part in parts])
    if pod.pod_resources:
        stated = parse_list(pod.pod_resources.requests, "spec.resources.requests")
        resized = _during_resize(stated, pod.pod_status_resources, pod.pod_allocated, pod.resize_infeasible)
        requests |= {name: resized.get(name, 0) for name in stated if _is_pod_level(name)}
        limits |= parse_list(pod.pod_resources.limits, "spec.resources.limits")
    out_of_range = _out_of_range(parts, requests, limits, rules.limits) if rules else ""

    if pod.overhead:
        overhead = parse_list(pod.overhead, "spec.overhead")
        _add(requests, overhead.items())
        _add(limits, [(name, amount) for name, amount in overhead.items() if limits.get(name)])
    if rules is not None:
        _add(requests, rules.extra_requests)
        _add(limits, rules.extra_limits)
    requests.pop("pods", None)
    rounded, certain = (*_rounded(requests), ("pods", 1)), None
    if rules and rules.limits and not rules.namespace:
        certain = _measure(pod, replace(rules, limits=())).requests
    return Size(
        requests=rounded,
        ports=_host_ports(pod),
        certain=certain if certain and certain != rounded else (),
        namespace=rules.namespace if rules else "",
        limits=_rounded(limits),
        unstated=frozenset() if pod.pod_resources else _unstated(parts),
        has_deadline=pod.has_deadline,
        # vcluster strips the priority class from the copy.
        priority_class=pod.priority_class if rules is None else "",
        out_of_range=out_of_range,
    )


def _parts(
    pod: SizeFields, field: str, containers: list[Container] | None, statuses: list[ContainerStatus] | None
) -> Iterator[_Part]:
    status_of = {status.name: status for status in statuses or ()}
    for index, container in enumerate(containers or ()):
        resources, path = container.resources or Resources(), f"spec.{field}[{index}].resources"
        limits = parse_list(resources.limits, path + ".limits")
        requests = limits | parse_list(resources.requests, path + ".requests")
        keeps_running = field == "containers" or container.restart_policy == "Always"
        if keeps_running and (status := status_of.get(container.name)):
            requests = _during_resize(
                requests, status.resources, status.allocated_resources, pod.resize_infeasible
            )
        yield _Part(requests, limits, keeps_running)


def _during_resize(
    stated: dict[str, int], actual: Resources | None, allocated: ResourceList, infeasible: bool
) -> dict[str, int]:
    if actual is None and allocated is None:
        return stated
    running = parse_list(actual.requests if actual else None, "status.resources.requests")
    granted = parse_list(allocated, "status.allocatedResources")
    return largest([running.items(), granted.items(), () if infeasible else stated.items()])


def _with_defaults(parts: list[_Part], limits: tuple[Limit, ...]) -> list[_Part]:
    # Which of several LimitRanges wins is undefined, so assume the largest.
    requests = largest(limit.default_requests for limit in limits)
    ceilings = largest(limit.default_limits for limit in limits)
    return [_Part(requests | part.requests, ceilings | part.limits, part.keeps_running) for part in parts]


def _out_of_range(
    parts: list[_Part], requests: dict[str, int], limits: dict[str, int], bounds: tuple[Limit, ...]
) -> str:
    for bound in bounds:
        for part in parts if bound.kind == "Container" else [_Part(requests, limits, True)]:
            if resource := bound.broken_by(part.requests, part.limits):
                return resource
            # A default limit below the stated request makes the copy invalid.
            for resource, _ in bound.default_limits:
                if part.requests.get(resource, 0) > part.limits[resource]:
                    return resource
    return ""


def _peak(containers: list[tuple[dict[str, int], bool]]) -> dict[str, int]:
    """The most that is in use at one time, for containers given in the order in which they start."""
    running: dict[str, int] = {}
    moments = []
    for amounts, keeps_running in containers:
        if keeps_running:
            _add(running, amounts.items())
        else:
            moments.append([(name, amount + running.get(name, 0)) for name, amount in amounts.items()])
    return largest([running.items(), *moments]) if moments else running


def _add(total: dict[str, int], amounts: Iterable[tuple[str, int]]) -> None:
    for resource, amount in amounts:
        total[resource] = total.get(resource, 0) + amount


def _rounded(nanos: dict[str, int]) -> Amounts:
    return tuple([(sys.intern(name), to_units(name, n)) for name, n in sorted(nanos.items()) if n])


def _is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def _unstated(parts: list[_Part]) -> frozenset[str]:
    """A quota on cpu or memory refuses a pod in which some container leaves that amount out."""
    missing = set()
    for part in parts:
        for resource in ("cpu", "memory"):
            if resource not in part.requests:
                missing.add("requests." + resource)
            if resource not in part.limits:
                missing.add("limits." + resource)
    return frozenset(missing)


def _host_ports(pod: SizeFields) -> tuple[HostPort, ...]:
    sidecars = [each for each in pod.init_containers or () if each.restart_policy == "Always"]
    ports = {
        HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)
        for container in sidecars + (pod.containers or [])
        for port in container.ports or ()
        if port.host_port > 0
    }
    return tuple(sorted(ports))
