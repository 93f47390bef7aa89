import asyncio

import pytest

from extender.messages import Request
from hostfit.observe import guard
from hostfit.observe.reports import AUDIENCE, TOKEN_HEADER, Checkup
from syncer.client import ApiError

OPERATOR = {"authenticated": True, "user": {"username": "system:serviceaccount:ns:hostfit-operator"}}
NAMESAKE = {"username": "system:serviceaccount:team-a:hostfit-operator"}


class Host:
    def __init__(self, review):
        self.review = review

    async def send(self, *_):
        if isinstance(self.review, Exception):
            raise self.review
        return {"status": self.review}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(guard, "_REVIEW_PAUSE", 0)


def caller(review=None, only_loopback=False):
    async def answer(_):
        return Checkup([])

    handle = guard.Guard(Host(review), "ns", "hostfit", only_loopback=only_loopback).route(answer)

    async def call(headers):
        raw = {name.lower().encode(): value.encode() for name, value in headers.items()}
        return (await handle(Request(None, None, b"GET", "/operator/doctor", b"", raw, True))).status

    return call


@pytest.mark.parametrize(
    ("named", "status"),
    [("127.0.0.1:8888", 200), ("[::1]:8888", 200), ("localhost", 200), ("page.example", 403), ("[:x", 403)],
)
async def test_on_loopback_no_token_is_needed_except_under_another_name(named, status):
    assert await caller(only_loopback=True)({"Host": named}) == status


@pytest.mark.parametrize(
    ("review", "status"),
    [
        (OPERATOR | {"audiences": [AUDIENCE]}, 200),
        (OPERATOR, 403),
        (OPERATOR | {"audiences": [AUDIENCE], "authenticated": False}, 403),
        (OPERATOR | {"audiences": [AUDIENCE], "user": NAMESAKE}, 403),
        ({"error": "expired"}, 403),
        (ApiError(0, "no answer"), 503),
    ],
)
async def test_off_loopback_only_a_clear_yes_from_the_host_admits(review, status):
    assert await caller(review)({"Host": "127.0.0.1", TOKEN_HEADER: "token"}) == status


async def test_callers_beyond_the_queue_are_turned_away_and_the_queue_drains():
    call = caller({})
    statuses = await asyncio.gather(*(call({TOKEN_HEADER: "token"}) for _ in range(40)))
    assert (statuses.count(403), statuses.count(429)) == (32, 8)
    assert await call({TOKEN_HEADER: "token"}) == 403
