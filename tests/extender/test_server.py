"""Paths, callers' identities, forwarding, bounds and stopping, over real sockets."""

import contextlib
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender import server
from extender.limits import Limits, Seats
from extender.messages import Reply
from extender.port import DROPPED
from extender.tls import REPLICA, Certificates, TlsError
from hostfit.sandbox import free_port, stays, wait_until
from tests.certificates import Authority, paths
from tests.serving import answer, ask, begin, is_hung_up, replicas
from tests.world import seeded

MIB = 1 << 20


@pytest.fixture
def start():
    with replicas() as start:
        yield start


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(server, "_HANDOVER_WAIT", 0.1)


def dropped(cause):
    return DROPPED.labels(cause).collect()[0].samples[0].value


class TestPaths:
    @pytest.mark.parametrize(
        ("method", "path", "status"),
        [
            ("POST", "/filter", 200),
            ("POST", "/tenants/a/preempt", 200),
            ("POST", "/bind", 404),
            ("POST", "/tenants/c/bind", 404),
            ("POST", "/tenants//bind", 404),
            ("POST", "/other/filter", 404),
            ("GET", "/filter", 405),
            ("GET", "/readyz", 200),
            ("POST", "/metrics", 405),
            ("GET", "/", 404),
        ],
    )
    def test_each_has_its_status(self, start, method, path, status):
        assert start().call(path, method=method).status == status

    def test_a_replica_that_cannot_serve_says_why_and_sends_its_caller_elsewhere(self, start):
        replica = start()
        replica.host_trouble = "lost the host"
        # Its tenants' Secrets may not be in yet, so it cannot tell that there is no tenant c.
        for path, status in {"/filter": 200, "/tenants/a/prioritize": 503, "/tenants/c/bind": 200}.items():
            reply = replica.call(path)
            assert (reply.status, reply.error, reply.will_close) == (status, "lost the host", True)

    def test_a_replica_that_finds_no_leader_and_cannot_be_one_is_not_ready(self, start):
        replica = start()
        replica.election.is_stranded = True
        assert [replica.call(path, method="GET").status for path in ("/readyz", "/healthz")] == [503, 200]

    def test_a_replica_is_not_ready_while_a_fault_could_still_end_its_start(self, start):
        replica = start()
        replica.started.clear()
        assert [replica.call(path, method="GET").status for path in ("/readyz", "/healthz")] == [503, 200]

    def test_a_replica_that_is_stopping_is_not_ready(self, start):
        replica = start()
        replica.operations.stopping = True
        assert replica.call("/readyz", method="GET").status == 503

    def test_a_probe_whose_body_was_refused_is_told_so(self, start):
        assert start(body=100).call("/healthz", b" " * 101, method="GET").status == 413

    def test_operators_routes_take_get_and_post_with_small_bodies(self, start):
        async def echo(request):
            return Reply(200, request.header("Token").encode() + request.body)

        replica = start(operator_body=100)
        replica.routes["/operator/echo"], token = echo, {"Token": "t"}
        assert replica.call("/operator/echo?x=1", None, method="GET", headers=token).body == b"t"
        assert replica.call("/operator/echo", b"body", headers=token).body == b"tbody"
        assert replica.call("/operator/echo", b" " * 101, headers=token).status == 413
        assert replica.call("/operator/echo", method="DELETE", headers=token).status == 405

    def test_a_request_that_is_not_http_stays_out_of_the_log(self, start, caplog):
        connection = start().connect()
        connection.sock.sendall(b"POST /filter HTTP/1.1\r\nAuthorization Bearer s3cret\r\n\r\n")
        assert b" 400 " in connection.sock.recv(1000) and is_hung_up(connection)
        assert "dropped a connection" in caplog.text and "s3cret" not in caplog.text


