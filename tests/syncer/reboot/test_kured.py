"""What kured's DaemonSets and pods lead to. The test fills the mirrors in place of the watches."""

import asyncio
import time
from datetime import UTC, datetime

import orjson
import pytest

from syncer.client import ApiError
from syncer.facts import NodeFacts, RebootLevel
from syncer.ledger import Ledger
from syncer.reboot.kured import Kured
from syncer.reboot.kured_objects import LOCK_ANNOTATION, DaemonSetFacts, Installation
from syncer.reboot.memory import SignMemory
from syncer.reboot.scrape import Reading
from syncer.reboot.settings import KuredSettings
from syncer.reboot.signs import Signs
from syncer.reboot.tracker import Tracker
from syncer.reflector import Reflector
from syncer.taints import Taint

CLEAN, WAITING, IMMINENT = RebootLevel


async def turns():
    for _ in range(10):
        await asyncio.sleep(0)


class Rig:
    def __init__(self):
        self.watches = {}
        self.ledger = Ledger(lambda: 0)
        tracker = Tracker(self.ledger, Signs(), SignMemory(), time.time)
        self.kured = Kured(None, self.ledger, tracker, KuredSettings(scrape_interval=3600))
        self.put_node()
        tracker.start(b"")

    def put_node(self, boot_id="boot-1", **facts):
        self.ledger.nodes.put("n", NodeFacts("n", {}, boot_id=boot_id, **facts))

    async def install(self, lock=None, taint="", selectors=()):
        kured = Installation("ds", "ops", "name=kured", "kube-system/home", LOCK_ANNOTATION, taint, selectors)
        await self.put("ops/kured", lock, kured)

    async def put(self, name, lock, kured=None):
        annotations = {LOCK_ANNOTATION: orjson.dumps(lock).decode()} if lock else {}
        self.kured.reflector.mirror.put(name, DaemonSetFacts(annotations, kured))
        await turns()

    def scraped(self, required):
        self.kured._scraper.readings["n"] = {"ds": Reading(required)}
        self.kured._reading_changed("n")

    @property
    def state(self):
        return self.ledger.accounts["n"].reboot


@pytest.fixture
async def rig(monkeypatch):
    async def watch(reflector):
        selector = reflector._params.get("labelSelector")
        rig.watches[selector] = reflector
        try:
            await asyncio.Future()
        finally:
            del rig.watches[selector]

    monkeypatch.setattr(Reflector, "run", watch)
    rig = Rig()
    running = asyncio.create_task(rig.kured.run())
    yield rig
    assert not running.done()
    running.cancel()
    await asyncio.wait([running])


async def test_the_lock_is_read_where_the_flags_put_it_and_else_on_kureds_own_daemon_set(rig, caplog):
    await rig.install()
    assert (rig.state.level, caplog.records) == (CLEAN, [])
    await rig.install(lock={"nodeID": "n"})
    assert rig.state.level == IMMINENT
    await rig.put("kube-system/home", {"nodeID": "another"})
    assert rig.state.level == CLEAN


async def test_a_lock_ends_with_its_ttl_although_nothing_changes(rig):
    await rig.install(lock={"nodeID": "n", "created": datetime.now(UTC), "TTL": 50_000_000})
    async with asyncio.timeout(30):
        while rig.state.level:
            await asyncio.sleep(0.01)


async def test_a_node_is_blocked_until_its_last_blocking_pod_or_the_selector_is_gone(rig):
    await rig.install()
    assert rig.ledger.blocks_reboot is None
    await rig.install(selectors=("job", "app=db"))
    rig.scraped(required=True)
    assert [rig.ledger.blocks_reboot(labels) for labels in ({"job": ""}, {"app": "web"})] == [True, False]
    jobs = rig.watches["job"].mirror
    assert rig.watches["job"].path == "/api/v1/pods"
    for uid, node, blocked in (("a", "n", True), ("b", "n", True), ("a", None, True), ("b", None, False)):
        jobs.put(uid, node)
        assert rig.state.blocked is blocked
    jobs.put("a", "n")
    await rig.install(selectors=("app=db",))
    assert (rig.state.blocked, rig.watches.keys()) == (False, {None, "name=kured", "app=db"})


async def test_a_bad_selector_is_reported_once_and_the_good_one_still_counts(rig, caplog):
    await rig.install(selectors=("a b", "job"))
    await rig.put("ops/other", None)
    assert ["--blocking-pod-selector" in record.cause for record in caplog.records] == [True]
    assert rig.ledger.blocks_reboot({"job": ""})


async def test_the_taint_that_the_flags_name_is_a_sign(rig):
    rig.put_node(taints=(Taint("soon", "", "PreferNoSchedule"),))
    await rig.install(taint="soon")
    assert rig.state.level == WAITING


async def test_a_reading_outlasts_other_changes_of_its_node_but_not_its_boot(rig):
    rig.scraped(required=True)
    rig.put_node(cordoned=True)
    assert rig.state.level == WAITING
    rig.put_node(boot_id="boot-2")
    assert (rig.state.level, rig.kured._scraper.readings) == (CLEAN, {})


@pytest.mark.parametrize(("status", "is_an_answer"), [(403, True), (401, False), (500, False)])
async def test_the_first_look_waits_for_every_watch_unless_it_is_refused_for_good(rig, status, is_an_answer):
    await rig.install(selectors=("job",))
    for selector in (None, "job"):
        rig.watches[selector].synced.set()
    rig.watches["name=kured"].error = ApiError(status, "no")
    looking = asyncio.create_task(rig.kured.looked())
    await turns()
    assert looking.done() is is_an_answer
    looking.cancel()
