"""The rebalancer's loop.

How this works. Listeners only take note: of pods to look at, and of nodes on which room may have appeared. A
round then opens the gates that are due, tests those nodes against what waiting pods want, and decides about
the due pods in order. Rounds merge a burst, and run in slices so that filter never waits long for its turn.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection

from msgspec import structs

from extender.fit import Fit
from extender.tenants import Tenant
from rebalancer import metrics
from rebalancer.arbiter import in_order
from rebalancer.gates import Gates
from rebalancer.gateway import Answer, Gateway, Result
from rebalancer.holds import renew_hold
from rebalancer.journal import Journal, Move
from rebalancer.mover import Means, Mover
from rebalancer.planner import Planner, Stay
from rebalancer.policy import Policy
from rebalancer.progress import Outcome
from rebalancer.queue import Entry, Queue
from rebalancer.refusals import Refusal, Until
from rebalancer.reporter import Note
from rebalancer.scene import Scene
from rebalancer.search import has_opening
from rebalancer.settings import STRATEGIES, RebalanceSettings, Strategy
from rebalancer.slices import sliced
from rebalancer.store import BOOTS, Store
from rebalancer.triggers import Triggers
from syncer.workloads.daemons import Daemons

_MERGE_SECONDS, _LONGEST_MERGE = 0.05, 0.4
_IDLE_SECONDS = 1.0
_MOST_TOLD = 16


class Engine:
    def __init__(
        self,
        policy: Policy,
        settings: RebalanceSettings,
        fit: Fit,
        daemons: Daemons,
        journal: Journal,
        store: Store,
        gateway: Gateway,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._due = asyncio.Event()
        self.queue = Queue(self._due.set)
        self.gates = Gates(fit.table, daemons, settings.gates.steady_for, self._due.set)
        self._planner = Planner(policy, settings, journal, self.gates)
        self._means = Means(
            settings, policy.grace_period, self._planner, journal, store, gateway, clock, self._move_ended
        )
        self._settings = settings
        self._fit = fit
        self._journal = journal
        self._clock = clock
        self._on_events = STRATEGIES.difference(settings.intervals)
        self._movers: dict[str, Mover] = {}
        self._triggers: dict[str, Triggers] = {}
        # The nodes on which something has changed since the last round.
        self._changed: set[str] = set()
        self._stored_boots: dict[str, str] = {}
        fit.ledger.node_listeners.append(self._changed.add)
        fit.ledger.room_listeners.append(self._room_appeared)
        metrics.IN_FLIGHT.set_function(lambda: len(journal.record.moves))

    async def start(self) -> None:
        """Begin a term, once the journal is loaded."""
        self._stored_boots = await self._means.store.fetch(BOOTS, dict[str, str]) or {}
        self.gates.start(self._stored_boots)

    async def run(self, host_answers: Callable[[], bool]) -> None:
        while True:
            self._due.clear()
            started = time.process_time()
            if not host_answers():
                self.gates.interrupt()
                await asyncio.sleep(_LONGEST_MERGE)
                continue
            await self.round()
            # Rounds get at most a fifth of the loop's time.
            await asyncio.sleep(min(_LONGEST_MERGE, 4 * (time.process_time() - started)))
            moments = (self.queue.next_retry, self.gates.next_opening, self._journal.next_refund)
            waits = [moment - self._clock() for moment in moments if moment is not None]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min([_IDLE_SECONDS, *waits])):
                    await self._due.wait()
            await asyncio.sleep(_MERGE_SECONDS)

    async def serve(self, tenant: Tenant, scene: Scene, trouble: Callable[[], str]) -> None:
        """Rebalance one tenant, whose workloads have been listed, until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            mover = self._movers[scene.name] = Mover(self._means, tenant, scene, trouble, tasks)
            triggers = Triggers(scene, self._planner, self.queue, self._on_events, self._note_room)
            self._triggers[scene.name] = triggers
            try:
                for move in self._journal.flying((Until.CLUSTER, scene.name)):
                    mover.resume(move)
                tasks.create_task(self._pass(scene, STRATEGIES))
                for strategy, seconds in self._settings.intervals.items():
                    tasks.create_task(self._every(seconds, scene, strategy))
                await mover.reporter.run()
            finally:
                if self._movers.get(scene.name) is mover:
                    del self._movers[scene.name], self._triggers[scene.name]
                    for entry in [each for each in self.queue.entries.values() if each.tenant == scene.name]:
                        self.queue.drop(entry)

    async def round(self) -> None:
        self._tidy(self._clock())
        await self._test_room()
        due = []
        async for entry in sliced(self.queue.take_due(self._clock())):
            mover = self._movers.get(entry.tenant)
            if mover and (pod := mover.scene.view.pods.items.get(entry.uid)):
                due.append((pod, entry))
            else:
                self.queue.drop(entry)
        async for entry in sliced(in_order(due)):
            self._consider(entry)

    async def _pass(self, scene: Scene, strategies: Collection[Strategy]) -> None:
        pods = scene.view.pods.items
        # Gathered first, so that all of them reach the same round and are put in order together.
        found = [
            uid
            async for uid in sliced(list(pods))
            if uid in pods and self._planner.complaints(scene, pods[uid], strategies)
        ]
        for uid in found:
            self.queue.add(scene.name, uid, strategies)

    async def _every(self, seconds: float, scene: Scene, strategy: Strategy) -> None:
        while True:
            await asyncio.sleep(seconds)
            await self._pass(scene, {strategy})

    def _tidy(self, now: float) -> None:
        for node in self.gates.advance(now):
            self._changed.add(node)
            for triggers in self._triggers.values():
                triggers.node_returned(node)
        if self.gates.boots != self._stored_boots:
            self._stored_boots = dict(self.gates.boots)
            self._means.store.save_soon(self._stored_boots)
        for origin in self._journal.forget(now):
            self.queue.wake(*origin.keys)
        for move in list(self._journal.record.moves.values()):
            if move.origin.tenant not in self._movers:
                self._tend_orphan(move, now)

    def _tend_orphan(self, move: Move, now: float) -> None:
        """Its tenant is not served: not yet, or no longer. No pod is waited for in one that is unknown."""
        book = self._fit.ledger.books.get(move.origin.tenant)
        if now >= (self._journal.deadline(move) if book else move.began + self._settings.move_timeout):
            if book:
                book.release(move.held(book))
            self._journal.end(move, now, failed=True)
            self._means.store.save_soon()
            metrics.MOVES.labels(move.strategy, Outcome.EXPIRED.value).inc()
            self.queue.wake(*move.origin.keys)
        elif book:
            renew_hold(book, move)

    async def _test_room(self) -> None:
        names = list(self._changed)
        self._changed.clear()
        if not (names and self.queue.wants):
            return
        rows = self._fit.table.rows(names)
        async for want, applicant in sliced(list(self.queue.wants.items())):
            mover = self._movers.get(want.tenant)
            if mover and has_opening(mover.scene, want.wish, applicant, rows):
                self.queue.wake(want)

    def _consider(self, entry: Entry) -> None:
        mover, now = self._movers.get(entry.tenant), self._clock()
        pod = mover.scene.view.pods.items.get(entry.uid) if mover else None
        if mover is None or pod is None:
            self.queue.drop(entry)
            return
        moves = self._journal.flying((Until.WORKLOAD, entry.tenant, mover.scene.workload_of(pod)))
        # Its own move is found by UID, because a pod can change workloads in mid-move.
        if own := self._journal.record.moves.get(entry.uid) or next(
            (move for move in moves if move.replacement == entry.uid), None
        ):
            self.queue.park(entry, Stay(keys={own.origin.key(Until.WORKLOAD)}), now)
        elif entry.not_before > now:
            self.queue.retry(entry, entry.not_before)
        elif mover.trouble():
            self.queue.retry(entry, now + _IDLE_SECONDS)
        elif (decision := self._planner.decide(mover.scene, pod, entry.strategies, now)) is None:
            self.queue.drop(entry)
        elif isinstance(decision, Move):
            self.queue.park(entry, Stay(), now)
            mover.begin(decision)
        else:
            for complaint, refusal in decision.reasons:
                self._decline(entry, complaint.text, refusal)
            self.queue.park(entry, self._without_timed_wants(decision), now)

    def _without_timed_wants(self, stay: Stay) -> Stay:
        """A strategy on a timer is not set off by room."""
        return structs.replace(
            stay,
            wants={want: each for want, each in stay.wants.items() if want.strategy in self._on_events},
            reasons=[
                (complaint, refusal)
                if complaint.rule.strategy in self._on_events
                else (complaint, structs.replace(refusal, retries=False))
                for complaint, refusal in stay.reasons
            ],
        )

    def _decline(self, entry: Entry, why: str, refusal: Refusal) -> None:
        mover = self._movers[entry.tenant]
        pod = mover.scene.view.pods.items.get(entry.uid)
        if pod and refusal.message not in entry.told and len(entry.told) < _MOST_TOLD:
            entry.told.add(refusal.message)
            metrics.DECLINED.labels(refusal.reason).inc()
            message = f"Not moved, though {why}: {refusal.message}."
            mover.reporter.tell(
                Note(pod.namespace, pod.name, pod.uid, "NotRebalanced", message), is_refusal=True
            )

    def _move_ended(self, move: Move, stopped: Answer | None) -> None:
        self.queue.wake(*move.origin.keys)
        entry = self.queue.entries.get((move.origin.tenant, move.uid))
        if entry is None or entry.tenant not in self._movers:
            return
        if stopped:
            now = self._clock()
            entry.not_before = max(self.queue.back_off(entry, now), now + min(stopped.retry_after, 60))
        if stopped and stopped.result is not Result.GONE:
            reason = "DisruptionBudget" if stopped.result is Result.BLOCKED else "EvictionRefused"
            self._decline(entry, move.why, Refusal(reason, f"its eviction was refused: {stopped.message}"))
        self.queue.add(entry.tenant, entry.uid, ())

    def _note_room(self, node: str) -> None:
        self._changed.add(node)
        self._room_appeared()

    def _room_appeared(self) -> None:
        if self.queue.wants:
            self._due.set()
