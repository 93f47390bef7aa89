from fractions import Fraction

import pytest

from hostfit.sandbox import admission, container, node, pod, taint


def reason(candidate, on, *neighbours):
    verdict = admission.refusal(candidate, on, map(admission.footprint, neighbours))
    return verdict and verdict[0]


def listening(**port):
    return pod("p", containers=[container(ports=[{"hostPort": 80, **port}])])


@pytest.mark.parametrize(
    ("text", "value"),
    [("1E3", 1000), ("1E", 10**18), ("1.5Ki", 1536), ("100m", Fraction(1, 10)), ("5n", Fraction(5, 10**9))],
)
def test_quantities_are_exact(text, value):
    assert admission.quantity(text) == value


def test_an_init_container_counts_with_only_the_sidecars_before_it():
    early, late = (container(cpu=cpu, restartPolicy="Always") for cpu in ("100m", "200m"))
    subject = pod("p", cpu="1", initContainers=[early, container(cpu="2"), late], overhead={"cpu": "5m"})
    assert admission.footprint(subject).amounts == {"pods": 1, "cpu": 2105}


def test_pod_level_requests_replace_only_what_they_name():
    subject = pod("p", cpu="1", memory="1Ki", resources={"requests": {"cpu": "3"}})
    assert admission.footprint(subject).amounts == {"pods": 1, "cpu": 3000, "memory": 1024}


def test_a_node_fills_to_the_millicore():
    full = node("n", cpu="1")
    assert reason(pod("p", cpu="1m"), full, pod("q", cpu="999m")) is None
    assert reason(pod("p", cpu="2m"), full, pod("q", cpu="999m")) == "OutOfcpu"
    assert reason(pod("p"), node("n", pods=1), pod("q")) == "OutOfpods"


def test_a_device_is_checked_only_where_the_node_has_it():
    assert reason(pod("p", gpus=2), node("n", gpus=1)) == "UnexpectedAdmissionError"
    assert reason(pod("p", gpus=2), node("n")) is None


def test_host_ports_clash_on_one_protocol_and_overlapping_addresses():
    assert reason(listening(), node("n"), listening(hostIP="10.0.0.1")) == "NodePorts"
    assert reason(listening(hostIP="10.0.0.2"), node("n"), listening(hostIP="10.0.0.1")) is None
    assert reason(listening(protocol="UDP"), node("n"), listening()) is None


def test_only_untolerated_no_execute_taints_refuse():
    evicting = node("n", taints=[taint("k", "NoExecute")])
    assert reason(pod("p"), evicting) == "TaintToleration"
    assert reason(pod("p", tolerations=[{"key": "k", "operator": "Exists"}]), evicting) is None
    assert reason(pod("p"), node("n", taints=[taint("k")])) is None
