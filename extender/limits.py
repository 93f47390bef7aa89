"""What one caller may take of the server: connections, memory and turns of the event loop."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

Member = TypeVar("Member")


@dataclass(frozen=True)
class Limits:
    # A scheduler opens a connection for each bind that it has under way. With TLS, each takes 256 kB.
    connections_per_caller: int = 512
    connections: int = 2048
    handshakes_per_address: int = 256
    handshakes: int = 512
    # Of one body, and of all that one caller has in flight. 5,000 whole Node objects of 50 kB each fit.
    body: int = 256 << 20
    # Of all callers together, so one alone can never use it up. Bodies up to `small_body` always pass.
    bodies: int = 512 << 20
    small_body: int = 1 << 20
    operator_body: int = 256 << 10
    # Seconds for a handshake, for a request to arrive, and for its reply to be read.
    patience: float = 10
    # A large body or reply gets one second more for each this many bytes.
    slowest_rate: int = 4 << 20
    # How long one caller's requests may run back to back before those of others get a turn.
    turn: float = 0.01


class Seats(Generic[Member]):
    """A bounded set. When it is full, whoever has the most gives up their oldest."""

    def __init__(self, per_owner: int, total: int) -> None:
        self._per_owner = per_owner
        self._total = total
        self._by_owner: dict[str, dict[Member, None]] = {}
        self._owners: dict[Member, str] = {}

    def __iter__(self) -> Iterator[Member]:
        return iter(list(self._owners))

    def add(self, owner: str, member: Member) -> Member | None:
        """Returns the member that is left without a seat, which may be the new one."""
        own = self._by_owner.setdefault(owner, {})
        own[member], self._owners[member] = None, owner
        if len(own) > self._per_owner:
            loser = member
        elif len(self._owners) > self._total:
            loser = next(iter(max(self._by_owner.values(), key=len)))
        else:
            return None
        self.discard(loser)
        return loser

    def discard(self, member: Member) -> None:
        if (owner := self._owners.pop(member, None)) is not None:
            del self._by_owner[owner][member]
            if not self._by_owner[owner]:
                del self._by_owner[owner]


class Caller:
    """A certificate's name, or an address where there is no TLS."""

    def __init__(self, turn: float) -> None:
        self.bytes = 0
        self.must_wait = False
        self._turn = turn
        self._spent = 0.0

    def spend(self, seconds: float) -> None:
        self._spent += seconds
        if self._spent > self._turn and not self.must_wait:
            self.must_wait = True
            asyncio.get_running_loop().call_soon(self._begin_turn)

    async def next_turn(self) -> None:
        while self.must_wait:
            await asyncio.sleep(0)

    def _begin_turn(self) -> None:
        self.must_wait, self._spent = False, 0.0


class Callers:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._by_name: WeakValueDictionary[str, Caller] = WeakValueDictionary()
        self._bytes = 0

    def named(self, name: str) -> Caller:
        """It is remembered for as long as a connection or a request refers to it."""
        return self._by_name.get(name) or self._by_name.setdefault(name, Caller(self._limits.turn))

    def take(self, caller: Caller, more: int, so_far: int) -> bool:
        """Count `more` bytes of a request that has `so_far` already, unless that is over a limit."""
        limits = self._limits
        if caller.bytes + more > limits.body:
            return False
        if self._bytes + more > limits.bodies and so_far + more > limits.small_body:
            return False
        caller.bytes += more
        self._bytes += more
        return True

    def give_back(self, caller: Caller, size: int) -> None:
        caller.bytes -= size
        self._bytes -= size
