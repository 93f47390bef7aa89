import pytest

from rebalancer.gateway import Result
from syncer.client import ApiError
from tests.rebalancer.stage import retiring, sample


async def test_it_never_evicts_a_twin_or_an_unknown_pod_or_for_a_replica_that_does_not_lead():
    stage = retiring()
    stage.tenant_pod(stage.book, "web-0-twin", node="old")
    assert (await stage.gateway.evict(stage.tenant, "web-0-twin", "move")).result is Result.REFUSED
    assert (await stage.gateway.evict(stage.tenant, "unknown", "move")).result is Result.GONE
    stage.trouble = "hostfit is electing a leader"
    assert (await stage.gateway.evict(stage.tenant, "web-0", "move")).result is Result.REFUSED
    assert not stage.evicted


async def test_it_evicts_the_hosts_own_pod():
    stage = retiring()
    stage.host_pod("web-0", node="old")
    assert (await stage.gateway.evict(stage.tenant, "web-0", "move")).result is Result.EVICTED


@pytest.mark.parametrize(
    ("status", "message", "result"),
    [
        (429, "Evacuation in progress", Result.EVACUATING),
        (429, "VMI vm is configured with an eviction strategy but is not live-migratable", Result.BLOCKED),
        (404, "not found", Result.GONE),
        (409, "Precondition failed: UID in precondition", Result.GONE),
        (409, "the budget has been modified", Result.REFUSED),
        (403, "denied for this UID", Result.REFUSED),
        (504, "timeout", Result.UNKNOWN),
    ],
)
async def test_what_an_answer_means(status, message, result):
    stage = retiring()
    stage.api.errors, series = [ApiError(status, message)], {"purpose": "move", "result": result.value}
    before = sample("hostfit_evictions_total", **series)
    assert (await stage.gateway.evict(stage.tenant, "web-0", "move")).result is result
    assert sample("hostfit_evictions_total", **series) == before + 1
