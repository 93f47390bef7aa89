"""The one test with the default lease of 15, 10 and 2 seconds."""

from tests.failover import race_through


def test_the_race_binds_exactly_100_when_the_leader_is_frozen_for_22_seconds(sandbox):
    race_through(sandbox, {}, lambda replicas, _: replicas.freeze_leader(22))
