"""A disruption budget as the rebalancer watches it."""

from msgspec import Struct

from syncer.budgets import BudgetObject
from syncer.workloads.selectors import Selector, flattened


class Budget(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    selector: Selector | None
    allowed: int


def budget_facts(source: BudgetObject) -> Budget:
    metadata, selector = source.metadata, source.spec.selector
    requirements = flattened(selector) if selector else None
    return Budget(metadata.uid, metadata.namespace, requirements, source.status.disruptions_allowed)
