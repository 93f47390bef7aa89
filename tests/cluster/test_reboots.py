"""Promise 3 with real API servers and a real scheduler."""

from collections import Counter

import orjson
import pytest

from extender.applicant import AVOIDANCE
from hostfit.sandbox import QUICK, node, objects, pod, stays, taint, wait_until
from hostfit.sandbox.kured import LOCK, Kured, boot, lock_of
from syncer.reboot.signs import OWN_TAINT
from tests.syncer.reboot.table import GKE_TIME, KURED, SIGNS, node_with

WAITS = {KURED: "2027-01-01T00:00:00Z"}
BRISK = {"kured": {"scrapeInterval": 0.2}}
ANYWHERE = [{"operator": "Exists"}]


def offered(hostfit, names, **options):
    return hostfit.filter(pod("new", **options), names)["NodeNames"]


def wait_offered(hostfit, names, expected, **options):
    def now():
        return offered(hostfit, names, **options)

    wait_until(lambda: now() == expected, f"filter offers {expected}", show=now)


def tainted(host):
    return {
        each["metadata"]["name"]
        for each in host.list("nodes")
        if any(found["key"] == OWN_TAINT for found in each["spec"].get("taints", ()))
    }


def wait_tainted(host, *names):
    wait_until(lambda: tainted(host) == set(names), f"just {names} are tainted", show=lambda: tainted(host))


def warnings(hostfit):
    lines = map(orjson.loads, hostfit.logs().splitlines())
    return [line for line in lines if line["level"] != "info"]


def test_pods_fill_the_clean_nodes_then_the_waiting_ones_and_last_the_imminent(sandbox, host, tenant):
    levels = {name: level for name, (_, level) in SIGNS.items()} | {"metric": "waiting", "lock": "imminent"}
    marked = [node_with(name, cpu="1", **SIGNS.get(name, [{}])[0]) for name in levels]
    sandbox.add_nodes([node("clean", cpu="6"), *marked])
    levels["clean"] = "clean"
    room = Counter(levels.values()) | Counter(clean=6)
    with Kured(host, ["clean", "metric", "lock"]) as kured:
        kured.require_reboot("metric")
        kured.set_lock(lock_of("lock"))
        sandbox.serve(tenants=[tenant]).start_scheduler(tenant)
        # They tolerate every taint and shun the clean node, so nothing but hostfit sends them there.
        affinity = objects.node_affinity("kubernetes.io/hostname", *SIGNS, "metric", "lock", weight=100)
        for level in ("clean", "waiting", "imminent"):
            names = [f"{level}-{i}" for i in range(room[level])]
            tenant.create_all(pod(name, cpu="1", tolerations=ANYWHERE, affinity=affinity) for name in names)
            wait_until(lambda: set(names) <= tenant.placements().keys(), f"the {level} nodes are full")  # noqa: B023
            assert {levels[tenant.placements()[name]] for name in names} == {level}


def test_a_daemon_sets_pod_reaches_its_node_and_a_strict_pod_waits_for_the_reboot(sandbox, host, tenant):
    sandbox.add_nodes([node("clean", cpu="1"), node("waiting", annotations=WAITS)])
    sandbox.serve(tenants=[tenant]).start_scheduler(tenant)
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["waiting"]}]}
    pinned = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    tenant.create_all([pod("agent", affinity=pinned), pod("job", cpu="2", annotations={AVOIDANCE: "strict"})])
    sandbox.wait_scheduled()
    assert tenant.placements() == {"agent": "waiting"}
    boot(host, "waiting")
    wait_until(lambda: tenant.placements().get("job") == "waiting", "the job is bound")


def test_preempt_prefers_a_clean_node_and_bind_refuses_one_that_began_to_wait(sandbox, host, tenant):
    names = ["a-waiting", "b-clean"]
    sandbox.add_nodes([node(names[0], cpu="1", annotations=WAITS), node(names[1], cpu="1")])
    tenant.create(objects.priority_class("high", 100))
    victims = {
        name: tenant.create(pod(f"on-{name}", cpu="1", node=name))["metadata"]["uid"] for name in names
    }
    sandbox.settle()
    hostfit = sandbox.serve(tenants=[tenant])
    urgent, small = (
        tenant.create(pod("urgent", cpu="1", priorityClassName="high")),
        tenant.create(pod("small")),
    )
    wait_until(lambda: hostfit.filter(small, names, "a").get("NodeNames") == ["b-clean"], "hostfit leads")

    candidates = {name: {"Pods": [{"UID": uid}], "NumPDBViolations": 0} for name, uid in victims.items()}
    reply = hostfit.post("preempt", {"Pod": urgent, "NodeNameToMetaVictims": candidates}, "a")
    assert list(reply["NodeNameToMetaVictims"]) == ["b-clean"]

    host.patch("nodes", "b-clean", {"metadata": {"annotations": WAITS}})
    wait_offered(hostfit, names, names)
    assert "it has begun to wait for a reboot" in hostfit.bind(small, "b-clean", "a")


