import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from syncer.facts import RebootLevel, RebootSign, RebootState, node_facts
from syncer.ledger import Ledger
from syncer.objects import Node
from syncer.reboot.memory import SignMemory
from syncer.reboot.scrape import Reading
from syncer.reboot.signs import OWN_TAINT, Signs, parse_time
from syncer.reboot.taint import TaintPlan
from syncer.reboot.tracker import LOCK, Tracker
from tests.syncer.reboot.table import GKE_TIME, KURED, SIGNS, hard, node_with, soft
from tests.world import decoded, seeded

CLEAN, WAITING, IMMINENT = RebootLevel
SIGN = soft("UpdateInProgress")
OURS = soft(OWN_TAINT)


class Host:
    def __init__(self, mode="off", grace=0):
        self.now = 1000.0
        self.nodes, self.holders, self.mode, self.grace = {}, {}, mode, grace
        self.memory = SignMemory()
        self.restart()

    def restart(self):
        stored, self.memory, self.ledger = self.memory.dump(), SignMemory(), Ledger(lambda: self.now)
        self.tracker = Tracker(self.ledger, Signs(), self.memory, lambda: self.now)
        self.plan = TaintPlan(self.ledger, self.mode, self.grace)
        self.tracker.listeners.append(self.plan.note)
        for name, options in self.nodes.items():
            self.put(name, **options)
        self.tracker.set_lock_holders(self.holders)
        self.tracker.start(stored)

    def put(self, name="n", **options):
        self.nodes[name] = options
        self.ledger.nodes.put(name, node_facts(decoded(node_with(name, **options), Node), Signs()))

    def lock(self, **holders):
        self.holders = holders
        self.tracker.set_lock_holders(holders)

    @property
    def state(self):
        return self.ledger.accounts["n"].reboot


@pytest.fixture
def host():
    return Host()


def test_the_state_names_the_worst_sign_and_keeps_its_first_time_across_a_restart(host):
    host.put(**SIGN)
    host.now += 50
    host.restart()
    assert host.state == RebootState(WAITING, "taint UpdateInProgress", 1000)
    host.lock(n="t1")
    assert host.state == RebootState(IMMINENT, LOCK, 1050)


@pytest.mark.parametrize("name", SIGNS)
def test_a_sign_that_outlives_its_reboot_stops_counting_until_it_is_set_again(host, name):
    sign = SIGNS[name][0]
    host.put(**sign)
    host.put(boot_id="boot-2", **sign)
    assert host.state.level == CLEAN
    host.restart()
    assert host.state.level == CLEAN
    host.put(boot_id="boot-2")
    host.put(boot_id="boot-2", **sign)
    assert host.state.level != CLEAN


def test_a_reboot_while_hostfit_is_down_is_noticed(host):
    host.put(**SIGN)
    host.nodes["n"] = SIGN | {"boot_id": "boot-2"}
    host.restart()
    assert host.state.level == CLEAN


def test_a_lock_that_is_kept_after_the_reboot_does_not_count_but_the_next_one_does(host):
    host.put()
    host.lock(n="t1")
    host.put(boot_id="boot-2")
    host.restart()
    assert host.state.level == CLEAN
    host.lock(n="t2")
    assert host.state.level == IMMINENT


def test_a_missing_boot_id_is_not_a_reboot(host):
    for boot_id in ("", "boot-1", "", "boot-1"):
        host.put(boot_id=boot_id, **SIGN)
        assert host.state.level == WAITING


def test_a_new_node_of_the_same_name_starts_afresh(host):
    host.put(**SIGN)
    host.ledger.nodes.put("n", None)
    host.put(boot_id="boot-2", **SIGN)
    assert host.state.level == WAITING


def test_the_metric_speaks_only_for_the_boot_in_which_it_was_read(host):
    host.put()
    host.tracker.set_readings("n", [Reading(False), Reading(True)])
    assert host.state == RebootState(WAITING, "metric kured_reboot_required", 1000)
    host.put(boot_id="boot-2")
    assert host.state.level == CLEAN
    host.tracker.set_readings("n", [Reading(True)])
    assert host.state.level == WAITING


