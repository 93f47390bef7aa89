"""Finds the rows of a long JSON list of node names without making a Python object for each.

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


class NameIndex:
    """A snapshot of the table's names, by row. An empty name marks a row that no node has."""

    def __init__(self, names: Sequence[str]) -> None:
        quoted = [orjson.dumps(name) if name else b"\xff" for name in names]
        self.names = np.array(names, object)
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
        if len(ends) > len(self.names):
            return None
        starts = np.concatenate(((0,), ends[:-1])) + 1
        lengths = ends - starts
        if text[:2] != b'["' or lengths.max() > self._width:
            return None
        windows = np.ndarray(len(array) + 1, f"V{self._width}", text, strides=(1,))
        words = windows[starts].view(np.uint64).reshape(len(starts), -1)
        words &= self._keep.take(lengths, 0)
        hashes = self._hash(words)
        rows = self._slots.take((hashes >> self._shift).view(np.int64)).astype(np.intp)
        displaced = (self._hashes.take(rows) != hashes).nonzero()[0]
        rows[displaced] = self._by_hash.take(self._sorted.searchsorted(hashes.take(displaced)), mode="clip")
        return rows if self._words.take(rows, 0).tobytes() == words.tobytes() else None

    def _hash(self, words: NDArray[np.uint64]) -> NDArray[np.uint64]:
        # A product never carries a word's high bytes downwards, so they are folded down first.
        hashes: NDArray[np.uint64] = (words ^ (words >> np.uint64(32))) @ self._factors
        return hashes
