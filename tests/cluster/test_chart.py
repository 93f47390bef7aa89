"""The chart, installed by the real Helm, and hostfit run with its arguments and its ServiceAccount."""

import trustme
import yaml
from cryptography import x509

from hostfit.sandbox import node, objects, pod, stays, wait_until
from hostfit.tenant_secret import read_tenant_secret
from tests.chart import ROOT, Replica, install, secret_files, write_files

EXAMPLES = ROOT / "manifests" / "examples"
REBOOT_SIGN = {"weave.works/kured-reboot-in-progress": "now"}


def may(host, verb, resource, namespace="", name="", group=""):
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "resource": resource, "subresource": subresource, "group": group}
    spec = {
        "user": "system:serviceaccount:hostfit:hostfit",
        "resourceAttributes": asked | {"namespace": namespace, "name": name},
    }
    return host.request("POST", host.path("subjectaccessreviews"), {"spec": spec})["status"]["allowed"]


def leader(host):
    return host.get("leases", "hostfit", "hostfit")["metadata"]["annotations"]["hostfit.io/address"]


def test_the_default_install_runs_two_restricted_pods_apart_and_fails_over(sandbox, host):
    strict = objects.namespace("hostfit")
    strict["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    host.create(strict)
    sandbox.add_nodes([node("small", cpu="1"), node("large", cpu="64")])
    assert "hostfit connect NAME -n NAMESPACE >" in install(host)
    host.start_controllers(["deployment", "replicaset"])
    host.start_scheduler()
    wait_until(
        lambda: sorted(host.placements("hostfit").values()) == ["large", "small"], show=host.placements
    )

    with Replica(host) as first:
        first.wait_ready()
        with Replica(host) as second:
            second.wait_ready()
            assert leader(host) == first.url
            assert first.stop() == 0
            wait_until(lambda: leader(host) == second.url, "the standby leads")
            assert not first.refusals() + second.refusals()

    assert may(host, "list", "secrets", "hostfit")
    for denied in [
        ("list", "secrets"),
        ("get", "secrets", "a"),
        ("create", "pods/eviction", "a"),
        ("create", "pods/binding", "a"),
        ("patch", "pods", "a"),
        ("patch", "nodes"),
        ("patch", "configmaps", "hostfit", "hostfit-config"),
        ("update", "leases", "hostfit", "another", "coordination.k8s.io"),
    ]:
        assert not may(host, *denied), denied


def test_an_upgrade_keeps_the_authority_and_renews_the_replicas_certificate(host):
    install(host)
    before = secret_files(host, "hostfit-tls", "hostfit")
    install(host, {"networkPolicy": {"enabled": True}})
    after = secret_files(host, "hostfit-tls", "hostfit")
    assert after["ca.crt"] == before["ca.crt"] == secret_files(host, "hostfit-ca", "hostfit")["tls.crt"]
    assert after["tls.crt"] != before["tls.crt"]
    assert host.find("networkpolicies", "hostfit", "hostfit")


def test_two_releases_live_side_by_side_and_one_may_bring_its_own_authority(host):
    own = trustme.CA()
    data = {"tls.crt": own.cert_pem.bytes().decode(), "tls.key": own.private_key_pem.bytes().decode()}
    host.create(objects.namespace("gpu-pool"))
    host.create(objects.manifest("v1", "Secret", "mine", "gpu-pool", stringData=data))
    install(host)
    install(host, {"tls": {"authoritySecret": "mine"}, "servedNodes": "pool in (gpu)"}, "gpu-pool")
    issued = x509.load_pem_x509_certificate(secret_files(host, "hostfit-tls", "gpu-pool")["tls.crt"])
    issued.verify_directly_issued_by(x509.load_pem_x509_certificate(own.cert_pem.bytes()))
    assert not host.find("secrets", "hostfit-ca", "gpu-pool")


def test_a_host_that_is_its_own_tenant_heals_after_losing_both_replicas(sandbox, host, tmp_path):
    values = yaml.safe_load((EXAMPLES / "host-tenant-values.yaml").read_text())
    names = values["hostTenant"]["nodeNames"]
    sandbox.add_nodes([node(name) for name in names])
    install(host, values)
    write_files(tmp_path, secret_files(host, "hostfit-host-scheduler", "hostfit"))
    host.start_controllers(["deployment", "replicaset"])

    with Replica(host) as replica:
        replica.kill()
        config = (EXAMPLES / "kube-scheduler.yaml").read_text()
        config = config.replace(f"https://{values['service']['clusterIP']}", replica.url)
        config = config.replace("/etc/kubernetes/scheduler.conf", str(host.kubeconfig))
        host.start_scheduler(config.replace("/etc/kubernetes/hostfit", str(tmp_path)))
        host.create(pod("web"))

        def replicas():
            return host.placements("hostfit")

        wait_until(lambda: sorted(replicas().values()) == names, show=replicas)
        lost = set(replicas())
        for name in lost:
            host.delete("pods", name, "hostfit", grace=0)
        wait_until(lambda: sorted(replicas().values()) == names and not lost & set(replicas()), show=replicas)
        wait_until(
            lambda: any("/tenants/host/filter" in each for each in host.events("web")), "a failed call"
        )
        assert not host.placements("default")

        replica.start()
        wait_until(lambda: host.placements("default"), "the host's pod is bound", timeout=90)
        assert not replica.refusals()


def test_the_taint_and_the_rebalancer_work_with_the_rights_that_come_with_them(sandbox, host):
    waiting = node("waiting")
    waiting["metadata"]["annotations"] = REBOOT_SIGN
    sandbox.add_nodes([waiting, node("clean")])
    plugin = "RemovePodsViolatingNodeTaints"
    policy = {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": [{"name": "default", "plugins": {"deschedule": {"enabled": [plugin]}}}],
    }
    values = {
        "settings": {"reboot": {"taint": {"mode": "always"}}, "rebalance": {"hiddenPreemption": True}},
        "rebalancePolicy": policy,
        "hostTenant": {"enabled": True, "schedulerName": "bootstrap"},
    }
    install(host, values)
    with Replica(host) as replica:
        replica.wait_ready()
        wait_until(lambda: host.get("nodes", "waiting")["spec"].get("taints"), "the node is tainted")
        wait_until(lambda: host.find("configmaps", "hostfit", "hostfit"), "the state is stored")
        stays(lambda: not replica.refusals(), "no right is missing", show=replica.refusals)
    assert may(host, "create", "pods/eviction", "a")


def test_the_example_registration_is_read_once_it_is_filled_in(host, tenant):
    text = (EXAMPLES / "tenant-secret.yaml").read_text().replace("TOKEN", tenant.token)
    text = text.replace("AUTHORITY_IN_BASE64", objects.base64(tenant.ca.cert_pem.bytes()))
    host.create(objects.namespace("hostfit"))
    found = read_tenant_secret(host.create(yaml.safe_load(text)))
    assert (found.name, found.settings.host_namespace) == ("dev.team-a", "team-a")
