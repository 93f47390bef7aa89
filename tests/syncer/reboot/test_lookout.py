import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from syncer.client import ApiError
from syncer.facts import NodeFacts, RebootLevel, RebootSign
from syncer.ledger import Ledger
from syncer.reboot import lookout, saver
from syncer.reboot.kured_objects import LOCK_ANNOTATION, DaemonSetFacts, Installation
from syncer.reboot.lookout import Lookout
from syncer.reboot.memory import SignMemory
from syncer.reboot.settings import KuredSettings, RebootSettings
from syncer.reboot.tracker import LOCK
from syncer.reflector import Reflector

SIGN = RebootSign("taint UpdateInProgress", RebootLevel.WAITING)


class Store:
    """Holds one sign of the node's previous boot."""

    def __init__(self, sign, failing=None):
        memory = SignMemory()
        memory.counting("n", "boot-1", [sign], 0)
        self.signs, self.failing = memory.dump(), failing

    async def fetch(self, section, kind):
        if self.failing is not None:
            raise ApiError(self.failing, "not now")
        return SimpleNamespace(signs=self.signs)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(lookout, "FIRST_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(saver, "_PAUSE", 0.01)
    monkeypatch.setattr(Reflector, "run", lambda self: asyncio.Event().wait())


@contextlib.asynccontextmanager
async def looking(store, signs=(), with_kured=False):
    ledger = Ledger(lambda: 0)
    ledger.nodes.put("n", NodeFacts("n", {}, boot_id="boot-2", signs=signs))
    found = Lookout(None, ledger, store, RebootSettings(kured=KuredSettings(enabled=with_kured)))
    async with asyncio.timeout(10), asyncio.TaskGroup() as tasks:
        running = tasks.create_task(found.run())
        await found.has_looked.wait()
        yield found, ledger.accounts["n"]
        running.cancel()


@pytest.mark.parametrize("status", [0, 401, 503])
async def test_an_outlived_sign_stops_counting_although_the_memory_came_late(status):
    store = Store(SIGN, failing=status)
    async with looking(store, (SIGN,)) as (found, account):
        assert account.reboot.level == RebootLevel.WAITING
        assert not found.has_recalled.is_set()
        store.failing = None
        await found.has_recalled.wait()
        assert account.reboot.level == RebootLevel.CLEAN
        assert found.saver.memory.dump() == store.signs


async def test_an_outlived_lock_does_not_count_although_the_daemon_sets_came_late():
    store = Store(RebootSign(LOCK, RebootLevel.IMMINENT, "t1"))
    async with looking(store, with_kured=True) as (found, account):
        kured = Installation("ds", "kube-system", "name=kured", "kube-system/kured", LOCK_ANNOTATION, "", ())
        facts = DaemonSetFacts({LOCK_ANNOTATION: '{"nodeID":"n","created":"t1"}'}, kured)
        found.kured.reflector.mirror.put("kube-system/kured", facts)
        found.kured.reflector.synced.set()
        await found.has_recalled.wait()
        assert account.reboot.level == RebootLevel.CLEAN
        assert found.saver.memory.dump() == store.signs


async def test_a_stop_is_not_lost_when_a_daemon_set_changes_at_the_same_moment():
    kured = Lookout(None, Ledger(lambda: 0), Store(SIGN), RebootSettings()).kured
    running = asyncio.create_task(kured.run())
    await asyncio.sleep(0.01)
    kured.reflector.mirror.put("ops/agent", DaemonSetFacts({}, None))
    await asyncio.sleep(0)
    running.cancel()
    stopped, _ = await asyncio.wait([running], timeout=5)
    running.cancel()
    assert stopped
