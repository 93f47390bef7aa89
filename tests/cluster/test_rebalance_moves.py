"""Promise 4 with the real scheduler and controllers: no eviction without a better place held."""

import contextlib
import json
import subprocess

import pytest

from hostfit.sandbox import node, objects, pod, replica_set, taint, wait_until
from hostfit.sandbox.client import ApiError
from hostfit.sandbox.runner import COMMAND
from syncer.workloads.pods import ALLOW_DOWNTIME
from tests.rebalancing import PREFERS_HOME, Rig, policy, policy_file


def test_pods_stay_while_their_preferred_node_is_full_and_move_when_it_has_room(sandbox, tenant):
    sandbox.add_nodes([node("home"), node("away")])
    sandbox.run_on_host([pod("hog", cpu="4", node="home")])
    rig = Rig(sandbox, tenant)
    rig.run(replica_set("web", 4, cpu="1", affinity=PREFERS_HOME), away=4)
    rig.says("no better node has room for it on the host", times=4)
    rig.keeps("web", replaced=0)
    assert rig.where("web") == {"away": 4}

    sandbox.host.delete("pods", "hog", grace=0)
    rig.reaches("web", home=4)
    rig.says("moved from away", times=4)
    assert rig.evictions() == 4 == rig.count("hostfit_moves_total", "completed")


def test_a_soft_taint_on_every_node_moves_nothing(sandbox, tenant):
    sandbox.add_nodes(node(f"n{i}", taints=[taint("old", "PreferNoSchedule")]) for i in range(3))
    rig = Rig(sandbox, tenant)
    rig.run(replica_set("web", 6, cpu="1"))
    rig.says("no node that it may use is better", times=6)
    rig.keeps("web", replaced=0)
    assert rig.count("hostfit_moves_declined_total", "NoBetterNode") == 6
    assert None not in rig.where("web")


def test_room_for_one_pod_gives_one_eviction_and_no_other_tenant_can_take_it(sandbox, tenant, neighbour):
    sandbox.add_nodes([node("old", cpu="6")])
    rig = Rig(sandbox, tenant, tenants=[tenant, neighbour])
    rig.run(replica_set("web", 6, cpu="1"), old=6)
    sandbox.add_nodes([node("new", cpu="1")])
    rig.scheduler.freeze()
    rig.set_node("old", taints=[taint("retired")])
    wait_until(lambda: rig.replaced("web") == 1, "a pod is evicted", show=rig.state)
    assert "Insufficient cpu" in rig.hostfit.bind(neighbour.create(pod("rival", cpu="1")), "new", "b")

    rig.scheduler.thaw()
    rig.reaches("web", old=5, new=1)
    rig.says("no better node has room", times=5)
    rig.keeps("web", replaced=1)
    assert rig.evictions() == 1
    assert not sandbox.kubelet.refused


def test_a_tenant_exactly_at_its_host_quota_is_still_rebalanced(sandbox, tenant):
    sandbox.add_nodes([node("old")])
    sandbox.host.create(objects.resource_quota("a", {"requests.cpu": "4"}))
    sandbox.host.start_controllers(["resourcequota"])
    rig = Rig(sandbox, tenant)
    rig.run(replica_set("web", 4, cpu="1"), old=4)
    sandbox.add_nodes([node("new")])
    rig.set_node("old", taints=[taint("retired")])
    rig.reaches("web", new=4)
    assert rig.evictions() == 4


def test_the_host_moves_its_own_pods_and_never_a_twin(sandbox, host, tenant):
    sandbox.add_nodes([node("old")])
    tenant.create(pod("guest", node="old", annotations={"descheduler.alpha.kubernetes.io/evict": ""}))
    rig = Rig(sandbox, host, controllers=["statefulset"])
    database = replica_set("db", 2, cpu="1") | {"kind": "StatefulSet"}
    rig.run(database, old=2)
    sandbox.add_nodes([node("new")])
    rig.set_node("old", taints=[taint("retired")])
    rig.reaches("db", new=2)
    rig.says("moved from old", times=2)
    assert rig.evictions() == 2
    [(twin, place)] = host.placements("a").items()
    assert (place, host.events(twin)) == ("old", [])


def owned_by(owner, item):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    item["metadata"]["ownerReferences"] = [
        reference | {key: owner["metadata"][key] for key in ("name", "uid")}
    ]
    return item


