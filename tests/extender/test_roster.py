import pytest

from extender.roster import CLIENT_ID_PREFIX, Roster
from extender.tls import REPLICA


def enter(roster, name, client_id="", day=1):
    """Gives the connection, and a list that gets an item each time that it is shut out."""
    units = ["platform", CLIENT_ID_PREFIX + client_id] if client_id else ["platform"]
    subject = [*([("organizationalUnitName", unit)] for unit in units), [("commonName", name)]]
    connection, shut_out = object(), []
    certificate = {"subject": subject, "notAfter": f"Jan {day} 00:00:00 1970 GMT"}
    roster.enter(connection, certificate, lambda: shut_out.append(True))
    return connection, shut_out


@pytest.mark.parametrize(
    ("name", "client_id", "counts"),
    [
        ("a", "present", True),
        ("a", "earlier", False),
        ("a", "", False),
        ("gone", "present", False),
        ("by-hand", "", True),
        ("by-hand", "earlier", False),
        ("advice-only", "", True),
        (REPLICA, "", True),
    ],
)
def test_a_certificate_counts_only_with_the_client_id_of_its_registration(name, client_id, counts):
    roster = Roster()
    roster.register({"a": "present", "by-hand": ""})
    assert enter(roster, name, client_id)[1] == ([] if counts else [True])


def test_open_connections_end_with_their_registration_and_others_stay():
    roster = Roster()
    roster.register({"a": "1", "b": "2"})
    (_, of_a), (_, of_b), (closed, of_closed) = (enter(roster, *each) for each in ("a1", "b2", "a1"))
    roster.leave(closed)
    roster.register({"b": "2"})
    roster.register({"a": "3", "b": "2"})
    assert (of_a, of_b, of_closed) == ([True], [], [])


def test_the_first_expiry_of_each_connected_scheduler_is_known():
    roster = Roster()
    soonest, _ = enter(roster, "host", day=2)
    enter(roster, "host", day=3)
    enter(roster, REPLICA)
    enter(roster, "gone", "1")
    assert roster.expiries() == {"host": 86400}
    roster.leave(soonest)
    assert roster.expiries() == {"host": 2 * 86400}