@pytest.mark.parametrize(("started_after", "level"), [(60, CLEAN), (-60, WAITING)])
def test_an_earlier_kureds_annotation_yields_to_a_content_kured(host, started_after, level):
    written = "2027-01-01T00:00:00Z"
    host.put(annotations={KURED: written})
    host.tracker.set_readings("n", [Reading(False, parse_time(written) + started_after)])
    assert host.state.level == level


def test_the_taint_that_kured_is_told_to_use_is_a_sign_unless_it_is_hostfits(host):
    host.put(**soft("example.com/reboot"))
    host.tracker.set_kured_taints({"example.com/reboot", OWN_TAINT})
    assert host.state.level == WAITING
    host.put(**OURS)
    assert host.state.level == CLEAN


def test_a_known_time_is_void_beside_a_reboot_that_may_come_at_any_moment(host):
    host.put(labels={GKE_TIME: "5000"})
    assert host.state.due == 5000
    host.put(labels={GKE_TIME: "5000"}, **SIGN)
    assert host.state.due is None


@seeded
@given(st.lists(st.sampled_from(["a", "b", "clear", "boot", "restart"]), max_size=30))
def test_a_node_waits_exactly_when_its_sign_changed_in_this_boot(steps):
    host, value, boots, is_fresh = Host(), None, 0, False
    for step in steps:
        if step == "restart":
            host.restart()
        elif step == "boot":
            boots, is_fresh = boots + 1, False
        elif step == "clear":
            value, is_fresh = None, False
        elif step != value:
            value, is_fresh = step, True
        host.put(boot_id=f"boot-{boots}", annotations={KURED: value} if value else {})
        assert bool(host.state.level) == is_fresh


def test_the_stored_form_stays_far_below_a_configmaps_limit():
    memory = SignMemory()
    for number in range(5000):
        memory.counting(f"{number:0253}", "boot", [RebootSign(f"sign {n}", WAITING) for n in range(6)], 0)
    assert len(base64.b64encode(memory.dump())) < 400 << 10


def test_the_taint_goes_on_waiting_nodes_and_comes_off_after_the_reboot():
    host = Host("always")
    host.put("clean")
    host.put(labels={GKE_TIME: "1"})
    assert host.plan.due() == ["n"] and host.plan.wants("n")
    host.put(labels={GKE_TIME: "1"}, **OURS)
    assert host.plan.due() == []
    host.put(labels={GKE_TIME: "1"}, boot_id="boot-2", **OURS)
    assert host.plan.due() == ["n"] and not host.plan.wants("n")


@pytest.mark.parametrize(
    "other",
    [SIGN, {"unschedulable": True}, hard("node-role.kubernetes.io/control-plane")],
    ids=["waits", "cordoned", "control plane"],
)
def test_unless_all_wait_taints_only_while_pods_have_somewhere_better_to_go(other):
    host = Host("unlessAllWait")
    host.put(**SIGN)
    host.put("other", **other)
    assert host.plan.due() == []
    host.put("other")
    assert host.plan.due() == ["n"]


def test_a_taint_from_a_replica_that_may_know_more_is_left_for_a_while():
    host = Host("always", grace=10)
    host.put()
    host.put(**OURS)
    assert host.plan.due() == []
    host.now += 10
    assert host.plan.due() == ["n"]


def test_with_the_taint_off_leftovers_are_removed_but_another_copy_is_not_fought():
    host = Host("off")
    waiting = {"labels": {GKE_TIME: "1"}}
    host.put(**waiting, **OURS)
    assert host.plan.due() == ["n"]
    host.put(**waiting)
    host.put(**waiting, **OURS)
    host.now += 1e6
    assert host.plan.due() == []


def test_with_the_taint_off_one_that_an_outgoing_replica_added_still_goes_after_the_reboot():
    host = Host("off")
    waiting = {"labels": {GKE_TIME: "1"}}
    host.put(**waiting)
    host.put(**waiting, **OURS)
    assert host.plan.due() == []
    host.put(**waiting, **OURS, boot_id="boot-2")
    assert host.plan.due() == ["n"]


@pytest.mark.parametrize(("started_after", "level"), [(60, CLEAN), (-60, IMMINENT)])
def test_a_lock_first_seen_after_its_reboot_yields_to_a_content_kured(host, started_after, level):
    created = "2027-01-01T00:00:00.123456789Z"
    host.put()
    host.lock(n=created)
    host.tracker.set_readings("n", [Reading(False, parse_time(created) + started_after)])
    assert host.state.level == level
