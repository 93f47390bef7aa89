"""The store that a watch fills: facts by key, and a callback for each real change."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

Fact = TypeVar("Fact")


class Mirror(Generic[Fact]):
    def __init__(self, on_change: Callable[[str, Fact | None, Fact | None], None] | None = None) -> None:
        self.items: dict[str, Fact] = {}
        # The resource version up to which every change has been applied.
        self.version = 0
        self.changes = 0
        # Each is called with the key, the old fact and the new one, after `items` has changed.
        self.listeners = [on_change] if on_change else []

    def put(self, key: str, new: Fact | None) -> None:
        """Store a fact, or with None remove it."""
        old = self.items.get(key)
        if old == new:
            return
        if new is None:
            del self.items[key]
        else:
            self.items[key] = new
        self.changes += 1
        for listener in self.listeners:
            listener(key, old, new)

    def replace(self, items: Mapping[str, Fact]) -> None:
        for key, fact in items.items():
            self.put(key, fact)
        for key in self.items.keys() - items.keys():
            self.put(key, None)
