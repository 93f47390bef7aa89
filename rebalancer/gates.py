"""Keeps pods from being moved to a node that has come back until it has been sound for a while."""

import logging
from collections.abc import Callable, Mapping
from hashlib import blake2b

import numpy as np

from extender.table import Mask, Table
from rebalancer import metrics
from syncer.facts import NodeFacts
from syncer.workloads.daemons import Daemons
from syncer.workloads.pods import Resident

log = logging.getLogger(__name__)

_AWAY = ""


class Gates:
    def __init__(self, table: Table, daemons: Daemons, steady_for: float, wake: Callable[[], None]) -> None:
        # The boot in which each node passed its gates. Digests keep 5,000 nodes small enough to store.
        self.boots: dict[str, str] = {}
        # What each closed node waits for.
        self.closed: dict[str, str] = {}
        self._opens_at: dict[str, float] = {}
        self._changed: set[str] = set()
        self._table = table
        self._ledger = table.ledger
        self._daemons = daemons
        self._steady_for = steady_for
        self._wake = wake
        self._ledger.nodes.listeners.append(self._node_changed)
        self._ledger.node_listeners.append(self._account_changed)
        daemons.nodes.listeners.append(lambda name, *_: self._recheck(name))
        for pods in daemons.pods.values():
            pods.listeners.append(self._daemon_changed)
        for mirror in (daemons.sets, daemons.kubevirt_available):
            mirror.listeners.append(lambda *_: self._recheck(*self.closed))

    def start(self, stored: Mapping[str, str]) -> None:
        """Begin a term. A node that was away, or has booted since its gates were passed, is closed."""
        self.boots, self.closed, self._opens_at = {}, {}, {}
        for name, node in self._ledger.nodes.items.items():
            if (boot := stored.get(_digest(name))) is not None:
                self.boots[_digest(name)] = boot
            self._node_changed(name, None, node)

    def steady(self) -> Mask:
        mask = np.ones(len(self._table.names), np.bool_)
        mask[[self._table.row_of.get(name, 0) for name in self.closed]] = False
        return mask

    @property
    def next_opening(self) -> float | None:
        return min(self._opens_at.values(), default=None)

    def interrupt(self) -> None:
        """The API has stopped answering, so nothing is known to have held."""
        self._changed.update(self._opens_at)
        self._opens_at.clear()

    def advance(self, now: float) -> list[str]:
        """Open the gates that are due, and return their nodes."""
        while self._changed:
            name = self._changed.pop()
            if name not in self.closed:
                continue
            # A node that was never seen away is not returning, and need not prove itself over time.
            is_back = _digest(name) in self.boots
            if obstacle := self._obstacle(name, is_back):
                if obstacle != self.closed[name]:
                    log.info("no pod is moved to a node for now", extra={"node": name, "cause": obstacle})
                self.closed[name] = obstacle
            else:
                self._opens_at.setdefault(name, now + self._steady_for * is_back)
        opened = [name for name, moment in self._opens_at.items() if moment <= now]
        for name in opened:
            del self.closed[name], self._opens_at[name]
            if _digest(name) in self.boots:
                log.info("a node is back and steady", extra={"node": name})
            self.boots[_digest(name)] = _digest(self._ledger.nodes.items[name].boot_id)
        metrics.GATED.set(len(self.closed))
        return opened

    def _obstacle(self, name: str, is_back: bool) -> str:
        account = self._ledger.accounts[name]
        if account.facts is None or not account.facts.ready:
            return "it is not Ready"
        if account.facts.cordoned:
            return "it is cordoned"
        if is_back and account.reboot.level:
            return "it waits for another reboot"
        return self._daemons.missing_on(name)

    def _node_changed(self, name: str, old: NodeFacts | None, new: NodeFacts | None) -> None:
        key = _digest(name)
        if new is None:
            for table in (self.closed, self._opens_at):
                table.pop(name, None)
            self.boots.pop(key, None)
            return
        boot = self.boots.get(key)
        rebooted = new.boot_id != old.boot_id if old else boot not in (None, _digest(new.boot_id))
        if rebooted or new.cordoned or not new.ready:
            self.boots[key] = _AWAY
        elif old or boot:
            return
        self.closed.setdefault(name, "")
        self._opens_at.pop(name, None)
        self._recheck(name)

    def _account_changed(self, name: str) -> None:
        # This runs for every pod and hold on the host, and matters only for a change of reboot state.
        if name in self.closed and name in self._ledger.nodes.items:
            self._recheck(name)

    def _daemon_changed(self, key: str, old: Resident | None, new: Resident | None) -> None:
        self._recheck(*(pod.node for pod in (old, new) if pod))

    def _recheck(self, *names: str) -> None:
        for name in names:
            if name in self.closed:
                # At once, or a fault that mends itself between two rounds would go unnoticed.
                if name in self._opens_at and self._obstacle(name, True):
                    del self._opens_at[name]
                self._changed.add(name)
                self._wake()


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=6).hexdigest()
