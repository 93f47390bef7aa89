"""Remembers in which boot each sign appeared, so that one which outlives its reboot stops counting.

A sign is the same for as long as its source and value are. Names are stored as digests, which makes a record
14 bytes however long they are.
"""

import struct
from collections.abc import Callable, Iterable
from hashlib import blake2b
from itertools import chain, islice
from typing import NamedTuple

from syncer.facts import RebootSign

# As base64 that is 365 KiB, of the 1 MiB that a ConfigMap can hold.
MAX_STORED = 20_000
_RECORD = struct.Struct(">6s4sI")
_NO_BOOT = bytes(4)


class _Sighting(NamedTuple):
    boot: bytes
    since: int


def _digest(size: int, *words: str) -> bytes:
    return blake2b("\0".join(words).encode(), digest_size=size).digest()


class SignMemory:
    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self._by_node: dict[str, dict[bytes, _Sighting]] = {}
        self._stored: dict[bytes, _Sighting] = {}

    def counting(
        self, node: str, boot_id: str, signs: Iterable[RebootSign], now: float
    ) -> list[tuple[RebootSign, float]]:
        """Note that the node has just these signs. Return those of this boot, each with its first time."""
        before = self._by_node.pop(node, {})
        boot = _digest(4, boot_id) if boot_id else _NO_BOOT
        after, counting = {}, []
        for sign in signs:
            key = _digest(6, node, sign.source, sign.value)
            seen = self._stored.get(key) or before.get(key) or _Sighting(boot, int(now))
            after[key] = seen = seen._replace(boot=boot) if seen.boot == _NO_BOOT else seen
            if boot in (seen.boot, _NO_BOOT):
                counting.append((sign, float(seen.since)))
        if after:
            self._by_node[node] = after
        if after != before:
            self._on_change()
        return counting

    def dump(self) -> bytes:
        sightings = chain.from_iterable(signs.items() for signs in self._by_node.values())
        return b"".join(sorted(_RECORD.pack(key, *seen) for key, seen in islice(sightings, MAX_STORED)))

    def load(self, dump: bytes) -> None:
        """Let an earlier process's records overrule this one's, until the next `load`."""
        whole = dump[: len(dump) - len(dump) % _RECORD.size]
        self._stored = {key: _Sighting(boot, since) for key, boot, since in _RECORD.iter_unpack(whole)}
