"""`connect` and `disconnect`, against the installed chart, real API servers and a real scheduler."""

import re
import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import trustme
import urllib3
import yaml
from click.testing import CliRunner
from cryptography import x509

from hostfit.cli import cli
from hostfit.commands.connect import connect, disconnect
from hostfit.connect.lifetimes import CERTIFICATE_EXPIRES
from hostfit.connect.rights import tenant_rights
from hostfit.sandbox import ApiError, Client, node, objects, pod, wait_until
from hostfit.sandbox.runner import COMMAND
from hostfit.scheduler_config import VCLUSTER_KUBECONFIG
from tests.chart import Replica, install, secret_files, write_files
from tests.port_forwarding import PortForwardingKubelet

LONG_SETTINGS = {"settings": {"staleAfter": 120}}


class InFourWeeks(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(28)


def publish_vcluster(host, tenant, name="dev", user=None):
    """The Secret that a vcluster leaves in its namespace."""
    config = tenant.write_kubeconfig(user or admin_certificate(tenant), server="https://localhost:8443")
    data = {"config": config.read_text()}
    host.ensure(objects.namespace(tenant.name))
    host.create(objects.manifest("v1", "Secret", f"vc-{name}", tenant.name, stringData=data))


def admin_certificate(tenant):
    tenant.grant("vcluster-admin", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])
    return tenant.client_certificate("vcluster-admin")


def run(command, host, tenant, *flags, name="dev", direct=True, fails=False):
    args = [name, "-n", tenant.name, "--kubeconfig", str(host.kubeconfig), *flags]
    result = CliRunner().invoke(command, args + ["--server", tenant.url] * direct, catch_exceptions=False)
    assert result.exit_code == int(fails), result.output
    return result


def control_plane(host, tenant, values):
    """The StatefulSet that vcluster's chart makes of the values. The API server judges its volumes."""
    given, labels = values["controlPlane"]["statefulSet"], {"app": "vcluster", "release": "dev"}
    syncer = {"name": "syncer", "image": "vcluster", "volumeMounts": given["persistence"]["addVolumeMounts"]}
    template = {
        "metadata": {"labels": labels, "annotations": given["pods"]["annotations"]},
        "spec": {"containers": [syncer], "volumes": given["persistence"]["addVolumes"]},
    }
    spec = {"selector": {"matchLabels": labels}, "serviceName": "dev-headless", "template": template}
    return host.create(objects.manifest("apps/v1", "StatefulSet", "dev", tenant.name, spec=spec))


def mount(host, tenant, values, root):
    """Fill the volume under `root` as a kubelet would, and return the config that the scheduler is given."""
    given = values["controlPlane"]["statefulSet"]
    (volume,), (where,) = given["persistence"]["addVolumes"], given["persistence"]["addVolumeMounts"]
    fields = {f"metadata.annotations['{key}']": text for key, text in given["pods"]["annotations"].items()}
    for source in volume["projected"]["sources"]:
        if "secret" in source:
            files = secret_files(host, source["secret"]["name"], tenant.name)
        else:
            items = source["downwardAPI"]["items"]
            files = {item["path"]: fields[item["fieldRef"]["fieldPath"]].encode() for item in items}
        write_files(root / where["mountPath"].lstrip("/"), files)
    (flag,) = values["controlPlane"]["distro"]["k8s"]["scheduler"]["extraArgs"]
    config = (root / flag.removeprefix("--config=/")).read_text()
    config = config.replace(where["mountPath"], f"{root}{where['mountPath']}")
    return config.replace(VCLUSTER_KUBECONFIG, str(tenant.kubeconfig))


def call_as(root, url, path):
    """The reply's status and error, or None if hostfit hangs up."""
    tls = ssl.create_default_context(cafile=root / "etc/hostfit/ca.crt")
    tls.load_cert_chain(root / "etc/hostfit/tls.crt", root / "etc/hostfit/tls.key")
    body = {"Pod": pod("probe"), "NodeNames": []}
    with urllib3.PoolManager(ssl_context=tls, server_hostname="hostfit.hostfit.svc", retries=False) as pool:
        try:
            reply = pool.request("POST", f"{url}{path}/filter", json=body)
        except urllib3.exceptions.HTTPError:
            return None
    return reply.status, reply.json().get("Error") or ""


