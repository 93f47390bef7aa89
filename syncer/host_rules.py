"""Which host namespace a tenant's pod is copied to, and what that namespace's rules make of the pod.

How this works. vcluster sends all pods of one tenant namespace to one host namespace: its own, unless a
mapping names another. A twin proves where that is, and the registration predicts it. Once a twin has belied
a prediction, only proof counts. A pod that is going nobody knows where gets the largest defaults on the host.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from cachetools import FIFOCache
from msgspec import Struct

from syncer.limit_ranges import Amounts, Limit, largest
from syncer.size import CopyRules

if TYPE_CHECKING:
    from syncer.ledger import Ledger

_MAX_PROVEN = 10_000
MAX_NAMESPACE = 63


class Registration(Struct, frozen=True):
    """What an operator has said about a tenant. Amounts are in billionths."""

    host_namespace: str = ""
    extra_requests: Amounts = ()
    extra_limits: Amounts = ()
    # Tenant namespaces and their host namespaces. Both of a pair may end in `*`.
    namespace_mappings: tuple[tuple[str, str], ...] = ()


class HostRules:
    def __init__(self, ledger: Ledger, registration: Registration) -> None:
        self._ledger = ledger
        self.registration = registration
        # Where pods go that no mapping names, or an empty string until that is known.
        self.home = registration.host_namespace
        self.is_host = False
        self._proven: FIFOCache[str, str] = FIFOCache(_MAX_PROVEN)
        self._is_belied = False
        # The rules for the pods of one tenant namespace. `forget` when the host's rules change.
        self.of = lru_cache(maxsize=1024)(self._work_out)
        self.forget = self.of.cache_clear

    def learn(self, origin: str, found: str) -> bool:
        """Note that a pod of the tenant namespace `origin` has a twin in `found`. True if that is news."""
        if self.is_host or self._proven.get(origin) == found:
            return False
        expected = self._destination(origin)
        self._proven[origin] = found
        if not self._predict(origin):
            self.home = found
        self._is_belied |= self._predict(origin) != found
        return expected != found

    def is_proven(self, origin: str) -> bool:
        return self.is_host or origin in self._proven

    def has_reached(self, host_namespace: str) -> bool:
        return host_namespace == self.home or host_namespace in self._proven.values()

    def may_reach(self, host_namespace: str) -> bool:
        if self.is_host:
            return False
        return (
            self.home in ("", host_namespace) or self._is_belied or bool(self.registration.namespace_mappings)
        )

    def _destination(self, origin: str) -> str:
        return self._proven.get(origin) or ("" if self._is_belied else self._predict(origin))

    def _predict(self, origin: str) -> str:
        mappings = dict(self.registration.namespace_mappings)
        if exact := mappings.get(origin):
            return exact
        for length in range(len(origin) if mappings else -1, -1, -1):
            if pattern := mappings.get(origin[:length] + "*"):
                return pattern[:-1] + origin[length:]
        return self.home

    def _work_out(self, origin: str) -> CopyRules | None:
        if self.is_host:
            return None  # The host's own pods have been through its admission already.
        if namespace := self._destination(origin[:MAX_NAMESPACE]):
            account = self._ledger.namespaces.get(namespace)
            limits = account.limits if account else ()
        else:
            ranges = self._ledger.limit_ranges.items.values()
            defaults = largest(limit.default_requests for each in ranges for limit in each.limits)
            limits = (Limit("Container", default_requests=tuple(defaults.items())),) if defaults else ()
        return CopyRules(limits, self.registration.extra_requests, self.registration.extra_limits, namespace)
