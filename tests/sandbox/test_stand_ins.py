import json
import time

from hostfit.sandbox import GPU, node, objects, pod, replica_set, stays, taint, wait_until


def allocatable(cluster, name):
    return cluster.get("nodes", name)["status"]["allocatable"]


def test_a_bound_pod_gets_a_twin_and_its_status_comes_back(sandbox, host, tenant):
    sandbox.add_nodes([node("n0")])
    tenant.create(objects.priority_class("high", 100))
    affinity = objects.node_affinity("kubernetes.io/hostname", "n0")
    created = tenant.create(pod("web", cpu="1", priorityClassName="high", affinity=affinity))
    tenant.start_scheduler()
    wait_until(lambda: tenant.phases() == {"web": "Running"}, show=tenant.phases)

    twin = host.get("pods", "web-x-default-x-a", "a")
    assert twin["metadata"]["annotations"]["vcluster.loft.sh/object-uid"] == created["metadata"]["uid"]
    assert twin["metadata"]["labels"] == {
        "vcluster.loft.sh/managed-by": "a",
        "vcluster.loft.sh/namespace": "default",
        "vcluster.loft.sh/ns-label-a-x-cf1227b7b2": "default",
    }
    assert (twin["spec"]["nodeName"], twin["spec"]["priority"], twin["spec"].get("affinity")) == (
        "n0",
        0,
        None,
    )


def test_a_deletion_on_either_side_reaches_the_other(sandbox, host, tenant):
    sandbox.add_nodes([node("n0")])
    tenant.create_all(pod(name, node="n0") for name in ("one", "two", "three"))
    sandbox.settle()
    tenant.delete("pods", "one")
    host.delete("pods", "two-x-default-x-a", "a")
    sandbox.settle()
    assert (list(tenant.phases()), list(host.phases())) == (["three"], ["three-x-default-x-a"])


def test_a_terminating_pod_keeps_its_room_until_the_kubelet_lets_go(sandbox, host):
    sandbox.add_nodes([node("n0", cpu="1")])
    sandbox.run_on_host([pod("old", cpu="1", node="n0")])
    sandbox.kubelet.stop_delay = 2
    host.delete("pods", "old")
    stays(lambda: host.find("pods", "old"), "it is terminating", seconds=0.2)
    sandbox.run_on_host([pod("early", cpu="1", node="n0")])
    sandbox.run_on_host([pod("late", cpu="1", node="n0")])
    assert host.phases() == {"early": "Failed", "late": "Running"}
    assert [(each.pod, each.reason) for each in sandbox.kubelet.refused] == [("early", "OutOfcpu")]


def test_the_tenant_sees_lowered_allocatable_with_the_flaws_of_vcluster(sandbox, host, tenant):
    sandbox.add_nodes(node(name, cpu="4", gpus=2) for name in ("half", "full", "pulling"))
    sandbox.run_on_host(
        [
            pod("half", cpu="2", gpus=1, node="half"),
            pod("full", cpu="4", node="full"),
            pod("pulling", cpu="2", node="pulling", pulling=True),
        ]
    )
    assert [allocatable(tenant, name)["cpu"] for name in ("half", "full", "pulling")] == ["2", "4", "4"]
    assert allocatable(tenant, "half")[GPU] == "2"

    host.delete("pods", "half")
    host.delete("nodes", "full")
    host.patch("pods", "pulling", {"metadata": {"annotations": None}})
    sandbox.settle()
    assert [allocatable(tenant, name)["cpu"] for name in ("half", "pulling")] == ["4", "2"]
    assert tenant.find("nodes", "full") is None


def test_enforced_tolerations_hide_taints_and_reach_only_the_twin(sandbox, host, tenant):
    tenant.vcluster.configure(enforce_tolerations=["dedicated=a:NoSchedule", "other"])
    taints = [taint("dedicated", value="a"), taint("other")]
    sandbox.add_nodes([node("n0", taints=taints)])
    tenant.create(pod("web", node="n0"))
    sandbox.settle()

    copy = tenant.get("nodes", "n0")
    assert copy["spec"]["taints"] == [taint("other")]
    original = copy["metadata"]["annotations"]["vcluster.loft.sh/original-taints"]
    assert [json.loads(each) for each in json.loads(original)] == taints
    assert {"key": "other", "operator": "Exists"} in host.list("pods")[0]["spec"]["tolerations"]


def test_copies_are_late_and_at_most_forty_a_second(sandbox, host, tenant):
    sandbox.add_nodes([node("n0")])
    sandbox.kubelet.stop()
    tenant.vcluster.lag = 0.5
    tenant.vcluster.stop()
    tenant.create_all(pod(f"p{i}", node="n0") for i in range(41))
    start = time.monotonic()
    tenant.vcluster.start()
    wait_until(lambda: len(host.phases()) == 41)
    assert time.monotonic() - start >= 1.5


def test_a_paused_stand_in_writes_nothing_and_then_catches_up(sandbox, host, tenant):
    sandbox.add_nodes([node("n0")])
    tenant.vcluster.pause()
    tenant.create(pod("web", node="n0"))
    stays(lambda: not host.phases(), seconds=0.3)
    tenant.vcluster.resume()
    sandbox.settle()
    assert tenant.phases() == {"web": "Running"}


def test_a_copy_that_the_quota_refuses_is_retried(sandbox, host, tenant):
    sandbox.add_nodes([node("n0")])
    host.create(objects.resource_quota("a", {"pods": "1"}))
    host.start_controllers(["resourcequota"])
    wait_until(lambda: host.get("resourcequotas", "quota", "a")["status"].get("used"))
    tenant.start_controllers(["replicaset"])
    tenant.create(replica_set("web", 2, node="n0"))
    wait_until(lambda: tenant.vcluster.refused_copies)
    assert len(host.phases()) == 1

    host.delete("resourcequotas", "quota", "a")
    wait_until(lambda: list(tenant.phases().values()) == ["Running"] * 2, show=tenant.phases)