def versions(*clusters):
    kinds = ("secrets", "serviceaccounts", "clusterroles", "clusterrolebindings", "roles", "rolebindings")
    return {
        (cluster.name, kind, each["metadata"]["name"]): each["metadata"]["resourceVersion"]
        for cluster in clusters
        for kind in kinds
        for each in cluster.list(kind, labelSelector="app.kubernetes.io/managed-by=hostfit-connect")
    }


def registered_token(host):
    kubeconfig = yaml.safe_load(secret_files(host, "tenant-dev.a", "hostfit")["kubeconfig"])
    return kubeconfig["users"][0]["user"]["token"]


def credentials(host):
    return registered_token(host), secret_files(host, "hostfit-dev", "a")["tls.crt"]


@pytest.fixture
def installed(host, tenant):
    install(host, LONG_SETTINGS)
    publish_vcluster(host, tenant)


def test_connects_output_alone_takes_a_real_scheduler_to_a_bound_pod(
    sandbox, host, tenant, neighbour, installed, tmp_path
):
    publish_vcluster(host, neighbour)  # of the same name
    sandbox.add_nodes([node("full", cpu="2"), node("free", cpu="2")])
    sandbox.run_on_host([pod("hog", cpu="2", node="full")])
    with Replica(host) as replica:
        replica.wait_ready()
        flags = ["--kubeconfig", host.kubeconfig, "--server", tenant.url, "--url", replica.url]
        printed = subprocess.run([*COMMAND, "connect", "dev", "-n", "a", *flags], capture_output=True)
        assert printed.returncode == 0, printed.stderr
        values = yaml.safe_load(printed.stdout)
        tenant.start_scheduler(mount(host, tenant, values, tmp_path / "a"))

        tenant.create_all([pod("first", cpu="2")])
        wait_until(lambda: tenant.placements() == {"first": "free"}, show=lambda: tenant.events("first"))

        # Waking takes the right to patch pods.
        tenant.create(pod("second", cpu="2"))
        wait_until(lambda: not tenant.undecided(), "the second pod is parked")
        assert "second" not in tenant.placements()
        host.delete("pods", "hog", grace=0)
        wait_until(lambda: tenant.placements().get("second") == "full", show=tenant.placements)
        sandbox.settle()
        assert not sandbox.kubelet.refused

        theirs = yaml.safe_load(run(connect, host, neighbour, "--url", replica.url).stdout)
        mount(host, neighbour, theirs, tmp_path / "b")

        def answer(holder, path="/tenants/dev.b"):
            return call_as(tmp_path / holder, replica.url, path)

        wait_until(lambda: answer("b") == (200, ""), "the neighbour is a tenant of its own")
        assert answer("b", "/tenants/dev.a")[0] == 403
        run(disconnect, host, neighbour)
        wait_until(lambda: answer("b") is None, "the neighbour is shut out")
        assert answer("b", "") is None

        run(connect, host, neighbour, "--url", replica.url)
        mount(host, neighbour, theirs, tmp_path / "successor")
        wait_until(lambda: answer("successor") == (200, ""), "a later tenant of that name is served")
        assert answer("b") is None
        assert not [line for line in replica.refusals() if "dev.b" not in line]


def test_a_renewed_certificate_reaches_a_running_scheduler(sandbox, host, tenant, installed, tmp_path):
    sandbox.add_nodes([node("n0")])
    with Replica(host) as replica:
        values = yaml.safe_load(run(connect, host, tenant, "--url", replica.url).stdout)
        config, before = mount(host, tenant, values, tmp_path), credentials(host)
        # In place of an expired certificate, one that hostfit refuses just as surely.
        stranger = tenant.ca.issue_cert("client.invalid", common_name="dev.a")
        files = {"tls.crt": stranger.cert_chain_pems[0].bytes(), "tls.key": stranger.private_key_pem.bytes()}
        write_files(tmp_path / "etc/hostfit", files)
        replica.wait_ready()
        tenant.start_scheduler(config)
        tenant.create(pod("web"))
        wait_until(lambda: any("/tenants/dev.a/filter" in each for each in tenant.events("web")), "a refusal")
        assert not tenant.placements()

        assert yaml.safe_load(run(connect, host, tenant, "--url", replica.url, "--renew").stdout) == values
        assert not set(before) & set(credentials(host))
        mount(host, tenant, values, tmp_path)
        wait_until(tenant.placements, "the pod is bound", show=lambda: tenant.events("web"))
        kinds = re.findall(r'expiry_timestamp_seconds{certificate="(\w+)"}', replica.get("/metrics"))
        assert set(kinds) == {"serving", "authority", "client", "token", "presented"}


