import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from prometheus_client import REGISTRY

from syncer.reboot import scrape
from syncer.reboot.kured_objects import Target
from syncer.reboot.scrape import MAX_AT_ONCE, MAX_BYTES, Reading, Scraper, parse_reading
from syncer.reboot.settings import KuredSettings


def page(value, node="n"):
    return f'# HELP kured_reboot_required x\nkured_reboot_required{{node="{node}"}} {value}\n'


class Rig:
    """A scraper, and one server for all of its pods that answers when the test tells it to."""

    def __init__(self):
        self.requests, self.changes = asyncio.Queue(), []
        self.server = RawTestServer(self._handle)

    def start(self, timeout=60):
        self.scraper = Scraper(
            KuredSettings(scrape_interval=3600, scrape_timeout=timeout), self.changes.append
        )
        self.task = asyncio.create_task(self.scraper.run())

    def add(self, node="n", uid="pod"):
        target = Target("ds", node, str(self.server.make_url(f"/{uid}")))
        self.scraper.pod_changed(uid, None, target)
        return target

    async def answer(self, **response):
        (await self.requests.get()).set_result(web.Response(**response))

    async def reading(self):
        await self.scraper.caught_up.wait()
        return self.scraper.readings.get("n", {}).get("ds")

    async def _handle(self, request):
        self.requests.put_nowait(response := asyncio.Future())
        return await response


@pytest.fixture
async def rig():
    rig = Rig()
    await rig.server.start_server()
    yield rig
    assert not rig.task.done()
    rig.task.cancel()
    await asyncio.wait([rig.task])
    await rig.server.close()


def test_a_page_gives_the_metric_and_the_start_of_the_process():
    text = "go_threads 9\nprocess_start_time_seconds 1.7e+09\nkured_reboot_required_total 1\n" + page(0)
    assert parse_reading(text.encode(), "n") == Reading(False, 1.7e9)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"status": 500}, "HTTP 500"),
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "HTTP 302"),
        ({"text": page(0) + "#" * MAX_BYTES}, "larger than 256 KiB"),
        ({"text": page(0, node="another")}, "no kured_reboot_required for this node"),
        ({"body": b"\xff\x00<html>"}, "no kured_reboot_required"),
        ({"text": 'kured_reboot_required{node="n} x'}, "text format"),
    ],
)
async def test_a_bad_answer_is_reported_and_leaves_the_last_reading(rig, caplog, response, cause):
    rig.start()
    first = rig.add()
    await rig.answer(text=page(1))
    assert await rig.reading() == Reading(True)
    rig.scraper.pod_changed("pod", first, None)
    rig.add(uid="next")
    await rig.answer(**response)
    assert await rig.reading() == Reading(True)
    assert cause in caplog.records[-1].cause
    assert rig.requests.empty()


async def test_a_pod_that_never_answers_is_given_up_on(rig, caplog):
    rig.start(timeout=0.1)
    rig.add()
    assert await rig.reading() is None
    assert caplog.records[-1].cause == "no answer in time"


async def test_an_answer_from_before_the_reboot_is_thrown_away_and_asked_for_again(rig):
    rig.start()
    rig.add()
    late = await rig.requests.get()
    rig.scraper.node_booted("n")
    late.set_result(web.Response(text=page(1)))
    again = await rig.requests.get()
    assert not rig.scraper.readings
    again.set_result(web.Response(text=page(0)))
    assert await rig.reading() == Reading(False)


async def test_only_so_many_pods_are_asked_at_once_and_their_failures_make_one_line(rig, caplog):
    rig.start()
    count = 3 * MAX_AT_ONCE
    for number in range(count):
        rig.add(f"n{number}", f"pod{number}")
    first = [await rig.requests.get() for _ in range(MAX_AT_ONCE)]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(rig.requests.get(), 0.1)
    for response in first:
        response.set_result(web.Response(status=503))
    for _ in range(count - MAX_AT_ONCE):
        await rig.answer(status=503)
    await rig.reading()
    assert [record.name for record in caplog.records].count(scrape.__name__) == 1


async def test_a_reading_bridges_an_upgrade_but_not_a_removal_of_kured(rig):
    rig.start()
    target = rig.add()
    await rig.answer(text=page(1))
    await rig.reading()
    rig.scraper.pod_changed("pod", target, None)
    rig.scraper.drop_orphans({"ds"})
    assert await rig.reading() == Reading(True)
    rig.scraper.drop_orphans(set())
    assert await rig.reading() is None


async def test_a_new_reading_is_passed_on_and_survives_its_pods_replacement(rig, monkeypatch):
    monkeypatch.setattr(scrape, "ORPHAN_SECONDS", 0)
    rig.start()
    first = rig.add()
    await rig.answer(text=page(1))
    await rig.reading()
    rig.scraper.pod_changed("pod", first, None)
    rig.add(uid="next")
    rig.scraper.drop_orphans()
    await rig.answer(text=page(1))
    assert (await rig.reading(), rig.changes) == (Reading(True), ["n"])


async def test_a_pod_counts_as_failing_until_it_answers_or_is_gone(rig):
    async def failing_after(**response):
        rig.scraper.node_booted("n")
        await rig.answer(**response)
        await rig.reading()
        return REGISTRY.get_sample_value("hostfit_kured_pods_failing")

    rig.start()
    target = rig.add()
    assert [await failing_after(status=status, text=page(1)) for status in (500, 200, 500)] == [1, 0, 1]
    rig.scraper.pod_changed("pod", target, None)
    assert REGISTRY.get_sample_value("hostfit_kured_pods_failing") == 0
