"""What a host namespace's LimitRanges do to a pod: fill in defaults, and refuse sizes out of bounds."""

from collections.abc import Iterable

from msgspec import Struct, field

from syncer.objects import Identity, ResourceList, Wire
from syncer.quantity import NANO, parse_list

Amounts = tuple[tuple[str, int], ...]


class _Item(Wire):
    type: str = ""
    default: ResourceList = None
    default_request: ResourceList = None
    min: ResourceList = None
    max: ResourceList = None
    max_limit_request_ratio: ResourceList = None


class _Spec(Wire):
    limits: list[_Item] | None = None


class LimitRangeObject(Wire):
    metadata: Identity
    spec: _Spec = field(default_factory=_Spec)


class Limit(Struct, frozen=True):
    """One entry of a LimitRange, in billionths."""

    kind: str
    default_limits: Amounts = ()
    default_requests: Amounts = ()
    least: Amounts = ()
    most: Amounts = ()
    ratio: Amounts = ()

    def broken_by(self, requests: dict[str, int], limits: dict[str, int]) -> str:
        """The resource that is out of bounds, or an empty string."""
        for resource, least in self.least:
            if min(requests.get(resource, 0), limits.get(resource, least)) < least:
                return resource
        for resource, most in self.most:
            if resource not in limits or max(requests.get(resource, 0), limits[resource]) > most:
                return resource
        for resource, ratio in self.ratio:
            if not 0 < limits.get(resource, 0) * NANO <= ratio * requests.get(resource, 0):
                return resource
        return ""


class LimitRange(Struct, frozen=True):
    namespace: str
    limits: tuple[Limit, ...]


def limit_range_facts(source: LimitRangeObject) -> LimitRange:
    def amounts(quantities: ResourceList) -> Amounts:
        return tuple(parse_list(quantities, "spec.limits").items())

    limits = (
        Limit(
            item.type,
            amounts(item.default),
            amounts(item.default_request),
            amounts(item.min),
            amounts(item.max),
            amounts(item.max_limit_request_ratio),
        )
        for item in source.spec.limits or ()
        if item.type in ("Container", "Pod")
    )
    return LimitRange(source.metadata.namespace, tuple(limits))


def largest(lists: Iterable[Iterable[tuple[str, int]]]) -> dict[str, int]:
    """The largest amount of each resource."""
    result: dict[str, int] = {}
    for amounts in lists:
        for resource, amount in amounts:
            result[resource] = max(amount, result.get(resource, 0))
    return result
