"""What the host does to a tenant's pods counts before they get there."""

import threading

from hostfit.sandbox import container, node, objects, pod, stays, taint, wait_until


def settles_at(sandbox, count, *clusters):
    def bound():
        return sum(len(each.placements("default")) for each in clusters)

    wait_until(lambda: bound() >= count, f"{count} are bound", show=bound)
    sandbox.settle()
    stays(lambda: bound() == count, "no more are bound", show=bound)
    assert not sandbox.kubelet.refused


def test_a_tenant_past_its_quota_takes_no_more_room_than_the_quota(sandbox, host, tenant, neighbour):
    sandbox.add_nodes([node("n0", cpu="10")])
    host.create(objects.resource_quota("a", {"pods": "3"}))
    host.start_controllers(["resourcequota"])
    wait_until(
        lambda: host.get("resourcequotas", "quota", "a")["status"].get("used"), "the quota is in force"
    )
    hostfit = sandbox.serve(tenants=[tenant, neighbour])
    for each in (tenant, neighbour):
        each.vcluster.lag = 0.5
        hostfit.start_scheduler(each)

    tenant.create_all(pod(f"p{index}", cpu="1") for index in range(20))
    settles_at(sandbox, 3, tenant)
    neighbour.create_all(pod(f"p{index}", cpu="1") for index in range(7))
    settles_at(sandbox, 7, neighbour)
    assert not tenant.vcluster.refused_copies

    tenant.vcluster.node_lag = 3600
    tenant.create(pod("small"))
    wait_until(
        lambda: "Exceeded ResourceQuota for pods on host" in str(tenant.events("small")), "it is told why"
    )
    host.patch("resourcequotas", "quota", {"spec": {"hard": {"pods": "4"}}}, "a")
    wait_until(lambda: "small" in tenant.placements(), "it is woken when quota frees")


def test_pods_with_no_requests_fill_a_node_exactly_under_a_limit_range(sandbox, host, tenant):
    sandbox.add_nodes([node("n0", cpu="4")])
    host.create(objects.limit_range("a", defaultRequest={"cpu": "500m"}))
    tenant.vcluster.lag = 1
    sandbox.serve(tenants=[tenant]).start_scheduler(tenant)
    tenant.create_all(pod(f"p{index}") for index in range(15))
    settles_at(sandbox, 8, tenant)


def test_a_setting_adds_an_injected_sidecar_in_advance(sandbox, tenant):
    sandbox.add_nodes([node("n0", cpu="4")])
    tenant.vcluster.lag, tenant.vcluster.sidecars = 1, [container("proxy", cpu="500m")]
    settings = {"tenants": {"a": {"extraRequests": {"cpu": "500m"}}}}
    sandbox.serve(tenants=[tenant], settings=settings).start_scheduler(tenant)
    tenant.create_all(pod(f"p{index}", cpu="500m") for index in range(8))
    settles_at(sandbox, 4, tenant)


def test_a_hidden_taint_lets_its_tenant_in_and_one_that_it_has_not_seen_does_not(sandbox, host, tenant):
    dedicated = taint("dedicated", value="a")
    tenant.vcluster.configure(enforce_tolerations=["dedicated=a:NoSchedule"])
    sandbox.add_nodes([node("n0", taints=[dedicated])])
    hostfit = sandbox.serve(tenants=[tenant])
    hostfit.start_scheduler(tenant)
    tenant.create(pod("first"))
    settles_at(sandbox, 1, tenant)

    tenant.vcluster.node_lag = 3600
    host.patch("nodes", "n0", {"spec": {"taints": [dedicated, taint("broken")]}})
    wait_until(lambda: not hostfit.filter(pod("probe"), ["n0"], "a")["NodeNames"], "the taint is seen")
    tenant.create(pod("second"))
    wait_until(lambda: "untolerated taint on host" in str(tenant.events("second")), "it is kept off")


def test_the_host_as_its_own_tenant_shares_the_holds_and_counts_nothing_twice(sandbox, host, tenant):
    sandbox.add_nodes([node(f"n{index}", gpus=10) for index in range(3)])
    tenant.vcluster.lag = 2
    hostfit = sandbox.serve(tenants=[host, tenant])
    for each in (host, tenant):
        hostfit.start_scheduler(each)
    burst = threading.Thread(
        target=tenant.create_all, args=([pod(f"p{index}", gpus=1) for index in range(25)],)
    )
    burst.start()
    host.create_all(pod(f"p{index}", gpus=1) for index in range(25))
    burst.join()
    settles_at(sandbox, 30, host, tenant)


def test_each_host_namespace_of_a_tenant_has_its_own_limit_range(sandbox, host, tenant):
    sandbox.add_nodes([node("n0", cpu="4")])
    host.ensure(objects.namespace("a-mapped"))
    host.create(objects.limit_range("a-mapped", defaultRequest={"cpu": "1"}))
    dry_run = host.path("pods", "a-mapped") + "?dryRun=All"
    probe = pod("probe", namespace="a-mapped")
    wait_until(lambda: "cpu" in str(host.request("POST", dry_run, probe)["spec"]), "it is in force")
    tenant.vcluster.lag, tenant.vcluster.namespace_mappings = 1, {"default": "a-mapped"}
    settings = {"tenants": {"a": {"hostNamespace": "a", "namespaceMappings": {"default": "a-mapped"}}}}
    sandbox.serve(tenants=[tenant], settings=settings).start_scheduler(tenant)
    tenant.create_all(pod(f"p{index}") for index in range(8))
    settles_at(sandbox, 4, tenant)
