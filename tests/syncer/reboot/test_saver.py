import asyncio

import pytest

from syncer.client import ApiError
from syncer.facts import RebootLevel, RebootSign
from syncer.reboot import saver
from syncer.reboot.saver import Saver

SIGN = RebootSign("taint UpdateInProgress", RebootLevel.WAITING)


class Store:
    """Empty at first. Each call fails with the next of `failures`, while there is one."""

    def __init__(self, *failures):
        self.failures, self.written = list(failures), []

    async def fetch(self, section, kind):
        self._fail()

    async def write(self, section, value):
        self._fail()
        self.written.append(value.signs)

    def _fail(self):
        if self.failures:
            raise ApiError(self.failures.pop(0), "not now")


async def turns():
    for _ in range(30):
        await asyncio.sleep(0)


@pytest.fixture
async def saving(monkeypatch):
    monkeypatch.setattr(saver, "_PAUSE", 0)
    store = Store()
    found = Saver(store)
    running = asyncio.create_task(found.run())
    await turns()
    yield found.memory, store
    running.cancel()


@pytest.mark.parametrize(("status", "tries_left"), [(403, 1), (401, 0), (500, 0)])
async def test_fetching_waits_out_an_outage_but_not_a_refusal(monkeypatch, status, tries_left):
    monkeypatch.setattr(saver, "_PAUSE", 0)
    store = Store(status, status)
    assert await Saver(store).fetch() == b""
    assert len(store.failures) == tries_left


async def test_each_change_is_written_once_and_nothing_else_is(saving):
    memory, store = saving
    for signs in ([SIGN], [SIGN], []):
        memory.counting("n", "boot", signs, 0)
        await turns()
    assert [bool(each) for each in store.written] == [True, False]


async def test_a_failed_write_is_reported_once_and_repeated(saving, caplog):
    memory, store = saving
    store.failures = [500, 500]
    memory.counting("n", "boot", [SIGN], 0)
    await turns()
    assert (store.written, len(caplog.records)) == ([memory.dump()], 1)


async def test_a_forbidden_write_is_not_repeated_at_once(saving):
    memory, store = saving
    store.failures = [403]
    memory.counting("n", "boot", [SIGN], 0)
    await turns()
    assert (store.failures, store.written) == ([], [])
