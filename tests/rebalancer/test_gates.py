import msgspec
import pytest

from hostfit.sandbox import node, objects
from syncer.facts import RebootState
from syncer.workloads.daemons import DaemonSetObject
from syncer.workloads.pods import PodObject, resident_facts
from tests.rebalancer.stage import Stage, sample
from tests.world import decoded


def settled(**settings):
    stage = Stage(node("n"), **settings)
    stage.gates.advance(0)
    return stage


def daemon_set(stage, namespace, name, **template):
    item = objects.replica_set(name, 1, namespace=namespace, **template)
    item["metadata"]["uid"] = name
    stage.daemons.sets.put(f"{namespace}/{name}", stage.daemons.facts_of(decoded(item, DaemonSetObject)))


def daemon(stage, namespace, name, ready):
    item = objects.pod(name, node="n") | {"status": {"conditions": [{"type": "Ready", "status": str(ready)}]}}
    item["metadata"]["ownerReferences"] = [{"uid": name, "controller": True}]
    stage.daemons.pods[namespace].put(name, resident_facts(decoded(item, PodObject)))


def opens_ten_seconds_after(stage, moment):
    return [stage.gates.advance(moment + offset) for offset in (0, 9.9, 10, 20)] == [[], [], ["n"], []]


def test_a_node_that_was_never_away_is_open_at_once():
    assert Stage(node("n")).gates.advance(0) == ["n"]


@pytest.mark.parametrize(
    ("away", "ready"),
    [(node("n", boot_id="boot-0"), True), (node("n"), False), (node("n", unschedulable=True), True)],
)
def test_a_node_that_returns_opens_once_after_ten_seconds(away, ready):
    stage = settled()
    stage.node(away, ready)
    stage.node(node("n"))
    assert opens_ten_seconds_after(stage, 100)


def test_a_node_that_flaps_stays_closed():
    stage = settled()
    for moment in range(0, 90, 9):
        stage.node(node("n"), ready=False)
        stage.node(node("n"))
        assert stage.gates.advance(moment) == stage.gates.advance(moment + 9) == []


def test_other_changes_to_a_node_neither_close_it_nor_restart_its_time():
    stage = settled()
    stage.node(node("n", cpu="8"))
    assert not stage.gates.closed
    stage.node(node("n", boot_id="boot-2"))
    stage.gates.advance(0)
    stage.node(node("n", boot_id="boot-2", cpu="9"))
    stage.host_pod("p", node="n")
    assert stage.gates.advance(10) == ["n"]


def test_it_waits_for_the_next_reboot_to_be_over():
    stage = settled()
    stage.node(node("n", boot_id="boot-2"))
    stage.gates.advance(0)
    stage.waits_for_reboot("n")
    assert stage.gates.advance(50) == []
    stage.ledger.set_reboot("n", RebootState())
    assert opens_ten_seconds_after(stage, 100)


def test_time_without_an_api_server_does_not_count():
    stage = settled()
    stage.node(node("n", boot_id="boot-2"))
    stage.gates.advance(0)
    stage.gates.interrupt()
    assert opens_ten_seconds_after(stage, 100)


@pytest.mark.parametrize(
    ("namespace", "name"), [("net", "cni"), ("longhorn-system", "x"), ("kubevirt", "virt-handler")]
)
def test_it_waits_for_daemons_and_starts_over_if_one_falters(namespace, name):
    stage = Stage(node("n"), gates={"daemonSets": ["net/*"]})
    stage.gates.advance(0)
    daemon_set(stage, namespace, name)
    daemon_set(stage, "monitoring", "unrelated")
    daemon_set(stage, "net", "gpu-only", nodeSelector={"gpu": "yes"})
    stage.node(node("n", boot_id="boot-2"))
    assert stage.gates.advance(0) == stage.gates.advance(50) == []
    daemon(stage, namespace, name, True)
    stage.gates.advance(60)
    daemon(stage, namespace, name, False)
    daemon(stage, namespace, name, True)
    assert opens_ten_seconds_after(stage, 69)


def test_it_waits_for_kubevirt_where_that_exists():
    stage = settled()
    stage.daemons.kubevirt_available.put("kubevirt/kubevirt", False)
    stage.node(node("n", boot_id="boot-2"))
    assert stage.gates.advance(0) == stage.gates.advance(50) == []
    stage.daemons.kubevirt_available.put("kubevirt/kubevirt", True)
    assert opens_ten_seconds_after(stage, 100)


def test_a_named_daemon_set_that_does_not_exist_keeps_the_gate_shut():
    assert settled(gates={"daemonSets": ["net/cni"]}).gates.closed == {
        "n": "DaemonSet net/cni does not exist"
    }


def test_a_new_leader_gates_only_a_boot_that_has_not_been_handled():
    boots = settled().gates.boots
    same, rebooted = Stage(node("n")), Stage(node("n", boot_id="boot-2"))
    for stage in (same, rebooted):
        stage.gates.start(boots)
    assert not same.gates.closed
    assert opens_ten_seconds_after(rebooted, 0)


@pytest.mark.parametrize(("away", "ready"), [(node("n"), False), (node("n", unschedulable=True), True)])
def test_a_node_stays_closed_for_as_long_as_it_is_away(away, ready):
    stage = settled()
    stage.node(away, ready)
    assert stage.gates.advance(0) == stage.gates.advance(1000) == []
    assert sample("hostfit_rebalance_gated_nodes") == 1


def test_a_second_boot_starts_the_time_again():
    stage = settled()
    stage.node(node("n", boot_id="boot-2"))
    stage.gates.advance(0)
    stage.node(node("n", boot_id="boot-3"))
    assert opens_ten_seconds_after(stage, 9)


def test_a_node_that_is_deleted_on_its_way_back_is_forgotten():
    stage = settled()
    stage.node(node("n", boot_id="boot-2"))
    stage.gates.advance(0)
    stage.host_pod("p", node="n")
    stage.ledger.nodes.put("n", None)
    assert stage.gates.advance(50) == []
    assert not (stage.gates.closed or stage.gates.boots or stage.gates.next_opening)


def test_a_node_waits_until_its_labels_are_known():
    stage = Stage()
    stage.put_node(node("n"))
    assert stage.gates.advance(0) == []
    stage.node(node("n"))
    assert stage.gates.advance(0) == ["n"]


@pytest.mark.parametrize(
    ("taint", "waits"),
    [
        (objects.taint("gpu"), False),
        (objects.taint("gpu", "PreferNoSchedule"), True),
        (objects.taint("node.kubernetes.io/network-unavailable"), True),
    ],
)
def test_a_daemon_is_waited_for_unless_a_lasting_taint_keeps_it_off(taint, waits):
    stage = Stage(node("n", taints=[taint]), gates={"daemonSets": ["net/cni"]})
    daemon_set(stage, "net", "cni")
    assert stage.gates.advance(0) == ([] if waits else ["n"])


def test_a_daemon_set_is_named_with_its_namespace():
    with pytest.raises(msgspec.ValidationError, match="'cni' is not NAMESPACE/NAME"):
        Stage(gates={"daemonSets": ["cni"]})