def test_a_dry_run_changes_nothing_a_second_run_neither_and_disconnect_leaves_nothing(
    host, tenant, installed
):
    rehearsal = run(connect, host, tenant, "--dry-run")
    assert rehearsal.stderr.count("would be created") == 5
    assert not versions(host, tenant)

    first = run(connect, host, tenant)
    made, token = versions(host, tenant), registered_token(host)
    assert first.stdout == rehearsal.stdout
    assert len(made) == 5
    assert "urlPrefix: https://hostfit.hostfit.svc:443/tenants/dev.a" in first.stdout
    assert token not in first.output
    assert "PRIVATE KEY" not in first.output

    assert run(connect, host, tenant).stderr.count("unchanged") == 5
    assert run(connect, host, tenant, "--renew", "--dry-run").stderr.count("would be updated") == 2
    assert run(disconnect, host, tenant, "--dry-run").stderr.count("would be deleted") == 5
    assert versions(host, tenant) == made

    run(disconnect, host, tenant)
    assert not versions(host, tenant)
    assert run(disconnect, host, tenant).stderr.count("not there") == 5


def test_the_token_has_the_rights_of_the_releases_features_and_no_more(host, tenant, installed):
    run(connect, host, tenant)
    as_hostfit = Client(tenant.url, tenant.ca_file, registered_token(host))
    tenant.create(pod("web"))
    eviction = objects.manifest("policy/v1", "Eviction", "web", "default")
    attempts = [
        lambda: as_hostfit.list("secrets"),
        lambda: as_hostfit.create(pod("another")),
        lambda: as_hostfit.delete("pods", "web"),
        lambda: as_hostfit.request("POST", tenant.path("pods", "default", "web", "eviction"), eviction),
    ]
    for attempt in attempts:
        with pytest.raises(ApiError, match="403"):
            attempt()

    install(host, {"rebalancePolicy": {"kind": "DeschedulerPolicy"}})
    run(connect, host, tenant)
    assert tenant.get("clusterroles", "hostfit")["rules"] == [r.rule() for r in tenant_rights({"rebalance"})]
    install(host)
    run(connect, host, tenant)
    assert tenant.get("clusterroles", "hostfit")["rules"] == [right.rule() for right in tenant_rights()]


def test_credentials_are_renewed_when_asked_when_old_and_when_void(host, tenant, installed, monkeypatch):
    run(connect, host, tenant, "--days", "30")
    first = credentials(host)
    expires = x509.load_pem_x509_certificate(first[1]).not_valid_after_utc
    assert abs(expires - datetime.now(UTC) - timedelta(30)) < timedelta(hours=1)
    for noted in host.get("secrets", "tenant-dev.a", "hostfit")["metadata"]["annotations"].values():
        assert abs(datetime.fromisoformat(noted) - expires) < timedelta(hours=1)

    run(connect, host, tenant, "--days", "31", "--renew")
    second = credentials(host)
    assert not set(first) & set(second)

    tenant.delete("serviceaccounts", "hostfit", "kube-system")
    run(connect, host, tenant, "--days", "32")
    third = credentials(host)
    assert (third[0] != second[0], third[1] == second[1]) == (True, True)

    monkeypatch.setattr("hostfit.connect.lifetimes.datetime", InFourWeeks)
    run(connect, host, tenant)
    assert not set(third) & set(credentials(host))


