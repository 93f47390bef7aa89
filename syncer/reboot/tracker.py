"""Gives each node its reboot state, from its own signs and from what kured tells. It does no I/O."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from syncer.facts import NodeFacts, RebootLevel, RebootSign, RebootState
from syncer.ledger import Ledger
from syncer.reboot.memory import SignMemory
from syncer.reboot.scrape import METRIC, Reading
from syncer.reboot.signs import KURED_ANNOTATION, Signs, parse_time

log = logging.getLogger(__name__)

LOCK = "kured's lock"
_METRIC_SIGN = RebootSign(f"metric {METRIC}", RebootLevel.WAITING)


class Tracker:
    def __init__(self, ledger: Ledger, signs: Signs, memory: SignMemory, clock: Callable[[], float]) -> None:
        """`clock` gives Unix time."""
        # Called with a node that has booted or is gone, and with one whose state or facts may have changed.
        self.boot_listeners: list[Callable[[str], None]] = []
        self.listeners: list[Callable[[str], None]] = []
        self._ledger = ledger
        self._signs = signs
        self._memory = memory
        self._clock = clock
        self._started = False
        self._lock_holders: Mapping[str, str] = {}
        self._kured_taints: set[str] = set()
        self._blocked: set[str] = set()
        # The metric is live, so it needs no memory: each boot's kured speaks for that boot.
        self._required_since: dict[str, float] = {}
        self._content_kured_started: dict[str, float] = {}
        ledger.nodes.listeners.append(self._node_changed)

    def start(self, stored: bytes) -> None:
        """Begin. A stored sign that is missing now is forgotten, so call it again if a source was late."""
        self._memory.load(stored)
        self._started = True
        self._update(self._ledger.nodes.items)
        self._memory.load(b"")

    def set_lock_holders(self, holders: Mapping[str, str]) -> None:
        """The nodes that hold kured's lock, each with the lock's creation time."""
        before, self._lock_holders = self._lock_holders, holders
        self._update(before.keys() | holders.keys())

    def set_kured_taints(self, keys: Iterable[str]) -> None:
        unknown = {key for key in keys if not self._signs.has_rule_for_taint(key)}
        if unknown != self._kured_taints:
            self._kured_taints = unknown
            self._update(self._ledger.nodes.items)

    def set_blocked(self, node: str, blocked: bool) -> None:
        (self._blocked.add if blocked else self._blocked.discard)(node)
        self._update([node])

    def set_readings(self, node: str, readings: Sequence[Reading]) -> None:
        since = self._required_since.pop(node, self._clock())
        self._content_kured_started.pop(node, None)
        if any(reading.required for reading in readings):
            self._required_since[node] = since
        elif readings:
            self._content_kured_started[node] = min(reading.started for reading in readings)
        self._update([node])

    def _node_changed(self, name: str, old: NodeFacts | None, new: NodeFacts | None) -> None:
        if old and (new is None or (old.boot_id and new.boot_id and old.boot_id != new.boot_id)):
            for listener in self.boot_listeners:
                listener(name)
            self.set_readings(name, ())
        else:
            self._update([name])

    def _update(self, names: Iterable[str]) -> None:
        if not self._started:
            return
        for name in names:
            facts = self._ledger.nodes.items.get(name)
            if facts is None:
                self._memory.counting(name, "", (), 0)
                self._ledger.set_reboot(name, RebootState())
            else:
                state = self._state_of(facts)
                if state.level != self._ledger.accounts[name].reboot.level:
                    found = {"node": name, "state": state.level.name.lower(), "source": state.source}
                    log.debug("a node's reboot state changed", extra=found)
                self._ledger.set_reboot(name, state)
            for listener in self.listeners:
                listener(name)

    def _state_of(self, node: NodeFacts) -> RebootState:
        counting = self._memory.counting(node.name, node.boot_id, self._signs_of(node), self._clock())
        counting = [(sign, since) for sign, since in counting if not self._is_left_over(node.name, sign)]
        if node.name in self._required_since:
            counting.append((_METRIC_SIGN, self._required_since[node.name]))
        if not counting:
            return RebootState()
        worst, since = min(counting, key=lambda each: (-each[0].level, each[1]))
        # A reboot with no known time may come before one that has a time.
        times = [sign.due for sign, _ in counting if sign.due is not None]
        due = min(times) if len(times) == len(counting) else None
        return RebootState(worst.level, worst.source, since, due, node.name in self._blocked)

    def _signs_of(self, node: NodeFacts) -> Iterator[RebootSign]:
        yield from node.signs
        for taint in node.taints:
            if taint.key in self._kured_taints:
                yield RebootSign(f"taint {taint.key}", RebootLevel.WAITING, taint.value)
        if node.name in self._lock_holders:
            yield RebootSign(LOCK, RebootLevel.IMMINENT, self._lock_holders[node.name])

    def _is_left_over(self, node: str, sign: RebootSign) -> bool:
        """Whether this is an earlier kured's annotation or lock, and today's kured wants no reboot.

        That catches one which outlived its reboot before hostfit was there to see the boot.
        """
        if sign.source not in (LOCK, f"annotation {KURED_ANNOTATION}"):
            return False
        written = parse_time(sign.value)
        return written is not None and written < self._content_kured_started.get(node, float("-inf"))
