"""The preempt verb with real schedulers."""

from hostfit.sandbox import node, objects, pod, stays, wait_until


def names(cluster):
    return {
        each["metadata"]["name"]
        for each in cluster.list("pods")
        if "deletionTimestamp" not in each["metadata"]
    }


def fill(sandbox, tenant, pods):
    tenant.create(objects.priority_class("urgent", 1000))
    tenant.create_all(pods)
    sandbox.settle()


def test_on_a_full_host_with_a_neighbours_queue_an_urgent_pod_costs_one_victim(sandbox, tenant, neighbour):
    sandbox.add_nodes([node(f"n{index}", gpus=2) for index in range(3)])
    fill(
        sandbox,
        tenant,
        [
            pod(f"low{index}", gpus=1, node=f"n{index % 3}", terminationGracePeriodSeconds=0)
            for index in range(6)
        ],
    )
    hostfit = sandbox.serve(tenants=[tenant, neighbour])
    for each in (tenant, neighbour):
        hostfit.start_scheduler(each)
    neighbour.create_all(pod(f"queued{index}", gpus=1) for index in range(10))
    wait_until(lambda: neighbour.events("queued9"), "the neighbour's pods are parked")
    # The victim goes at once and its twin 3 s later, which is when the scheduler would preempt again.
    tenant.vcluster.lag = sandbox.kubelet.stop_delay = 3

    tenant.create(pod("urgent", gpus=1, priorityClassName="urgent"))
    wait_until(lambda: "urgent" in tenant.placements(), "it is bound", show=lambda: tenant.events("urgent"))
    sandbox.settle()
    assert len(names(tenant) - {"urgent"}) == 5
    stays(lambda: not neighbour.placements(), "the neighbour gets nothing")
    assert not sandbox.kubelet.refused


def test_victims_are_added_for_room_that_the_tenant_cannot_see_and_spare_a_budget(sandbox, tenant):
    sandbox.add_nodes([node("n0", gpus=5)])
    sandbox.run_on_host([pod("unseen", gpus=1, node="n0")])
    tenant.create(objects.priority_class("middling", 10))
    tenant.create(objects.disruption_budget("guarded", minAvailable=2))
    low = [pod(f"guarded{index}", gpus=1, node="n0", labels={"app": "guarded"}) for index in range(2)]
    fill(
        sandbox,
        tenant,
        low
        + [pod(f"middling{index}", gpus=1, node="n0", priorityClassName="middling") for index in range(2)],
    )
    sandbox.serve(tenants=[tenant]).start_scheduler(tenant)

    tenant.create(pod("urgent", gpus=2, priorityClassName="urgent"))
    wait_until(lambda: "urgent" in tenant.placements(), "it is bound", show=lambda: tenant.events("urgent"))
    sandbox.settle()
    assert names(tenant) == {"urgent", "guarded0", "guarded1"}
    assert not sandbox.kubelet.refused
