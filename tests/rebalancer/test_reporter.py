from math import inf

from rebalancer import reporter
from rebalancer.reporter import Note, Reporter
from tests.rebalancer.stage import Api, in_background, sample, settle


async def test_refusals_beyond_the_backlog_are_dropped_and_never_crowd_out_what_was_done(monkeypatch):
    monkeypatch.setattr(reporter, "_BACKLOG", 2)
    monkeypatch.setattr(reporter, "_PER_SECOND", inf)
    api, before = Api(), sample("hostfit_rebalance_events_dropped_total")
    events = Reporter(api)
    for name in ("first", "second", "third", "moved"):
        events.tell(Note("default", name, name, "Reason", "message"), is_refusal=name != "moved")
    async with in_background(events.run()):
        await settle()
    assert [each["involvedObject"]["name"] for each in api.events] == ["moved", "first", "second"]
    assert sample("hostfit_rebalance_events_dropped_total") == before + 1
