from rebalancer import refusals
from rebalancer.planner import Stay
from rebalancer.queue import Queue
from rebalancer.settings import AFFINITY, TAINTS


def with_one_entry():
    queue = Queue(lambda: None)
    queue.add("a", "pod", {TAINTS})
    [entry] = queue.take_due(0)
    return queue, entry


def test_a_burst_of_causes_is_one_entry():
    calls = []
    queue = Queue(lambda: calls.append("due"))
    for strategy in (TAINTS, AFFINITY):
        queue.add("a", "pod", {strategy})
    [entry] = queue.take_due(0)
    assert entry.strategies == {TAINTS, AFFINITY} and calls


def test_an_entry_is_woken_once_and_only_by_what_it_last_waited_for():
    queue, entry = with_one_entry()
    for key in ("before", "now"):
        queue.park(entry, Stay(keys={key}), 0)
    woken = []
    for key in ("before", "now", "now"):
        queue.wake(key)
        woken.append(queue.take_due(0))
    assert woken == [[], [entry], []]


def test_retries_back_off_to_a_minute_however_often_the_entry_is_woken_between_them():
    (queue, entry), now, pauses = with_one_entry(), 0, []
    for _ in range(8):
        for _ in range(3):
            queue.park(entry, Stay([(None, refusals.UNSEEN_ROOM)]), now)
        pauses.append(queue.next_retry - now)
        now = queue.next_retry
        assert (queue.take_due(now - 0.1), queue.take_due(now)) == ([], [entry])
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]


def test_the_earliest_retry_counts():
    queue, entry = with_one_entry()
    for moment in (9, 3, 6):
        queue.retry(entry, moment)
    assert (queue.take_due(3), queue.take_due(9)) == ([entry], [])


def test_nothing_brings_back_an_entry_that_was_dropped():
    queue, entry = with_one_entry()
    queue.add("a", "pod", ())
    queue.park(entry, Stay([(None, refusals.UNSEEN_ROOM)], {"key"}), 0)
    queue.drop(entry)
    queue.wake("key")
    assert queue.take_due(100) == []
