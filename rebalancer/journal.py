"""The moves in flight and what recent ones have used up: all that a new leader needs to exceed no limit."""

from collections import Counter

from msgspec import Struct, field

from rebalancer.refusals import Until
from rebalancer.settings import RebalanceSettings
from syncer.accounts import Hold, HoldKind
from syncer.book import Book
from syncer.footprint import Footprint

# Something that limits count by, and that a waiting pod can be woken by.
Key = tuple[object, ...]

_LONGEST_REST = 3600.0
# Bounds on what is stored.
MOST_RECENT, _MOST_RESTS = 2000, 1000


class Origin(Struct, frozen=True, array_like=True):
    tenant: str
    namespace: str
    node: str
    workload: str = ""

    def key(self, scope: Until) -> Key:
        match scope:
            case Until.NODE:
                return (scope, self.node)
            case Until.WORKLOAD:
                return (scope, self.tenant, self.workload)
            case Until.NAMESPACE:
                return (scope, self.tenant, self.namespace)
            case Until.CLUSTER | Until.DEFINITIONS:
                return (scope, self.tenant)
        return (scope,)

    @property
    def keys(self) -> list[Key]:
        scopes = (Until.NODE, Until.WORKLOAD, Until.NAMESPACE, Until.CLUSTER, Until.ANY_MOVE)
        return [self.key(scope) for scope in scopes]

    @property
    def quotas(self) -> tuple[Key, Key, Key]:
        """What the policy's limits count by. To a policy, each tenant is a cluster of its own."""
        return (self.tenant, self.node), self.key(Until.NAMESPACE), self.key(Until.CLUSTER)


class Move(Struct, omit_defaults=True):
    uid: str
    name: str
    origin: Origin
    target: str
    strategy: str
    why: str
    footprint: Footprint
    # The controller whose next pod gets the room, and that pod's name where it is known.
    heir: str
    heir_kind: str
    heir_name: str
    # The creation time of the controller's newest pods, and the ends of their UIDs. Any later pod is new.
    newest: tuple[str, tuple[str, ...]]
    began: float
    # When its eviction was known to have happened, which can be long after it began.
    evicted_at: float | None = None
    replacement: str = ""
    # When the evicted pod was seen to have ended.
    gone_at: float | None = None

    @property
    def evicted(self) -> bool:
        return self.evicted_at is not None

    def hold(self, book: Book, *, inheritable: bool = True) -> Hold:
        size, now = book.size_of(self.footprint, self.origin.namespace), book.ledger.clock()
        hold = Hold(book.name, f"move/{self.uid}", self.target, HoldKind.MOVE, self.footprint, size, now)
        hold.move, hold.heir, hold.heir_name = self.uid, self.heir if inheritable else "", self.heir_name
        hold.origin = self.origin.namespace
        return book.hold(hold)

    def held(self, book: Book) -> Hold | None:
        """The room that is kept for it, until the replacement is bound."""
        hold = book.reservations.get(f"move/{self.uid}") or book.reservations.get(self.replacement)
        return hold if hold and hold.move == self.uid else None


class Rest(Struct, array_like=True):
    failures: int
    until: float


class Record(Struct):
    """The journal as it is stored. Times are Unix times."""

    moves: dict[str, Move] = field(default_factory=dict)
    evictions: list[tuple[float, Origin]] = field(default_factory=list)
    # By workload.
    rests: dict[str, Rest] = field(default_factory=dict)
    # The tenant, the node and the time of each preemption that no pod's status shows, by the preemptor's UID.
    preemptions: dict[str, tuple[str, str, float]] = field(default_factory=dict)


class Journal:
    def __init__(self, settings: RebalanceSettings, *, has_limits: bool) -> None:
        self._settings = settings
        self._has_limits = has_limits
        self.load(Record())

    def load(self, record: Record) -> None:
        self.record = record
        self._flying: dict[Key, dict[str, Move]] = {}
        # Evictions within the period, and moves in flight.
        self.spent: Counter[Key] = Counter(key for _, origin in record.evictions for key in origin.quotas)
        for move in list(record.moves.values()):
            self.begin(move)

    def flying(self, key: Key) -> list[Move]:
        return list(self._flying.get(key, {}).values())

    def deadline(self, move: Move) -> float:
        """A replacement may be unable to come before the old pod has ended, so its time runs from then."""
        start = move.began
        if move.evicted_at is not None:
            latest = move.evicted_at + self._settings.termination_timeout
            start = latest if move.gone_at is None else min(move.gone_at, latest)
        return start + self._settings.move_timeout

    def begin(self, move: Move) -> None:
        self.record.moves[move.uid] = move
        self.spent.update(move.origin.quotas)
        for key in move.origin.keys:
            self._flying.setdefault(key, {})[move.uid] = move

    def withdraw(self, move: Move) -> None:
        """As if it had never begun."""
        del self.record.moves[move.uid]
        self._refund(move.origin)
        for key in move.origin.keys:
            del self._flying[key][move.uid]
            if not self._flying[key]:
                del self._flying[key]

    def end(self, move: Move, now: float, *, failed: bool) -> None:
        self.withdraw(move)
        if self._has_limits:
            self.record.evictions.append((move.evicted_at or now, move.origin))
            self.record.evictions.sort(key=lambda each: each[0])
            self.spent.update(move.origin.quotas)
        rests = self.record.rests
        earlier = rests.pop(move.origin.workload, None)
        if failed:
            failures, first = earlier.failures + 1 if earlier else 1, self._settings.back_off
            pause = min(first * 2 ** min(failures - 1, 20), max(first, _LONGEST_REST))
            rests[move.origin.workload] = Rest(failures, now + pause)
            if len(rests) > _MOST_RESTS:
                del rests[next(iter(rests))]
        elif earlier and earlier.until > now:
            rests[move.origin.workload] = earlier

    @property
    def next_refund(self) -> float | None:
        evictions = self.record.evictions
        return evictions[0][0] + self._settings.limit_period if evictions else None

    def forget(self, now: float) -> list[Origin]:
        """Drop what has run out. Returns the evictions that no longer count."""
        record, refunded = self.record, []
        while (moment := self.next_refund) is not None and moment <= now:
            refunded.append(origin := record.evictions.pop(0)[1])
            self._refund(origin)
        for workload in [name for name, rest in record.rests.items() if rest.until + _LONGEST_REST < now]:
            del record.rests[workload]
        return refunded

    def _refund(self, origin: Origin) -> None:
        for key in origin.quotas:
            self.spent[key] -= 1
            if not self.spent[key]:
                del self.spent[key]
