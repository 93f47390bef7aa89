"""Hidden preemption, with the rounds run by hand."""

from types import SimpleNamespace

from extender.preempt import Preemptor
from extender.wake import Parked
from hostfit.sandbox import node
from rebalancer.preemption import HiddenPreemption
from rebalancer.reporter import Reporter
from syncer.client import ApiError
from tests.rebalancer.stage import Stage


async def test_a_victim_that_cannot_be_evicted_does_not_cost_the_others_their_pods_again_and_again():
    stage = Stage(node("n", cpu="2"))
    stage.resident("willing", "n", priority=2)
    stage.resident("guarded", "n", priority=1)
    stage.resident("urgent", "", cpu="2", priority=100)
    parked = {"urgent": Parked(stage.applicant("urgent", stage.book, cpu="2", priority=100), 0, 0)}
    waker = SimpleNamespace(park_listeners=[], parked=lambda _: parked, candidates=lambda _: ["n"])
    preemptor, record, guarded = Preemptor(stage.fit), stage.api.call, {"guarded"}

    async def no_budgets(*_):
        return []

    async def call(method, path, body, timeout=None):
        await record(method, path, body)
        if body["metadata"]["name"] in guarded:
            raise ApiError(403, "admission webhook denied the request")

    async def try_again(before):
        for each in before.values():
            each.retry_at = 0
        return await preemption._round(stage.tenant, Reporter(stage.api), before)

    preemptor.budgets_for, stage.api.call = no_budgets, call
    preemption = HiddenPreemption(stage.fit, waker, preemptor, stage.gateway, stage.journal, stage.store)
    patience = {}
    # Each time, the willing pod's replacement has taken the room back.
    for _ in range(3):
        patience = await try_again(patience)
    assert stage.evicted == ["willing", "guarded", "guarded", "guarded"]
    guarded.clear()
    await try_again(patience)
    assert stage.evicted[4:] == ["guarded", "willing"]