def test_earlier_certificates_are_voided_for_another_vcluster_or_on_request_and_not_by_renewal(
    host, tenant, installed
):
    def client_id(*flags):
        run(connect, host, tenant, *flags)
        return secret_files(host, "tenant-dev.a", "hostfit")["client-id"]

    first = client_id()
    assert client_id("--renew") == first
    host.delete("secrets", "hostfit-dev", "a")
    assert (second := client_id()) != first

    config = yaml.safe_load(secret_files(host, "vc-dev", "a")["config"])
    authorities = tenant.ca.cert_pem.bytes() + trustme.CA().cert_pem.bytes()
    config["clusters"][0]["cluster"]["certificate-authority-data"] = objects.base64(authorities)
    host.patch("secrets", "vc-dev", {"stringData": {"config": yaml.safe_dump(config)}}, "a")
    assert client_id() not in (first, second)


def test_the_charts_cron_job_renews_what_is_due_with_its_own_narrow_rights(
    host, tenant, neighbour, installed, monkeypatch
):
    publish_vcluster(host, neighbour, "before")
    run(connect, host, neighbour, name="before")
    install(host, {"renewal": {"enabled": True}})
    run(connect, host, tenant, "--days", "30")
    (cron_job,) = host.list("cronjobs", "hostfit")
    spec = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    token = host.service_account_token(spec["serviceAccountName"], "hostfit")
    env = {"KUBECONFIG": str(host.write_kubeconfig({"token": token}))}

    def renew():
        return CliRunner().invoke(cli, spec["containers"][0]["args"], env=env, catch_exceptions=False)

    first, made = credentials(host), versions(host)
    client_id = secret_files(host, "tenant-dev.a", "hostfit")["client-id"]
    wait_until(lambda: "1 of 2 tenant(s) could not be renewed" in renew().stderr, show=lambda: renew().stderr)
    assert "tenant-before.b: it was connected while renewal was off" in renew().stderr
    assert versions(host) == made
    run(disconnect, host, neighbour, name="before")

    with monkeypatch.context() as later:
        later.setattr("hostfit.connect.lifetimes.datetime", InFourWeeks)
        # Tokens that are made in one second for the same time can be equal.
        wait_until(
            lambda: renew().exit_code == 0 and not set(first) & set(credentials(host)),
            show=lambda: renew().stderr,
        )
    certificate = x509.load_pem_x509_certificate(credentials(host)[1])
    assert client_id.decode() in certificate.subject.rfc4514_string()
    assert abs(certificate.not_valid_after_utc - datetime.now(UTC) - timedelta(30)) < timedelta(hours=1)
    noted = host.get("secrets", "tenant-dev.a", "hostfit")["metadata"]["annotations"][CERTIFICATE_EXPIRES]
    assert datetime.fromisoformat(noted) == certificate.not_valid_after_utc
    as_hostfit = Client(tenant.url, tenant.ca_file, registered_token(host))
    assert as_hostfit.list("pods") == []

    with pytest.raises(ApiError, match="403"):
        Client(host.url, host.ca_file, token).get("secrets", "vc-dev", "a")
    with pytest.raises(ApiError, match="403"):
        as_hostfit.request(
            "POST", tenant.path("serviceaccounts", "kube-system", "default", "token"), {"spec": {}}
        )

    assert run(disconnect, host, tenant, "--dry-run").stderr.count("would be deleted") == 9
    install(host)
    run(connect, host, tenant)
    assert len(versions(host, tenant)) == 5
    assert run(disconnect, host, tenant).stderr.count("\n") == 5


def test_the_tenants_settings_and_the_vclusters_own_lists_are_kept(host, tenant, installed, tmp_path):
    scheduler = {"enabled": False, "extraArgs": ["--v=2"]}
    sync = {"toHost": {"namespaces": {"enabled": True, "mappings": {"byName": {"t-*": "${name}-*"}}}}}
    own = {"controlPlane": {"distro": {"k8s": {"scheduler": scheduler}}}, "sync": sync}
    config = {"config.yaml": yaml.safe_dump(own)}
    host.create(objects.manifest("v1", "Secret", "vc-config-dev", "a", stringData=config))
    settings = tmp_path / "settings.yaml"
    settings.write_text("extraRequests: {cpu: lots}")
    assert "lots" in run(connect, host, tenant, "--settings", settings, fails=True).stderr
    assert not versions(host, tenant)

    settings.write_text("extraRequests: {cpu: 100m}")
    run(connect, host, tenant, "--settings", settings)
    values = yaml.safe_load(run(connect, host, tenant).stdout)
    kept = yaml.safe_load(secret_files(host, "tenant-dev.a", "hostfit")["settings"])
    assert kept.pop("namespaceMappings") == {"t-*": "dev-*"}
    assert kept == {"hostNamespace": "a", "extraRequests": {"cpu": "100m"}}
    assert values["controlPlane"]["distro"]["k8s"]["scheduler"]["extraArgs"][0] == "--v=2"


