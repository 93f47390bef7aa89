"""How a new leader's touches meet a tenant that is slow, or that says no."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from extender import takeover
from syncer.client import ApiError
from syncer.objects import Identity


def catch_up(monkeypatch, touch, tenants, pods):
    async def listed(client, book, selector):
        return [Identity(name=f"p{n}") for n in range(pods)]

    monkeypatch.setattr(takeover, "_list", listed)
    monkeypatch.setattr(takeover, "touch", touch)
    monkeypatch.setattr(takeover, "_RETRY_SECONDS", 0)
    books = [SimpleNamespace(name=name, pods=SimpleNamespace(version=0)) for name in tenants]
    return [asyncio.create_task(takeover.catch_up(book.name, book)) for book in books]


async def test_tenants_that_hang_share_few_connections_and_hold_up_no_other(monkeypatch):
    touches = Counter()

    async def touch(client, namespace, name, uid):
        touches[client] += 1
        await (asyncio.sleep(0) if client == "sound" else asyncio.Future())

    for _ in range(2):  # The second term finds every borrowed lane given back.
        touches.clear()
        *hanging, sound = catch_up(monkeypatch, touch, [*range(200), "sound"], pods=20)
        await sound
        assert touches.pop("sound") == 20 and touches.total() == 200 + 32
        for task in hanging:
            task.cancel()
        await asyncio.wait(hanging)


@pytest.mark.parametrize(
    ("error", "attempts", "is_reported"),
    [
        (ApiError(404, "not found"), 1, False),
        (ApiError(422, 'pods "druid-0" is forbidden: denied by a policy'), 3, True),
        (ApiError(422, "metadata.uid: Invalid value: field is immutable"), 1, False),
        (ApiError(422, "ValidatingAdmissionPolicy 'frozen' denied request"), 3, True),
        (ApiError(500, "failed calling webhook"), 3, True),
        (ApiError(503, "shutting down"), 10, False),
        (ApiError(0, "no answer in time"), 10, False),
    ],
)
async def test_an_outage_is_waited_out_and_a_rejection_is_reported(
    monkeypatch, caplog, error, attempts, is_reported
):
    made = []

    async def touch(*_):
        made.append(None)
        if len(made) < 10:
            raise error

    await asyncio.gather(*catch_up(monkeypatch, touch, ["a"], pods=1))
    assert (len(made), "cannot touch a pending pod" in caplog.text) == (attempts, is_reported)
