"""Promise 1 through a change of leader, with real schedulers."""

from hostfit.sandbox import wait_until
from tests.failover import LONG_LEASE, SHORT_LEASE, race_through


def test_the_race_binds_exactly_100_when_the_leader_is_killed(sandbox):
    race_through(sandbox, SHORT_LEASE, lambda replicas, _: replicas.kill_leader())


def test_the_race_binds_exactly_100_while_the_leader_stays_cut_off_from_the_host(sandbox):
    def cut_off(replicas, wait_until_full):
        leader = replicas.leader()
        replicas.uplinks[leader].silence()
        wait_until(lambda: not leader.is_ready(), "the cut-off replica is not ready")
        wait_until_full()
        # The last slot can be taken before the lease has run out.
        replicas.wait_for_successor(leader)

    race_through(sandbox, SHORT_LEASE, cut_off)


def test_the_race_binds_exactly_100_during_a_rolling_restart(sandbox):
    race_through(sandbox, LONG_LEASE, lambda replicas, _: replicas.restart_in_turn())
