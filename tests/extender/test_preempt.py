import pytest

from extender.preempt import Preemptor
from extender.protocol import Victims
from hostfit.sandbox import node
from syncer.budgets import Budget
from syncer.facts import RebootLevel, RebootState
from syncer.host_rules import Registration
from tests.world import SCHEDULED, STARTED, World


class Scene(World):
    def __init__(self):
        super().__init__(node("n0", cpu="3"), node("n1", cpu="3"))
        self.book = self.ledger.add_tenant("a", Registration("a"))

    def run(self, where, **priorities):
        for name, priority in priorities.items():
            self.twin(name, cpu="1", node=where)
            self.tenant_pod(self.book, name, cpu="1", node=where, priority=priority, status=STARTED)

    def preempt(self, offered, cpu="1", budgets=(), **options):
        urgent = self.applicant("urgent", self.book, cpu=cpu, priority=100, **options)
        plan = Preemptor(self.fit).preempt(urgent, self.book, offered, budgets)
        return plan and (plan.node, sorted(victim.uid for victim in plan.victims))


@pytest.fixture
def scene():
    scene = Scene()
    scene.run("n0", a1=1, a2=2, a3=3)
    scene.run("n1", b4=4, b5=5, b200=200)
    return scene


BOTH = {"n0": Victims(("a1",)), "n1": Victims(("b4",))}


def test_the_node_with_the_least_important_victims_is_chosen_and_held(scene):
    assert scene.preempt(BOTH) == ("n0", ["a1"])
    assert scene.free("n0") == -1000


def test_fewer_budget_violations_come_before_priority(scene):
    assert scene.preempt(BOTH | {"n0": Victims(("a1",), violations=1)}) == ("n1", ["b4"])


def test_a_clean_node_comes_before_all_that(scene):
    scene.ledger.set_reboot("n0", RebootState(RebootLevel.WAITING))
    assert scene.preempt(BOTH | {"n1": Victims(("b4",), violations=1)}) == ("n1", ["b4"])


def test_the_least_important_pods_are_added_where_the_schedulers_victims_are_too_few(scene):
    assert scene.preempt(BOTH, cpu="2") == ("n0", ["a1", "a2"])


def test_added_victims_spare_a_disruption_budget(scene):
    assert scene.preempt(BOTH, cpu="2", budgets=[Budget(0, {"a2"})]) == ("n0", ["a1", "a3"])


def test_a_node_that_cannot_be_freed_enough_is_not_offered(scene):
    assert scene.preempt({"n1": Victims(("b4",))}, cpu="3") is None
    assert not scene.book.holds


def test_another_tenants_pods_are_never_victims(scene):
    scene.twin("theirs", namespace="b", cpu="1", node="n0")
    assert scene.preempt({"n0": Victims()}, cpu="3") is None


def test_a_pod_that_never_preempts_gets_nothing(scene):
    assert scene.preempt(BOTH, preemptionPolicy="Never") is None


def test_no_second_node_is_offered_while_the_victims_twin_is_still_there(scene):
    scene.preempt(BOTH)
    scene.book.pods.put("a1", None)
    assert scene.preempt({"n0": Victims(("a2",)), "n1": Victims(("b4",))}) is None
    assert scene.book.holds["urgent"].node == "n0"


def test_victims_whose_deletion_failed_are_offered_again(scene):
    scene.preempt(BOTH)
    assert scene.preempt(BOTH) == ("n0", ["a1"])


def test_another_node_is_chosen_once_the_room_is_no_longer_coming(scene):
    scene.preempt(BOTH)
    scene.host_pod("intruder", cpu="3", node="n0")
    assert scene.preempt(BOTH) == ("n1", ["b4"])
    assert scene.ledger.accounts["n0"].holds == []


def test_another_node_is_chosen_when_the_room_has_come_and_the_scheduler_will_not_take_it(scene):
    scene.preempt(BOTH)
    scene.book.pods.put("a1", None)
    urgent = scene.applicant("urgent", scene.book, cpu="1", priority=100)
    assert not scene.advice.sifter.sift(urgent, scene.book, scene.fit.table.rows(["n0"])).passed
    scene.ledger.pods.put("a1-twin", None)
    assert scene.preempt({"n1": Victims(("b4",))}) is None, "the room came between filter and preempt"
    scene.now += 2
    assert scene.preempt(BOTH) is None, "the scheduler has not seen its victim go"
    assert scene.preempt({"n1": Victims(("b4",))}) == ("n1", ["b4"])


def test_no_second_node_is_offered_while_a_deleted_victims_copy_may_still_come(scene):
    scene.ledger.pods.put("a1-twin", None)
    scene.tenant_pod(scene.book, "a1", cpu="1", node="n0", priority=1, status=SCHEDULED)
    assert scene.preempt(BOTH) == ("n0", ["a1"])
    scene.book.pods.put("a1", None)
    assert scene.preempt({"n0": Victims(("a2",)), "n1": Victims(("b4",))}) is None
