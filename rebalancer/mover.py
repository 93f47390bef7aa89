"""Carries out one tenant's moves.

How this works. `begin` holds the room and counts the move, with no await in between. The move is stored
before its eviction is sent, so a new leader knows of every eviction that may have happened. The whole
decision is then made again, with no await between that and the gateway's own checks.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from extender.tenants import Tenant
from rebalancer import metrics, progress
from rebalancer.gateway import Answer, Gateway, Result
from rebalancer.holds import renew_hold
from rebalancer.journal import Journal, Move
from rebalancer.planner import Planner
from rebalancer.progress import Outcome
from rebalancer.refusals import Until
from rebalancer.reporter import Note, Reporter
from rebalancer.scene import Scene
from rebalancer.settings import STRATEGIES, RebalanceSettings
from rebalancer.store import Store
from syncer.client import ApiError

log = logging.getLogger(__name__)

_LOOK_SECONDS, _LONGEST_RETRY = 1.0, 30.0
_FAILURES = {
    Outcome.MISSED: "its replacement was bound to another node",
    Outcome.FAILED: "its replacement ended before it was Ready",
    Outcome.EXPIRED: "no replacement was Ready in time",
}


@dataclass(frozen=True)
class Means:
    """What all tenants' movers share."""

    settings: RebalanceSettings
    grace_period: int | None
    planner: Planner
    journal: Journal
    store: Store
    gateway: Gateway
    clock: Callable[[], float]
    # Called when a move has ended, with the answer that stopped it if its pod was not evicted.
    ended: Callable[[Move, Answer | None], None]


