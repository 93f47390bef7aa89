"""A host namespace's rules, and what its pods and holds use of its ResourceQuotas.

Use is counted here, not read from a quota's status: that arrives on another stream than the pods, so a
pod would be counted twice or not at all while its hold turns into its twin.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, field

from syncer.limit_ranges import Amounts, Limit, LimitRange
from syncer.objects import Identity, ResourceList, Wire
from syncer.quantity import parse_list, to_units
from syncer.size import Size

_ALIASES = ("cpu", "memory", "ephemeral-storage", "pods")


class Scope(Struct, frozen=True, rename="camel"):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def covers(self, size: Size) -> bool:
        match self.scope_name, self.operator:
            case (("Terminating" | "NotTerminating"), _):
                return size.has_deadline == (self.scope_name == "Terminating")
            case (("BestEffort" | "NotBestEffort"), _):
                sized = any(name in ("cpu", "memory") for name, _ in size.requests + size.limits)
                return sized == (self.scope_name == "NotBestEffort")
            case "PriorityClass", ("In" | "NotIn"):
                return (size.priority_class in self.values) == (self.operator == "In")
            case "PriorityClass", _:
                return bool(size.priority_class) == (self.operator == "Exists")
        # The other scopes are about volumes and affinity, which a twin does not have.
        return False


class _Selector(Wire):
    match_expressions: tuple[Scope, ...] = ()


class _Spec(Wire):
    hard: ResourceList = None
    scopes: tuple[str, ...] = ()
    scope_selector: _Selector = field(default_factory=_Selector)


class QuotaObject(Wire):
    metadata: Identity
    spec: _Spec = field(default_factory=_Spec)


class Quota(Struct, frozen=True):
    namespace: str
    name: str
    hard: Amounts
    scopes: tuple[Scope, ...] = ()

    def cost_of(self, size: Size) -> dict[str, int]:
        if not all(scope.covers(size) for scope in self.scopes):
            return {}
        cost = {"count/pods": 1}
        for resource, amount in size.requests:
            cost["requests." + resource] = amount
            if resource in _ALIASES or resource.startswith("hugepages-"):
                cost[resource] = amount
        for resource, amount in size.limits:
            if resource in _ALIASES:
                cost["limits." + resource] = amount
        return cost


def quota_facts(source: QuotaObject) -> Quota:
    hard = parse_list(source.spec.hard, "spec.hard")
    return Quota(
        source.metadata.namespace,
        source.metadata.name,
        tuple((name, to_units(name.rpartition(".")[2], nanos)) for name, nanos in sorted(hard.items())),
        tuple(map(Scope, source.spec.scopes)) + source.spec.scope_selector.match_expressions,
    )


class NamespaceAccount:
    __slots__ = ("limit_ranges", "sizes", "used")

    def __init__(self) -> None:
        self.sizes: dict[Size, int] = {}
        self.limit_ranges: list[LimitRange] = []
        self.used: dict[Quota, Counter[str]] = {}

    @property
    def limits(self) -> tuple[Limit, ...]:
        return tuple(limit for each in self.limit_ranges for limit in each.limits)

    @property
    def is_empty(self) -> bool:
        return not (self.sizes or self.limit_ranges or self.used)

    def charge(self, size: Size, count: int) -> None:
        if total := self.sizes.get(size, 0) + count:
            self.sizes[size] = total
        else:
            del self.sizes[size]
        for quota in self.used:
            self._charge_quota(quota, size, count)

    def add_quota(self, quota: Quota) -> None:
        self.used[quota] = Counter()
        for size, count in self.sizes.items():
            self._charge_quota(quota, size, count)

    def _charge_quota(self, quota: Quota, size: Size, count: int) -> None:
        used = self.used[quota]
        for name, amount in quota.cost_of(size).items():
            used[name] += amount * count

    def refusal(self, size: Size, without: Sequence[Size] = (), plus: Sequence[Size] = ()) -> str:
        """Why a quota would refuse one more pod of this size, or an empty string."""
        for quota, used in self.used.items():
            cost = quota.cost_of(size)
            if not cost:
                continue
            change: Counter[str] = Counter()
            for other in plus:
                change.update(quota.cost_of(other))
            for other in without:
                change.subtract(quota.cost_of(other))
            for name, hard in quota.hard:
                if name in size.unstated or "requests." + name in size.unstated:
                    return f"ResourceQuota on host requires {name} on every container"
                if name in cost and used[name] + change[name] + cost[name] > hard:
                    return f"Exceeded ResourceQuota for {name} on host"
        return ""