class TestIdentity:
    @pytest.mark.parametrize(
        ("name", "path", "vouched", "status"),
        [
            ("a", "/tenants/a/bind", "", 200),
            ("a", "/filter", "", 200),
            ("a", "/tenants/b/bind", "", 403),
            ("a", "/tenants/b/bind", "b", 403),
            ("A", "/tenants/a/bind", "", 403),
            ("a", "/tenants/a/../b/bind", "", 403),
            ("a", "/tenants/a%2F..%2Fb/bind", "", 403),
            (None, "/tenants//bind", "", 403),
            (REPLICA, "/tenants/b/bind", "b", 200),
            (REPLICA, "/tenants/b/bind", "a", 403),
            (REPLICA, "/tenants/b/bind", "", 403),
        ],
    )
    def test_the_certificate_names_the_tenant(self, start, authority, name, path, vouched, status):
        replica, headers = start(authority.replica()), {"Hostfit-Forwarded": vouched} if vouched else {}
        assert replica.call(path, context=authority.client(name), headers=headers).status == status
        assert len(replica.calls) == (status == 200)

    def test_a_caller_without_a_good_certificate_reaches_nothing(self, start, authority, tmp_path):
        files, yesterday = authority.replica(), datetime.now(UTC) - timedelta(days=1)
        replica, before = start(files), dropped("handshake")
        for context in (
            None,
            ssl.create_default_context(cafile=files / "ca.crt"),
            Authority(tmp_path).client("a", trusting=[authority]),
            authority.client("a", not_after=yesterday),
        ):
            with pytest.raises(OSError):
                replica.call("/tenants/a/filter", context=context)
        wait_until(lambda: dropped("handshake") == before + 4)
        assert not replica.calls

    def test_an_open_connection_does_not_outlive_its_authority(self, start, authority, tmp_path):
        files = authority.replica()
        replica = start(files)
        connection = replica.connect(authority.client("a"))
        authority.replica(into=files)
        assert not ask(connection, "/filter").will_close
        replica.tls.reload()
        assert not ask(connection, "/filter").will_close
        Authority(tmp_path).replica(into=files)
        replica.tls.reload()
        assert ask(connection, "/filter").will_close

    def test_an_open_connection_does_not_outlive_its_certificate(self, start, authority, monkeypatch):
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        connection = start(authority.replica(), patience=3).connect(authority.client("a", not_after=tomorrow))
        assert not ask(connection, "/filter").will_close
        monkeypatch.setattr(time, "time", lambda: tomorrow.timestamp() + 1)
        wait_until(lambda: ask(connection, "/filter").will_close)

    def test_a_registration_shuts_out_open_and_new_connections_of_another_certificate(self, start, authority):
        replica, a = start(authority.replica()), authority.client("a")
        assert ask(connection := replica.connect(a), "/filter").status == 200
        replica.on_loop(replica.roster.register, {"a": "an ID that its certificate lacks"})
        assert is_hung_up(connection)
        with pytest.raises(OSError):
            replica.call("/filter", context=a)
        assert replica.call("/filter", context=authority.client("b")).status == 200
        wait_until(lambda: not replica.on_loop(replica.roster.expiries), "b has left the roster")

    def test_half_renewed_files_change_nothing_and_are_reported_once(self, authority, caplog):
        files, renewed = authority.replica(), authority.replica()
        tls = Certificates(*paths(files))
        before = tls.serving
        (files / "tls.crt").write_bytes((renewed / "tls.crt").read_bytes())
        tls.reload()
        tls.reload()
        assert tls.serving is before and caplog.text.count("keeping the previous certificates") == 1
        (files / "tls.key").write_bytes((renewed / "tls.key").read_bytes())
        tls.reload()
        assert tls.serving is not before and tls.forwarding_fault() == ""

    @pytest.mark.parametrize("name", ["tls.crt", "tls.key", "ca.crt"])
    def test_a_file_as_an_editor_saves_it_works_or_is_named(self, authority, name):
        files = authority.replica()
        text = (files / name).read_text()
        for saved in ("\ufeff" + text, text.replace("\n", "\r\n"), f"# mine\n\n{text}\n\n", text.rstrip()):
            (files / name).write_bytes(saved.encode())
            assert Certificates(*paths(files)).forwarding_fault() == ""
        for saved in (text.encode("utf-16"), b""):
            (files / name).write_bytes(saved)
            with pytest.raises(TlsError, match=f"{name} is not .* PEM form"):
                Certificates(*paths(files))