def test_plan_tells_what_would_move_and_changes_nothing(sandbox, host, tenant):
    sandbox.add_nodes([node("old", taints=[taint("retired")]), node("new", cpu="2")])
    owner = tenant.create(replica_set("web", 3, cpu="1"))
    tenant.create_all(owned_by(owner, pod(f"web-{i}", cpu="1", node="old")) for i in range(3))
    tenant.create(pod("bare", node="old"))
    wait_until(lambda: set(tenant.phases().values()) == {"Running"}, "the pods run")
    sandbox.settle()
    document = policy()
    document["profiles"][0]["plugins"]["balance"] = {"enabled": ["LowNodeUtilization"]}
    command = [*COMMAND, "plan", "--policy", policy_file(sandbox.directory, document)]
    # These accounts may only read.
    for flag, cluster in (("--kubeconfig=", host), ("--tenant=a=", tenant)):
        token = cluster.service_account_token(
            "reader", rules=[objects.rule(["*"], ["get", "list", "watch"], "*")]
        )
        command.append(f"{flag}{cluster.write_kubeconfig({'token': token})}")

    text = subprocess.run(command, capture_output=True, text=True)
    assert text.stderr == "note: hostfit lacks the plugin LowNodeUtilization, which will not run\n"
    assert text.stdout.count("from old to new: it does not tolerate the taint retired:NoSchedule") == 2
    assert text.stdout.endswith("2 to move, 2 to keep. Nothing was changed.\n")
    verdicts = json.loads(subprocess.check_output([*command, "-o", "json"]))
    assert sorted(each.get("target") or each["reason"] for each in verdicts) == [
        "NoRoom",
        "Protected",
        "new",
        "new",
    ]
    assert set(tenant.placements().values()) == {"old"}
    # Without a tenant it plans for the host, where these pods are only twins.
    assert subprocess.check_output(command[:-1], text=True).startswith("0 to move, 0 to keep")


@pytest.fixture
def kubevirt(host):
    """Its kinds, with none of its controllers. Gives a function that creates an object of one."""
    plurals = {kind: f"{kind.lower()}s" for kind in ("VirtualMachine", "VirtualMachineInstance")}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, plural in plurals.items():
        spec = {
            "group": "kubevirt.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        host.create(header | {"metadata": {"name": f"{plural}.kubevirt.io"}, "spec": spec})

    def create(kind, name, spec, owner=None):
        item = objects.manifest("kubevirt.io/v1", kind, name, "default", spec=spec)
        path = f"/apis/kubevirt.io/v1/namespaces/default/{plurals[kind]}"

        def created():
            with contextlib.suppress(ApiError):
                return host.request("POST", path, owned_by(owner, item) if owner else item)

        return wait_until(created, f"{kind} is served", timeout=60)

    yield create
    for plural in plurals.values():
        host.delete("customresourcedefinitions", f"{plural}.kubevirt.io")
    wait_until(lambda: not host.list("customresourcedefinitions"), "its kinds are gone", timeout=60)


def test_real_objects_tell_whether_a_like_replacement_would_come(sandbox, host, kubevirt):
    sandbox.add_nodes([node("old", taints=[taint("retired")]), node("new")])
    options = {"cpu": "100m", "annotations": {ALLOW_DOWNTIME: "true"}, "tolerations": [{"key": "gpu"}]}
    owners = {name: host.create(replica_set(name, 2, **options)) for name in ("scaled", "edited")}
    host.patch("replicasets", "scaled", {"spec": {"replicas": 1}})
    host.patch(
        "replicasets", "edited", {"spec": {"replicas": 1, "template": {"spec": {"tolerations": None}}}}
    )
    for name in ("always", "manual"):
        machine = kubevirt("VirtualMachine", name, {"runStrategy": name.title()})
        owners[name] = kubevirt("VirtualMachineInstance", name, {"evictionStrategy": "None"}, machine)
    sandbox.run_on_host(
        owned_by(owner, pod(name, node="old", labels={"app": name}, **options))
        for name, owner in owners.items()
    )
    command = [*COMMAND, "plan", "--policy", policy_file(sandbox.directory), "--kubeconfig", host.kubeconfig]

    def verdicts():
        found = json.loads(subprocess.check_output([*command, "-o", "json"]))
        return {each["pod"]: each.get("target") or each["reason"] for each in found}

    assert verdicts() == {"scaled": "new", "edited": "CannotTell", "always": "new", "manual": "NoReplacement"}