class Mover:
    def __init__(
        self, means: Means, tenant: Tenant, scene: Scene, trouble: Callable[[], str], tasks: asyncio.TaskGroup
    ) -> None:
        self.scene = scene
        self.trouble = trouble
        self.reporter = Reporter(tenant.client)
        self._means = means
        self._tenant = tenant
        self._tasks = tasks
        self._news: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        scene.view.pods.listeners.append(
            lambda _, old, new: self._announce(scene.workload_of(pod)) if (pod := new or old) else None
        )
        for controllers in scene.view.controllers.values():
            controllers.listeners.append(
                lambda _, old, new: self._announce(each.workload) if (each := new or old) else None
            )

    def begin(self, move: Move) -> None:
        self._means.journal.begin(move)
        # No pod may inherit the room before the eviction that it is for.
        move.hold(self.scene.book, inheritable=False)
        self.scene.departed[move.uid] = self.scene.view.pods.items[move.uid]
        self._tasks.create_task(self._carry(move, may_have_evicted=False))

    def resume(self, move: Move) -> None:
        self._tasks.create_task(self._carry(move, may_have_evicted=True))

    async def _carry(self, move: Move, *, may_have_evicted: bool) -> None:
        means, book, outcome, stopped = self._means, self.scene.book, Outcome.EXPIRED, None
        if not move.evicted:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(means.journal.deadline(move) - means.clock()):
                    stopped = await self._evict(move, may_have_evicted)
        if move.evicted:
            outcome = await self._follow(move)
        book.release(move.held(book))
        self.scene.departed.pop(move.uid, None)
        if stopped:
            means.journal.withdraw(move)
        else:
            means.journal.end(move, means.clock(), failed=outcome in _FAILURES)
            self._report(move, outcome)
        means.store.save_soon()
        means.ended(move, stopped)

    async def _evict(self, move: Move, may_have_evicted: bool) -> Answer | None:
        """None once the pod is on its way, else the answer that stops the move."""
        means, pause = self._means, _LOOK_SECONDS
        if not may_have_evicted:
            try:
                await means.store.save()
            except ApiError as error:
                log.warning("cannot store a move, so it is not made", extra={"cause": str(error)})
                return Answer(Result.REFUSED, "hostfit cannot store the move")
        # One at a time, so that holds stand in the order in which replacements come for them.
        turn = self._turns.setdefault(move.origin.workload, asyncio.Lock())
        while not (may_have_evicted and (move.replacement or progress.has_left(self.scene, move))):
            async with turn:
                answer = await self._attempt(move)
            if answer.is_granted:
                break
            if not may_have_evicted and answer.result is not Result.UNKNOWN:
                return answer
            # An earlier call may have landed. Only the pod, seen on a sound watch a moment later, can tell.
            may_have_evicted = True
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_RETRY)
            stands = not (self.trouble() or move.replacement or progress.has_left(self.scene, move))
            if stands and answer.result is not Result.UNKNOWN:
                return answer
        move.evicted_at = means.clock()
        means.store.save_soon()
        self._tell(move, "Rebalancing", f"Moving to {move.target}, where room is held: {move.why}.")
        return None

    async def _attempt(self, move: Move) -> Answer:
        means, scene = self._means, self.scene
        if trouble := self.trouble():
            return Answer(Result.REFUSED, trouble)
        pod = scene.view.pods.items.get(move.uid)
        if pod is None or move.replacement:
            return Answer(Result.GONE)
        # The room could be freed with the eviction still on its way. The pod gets a fresh move instead.
        if means.clock() - move.began > means.settings.move_timeout / 2:
            return Answer(Result.GONE)
        # Decide as if this move had not begun: it must not count against itself.
        means.journal.withdraw(move)
        scene.book.release(move.held(scene.book))
        again = means.planner.decide(scene, pod, STRATEGIES, means.clock(), only=move.target)
        means.journal.begin(move)
        move.hold(scene.book)
        if not isinstance(again, Move) or again.footprint != move.footprint:
            return Answer(Result.GONE)
        move.newest = again.newest
        return await means.gateway.evict(self._tenant, move.uid, "move", means.grace_period)

    async def _follow(self, move: Move) -> Outcome:
        means, key = self._means, move.origin.key(Until.WORKLOAD)
        while True:
            news = self._news.setdefault(move.origin.workload, asyncio.Event())
            if outcome := progress.follow(self.scene, move, means.journal.flying(key)):
                return outcome
            if move.gone_at is None and move.uid not in self.scene.view.pods.items:
                move.gone_at = means.clock()
                means.store.save_soon()
            if means.clock() >= means.journal.deadline(move):
                return Outcome.EXPIRED
            renew_hold(self.scene.book, move)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await news.wait()

    def _announce(self, workload: str) -> None:
        if news := self._news.pop(workload, None):
            news.set()

    def _report(self, move: Move, outcome: Outcome) -> None:
        metrics.MOVES.labels(move.strategy, outcome.value).inc()
        where = {
            "tenant": move.origin.tenant,
            "pod": f"{move.origin.namespace}/{move.name}",
            "to": move.target,
        }
        log.info(f"move {outcome.value}", extra=where)
        if move.replacement:
            self.scene.replacements[move.replacement] = None
        if outcome is Outcome.COMPLETED:
            metrics.MOVE_SECONDS.observe(self._means.clock() - move.began)
            self._tell(
                move, "Rebalanced", f"Replaces {move.name}, moved from {move.origin.node}: {move.why}."
            )
        elif outcome is Outcome.OBSOLETE:
            self._tell(
                move, "RebalanceEnded", "Its workload needs no replacement, so the room is free again."
            )
        else:
            message = (
                f"The move of {move.name} to {move.target} failed: {_FAILURES[outcome]}. Its workload rests."
            )
            self._tell(move, "RebalanceFailed", message, warning=True)

    def _tell(self, move: Move, reason: str, message: str, *, warning: bool = False) -> None:
        successor = self.scene.view.pods.items.get(move.replacement) if reason != "Rebalancing" else None
        name, uid = (successor.name, successor.uid) if successor else (move.name, move.uid)
        self.reporter.tell(Note(move.origin.namespace, name, uid, reason, message, warning))
