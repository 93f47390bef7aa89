import pytest

from hostfit.sandbox import container, pod
from syncer.footprint import footprint_of
from syncer.size import CopyRules, HostPort, size_of
from tests.world import decoded


def size(status=None, rules=None, **spec):
    return size_of(footprint_of(decoded(pod("p", **spec) | {"status": status or {}})), rules)


def cpu(**spec):
    return dict(size(**spec).requests).get("cpu", 0)


def sidecar(**options):
    return container(restartPolicy="Always", **options)


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container(cpu="1"), container(cpu="2")]}, 3000),
        ({"cpu": "1", "initContainers": [container(cpu="3"), container(cpu="2")]}, 3000),
        ({"cpu": "1", "initContainers": [sidecar(cpu="2")]}, 3000),
        ({"cpu": "1", "initContainers": [sidecar(cpu="2"), container(cpu="4")]}, 6000),
        ({"cpu": "1", "initContainers": [container(cpu="4"), sidecar(cpu="2")]}, 4000),
        ({"cpu": "1", "overhead": {"cpu": "250m"}}, 1250),
        ({"cpu": "1", "resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "1"}}, 3000),
        ({"cpu": "1", "resources": {"requests": {"memory": "1Gi"}}}, 1000),
        ({"containers": [{"name": "a", "resources": {"limits": {"cpu": "2"}}}]}, 2000),
    ],
)
def test_a_pod_takes_its_peak_plus_overhead(spec, millicores):
    assert cpu(**spec) == millicores


def test_the_total_is_rounded_once_not_each_container():
    assert dict(size(containers=[container(memory="400m"), container(memory="400m")]).requests)["memory"] == 1


@pytest.mark.parametrize(
    ("stated", "running", "allocated", "reason", "millicores"),
    [
        ("1", "3", "2", "", 3000),
        ("1", "1", "2", "", 2000),
        ("4", "1", "1", "Deferred", 4000),
        ("4", "1", "1", "Infeasible", 1000),
    ],
)
def test_during_a_resize_the_largest_feasible_size_counts(stated, running, allocated, reason, millicores):
    status = {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        "containerStatuses": [
            {
                "name": "app",
                "resources": {"requests": {"cpu": running}},
                "allocatedResources": {"cpu": allocated},
            }
        ],
    }
    assert cpu(cpu=stated, status=status) == millicores


def test_a_pod_level_resize_counts_in_the_same_way():
    assert cpu(resources={"requests": {"cpu": "1"}}, status={"allocatedResources": {"cpu": "2"}}) == 2000


def test_sidecars_take_host_ports_and_plain_init_containers_do_not():
    taken = size(host_port=80, initContainers=[sidecar(host_port=81), container(host_port=82)]).ports
    assert taken == (HostPort("TCP", 80, "0.0.0.0"), HostPort("TCP", 81, "0.0.0.0"))


def test_the_copy_of_a_pod_with_a_subdomain_gets_an_init_container():
    assert cpu(cpu="10m", subdomain="web") == 10
    assert cpu(cpu="10m", subdomain="web", rules=CopyRules()) == 30