class TestForwarding:
    def test_a_standby_forwards_tenants_calls_and_answers_the_rest(self, start, authority):
        leader = start(authority.replica())
        standby = start(authority.replica(), leader.url)
        # The Secret may reach the leader first.
        del standby.by_name["a"]
        for path in ("/tenants/a/bind", "/filter"):
            assert standby.call(path, b"[1]", authority.client("a")).body == b"[1]"
        assert (leader.calls, standby.calls) == (["a"], [None])

    @pytest.mark.parametrize("poser", ["a tenant", "another authority", "plain HTTP"])
    def test_nothing_is_sent_to_a_false_leader(self, start, authority, tmp_path, impatient, poser):
        files = {
            "a tenant": authority.issue("b"),
            "another authority": Authority(tmp_path).replica(trusting=[authority]),
            "plain HTTP": None,
        }
        false = start(files[poser])
        reply = start(authority.replica(), false.url).call("/tenants/a/bind", context=authority.client("a"))
        assert "leader does not answer" in reply.error and not false.calls

    def test_a_call_waits_out_a_dead_leader(self, start, caplog, monkeypatch):
        monkeypatch.setattr(server, "_HANDOVER_WAIT", 30)
        standby = start(leader=f"http://127.0.0.1:{free_port()}")
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(standby.call, "/tenants/a/bind", b"[1]")
            wait_until(lambda: "cannot reach the leader" in caplog.text)
            standby.election.leader_address = ""
            assert reply.result().body == b"[1]"

    def test_a_call_is_never_forwarded_twice(self, start, impatient):
        leader = start()
        deposed = start(leader=leader.url)
        assert "leader does not answer" in start(leader=deposed.url).call("/tenants/a/bind").error
        assert not leader.calls


