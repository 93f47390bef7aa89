"""Hidden preemption, with the rounds run by hand."""

import time
from types import SimpleNamespace

import pytest

from extender.preempt import Preemptor
from extender.wake import Parked
from hostfit.sandbox import node
from rebalancer import preemption
from syncer.accounts import HoldKind
from syncer.budgets import Budget
from syncer.client import ApiError
from tests.rebalancer.stage import Stage, in_background, settle, until


class Crowd(Stage):
    """Each node is full with two pods, of priority 2 and 1, and an urgent pod needs a whole node."""

    def __init__(self, monkeypatch, nodes=("n",), **urgent):
        super().__init__(*(node(name, cpu="2") for name in nodes))
        for name in nodes:
            self.resident(f"{name}-first", name, priority=2)
            self.resident(f"{name}-second", name, priority=1)
        urgent = {"cpu": "2", "priority": 100, **urgent}
        self.resident("urgent", "", **urgent)
        self.parked = {"urgent": Parked(self.applicant("urgent", self.book, **urgent), 0, 0)}
        waker = SimpleNamespace(park_listeners=[], parked=lambda _: self.parked, candidates=lambda _: nodes)
        self.waker = waker
        self.preemption = preemption.HiddenPreemption(
            self.fit, waker, Preemptor(self.fit), self.gateway, self.journal, self.store
        )
        # The pods whose eviction is refused, and those whose dry run passes all the same.
        self.guarded, self.sly = set(), set()
        self.budgets, self.meanwhile, self.notes, self.patience = [], lambda: None, [], {}
        self._record, self.api.call = self.api.call, self._call
        monkeypatch.setattr(preemption, "read_budgets", self._read_budgets)

    async def _read_budgets(self, client, namespaces):
        self.meanwhile()
        if isinstance(self.budgets, Exception):
            raise self.budgets
        return self.budgets if "default" in namespaces else []

    async def _call(self, method, path, body, params=None, timeout=None):
        name = body["metadata"].get("name")
        if not params:
            await self._record(method, path, body)
        if name in self.guarded and not (params and name in self.sly):
            raise ApiError(403, "admission webhook denied the request")

    async def attempt(self, *, wait=True):
        for each in self.patience.values() if wait else ():
            each.retry_at = 0
        reporter = SimpleNamespace(tell=lambda note, **_: self.notes.append(note))
        self.patience = await self.preemption._round(self.tenant, reporter, self.patience)

    @property
    def hindrances(self):
        return [note.message for note in self.notes if note.reason == "NotPreempting"]


@pytest.fixture
def crowd(monkeypatch):
    return Crowd(monkeypatch)


async def test_the_room_is_held_and_stored_until_the_preemptor_is_bound(crowd):
    await crowd.attempt()
    assert crowd.evicted == [note.name for note in crowd.notes] == ["n-first", "n-second"]
    assert crowd.book.holds["urgent"].node == "n" and b"urgent" in crowd.state.sections["moves"]
    crowd.parked.clear()
    await crowd.attempt()
    assert list(crowd.journal.record.preemptions) == ["urgent"]
    crowd.resident("urgent", "n")
    await crowd.attempt()
    assert not crowd.journal.record.preemptions


@pytest.mark.parametrize("error", [ApiError(403, "forbidden"), TimeoutError(), ValueError("not JSON")])
async def test_no_pod_is_evicted_while_the_budgets_cannot_be_read(crowd, error):
    crowd.budgets = error
    await crowd.attempt()
    assert not crowd.evicted and not crowd.book.holds
    assert crowd.hindrances == ["No pod is preempted for it: hostfit cannot read the disruption budgets."]
    crowd.budgets = []
    await crowd.attempt()
    assert len(crowd.evicted) == 2


async def test_a_budget_that_allows_only_some_victims_spares_all_and_is_reported_once(crowd):
    crowd.budgets = [Budget(1, {"n-first", "n-second"})]
    for _ in range(2):
        await crowd.attempt()
    [hindrance] = crowd.hindrances
    assert "disruption budget" in hindrance and not crowd.evicted and not crowd.book.holds


async def test_no_victim_is_evicted_if_another_would_be_refused(crowd):
    crowd.guarded = {"n-second"}
    await crowd.attempt()
    assert not crowd.evicted and not crowd.book.holds
    assert "admission webhook denied" in crowd.hindrances[0]


