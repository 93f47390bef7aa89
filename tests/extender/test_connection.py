"""HTTP on one connection: requests however they are cut up, replies in order, and how it ends."""

import asyncio
import contextlib
import gc
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.connection import Connection
from extender.intake import Intake, Malformed
from extender.limits import Callers, Limits
from hostfit.sandbox import wait_until
from tests.serving import answer, ask, begin, is_hung_up, replicas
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
    st.sampled_from([b"", b"Connection: Upgrade\r\nUpgrade: h2c\r\n"]),
)
def test_requests_are_the_same_wherever_their_bytes_are_cut_and_none_stays_counted(requests, cuts, offer):
    intake, caller = new_intake()
    stream = b"".join(
        post(b"/a%20b?c", text * times, chunked=chunked, headers=offer) for text, times, chunked in requests
    )
    ends = sorted({int(cut * len(stream)) for cut in cuts} | {len(stream)})
    for cut, end in zip([0, *ends], ends, strict=False):
        intake.feed(stream[cut:end])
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
        post(b"/", b"", headers=b"Same: x\r\n" * 31),
        post(b"/", b"{}", headers=b"Long: %b\r\n" % (b"x" * (256 << 10))),
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\nx\r\n" * 1025,
        b"CONNECT x:80 HTTP/1.1\r\n\r\n",
    ],
    ids=[
        "many headers",
        "endless header",
        "long path",
        "two lengths",
        "repeats",
        "long head",
        "crumbs",
        "tunnel",
    ],
)
def test_a_request_past_the_limits_or_of_unclear_length_is_malformed(sent):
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


@pytest.mark.parametrize("path", [b"/healthz", b"/metrics"])
def test_head_gets_no_body_and_an_old_client_is_hung_up_on(start, path):
    replies = all_that_answers(start(), b"HEAD %b HTTP/1.0\r\nConnection: keep-alive\r\n\r\n" % path)
    assert re.search(rb"Content-Length: [1-9]\d*\r\nConnection: close\r\n\r\n\Z", replies)


def test_junk_behind_a_bind_does_not_lose_its_reply(start):
    replies = all_that_answers(start(), post(b"/tenants/a/bind", b"<0>") + b"junk\r\n\r\n")
    assert re.findall(rb"HTTP/1.1 \d+|<0>", replies) == [b"HTTP/1.1 200", b"<0>", b"HTTP/1.1 400"]


def test_the_limit_on_pipelining_is_on_what_waits_at_one_time(start):
    replica = start()
    wire, body = replica.connect().sock, b" " * 20_000 + b"!"
    for _ in range(10):
        wire.sendall(post(b"/filter", body) * 2)
        replies = b""
        while replies.count(b"!") < 2:
            replies += wire.recv(1 << 16) or pytest.fail("it hung up")
    replica.may_bind.clear()
    (connection := replica.connect()).sock.sendall(post(b"/tenants/a/bind", b"") * 300)
    assert is_hung_up(connection)


def test_an_answer_that_is_cancelled_ends_its_connection(start):
    async def cancelled(request):
        raise asyncio.CancelledError

    replica = start()
    replica.routes["/cancelled"] = cancelled
    assert all_that_answers(replica, b"GET /cancelled HTTP/1.1\r\n\r\n") == b""


def test_no_connection_stays_in_memory_however_it_ended(start):
    def connections():
        return sum(isinstance(each, Connection | Intake) for each in gc.get_objects())

    gc.collect()
    replica, before = start(body=1 << 20), connections()
    gc.disable()
    try:
        for sent in (post(b"/filter", b"{}"), post(b"/filter", b" " * (2 << 20))[:100], b"junk\r\n"):
            with contextlib.closing(replica.connect()) as connection:
                connection.sock.sendall(sent)
                assert connection.sock.recv(1000)
        wait_until(lambda: connections() <= before, show=connections, interval=0.2, timeout=10)
    finally:
        gc.enable()


def test_a_body_that_turns_out_too_large_stops_counting_at_once():
    limits = Limits(body=100_000)
    caller = (callers := Callers(limits)).named("a")
    intake = Intake("a", caller, callers, limits)
    intake.feed(post(b"/", b" " * 100_000, chunked=True)[:-5])
    assert caller.bytes == 100_000
    intake.feed(b"1\r\n \r\n")
    assert (caller.bytes, intake.queue[0].fault.status) == (0, 413)


def test_an_event_that_arrived_first_is_applied_before_the_request(start):
    replica = start()
    ask(connection := replica.connect(), "/filter")

    async def watch(wire):
        reader, writer = await asyncio.open_connection(sock=wire)
        replica.calls[:] = ["watching"]
        replica.calls.append(await reader.read(5))
        writer.close()

    ours, theirs = socket.socketpair()
    with ours:
        asyncio.run_coroutine_threadsafe(watch(theirs), replica.loop)
        wait_until(lambda: replica.calls == ["watching"])
        replica.calls.clear()
        with replica.paused():
            ours.sendall(b"event")
            connection.sock.sendall(post(b"/tenants/a/filter", b"{}"))
        wait_until(lambda: len(replica.calls) == 2)
    assert replica.calls == [b"event", "a"]


class TestPatience:
    """The test does the sweeping: that of the port itself would take a minute."""

    @pytest.fixture
    def replica(self, start):
        return start(patience=600, slowest_rate=1000)

    @pytest.fixture
    def passes(self, replica, monkeypatch):
        made, original = [], Connection.connection_made
        monkeypatch.setattr(
            Connection, "connection_made", lambda *args: (original(*args), made.append(args[0]))
        )

        def passes(seconds, once=lambda connection: True):
            wait_until(lambda: made and once(made[0]))
            replica.on_loop(made[0].sweep, seconds)

        return passes

    def test_each_request_has_all_of_it_and_so_has_each_pause_between_two(self, replica, passes):
        connection = replica.connect()
        for _ in range(3):
            begin(connection, "/filter", 1, 0)
            passes(500, once=lambda each: each._intake.is_midway)
            connection.send(b"!")
            assert answer(connection).body == b"!"
            passes(100)
        passes(100)
        assert is_hung_up(connection)

    def test_a_body_earns_more_as_it_arrives(self, replica, passes):
        begin(connection := replica.connect(), "/filter", 200_000, 100_000)
        passes(699, once=lambda each: each._intake.arrived == 100_000)
        assert replica.callers.named("127.0.0.1").bytes == 100_000
        connection.send(b" " * 50_000)
        passes(52, once=lambda each: each._intake.arrived == 150_000)
        assert is_hung_up(connection)

    def test_so_does_a_large_reply(self, replica, passes):
        (connection := replica.connect()).request("POST", "/filter", b" " * (16 << 20))
        passes(10_000, once=lambda each: not each._writable.is_set())
        assert len(answer(connection).body) == 16 << 20

    def test_waiting_for_a_bind_is_not_idling(self, replica, passes):
        replica.may_bind.clear()
        (connection := replica.connect()).request("POST", "/tenants/a/bind", b"!")
        passes(1000, once=lambda _: replica.calls)
        replica.may_bind.set()
        assert answer(connection).body == b"!"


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
