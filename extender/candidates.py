"""The nodes of one filter or prioritize request, in the form in which a reply can name them most cheaply.

Each method gives the inside of a JSON array or object, for the nodes that a mask selects.
"""

from itertools import compress

import numpy as np
import orjson
from msgspec import Raw

from extender.applicant import TOP_SCORE
from extender.name_index import NameIndex
from extender.table import Mask, Rows, Table

Text = bytes | memoryview

_HOST = b'{"Host":'
# What follows a name in prioritize's reply, by points below the top score. All are of one length.
_AFTER_HOST = np.array([b',"Score":%2d},%b' % (score, _HOST) for score in range(TOP_SCORE, 0, -1)])


class Decoded:
    """Any request: its names as strings, and the Node objects if it came with them."""

    def __init__(self, table: Table, names: list[str], nodes: list[Raw] | None = None) -> None:
        self.rows = table.rows(names)
        self.nodes = nodes
        self._table = table
        self._names = names

    def listed(self, mask: Mask) -> Text:
        if self.nodes is not None:
            return b",".join(compress(self.nodes, mask.tobytes()))
        return orjson.dumps(list(compress(self._names, mask.tobytes())))[1:-1]

    def with_reason(self, mask: Mask, reason: str) -> Text:
        return orjson.dumps(dict.fromkeys(compress(self._names, mask.tobytes()), reason))[1:-1]

    def scored(self, points_off: Rows) -> tuple[Text, ...]:
        entries = self._table.score_text.take(self.rows * (TOP_SCORE + 1) + points_off)
        return ("".join(entries.tolist()).encode()[:-1],)


class Indexed:
    """A long list of known names, for which no string is ever made."""

    nodes = None

    def __init__(self, index: NameIndex, rows: Rows) -> None:
        self.rows = rows
        self._index = index

    def listed(self, mask: Mask) -> Text:
        return self._index.spell(self.rows.compress(mask), np.array(b","))[:-1]

    def with_reason(self, mask: Mask, reason: str) -> Text:
        return self._index.spell(self.rows.compress(mask), np.array(b":%b," % orjson.dumps(reason)))[:-1]

    def scored(self, points_off: Rows) -> tuple[Text, ...]:
        scoring = (points_off < TOP_SCORE).nonzero()[0]
        text = self._index.spell(self.rows.take(scoring), _AFTER_HOST.take(points_off.take(scoring)))
        return (_HOST, text[: -1 - len(_HOST)]) if text else ()


Candidates = Decoded | Indexed