def test_disconnect_waits_until_the_vcluster_has_let_go_of_hostfit(host, tenant, installed):
    first = run(connect, host, tenant)
    assert "once you add the printed values" in first.stderr
    control_plane(host, tenant, yaml.safe_load(first.stdout))
    assert "has these values already" in run(connect, host, tenant).stderr

    assert "still uses hostfit" in run(disconnect, host, tenant, fails=True).stderr
    elsewhere = run(disconnect, host, tenant, "--hostfit-namespace", "other", "--force", fails=True)
    assert "--hostfit-namespace hostfit" in elsewhere.stderr
    assert len(versions(host, tenant)) == 5

    # The vcluster can write this Secret, and must not be able to keep itself registered that way.
    host.patch("secrets", "hostfit-dev", {"metadata": {"annotations": {"hostfit.io/namespace": "x"}}}, "a")
    host.delete("secrets", "vc-dev", "a")
    assert "no vcluster dev" in run(disconnect, host, tenant, "--force").stderr
    assert not versions(host)


def test_without_an_address_the_vcluster_is_reached_through_a_forwarded_port(sandbox, host, tenant):
    sandbox.kubelet.stop()
    install(host)
    publish_vcluster(host, tenant)
    serving = tenant.directory / "vcluster.pem"
    tenant.ca.issue_cert("dev.a").private_key_and_cert_chain_pem.write_to_path(serving)
    tenant.restart_api_server(f"--tls-sni-cert-key={serving},{serving}")
    assert "no ready pod" in run(connect, host, tenant, direct=False, fails=True).stderr

    with PortForwardingKubelet(host, {("a", "dev-0", 8443): tenant.port}) as kubelet:
        labels = {"app": "vcluster", "release": "dev"}
        kubelet.run_pod("a", "a-tenants-pod", labels | {"vcluster.loft.sh/managed-by": "dev"})
        kubelet.run_pod("a", "dev-0", labels)
        run(connect, host, tenant, direct=False)
        assert len(versions(host, tenant)) == 5
        assert b"server: https://dev.a:443" in secret_files(host, "tenant-dev.a", "hostfit")["kubeconfig"]

        kubelet.ports.clear()
        assert "connection refused" in run(connect, host, tenant, direct=False, fails=True).stderr


def test_what_stands_in_the_way_is_named_and_nothing_is_changed(host, tenant, tmp_path):
    def refusal(*flags):
        return run(connect, host, tenant, *flags, fails=True).stderr

    assert "not installed in the namespace hostfit" in refusal()
    install(host)
    assert "no Secret vc-dev" in refusal()
    assert "could read every tenant's credentials" in refusal("--hostfit-namespace", "a")

    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [f"{tmp_path}/ran"],
    }
    publish_vcluster(host, tenant, user={"exec": plugin})
    assert "Secret a/vc-dev: its kubeconfig names an exec plugin" in refusal()
    assert not (tmp_path / "ran").exists()

    host.delete("secrets", "vc-dev", "a")
    publish_vcluster(host, tenant)
    tenant.create(objects.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "hostfit"))
    assert "ClusterRole hostfit in the vcluster was not made by hostfit connect" in refusal()
    assert "left alone" in run(disconnect, host, tenant).stderr
    assert tenant.find("clusterroles", "hostfit")

    powerless = host.write_kubeconfig({"token": host.unprivileged_token})
    assert "forbidden" in refusal("--kubeconfig", powerless)
    assert not versions(host, tenant)