class TestBounds:
    def test_5000_whole_nodes_of_50_kb_are_within_the_limit(self):
        assert 5000 * 50_000 < Limits().body < Limits().bodies

    def test_a_large_body_and_its_reply_pass_through_a_standby(self, start, authority):
        standby, body = start(authority.replica(), start(authority.replica()).url), bytes(range(256)) * 20_000
        assert standby.call("/tenants/a/filter", body, authority.client("a")).body == body

    def test_a_body_over_the_limit_is_refused_whether_or_not_it_says_so_first(self, start):
        replica = start(body=MIB)
        begin(declared := replica.connect(), "/filter", MIB + 1, 0)
        for reply in (answer(declared), replica.call("/filter", iter([b" " * MIB, b" "]))):
            assert (reply.status, reply.will_close) == (413, True) and "limit of 1 MiB" in reply.error
        assert len(replica.call("/filter", b" " * MIB).body) == MIB

    def test_bytes_in_flight_are_bounded_for_each_tenant_and_for_all(self, start, authority):
        replica = start(authority.replica(), body=MIB, bodies=MIB + MIB // 2, small_body=MIB // 8)
        a, b, c = (authority.client(name) for name in "abc")
        begin(unfinished := replica.connect(a), "/filter", MIB, MIB - 1)
        wait_until(lambda: replica.callers.named("a").bytes == MIB - 1)
        assert "in flight" in replica.call("/filter", b" " * 100_000, a).error
        assert not replica.call("/filter", b" " * (MIB // 2), b).error

        begin(replica.connect(b), "/filter", MIB, MIB // 2)
        wait_until(lambda: replica.callers.named("b").bytes == MIB // 2)
        assert "in flight" in replica.call("/filter", b" " * (MIB // 2), c).error
        assert not replica.call("/filter", b" " * 100_000, c).error

        unfinished.close()
        wait_until(lambda: not replica.call("/filter", b" " * MIB, a).error, "a's bytes are given back")

    def test_a_tenant_with_too_many_connections_takes_none_from_others(self, start, authority):
        replica, a = start(authority.replica(), connections_per_caller=2), authority.client("a")
        kept = [replica.connect(a) for _ in range(2)]
        assert all(ask(connection, "/filter").status == 200 for connection in kept)
        with pytest.raises(OSError):
            replica.call("/filter", context=a)
        assert replica.call("/filter", context=authority.client("b")).status == 200
        standby = [replica.connect(authority.client(REPLICA)) for _ in range(3)]
        assert all(ask(connection, "/filter").status == 200 for connection in standby + kept)

    def test_requests_may_queue_on_a_connection_but_not_without_bound(self, start):
        def request(size):
            return b"POST /tenants/a/bind HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (
                size,
                b" " * size,
            )

        replica, before = start(), dropped("crowded")
        replica.connect().sock.sendall(request(2) * 3)
        wait_until(lambda: len(replica.calls) == 3)
        replica.may_bind.clear()
        with contextlib.suppress(OSError):
            replica.connect().sock.sendall(request(100_000) * 20)
        wait_until(lambda: dropped("crowded") > before)

    def test_hanging_up_does_not_free_a_seat_while_the_request_runs(self, start):
        replica = start(connections_per_caller=1, patience=3)

        def is_served():
            with contextlib.suppress(OSError):
                return replica.call("/filter").status == 200

        replica.may_bind.clear()
        (connection := replica.connect()).request("POST", "/tenants/a/bind", b"{}")
        wait_until(lambda: replica.calls)
        connection.close()
        stays(lambda: not is_served(), seconds=0.4)
        replica.may_bind.set()
        wait_until(is_served)

    def test_unfinished_handshakes_give_way_to_newer_ones(self, start, authority):
        replica, before = start(authority.replica(), handshakes=2, patience=600), dropped("crowded")
        silent = [replica.connect() for _ in range(3)]
        wait_until(lambda: dropped("crowded") == before + 1)
        assert replica.call("/filter", context=authority.client("a")).status == 200
        assert all(map(is_hung_up, silent[:2]))

    def test_an_unfinished_handshake_ends(self, start, authority):
        assert is_hung_up(start(authority.replica(), patience=0.3).connect())

    @pytest.mark.parametrize(
        "sent",
        [
            b"",
            b"POST /filter HTTP/1.1\r\nHo",
            b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{",
        ],
    )
    def test_a_request_that_stalls_is_dropped_and_an_idle_or_waiting_one_is_not(self, start, sent):
        replica = start(patience=0.5)
        replica.may_bind.clear()
        ask(idle := replica.connect(), "/filter")
        (waiting := replica.connect()).request("POST", "/tenants/a/bind", b"{}")
        slow = replica.connect()
        if sent:
            ask(slow, "/filter")
            slow.sock.sendall(sent)
        assert is_hung_up(slow)
        replica.may_bind.set()
        assert answer(waiting).status == ask(idle, "/filter").status == 200

    def test_a_reply_that_nobody_reads_counts_until_it_is_dropped(self, start, authority):
        replica, before = start(authority.replica(), patience=2, slowest_rate=1 << 40), dropped("slow")
        connection = replica.connect(authority.client("a"))
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.request("POST", "/filter", b" " * (16 * MIB))
        wait_until(lambda: replica.calls, interval=0.01)
        stays(lambda: replica.callers.named("a").bytes == 16 * MIB or dropped("slow") > before, seconds=0.3)
        wait_until(lambda: dropped("slow") > before and not replica.callers.named("a").bytes)

    @pytest.mark.parametrize("verb", ["filter", "bind"])
    def test_a_caller_with_many_costly_requests_lets_another_in_between(self, start, authority, verb):
        replica = start(authority.replica(), turn=0)
        connections = [(name, replica.connect(authority.client(name))) for name in "aaaab"]
        for name, connection in connections:
            ask(connection, f"/tenants/{name}/filter")
        replica.calls.clear()
        with replica.paused():
            for name, connection in connections:
                connection.request("POST", f"/tenants/{name}/{verb}", b"{}")
        assert all(answer(connection).status == 200 for _, connection in connections)
        assert "b" in replica.calls[:3]

    @pytest.mark.parametrize(("name", "payer"), [(REPLICA, "b"), ("a", "a")])
    def test_only_a_replica_can_charge_a_body_to_another_tenant(self, start, authority, name, payer):
        replica = start(authority.replica())
        caller, connection = replica.callers.named(payer), replica.connect(authority.client(name))
        connection.putrequest("POST", "/filter")
        connection.putheader("Hostfit-Forwarded", "b")
        connection.putheader("Content-Length", str(MIB))
        connection.endheaders(b" " * 100_000)
        wait_until(lambda: caller.bytes == 100_000)

    @seeded
    @given(st.lists(st.tuples(st.sampled_from("abcd"), st.booleans())))
    def test_a_seat_is_only_ever_taken_from_whoever_has_the_most(self, steps):
        seats, held = Seats(per_owner=4, total=7), {owner: [] for owner in "abcd"}
        for serial, (owner, leaves) in enumerate(steps):
            if leaves and held[owner]:
                seats.discard(held[owner].pop())
                continue
            held[owner].append((owner, serial))
            over = len(held[owner]) > 4 or sum(map(len, held.values())) > 7
            loser = seats.add(owner, (owner, serial))
            assert (loser is not None) == over
            if loser:
                assert len(held[loser[0]]) == max(map(len, held.values()))
                held[loser[0]].remove(loser)
            assert sorted(seats) == sorted(seat for each in held.values() for seat in each)


def test_a_stop_answers_what_is_under_way_and_what_is_still_arriving(start, monkeypatch):
    monkeypatch.setattr("extender.port._ARRIVAL_SECONDS", 30)
    replica = start()
    replica.may_bind.clear()
    ask(idle := replica.connect(), "/filter")
    (binding := replica.connect()).request("POST", "/tenants/a/bind", b"[1]")
    begin(arriving := replica.connect(), "/filter", 2, 1)
    wait_until(lambda: "a" in replica.calls)
    replica.begin_stop()
    wait_until(lambda: replica.listener.fileno() == -1, "it has stopped listening")
    arriving.send(b"2")
    replica.may_bind.set()
    replies = [answer(connection) for connection in (binding, arriving)]
    assert [(reply.body, reply.will_close) for reply in replies] == [(b"[1]", True), (b" 2", True)]
    assert is_hung_up(idle)
    replica.wait_stopped()


def test_a_stop_waits_for_a_bind_longer_than_for_a_request_to_arrive(start, monkeypatch):
    monkeypatch.setattr("extender.port._ARRIVAL_SECONDS", 0)
    monkeypatch.setattr("extender.port._DRAIN_SECONDS", 30)
    replica = start()
    replica.may_bind.clear()
    (binding := replica.connect()).request("POST", "/tenants/a/bind", b"[1]")
    wait_until(lambda: replica.calls)
    replica.begin_stop()
    stays(lambda: not replica.loop.is_closed(), seconds=0.4)
    replica.may_bind.set()
    assert answer(binding).body == b"[1]"


def test_once_a_stop_is_announced_even_a_new_connection_gets_one_reply(start):
    replica = start()
    replica.on_loop(replica.announce_stop)
    assert replica.call("/filter").will_close
