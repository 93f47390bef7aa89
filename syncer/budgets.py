"""A tenant's disruption budgets, read on demand: only a preemption that needs more victims asks."""

from collections.abc import Collection, Iterable

import msgspec

from syncer.client import Client, path_to
from syncer.nesting import any_depth_decoder
from syncer.objects import Metadata, Wire
from syncer.reflector import list_pages
from syncer.selectors import LabelSelector


class _Spec(Wire):
    selector: LabelSelector | None = None


class _Status(Wire):
    disruptions_allowed: int = 0


class BudgetObject(Wire):
    metadata: Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


class _Labelled(Wire):
    metadata: Metadata


class Budget(msgspec.Struct):
    allowed: int
    # The UIDs of the pods that it covers.
    covered: set[str]


def violators(budgets: Iterable[Budget], victims: Collection[str]) -> set[str]:
    """The victims that break a budget when they are removed in this order."""
    return {
        uid
        for budget in budgets
        for uid in [each for each in victims if each in budget.covered][budget.allowed :]
    }


async def read_budgets(client: Client, namespaces: Collection[str]) -> list[Budget]:
    selectors: dict[str, list[tuple[LabelSelector, Budget]]] = {}
    async for _, page in list_pages(client, path_to("poddisruptionbudgets", group="policy/v1"), {}):
        for found in map(any_depth_decoder(BudgetObject), page):
            if found.spec.selector is not None and found.metadata.namespace in namespaces:
                budget = Budget(found.status.disruptions_allowed, set())
                selectors.setdefault(found.metadata.namespace, []).append((found.spec.selector, budget))
    for namespace, here in selectors.items():
        async for _, page in list_pages(client, path_to("pods", namespace), {}):
            for pod in map(any_depth_decoder(_Labelled), page):
                for selector, budget in here:
                    if selector.matches(pod.metadata.labels or {}):
                        budget.covered.add(pod.metadata.uid)
    return [budget for here in selectors.values() for _, budget in here]
