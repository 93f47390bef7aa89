"""HTTP on one connection: requests however they are cut up, replies in order, and how it ends."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.intake import Intake, Malformed
from extender.limits import Callers, Limits
from hostfit.sandbox import wait_until
from tests.serving import ask, is_hung_up, replicas
from tests.world import seeded


@pytest.fixture
def start():
    with replicas() as start:
        yield start


def post(path, body, *, chunked=False, headers=b""):
    if chunked:
        framing = b"Transfer-Encoding: chunked"
        body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
    else:
        framing = b"Content-Length: %d" % len(body)
    return b"POST %b HTTP/1.1\r\nHost: x\r\n%b%b\r\n\r\n%b" % (path, headers, framing, body)


def all_that_answers(replica, sent):
    """Everything that the server sends until it hangs up."""
    wire = replica.connect().sock
    wire.sendall(sent)
    with wire.makefile("rb") as replies:
        return replies.read()


def new_intake():
    callers = Callers(Limits())
    caller = callers.named("a")
    return Intake("a", caller, callers, Limits()), caller


@seeded
@given(
    st.lists(st.tuples(st.binary(max_size=20), st.sampled_from([1, 5000]), st.booleans()), max_size=4),
    st.lists(st.floats(0, 1)),
)
def test_requests_are_the_same_wherever_their_bytes_are_cut_and_none_stays_counted(requests, cuts):
    intake, caller = new_intake()
    stream = b"".join(post(b"/a%20b?c", text * times, chunked=chunked) for text, times, chunked in requests)
    ends = sorted({int(cut * len(stream)) for cut in cuts} | {len(stream)})
    for begin, end in zip([0, *ends], ends, strict=False):
        intake.feed(stream[begin:end])
    assert [(each.path, each.query, each.header("HOST"), each.body) for each in intake.queue] == [
        ("/a b", b"c", "x", text * times) for text, times, _ in requests
    ]
    assert not intake.is_midway
    intake.close()
    assert caller.bytes == 0


@pytest.mark.parametrize(
    "sent",
    [
        post(b"/", b"", headers=b"".join(b"H%d: x\r\n" % n for n in range(31))),
        b"POST / HTTP/1.1\r\nEndless: " + b"x" * (256 << 10),
        b"POST /" + b"x" * (256 << 10),
        post(b"/", b"{}", headers=b"Transfer-Encoding: chunked\r\n"),
        post(b"/", b"{}", headers=b"Connection: Upgrade\r\nUpgrade: h2c\r\n"),
    ],
    ids=["many headers", "long header", "long path", "two lengths", "upgrade"],
)
def test_a_head_past_the_limits_or_of_unclear_length_is_malformed(sent):
    with pytest.raises(Malformed):
        new_intake()[0].feed(sent)


def test_a_head_at_the_limits_is_read():
    intake, _ = new_intake()
    for _ in range(3):
        sent = post(b"/", b"", headers=b"".join(b"H%d: %b\r\n" % (n, b"x" * 8000) for n in range(30)))
        intake.feed(sent[:-1])
        intake.feed(sent[-1:])
    assert [len(each.headers) for each in intake.queue] == [32] * 3


def test_pipelined_requests_are_answered_in_order_whether_or_not_they_wait(start):
    paths = [b"/filter", b"/tenants/a/bind", b"/prioritize", b"/tenants/a/preempt", b"/filter"]
    sent = b"".join(post(path, b"<%d>" % n) for n, path in enumerate(paths))
    replies = all_that_answers(start(), sent + post(b"/filter", b"<5>", headers=b"Connection: close\r\n"))
    assert re.findall(rb"<(\d)>", replies) == [b"%d" % n for n in range(6)]


def test_nothing_is_done_for_requests_behind_the_last_reply(start):
    replica = start()
    replies = all_that_answers(replica, b"GET /filter HTTP/1.1\r\n\r\n" + post(b"/tenants/a/bind", b"{}"))
    assert replies.count(b"HTTP/1.1") == 1 and not replica.calls


def test_head_gets_no_body_and_an_old_client_is_hung_up_on(start):
    replies = all_that_answers(start(), b"HEAD /healthz HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert replies.endswith(b"Content-Length: 3\r\nConnection: close\r\n\r\n")


@pytest.mark.parametrize("path", ["/filter", "/tenants/a/bind"])
def test_a_fault_in_hostfit_is_logged_and_ends_only_that_connection(start, caplog, path):
    replica = start()
    replica.calls = None
    reply = replica.call(path)
    assert (reply.status, reply.will_close) == (500, True) and "AttributeError" in caplog.text
    replica.calls = []
    assert replica.call(path).status == 200


def test_a_client_that_sends_all_before_it_reads_still_learns_that_its_body_is_too_large(start):
    replica = start(body=1 << 20)
    assert replica.call("/filter", b" " * (16 << 20)).status == 413
    assert replica.callers.named("127.0.0.1").bytes == 0


def test_an_idle_connection_is_closed_in_the_end(start, monkeypatch):
    replica = start(patience=3)
    assert ask(connection := replica.connect(), "/filter").status == 200
    monkeypatch.setattr("extender.connection._IDLE_SECONDS", 0)
    assert is_hung_up(connection)


def test_a_large_body_counts_until_its_request_ends_although_the_caller_has_gone(start):
    replica = start()
    caller = replica.callers.named("127.0.0.1")
    replica.may_bind.clear()
    (connection := replica.connect()).request("POST", "/tenants/a/bind", b" " * 100_000)
    wait_until(lambda: replica.calls)
    connection.close()
    assert replica.call("/filter").status == 200 and caller.bytes == 100_000
    replica.may_bind.set()
    wait_until(lambda: caller.bytes == 0)
