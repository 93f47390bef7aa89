import asyncio

from rebalancer import store
from rebalancer.journal import Record, Rest
from rebalancer.store import BOOTS, MOVES
from syncer.client import ApiError
from tests.rebalancer.stage import Stage, in_background, settle, until


async def test_the_journal_is_loaded_once_in_a_term():
    stage = Stage()
    await stage.store.load(term=1)
    stage.journal.record.rests["web"] = Rest(1, 0)
    await stage.store.load(term=1)
    assert stage.journal.record.rests
    await stage.store.load(term=2)
    assert stage.journal.record == Record()


async def test_a_read_is_retried_unless_the_right_is_missing(monkeypatch):
    monkeypatch.setattr(store, "_RETRY_SECONDS", 0)
    stage, errors = Stage(), [ApiError(403, "forbidden"), ApiError(500, "busy")]

    async def fetch(*_):
        raise errors.pop()

    stage.state.fetch, stage.state.read = fetch, lambda *_: {"as": "watched"}
    assert (await stage.store.fetch(BOOTS, dict), errors) == ({"as": "watched"}, [])


async def test_saves_that_come_during_a_write_share_the_next_one():
    stage, writes = Stage(), []

    async def write(section, value):
        writes.append(section)
        await asyncio.sleep(0)

    stage.state.write = write
    await asyncio.gather(*(stage.store.save() for _ in range(5)))
    assert writes == [MOVES, MOVES]


async def test_a_write_that_fails_is_made_later(monkeypatch):
    monkeypatch.setattr(store, "_RETRY_SECONDS", 0)
    stage = Stage()
    stage.state.error = ApiError(500, "busy")
    stage.store.save_soon({"node": "boot"})
    async with in_background(stage.store.run()):
        await settle()
        stage.state.error = None
        await until(lambda: stage.state.sections == {BOOTS: b'{"node":"boot"}'})
