"""The preemption that a tenant's scheduler cannot see, and the rights that rebalancing needs."""

import pytest

from hostfit.connect.rights import tenant_rights
from hostfit.sandbox import node, objects, pod, stays, taint, wait_until
from tests.rebalancing import Rig, policy, policy_file

ON = {"rebalance": {"hiddenPreemption": True}}
URGENT = {"priorityClassName": "urgent"}


def least_privilege(cluster, feature):
    rules = [objects.rule([each.resource], each.verbs, each.group) for each in tenant_rights({feature})]
    token = cluster.service_account_token("hostfit", rules=rules)
    return {cluster.name: cluster.write_kubeconfig({"token": token})}


@pytest.fixture
def shared_gpus(sandbox, tenant, neighbour):
    """An 8-GPU node, half of which each tenant fills with pods of priority 0."""
    sandbox.add_nodes([node("gpu", gpus=8)])
    for cluster in (tenant, neighbour):
        cluster.create_all(pod(f"low-{i}", gpus=1, node="gpu", labels={"app": "low"}) for i in range(4))
    tenant.create(objects.priority_class("urgent", 1000))
    tenant.create(objects.priority_class("patient", 1000, preemptionPolicy="Never"))
    sandbox.settle()


def serve(sandbox, tenant, neighbour, settings):
    tenants = least_privilege(tenant, "hiddenPreemption") | {"b": neighbour.kubeconfig}
    sandbox.serve(tenants=tenants, settings=settings).start_scheduler(tenant)


def stays_pending(tenant, *names):
    wait_until(lambda: not tenant.undecided(), "the scheduler has tried")
    stays(lambda: set(tenant.placements()) == {f"low-{i}" for i in range(4)}, "nothing changes", seconds=2)
    assert {tenant.phases()[name] for name in names} == {"Pending"}


@pytest.mark.usefixtures("shared_gpus")
def test_an_urgent_pod_is_bound_at_the_cost_of_its_own_tenant_only(sandbox, tenant, neighbour):
    serve(sandbox, tenant, neighbour, ON)
    tenant.create_all([pod("equal", gpus=1), pod("patient", gpus=1, priorityClassName="patient")])
    stays_pending(tenant, "equal", "patient")
    for name in ("equal", "patient"):
        tenant.delete("pods", name)

    tenant.create(pod("urgent", gpus=4, **URGENT))
    wait_until(lambda: tenant.phases() == {"urgent": "Running"}, "it runs", timeout=60, show=tenant.phases)
    assert neighbour.phases() == {f"low-{i}": "Running" for i in range(4)}
    assert not sandbox.kubelet.refused
    wait_until(lambda: any("Preempted by" in each for each in tenant.events("low-0")), "the victim is told")


@pytest.mark.usefixtures("shared_gpus")
def test_it_is_off_by_default(sandbox, tenant, neighbour):
    serve(sandbox, tenant, neighbour, None)
    tenant.create(pod("urgent", gpus=4, **URGENT))
    stays_pending(tenant, "urgent")


@pytest.mark.usefixtures("shared_gpus")
def test_no_victim_is_evicted_in_vain_when_a_budget_protects_the_rest(sandbox, tenant, neighbour):
    tenant.start_controllers(["disruption"])
    tenant.create(objects.disruption_budget("low", minAvailable=2))
    wait_until(lambda: tenant.get("poddisruptionbudgets", "low")["status"]["disruptionsAllowed"] == 2)
    serve(sandbox, tenant, neighbour, ON)
    tenant.create(pod("large", gpus=4, **URGENT))
    wait_until(lambda: any("disruption budget" in each for each in tenant.events("large")), "it is told why")
    stays_pending(tenant, "large")

    tenant.create(pod("small", gpus=2, **URGENT))
    wait_until(lambda: tenant.phases()["small"] == "Running", "it runs", timeout=60, show=tenant.phases)
    assert len(tenant.placements()) == 3


def test_the_rights_that_connect_grants_are_enough_to_move_a_deployment_apart(sandbox, tenant):
    sandbox.add_nodes(node(f"n{i}", labels={"zone": f"z{i}"}) for i in range(2))
    rig = Rig(sandbox, tenant, controllers=["deployment"], tenants=least_privilege(tenant, "rebalance"))
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "zone"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    rig.run(objects.deployment("web", 2, cpu="1", affinity=apart), n0=1, n1=1)
    rig.set_node("n0", taints=[taint("retired")])
    rig.says("pod affinity, anti-affinity or spread rules out the better nodes")
    # The only place is in the old pod's own zone, which opens once that pod has gone.
    sandbox.kubelet.stop_delay = 1
    sandbox.add_nodes([node("n2", labels={"zone": "z0"})])
    rig.reaches("web", n1=1, n2=1)
    assert rig.evictions() == 1


@pytest.mark.parametrize(
    ("document", "words"),
    [(policy(), "--rebalance-policy needs a tenant"), (policy(maxPods=3), "unknown field `maxPods`")],
)
def test_a_policy_that_cannot_work_ends_serve_with_one_line(sandbox, document, words):
    hostfit = sandbox.serve("--rebalance-policy", policy_file(sandbox.directory, document), wait=False)
    wait_until(lambda: not hostfit.running, "it ends", timeout=60)
    [line] = hostfit.logs().splitlines()
    assert words in line
