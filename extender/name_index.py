"""Reads and writes long JSON lists of node names without making a Python object for each.

How this works. The text between two commas is cut out as a few 64-bit words, hashed, looked up, and then
compared byte for byte with the name found. Whatever does not match exactly (an unknown node, an escape, white
space) makes the whole lookup give up, and the caller decodes the list in the ordinary way.
"""

import os
from collections.abc import Sequence

import numpy as np
import orjson
from numpy.typing import NDArray

_COMMA = ord(",")
_HALF = np.uint64(32)


class NameIndex:
    """A snapshot of the table's names, by row. An empty name marks a row that no node has."""

    def __init__(self, names: Sequence[str]) -> None:
        quoted = [orjson.dumps(name) if name else b"\xff" for name in names]
        self._lengths = np.fromiter(map(len, quoted), np.intp, len(quoted))
        self._width = width = -(-max(map(len, quoted)) // 8) * 8
        self._words = np.array(quoted, f"S{width}").view(np.uint64).reshape(len(names), -1)
        # Row n keeps the first n bytes.
        self._keep = (np.tri(width + 1, width, -1, np.uint8) * np.uint8(255)).view(np.uint64)
        self._factors = np.frombuffer(os.urandom(width), np.uint64) | np.uint64(1)
        self._hashes = self._hash(self._words)
        self._by_hash = self._hashes.argsort()
        bits = len(names).bit_length() + 3
        self._shift = np.uint64(64 - bits)
        self._slots = np.zeros(1 << bits, np.int32)
        self._slots[self._hashes >> self._shift] = np.arange(len(names))
        self._sorted = self._hashes[self._by_hash]

    def rows(self, array: memoryview) -> NDArray[np.intp] | None:
        text = b"".join((array[:-1], b",", bytes(self._width)))
        ends = (np.frombuffer(text, np.uint8) == _COMMA).nonzero()[0]
        if len(ends) > len(self._lengths):
            return None
        starts = np.concatenate(((0,), ends[:-1])) + 1
        lengths = ends - starts
        if text[:2] != b'["' or lengths.max() > self._width:
            return None
        words = _windows(text, self._width)[starts].view(np.uint64).reshape(len(starts), -1)
        words &= self._keep.take(lengths, 0)
        hashes = self._hash(words)
        rows = self._slots.take((hashes >> self._shift).view(np.int64)).astype(np.intp)
        displaced = (self._hashes.take(rows) != hashes).nonzero()[0]
        rows[displaced] = self._by_hash.take(self._sorted.searchsorted(hashes.take(displaced)), mode="clip")
        return rows if self._words.take(rows, 0).tobytes() == words.tobytes() else None

    def spell(self, rows: NDArray[np.intp], after: NDArray[np.bytes_]) -> memoryview:
        """The quoted names, each followed by its own element of `after`, or by the only one."""
        if not len(rows):
            return memoryview(b"")
        spans = self._lengths.take(rows) + after.itemsize
        ends = spans.cumsum()
        text = np.empty(ends[-1] + self._width, np.uint8).data
        # Names are written in order at full width, so each one's padding is overwritten by what follows it.
        _windows(text, self._width)[ends - spans] = self._words.take(rows, 0).view(f"V{self._width}")[:, 0]
        _windows(text, after.itemsize)[ends - after.itemsize] = after.view(f"V{after.itemsize}")
        return text[: ends[-1]]

    def _hash(self, words: NDArray[np.uint64]) -> NDArray[np.uint64]:
        # A product never carries a word's high bytes downwards, so they are folded down first.
        folded = words >> _HALF
        folded ^= words
        hashes: NDArray[np.uint64] = np.vecdot(folded, self._factors)
        return hashes


def _windows(text: bytes | memoryview, width: int) -> NDArray[np.void]:
    """Element n is the `width` bytes that start at byte n."""
    return np.ndarray(len(text) - width + 1, f"V{width}", text, strides=(1,))
