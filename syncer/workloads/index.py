"""A mirror's facts, grouped by something other than their key."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from syncer.mirror import Fact, Mirror

Group = TypeVar("Group", bound=Hashable)


class Index(Generic[Group, Fact]):
    def __init__(self, groups_of: Callable[[Fact], Iterable[Group]], *mirrors: Mirror[Fact]) -> None:
        self.groups: dict[Group, dict[str, Fact]] = {}
        self._groups_of = groups_of
        for mirror in mirrors:
            mirror.listeners.append(self._changed)

    def __getitem__(self, group: Group) -> Mapping[str, Fact]:
        return self.groups.get(group, {})

    def _changed(self, key: str, old: Fact | None, new: Fact | None) -> None:
        for group in set(self._groups_of(old)) if old is not None else ():
            del self.groups[group][key]
            if not self.groups[group]:
                del self.groups[group]
        if new is not None:
            for group in self._groups_of(new):
                self.groups.setdefault(group, {})[key] = new