def test_a_kured_that_is_installed_later_is_followed_through_a_reboot(sandbox, host):
    names = ["n0", "n1", "n2"]
    sandbox.add_nodes(map(node, names))
    host.create(objects.namespace("ops"))
    hostfit = sandbox.serve(settings={"reboot": BRISK})
    with Kured(host, names, name="os-kured", namespace="ops", blocking_label="long") as kured:
        kured.require_reboot(*names)
        host.create(pod("job", node="n1", labels={"long": "yes"}))
        wait_offered(hostfit, names, ["n1"], labels={"long": "yes"})
        wait_offered(hostfit, names, names)
        assert warnings(hostfit) == []

        kured.set_lock({"maxOwners": 2, "locks": [lock_of("n0"), lock_of("n2", ttl_seconds=3600)]})
        wait_offered(hostfit, names, ["n1"])
        expired = lock_of("n1", ttl_seconds=1e-9)
        kured.set_lock({"maxOwners": 3, "locks": [lock_of("n0"), expired, lock_of("n2", ttl_seconds=1)]})
        wait_offered(hostfit, names, ["n1", "n2"])

        kured.servers["n0"].required = False
        boot(host, "n0")
        wait_offered(hostfit, names, ["n0"])

        kured.servers["n1"].is_up = False
        host.patch("daemonsets", "os-kured", {"metadata": {"annotations": {LOCK: "{"}}}, "ops")
        wait_until(lambda: len(warnings(hostfit)) == 2, "both are reported", show=hostfit.logs)
        assert offered(hostfit, names) == ["n0"]

        host.delete("daemonsets", "os-kured", "ops")
        wait_offered(hostfit, names, names)


def test_a_pod_that_only_looks_like_kureds_is_not_scraped(sandbox, host):
    sandbox.add_nodes(map(node, ["n0", "n1"]))
    with Kured(host, ["n0", "n1"]) as kured:
        kured.require_reboot("n0", "n1")
        host.patch("pods", "kured-n1", {"metadata": {"ownerReferences": None}}, "kube-system")
        assert offered(sandbox.serve(), ["n0", "n1"]) == ["n1"]
        assert kured.servers["n1"].scrapes == 0


@pytest.mark.parametrize("with_tenants", [False, True])
def test_the_taint_and_an_outlived_sign_are_both_gone_after_a_reboot_that_hostfit_missed(
    sandbox, host, tenant, with_tenants
):
    names = ["clean", "waiting"]
    theirs = taint("theirs", "NoExecute") | {"timeAdded": "2027-01-01T00:00:00Z"}
    sandbox.add_nodes([node("clean"), node("waiting", annotations=WAITS, taints=[theirs])])
    settings = QUICK | {"staleAfter": 30, "reboot": {"taint": {"mode": "always"}}}
    hostfit = sandbox.serve(tenants=[tenant] if with_tenants else [], settings=settings)
    wait_tainted(host, "waiting")
    wait_until(lambda: host.find("configmaps", "hostfit"), "the sign is stored")
    hostfit.stop()
    boot(host, "waiting")
    hostfit.restart()
    assert offered(hostfit, names, tolerations=ANYWHERE) == names
    wait_tainted(host)
    assert host.get("nodes", "waiting")["spec"]["taints"] == [theirs]

    host.patch("nodes", "waiting", {"metadata": {"annotations": {KURED: "2027-02-01T00:00:00Z"}}})
    wait_tainted(host, "waiting")


def test_the_taint_stays_off_while_every_node_waits(sandbox, host):
    sandbox.add_nodes(node(name, labels={GKE_TIME: "1900000000"}) for name in ("n0", "n1"))
    sandbox.serve(settings={"reboot": {"taint": {"mode": "unlessAllWait"}}})
    stays(lambda: not tainted(host), "no node is tainted")
    boot(host, "n0")
    wait_tainted(host, "n1")
    boot(host, "n1")
    wait_tainted(host)


def test_without_the_optional_rights_the_signs_on_nodes_still_work(sandbox, host):
    sandbox.add_nodes([node("clean"), node("waiting", annotations=WAITS)])
    token = host.service_account_token("hostfit", rules=[objects.rule(["nodes", "pods"], ["list", "watch"])])
    hostfit = sandbox.serve(kubeconfig=host.write_kubeconfig({"token": token}))
    assert offered(hostfit, ["clean", "waiting"]) == ["clean"]
    wait_until(lambda: "daemonsets" in hostfit.logs(), "the missing right is reported", show=hostfit.logs)
    assert hostfit.is_ready()
    assert not tainted(host)
