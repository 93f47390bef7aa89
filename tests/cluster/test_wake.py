"""Promise 2 with real schedulers. Left alone, a parked pod would wait five minutes."""

from hostfit.sandbox import GPU, node, pod, stays, taint, wait_until
from syncer.pod_writes import TOUCHED


def wait_parked(tenant, count, reason):
    def parked():
        conditions = [each["status"].get("conditions", [{}])[0] for each in tenant.list("pods")]
        return sum(reason in each.get("message", "") for each in conditions)

    wait_until(lambda: parked() >= count, f"{count} pods are parked", show=parked, timeout=90, interval=0.2)


def serve_unseen(sandbox, *tenants):
    """From here on the tenants' nodes never change, so only hostfit can wake their pods."""
    hostfit = sandbox.serve(tenants=tenants)
    for tenant in tenants:
        tenant.vcluster.node_lag = 3600
        hostfit.start_scheduler(tenant)
    return hostfit


def test_a_parked_pod_is_woken_by_each_kind_of_room(sandbox, host, tenant):
    names = ["ends", "untainted", "uncordoned", "joins"]
    sandbox.add_nodes([node(name, gpus=1) for name in names])
    serve_unseen(sandbox, tenant)
    host.create(pod("hog", gpus=1, node="ends"))
    host.patch("nodes", "untainted", {"spec": {"taints": [taint("broken")]}})
    host.patch("nodes", "uncordoned", {"spec": {"unschedulable": True}})
    host.delete("nodes", "joins")
    tenant.create_all(pod(f"p{index}", gpus=1) for index in range(4))
    wait_parked(tenant, 4, f"Insufficient {GPU} on host")

    openings = [
        lambda: host.delete("pods", "hog", grace=0),
        lambda: host.patch("nodes", "untainted", {"spec": {"taints": None}}),
        lambda: host.patch("nodes", "uncordoned", {"spec": {"unschedulable": False}}),
        lambda: host.create(node("joins", gpus=1)),
    ]
    for name, open_room in zip(names, openings, strict=True):
        open_room()
        wait_until(lambda name=name: name in tenant.placements().values(), f"a pod is on {name}")


def test_one_free_slot_wakes_a_handful_of_many_parked_pods(sandbox, host, tenant):
    sandbox.add_nodes([node("n0", gpus=1)])
    sandbox.run_on_host([pod("hog", gpus=1, node="n0")])
    serve_unseen(sandbox, tenant)
    tenant.create_all(pod(f"p{index}", gpus=1) for index in range(150))
    wait_parked(tenant, 150, "on host")
    host.delete("pods", "hog", grace=0)
    wait_until(tenant.placements, "one is bound")

    def nudged():
        return sum(TOUCHED in each["metadata"].get("annotations", {}) for each in tenant.list("pods"))

    stays(lambda: 1 <= nudged() <= 4, "few are nudged", seconds=2, show=nudged)


def test_a_pod_parked_before_a_restart_is_woken_too(sandbox, host, tenant):
    sandbox.add_nodes([node("n0", gpus=1)])
    sandbox.run_on_host([pod("hog", gpus=1, node="n0")])
    hostfit = serve_unseen(sandbox, tenant)
    tenant.create(pod("p", gpus=1))
    wait_parked(tenant, 1, "on host")
    hostfit.stop()
    hostfit.restart()
    wait_until(lambda: GPU in hostfit.get("/metrics")[1], "it is turned away again")
    host.delete("pods", "hog", grace=0)
    wait_until(tenant.placements, "it is bound")