async def test_a_victim_that_cannot_be_evicted_does_not_cost_the_others_their_pods_again_and_again(crowd):
    crowd.guarded, crowd.sly = {"n-second"}, {"n-second"}
    # Each time, the first pod's replacement has taken the room back.
    for _ in range(3):
        await crowd.attempt()
    assert crowd.evicted == ["n-first", "n-second", "n-second", "n-second"]
    crowd.guarded.clear()
    await crowd.attempt()
    assert crowd.evicted[4:] == ["n-second", "n-first"]


async def test_a_victim_that_cannot_be_evicted_does_not_keep_the_pod_from_another_node(monkeypatch):
    crowd = Crowd(monkeypatch, ["m", "n"])
    crowd.guarded = {"m-second"}
    for _ in range(2):
        await crowd.attempt()
    assert crowd.evicted[-2:] == ["n-first", "n-second"]


async def test_a_preemption_that_cannot_be_stored_is_not_made_and_waits_before_the_next_try(crowd):
    crowd.state.error = ApiError(403, "forbidden")
    await crowd.attempt()
    crowd.state.error = None
    await crowd.attempt(wait=False)
    assert not crowd.evicted and not crowd.book.holds and "cannot store" in crowd.hindrances[0]


@pytest.mark.parametrize("urgent", [{"priority": 2}, {"preemptionPolicy": "Never"}])
async def test_a_pod_that_may_not_displace_enough_displaces_none(monkeypatch, urgent):
    crowd = Crowd(monkeypatch, **urgent)
    await crowd.attempt()
    assert not (crowd.evicted or crowd.book.holds or crowd.notes)


@pytest.mark.parametrize("news", ["unparked", "deleted", "bound", "ending", "room", "nominated", "moved"])
async def test_no_pod_is_evicted_for_one_that_stopped_needing_it_while_the_budgets_were_read(
    monkeypatch, news
):
    crowd = Crowd(monkeypatch, ["m", "n"])

    def hold(move="", **options):
        facts = crowd.tenant_pod(crowd.book, "urgent", cpu="2", priority=100, **options)
        crowd.book.hold_for(facts, "n", HoldKind.NOMINATED).move = move

    crowd.meanwhile = {
        "unparked": crowd.parked.clear,
        "deleted": lambda: crowd.remove("urgent"),
        "bound": lambda: crowd.resident("urgent", "elsewhere"),
        "ending": lambda: crowd.tenant_pod(crowd.book, "urgent", cpu="2", priority=100, terminating=True),
        "room": lambda: crowd.node(node("n", cpu="4")),
        "nominated": lambda: hold(status={"nominatedNodeName": "n"}),
        "moved": lambda: hold(move="earlier"),
    }[news]
    await crowd.attempt()
    assert not crowd.evicted and not crowd.journal.record.preemptions


async def test_the_evictions_stop_when_the_preemptor_is_deleted(crowd):
    record = crowd._record

    async def record_and_delete(*arguments):
        await record(*arguments)
        crowd.remove("urgent")

    crowd._record = record_and_delete
    await crowd.attempt()
    assert crowd.evicted == ["n-first"]


async def test_a_victim_that_has_gone_by_itself_is_no_hindrance(crowd):
    crowd.api.errors = [ApiError(404, "not found")]
    await crowd.attempt()
    assert [note.name for note in crowd.notes] == ["n-second"] and crowd.held == ["n"]


async def test_a_pod_that_only_the_hosts_quota_keeps_out_preempts_too(crowd):
    crowd.node(node("n", cpu="8"))
    crowd.quota("a", {"requests.cpu": "3"})
    await crowd.attempt()
    assert crowd.evicted == ["n-second"]


async def test_a_replica_that_may_not_act_holds_nothing_and_says_nothing(crowd):
    crowd.trouble = "hostfit is electing a leader"
    await crowd.attempt()
    assert not (crowd.notes or crowd.state.sections)


async def test_another_tenants_preemption_is_forgotten_only_when_its_time_is_up(crowd):
    crowd.parked.clear()
    crowd.journal.record.preemptions |= {"recent": ("b", "n", time.time()), "stale": ("b", "n", 0)}
    await crowd.attempt()
    assert list(crowd.journal.record.preemptions) == ["recent"]


async def test_a_pod_that_is_parked_starts_a_round_at_once(crowd, monkeypatch):
    monkeypatch.setattr(preemption, "_FIRST_RETRY", 3600)
    urgent = crowd.parked.pop("urgent")
    async with in_background(crowd.preemption.serve(crowd.tenant)):
        await settle()
        crowd.parked["urgent"] = urgent
        for listener in crowd.waker.park_listeners:
            listener(crowd.tenant, urgent)
        await until(lambda: crowd.told == [("Preempted", "n-first"), ("Preempted", "n-second")])
