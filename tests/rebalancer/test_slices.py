import asyncio
import itertools
from types import SimpleNamespace

from rebalancer import slices


async def test_a_long_loop_gives_other_work_a_turn(monkeypatch):
    monkeypatch.setattr(slices, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    done = []
    async for item in slices.sliced("ab"):
        done.append(item)
        asyncio.get_running_loop().call_soon(done.append, "request")
    assert done == ["a", "request", "b"]
