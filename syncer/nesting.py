"""Decodes objects however deeply they nest. An API server stores 10,000 levels, far past Python's stack."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

Decoded = TypeVar("Decoded")

# No field that hostfit reads lies anywhere near this deep.
_DEEPEST = 64
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|([\[{])|([\]}])')


def any_depth_decoder(kind: type[Decoded]) -> Callable[[bytes | msgspec.Raw], Decoded]:
    decode = msgspec.json.Decoder(kind).decode

    def decode_at_any_depth(text: bytes | msgspec.Raw) -> Decoded:
        try:
            return decode(text)
        except RecursionError:
            return decode(_pruned(bytes(text)))

    return decode_at_any_depth


def _pruned(text: bytes) -> bytes:
    """The same JSON with null in place of each value that lies too deep."""
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[1]:
            depth += 1
            if depth == _DEEPEST:
                kept.append(text[start : token.start()])
        elif token[2]:
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"null".join([*kept, text[start:] if depth < _DEEPEST else b""])
