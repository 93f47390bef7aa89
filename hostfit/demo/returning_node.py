"""A node comes back from a reboot, and the pods that prefer it are still elsewhere."""

import time
from concurrent.futures import ThreadPoolExecutor

import yaml

from hostfit.demo.case import Case, Outcome, observe
from hostfit.sandbox import Json, Sandbox, Tenant, node, objects, replica_set, wait_until

PODS, STEADY_FOR = 4, 2
_STRATEGY = "RemovePodsViolatingNodeAffinity"
_ARGS = {"nodeAffinityType": ["preferredDuringSchedulingIgnoredDuringExecution"]}
POLICY = {
    "apiVersion": "descheduler/v1alpha2",
    "kind": "DeschedulerPolicy",
    "profiles": [
        {
            "name": "return",
            "pluginConfig": [{"name": _STRATEGY, "args": _ARGS}],
            "plugins": {"deschedule": {"enabled": [_STRATEGY]}},
        }
    ],
}


def play(sandbox: Sandbox, with_hostfit: bool) -> Outcome:
    tenant = sandbox.tenants["a"]
    sandbox.add_nodes([node("preferred", unschedulable=True), node("spare")])
    with ThreadPoolExecutor() as pool:
        controllers = pool.submit(tenant.start_controllers, ["replicaset", "disruption"])
        _start_scheduler(sandbox, tenant, with_hostfit)
        controllers.result()
    affinity = objects.node_affinity("kubernetes.io/hostname", "preferred", weight=100)
    tenant.create(replica_set("web", PODS, cpu="1", affinity=affinity))
    tenant.create(objects.disruption_budget("web", maxUnavailable=1))
    wait_until(lambda: _all_run_on(tenant, "spare"), "the pods run on the spare node")

    with tenant.watch("pods") as watch:
        booted: Json = {"status": {"nodeInfo": {"bootID": "boot-2"}}}
        sandbox.host.patch("nodes", "preferred", booted, subresource="status")
        sandbox.host.patch("nodes", "preferred", {"spec": {"unschedulable": False}})
        if not with_hostfit:
            time.sleep(STEADY_FOR)
            back = list(tenant.placements().values()).count("preferred")
            return observe(sandbox, note=f"{back} pods are back")
        wait_until(lambda: _all_run_on(tenant, "preferred"), "the pods are back", timeout=60)
        sandbox.settle()
        standing, evictions = set(tenant.placements()), 0
        for change, pod in watch:
            evictions += change == "DELETED"
            standing.discard(pod["metadata"]["name"])
            if evictions >= PODS and not standing:
                break
    failure = f"It took {evictions} evictions, not {PODS}." if evictions != PODS else ""
    return observe(sandbox, room_for=PODS, note=f"{PODS} back after {evictions} evictions", failure=failure)


def _start_scheduler(sandbox: Sandbox, tenant: Tenant, with_hostfit: bool) -> None:
    if not with_hostfit:
        tenant.start_scheduler()
        return
    policy = sandbox.directory / "policy.yaml"
    policy.write_text(yaml.safe_dump(POLICY))
    settings = {"rebalance": {"gates": {"steadyFor": STEADY_FOR}}}
    sandbox.serve("--rebalance-policy", policy, tenants=[tenant], settings=settings).start_scheduler(tenant)


def _all_run_on(tenant: Tenant, name: str) -> bool:
    pods = [(pod["spec"].get("nodeName"), pod["status"]["phase"]) for pod in tenant.list("pods")]
    return pods == [(name, "Running")] * PODS


CASE = Case(
    "A node returns",
    f"{PODS} pods prefer a node that is away for a reboot, and may lose only one replica at a time. The node "
    f"returns. hostfit waits until it has been steady for {STEADY_FOR} s (10 s by default), then holds room "
    "there for each pod before it evicts it.",
    play,
)
