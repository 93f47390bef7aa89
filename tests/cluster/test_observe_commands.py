"""`status`, `explain` and `doctor` against a running hostfit, with real API servers and schedulers."""

from hostfit.connect.rights import tenant_rights
from hostfit.observe import reach
from hostfit.sandbox import node, objects, pod, taint, wait_until
from tests.observing import report, run, tenant_secret

STEADY = {"staleAfter": 60}


def findings(*args):
    return {
        (each["outcome"], each["topic"], each["subject"]): each["message"]
        for each in report("doctor", *args)["checks"]
    }


def test_status_and_explain_show_the_leaders_holds_and_why_pods_wait(sandbox, host, tenant, neighbour):
    sandbox.add_nodes(
        [
            node("big", cpu="4", labels={"pool": "main"}),
            node("kept", taints=[taint("team", value="db")], labels={"pool": "main"}),
            node("elsewhere", cpu="1"),
        ]
    )
    sandbox.run_on_host([pod("pulling", cpu="1", node="big", pulling=True)])
    tenants = {"a": {"hostNamespace": "a"}, "b": {"hostNamespace": "b"}}
    hostfit = sandbox.serve(tenants=[tenant, neighbour], settings=STEADY | {"tenants": tenants})
    hostfit.start_scheduler(tenant)
    # Only a kubeconfig: the Lease leads to the server.
    here = ("--kubeconfig", host.kubeconfig)

    neighbour.vcluster.pause()
    assert hostfit.bind(neighbour.create(pod("web", cpu="2")), "big", "b") == ""
    tenant.create(pod("web", cpu="2", nodeSelector={"pool": "main"}))
    tenant.create(pod("lost", cpu="1", nodeSelector={"pool": "none"}))
    tenant.create(pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    wait_until(lambda: tenant.undecided() == ["gated"], "the scheduler has tried both", show=tenant.undecided)

    status = report("status", *here)
    big = next(each for each in status["nodes"] if each["name"] == "big")
    assert (big["used"], big["held"]) == ({"cpu": 1000, "pods": 1}, {"cpu": 2000, "pods": 1})
    assert [(each["tenant"], each["pod"], each["kind"]) for each in big["holds"]] == [
        ("b", "default/web", "bound")
    ]
    health = [
        (t["name"], t["trouble"], t["holds"], t["parked"], t["uncheckedBinds"]) for t in status["tenants"]
    ]
    assert health == [("a", "", 0, 1, 0), ("b", "", 1, 0, 0)]
    assert "██▒▒▒▒▒▒·· 1+2/4" in run("status", *here).stdout

    assert "--tenant a -n default, or --tenant b -n default" in run("explain", "web", *here).stderr
    text = run("explain", "pod/web", "--tenant", "a", *here).stdout
    assert "It fits none of 3 nodes." in text
    assert "Insufficient cpu on host: asks 2, free 1 (4 allocatable, 1 used, 2 held)" in text
    assert "untolerated taint on host: team=db:NoSchedule" in text
    assert "elsewhere  ruled out by the pod's own scheduler" in text

    lost = report("explain", "default/lost", *here)
    assert lost["verdict"] == "scheduler"
    assert "rejects every node before hostfit is asked" in lost["summary"]
    assert "node affinity/selector" in lost["schedulerMessage"]
    assert "scheduling gates" in report("explain", "gated", *here)["summary"]
    assert "has been held for" in report("explain", "web", "--tenant", "b", *here)["summary"]
    assert report("explain", "pulling", *here)["summary"] == "It is bound to big, and counted there."
    assert "no pod web in the namespace shop" in run("explain", "web", "-n", "shop", *here).stderr
    assert "no tenant 'c'" in run("explain", "web", "--tenant", "c", *here).stderr
    assert "is not the name of a pod" in run("explain", "a,spec.nodeName=big", *here).stderr

    host.create(objects.resource_quota("a", {"requests.cpu": "500m"}))
    wait_until(lambda: "refused" in run("explain", "web", "--tenant", "a", "-o", "json", *here).stdout)
    found = report("explain", "web", "--tenant", "a", *here)
    assert "Exceeded ResourceQuota for requests.cpu" in found["summary"]
    assert [(each["resource"], each["asks"], each["hard"]) for each in found["quotas"]] == [
        ("requests.cpu", 2000, 500)
    ]


def test_doctor_finds_missing_rights_a_scheduler_that_never_calls_and_the_limits(
    sandbox, host, tenant, neighbour
):
    sandbox.add_nodes([node("n0")])
    rules = [right.rule() for right in tenant_rights() if right.resource != "pods/binding"]
    weak = neighbour.write_kubeconfig({"token": neighbour.service_account_token("hostfit", rules=rules)})
    way_to_a = tenant.proxy()
    host.create(tenant_secret("a", way_to_a.kubeconfig.read_text(), certificate_days=300))
    host.create(tenant_secret("b", weak.read_text(), certificate_days=20))
    host.create(tenant_secret("c", "not a kubeconfig", certificate_days=-1))
    host.create(pod("batch", schedulerName="volcano"))
    host.create(objects.manifest("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system"))
    hostfit = sandbox.serve("--tenant-secrets", settings=STEADY)
    here = ("--kubeconfig", host.kubeconfig)
    wait_until(lambda: [each["trouble"] for each in report("status", *here)["tenants"]] == ["", ""])
    assert ("unknown", "scheduler", "tenant a") in findings(*here)

    checked = tenant.create(pod("checked"))
    hostfit.filter(checked, ["n0"], "a")
    assert hostfit.bind(checked, "n0", "a") == ""
    tenant.create(pod("preset", node="n0"))
    neighbour.create(pod("round"))
    neighbour.bind("round", "n0")
    sandbox.settle()
    wait_until(lambda: [each["uncheckedBinds"] for each in report("status", *here)["tenants"]] == [0, 1])

    found = findings(*here)
    assert {key[1:] for key in found if key[0] == "failed"} == {
        ("rights", "tenant b"),
        ("scheduler", "tenant b"),
        ("reachability", "tenant c"),
        ("certificates", "tenant c"),
    }
    assert 'hostfit_tenants{state="refused"} 1.0' in hostfit.get("/metrics")[1]
    assert found["failed", "rights", "tenant b"] == "hostfit may not create pods/binding"
    assert "hostfit connect" in found["warning", "certificates", "tenant b"]
    assert {("ok", topic, "tenant a") for topic in ("rights", "scheduler", "certificates")} <= found.keys()
    result = run("doctor", *here)
    assert result.exit_code == 1
    for limit in ("does not consult hostfit", "volcano", "Cluster Autoscaler"):
        assert limit in result.stdout
    assert "DRA" not in result.stdout

    way_to_a.close()
    wait_until(lambda: ("failed", "reachability", "tenant a") in findings(*here), timeout=20)
    hostfit.kill()
    assert "has stopped" in findings(*here)["failed", "reachability", "hostfit"]


def test_a_local_serve_without_tenants_is_found_and_a_standby_says_what_it_is(
    sandbox, host, tenant, monkeypatch
):
    sandbox.add_nodes([node("n0", cpu="1")])
    sandbox.run_on_host([pod("hog", cpu="1", node="n0")])
    advisor = sandbox.serve()
    monkeypatch.setattr(reach, "LOCAL_URL", advisor.url)
    here = ("--kubeconfig", host.kubeconfig)
    assert "advice only" in run("status", *here).stdout
    result = run("doctor", *here)
    assert result.exit_code == 0
    assert "it holds no room and wakes no pod" in result.stdout
    assert "no Lease or Service hostfit is in the namespace shop" in run("status", "-n", "shop", *here).stderr
    host.create(pod("late", cpu="1"))
    assert "default-scheduler, has not looked at it" in report("explain", "late", *here)["summary"]

    sandbox.serve(tenants=[tenant], settings=STEADY)
    standby = sandbox.serve(tenants=[tenant], settings=STEADY)
    assert report("status", *here)["isLeader"]
    assert "A standby answered" in run("status", "--url", standby.url).stdout
