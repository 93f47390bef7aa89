"""Follows kured on the host: its DaemonSets lead to its lock, its pods and the pods that block it."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from syncer.client import PASSING, Client, path_to
from syncer.ledger import Ledger
from syncer.mirror import Mirror
from syncer.reboot.kured_objects import (
    DaemonSet,
    DaemonSetFacts,
    Installation,
    KuredPod,
    daemon_set_facts,
    node_blocked_by,
    parse_locks,
    target_of,
)
from syncer.reboot.scrape import Scraper
from syncer.reboot.selector import parse_selector
from syncer.reboot.settings import KuredSettings
from syncer.reboot.tracker import Tracker
from syncer.reflector import Reflector, by_name
from syncer.selectors import LabelSelector

log = logging.getLogger(__name__)

# A watch of one installation's pods (its UID, namespace and selector), or of blocking pods (a selector).
_Subject = tuple[str, str, str] | str


class Kured:
    def __init__(self, client: Client, ledger: Ledger, tracker: Tracker, settings: KuredSettings) -> None:
        self._client = client
        self._ledger = ledger
        self._tracker = tracker
        self._scraper = Scraper(settings, self._reading_changed)
        self._changed = asyncio.Event()
        self._daemon_sets: Mirror[DaemonSetFacts] = Mirror(lambda *_: self._changed.set())
        self._watches: dict[_Subject, tuple[Reflector[KuredPod, Any], asyncio.Task[None]]] = {}
        self._blockers: Counter[str] = Counter()
        self._complaints: set[tuple[str, str]] = set()
        self.reflector: Reflector[DaemonSet, DaemonSetFacts] = Reflector(
            client,
            path_to("daemonsets", group="apps/v1"),
            DaemonSet,
            partial(daemon_set_facts, named=settings.daemon_sets),
            self._daemon_sets,
            key=by_name,
            optional=True,
        )
        tracker.boot_listeners.append(self._scraper.node_booted)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.reflector.run())
            tasks.create_task(self._scraper.run())
            while True:
                self._changed.clear()
                next_expiry = self._follow(tasks)
                # Capped, because the wall clock can jump.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(next_expiry - time.time(), 60)):
                        await self._changed.wait()

    async def found(self) -> None:
        """Return once the DaemonSets have been acted on, or have been refused, for the first time."""
        while _is_pending(self.reflector) or self._changed.is_set():
            await asyncio.sleep(0.01)

    async def looked(self) -> None:
        """Return once everything has been read, or has been refused, for the first time."""
        await self.found()
        while any(_is_pending(reflector) for reflector, _ in self._watches.values()):
            await asyncio.sleep(0.01)
        await self._scraper.caught_up.wait()

    def _follow(self, tasks: asyncio.TaskGroup) -> float:
        """Act on the DaemonSets as they are now. Return the time at which the next lock expires."""
        found = {name: each.kured for name, each in self._daemon_sets.items.items() if each.kured}
        complaints: set[tuple[str, str]] = set()
        selectors: dict[str, LabelSelector] = {}
        holders: dict[str, str] = {}
        now, next_expiry = time.time(), float("inf")
        for name, kured in found.items():
            for text in kured.blocking_selectors:
                try:
                    selectors[text] = parse_selector(text)
                except ValueError as error:
                    complaints.add((name, f"--blocking-pod-selector: {error}"))
            home = self._daemon_sets.items.get(kured.lock_home) or self._daemon_sets.items[name]
            try:
                for lock in parse_locks(home.annotations.get(kured.lock_annotation) or "{}"):
                    if lock.expires > now:
                        holders[lock.node], next_expiry = lock.created, min(next_expiry, lock.expires)
            except ValueError as error:
                complaints.add((name, f"the lock: {error}"))
        for name, cause in complaints - self._complaints:
            log.warning("cannot read part of kured's DaemonSet", extra={"daemonSet": name, "cause": cause})
        self._complaints = complaints

        self._tracker.set_lock_holders(holders)
        self._tracker.set_kured_taints({kured.taint for kured in found.values() if kured.taint})
        self._ledger.blocks_reboot = _any_of(list(selectors.values())) if selectors else None
        self._watch_only(tasks, [*map(_pods_of, found.values()), *selectors])
        self._scraper.drop_orphans({kured.uid for kured in found.values()})
        return next_expiry

    def _watch_only(self, tasks: asyncio.TaskGroup, subjects: list[_Subject]) -> None:
        for subject in subjects:
            if subject not in self._watches:
                reflector = self._reflector_for(subject)
                self._watches[subject] = reflector, tasks.create_task(reflector.run())
        for subject in self._watches.keys() - subjects:
            reflector, task = self._watches.pop(subject)
            task.cancel()
            reflector.mirror.replace({})

    def _reflector_for(self, subject: _Subject) -> Reflector[KuredPod, Any]:
        if isinstance(subject, str):
            path, params = path_to("pods"), {"labelSelector": subject}
            blockers = Mirror(self._blocker_changed)
            return Reflector(self._client, path, KuredPod, node_blocked_by, blockers, params=params)
        uid, namespace, selector = subject
        path, params = path_to("pods", namespace), {"labelSelector": selector}
        targets = Mirror(self._scraper.pod_changed)
        distill = partial(target_of, installation=uid)
        return Reflector(self._client, path, KuredPod, distill, targets, params=params)

    def _blocker_changed(self, uid: str, old: str | None, new: str | None) -> None:
        for node, change in ((old, -1), (new, 1)):
            if node is not None:
                self._blockers[node] += change
                if not self._blockers[node]:
                    del self._blockers[node]
                self._tracker.set_blocked(node, node in self._blockers)

    def _reading_changed(self, node: str) -> None:
        self._tracker.set_readings(node, list(self._scraper.readings.get(node, {}).values()))


def _is_pending(reflector: Reflector[Any, Any]) -> bool:
    error = reflector.error
    return not (reflector.synced.is_set() or (error and error.is_refusal and error.status not in PASSING))


def _pods_of(kured: Installation) -> _Subject:
    return kured.uid, kured.namespace, kured.pod_selector


def _any_of(selectors: list[LabelSelector]) -> Callable[[Mapping[str, str]], bool]:
    return lambda labels: any(selector.matches(labels) for selector in selectors)
