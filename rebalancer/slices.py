"""Long loops that share the event loop with filter."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

Item = TypeVar("Item")

_SLICE_SECONDS = 0.0002
# A request needs several turns of the loop, and should not wait for a slice before each.
_TURNS = 4


async def sliced(items: Iterable[Item]) -> AsyncIterator[Item]:
    """Gives requests a turn whenever the caller has worked for a slice."""
    ends = time.monotonic() + _SLICE_SECONDS
    for item in items:
        if time.monotonic() > ends:
            for _ in range(_TURNS):
                await asyncio.sleep(0)
            ends = time.monotonic() + _SLICE_SECONDS
        yield item
