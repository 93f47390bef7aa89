"""What the chart's values turn on, as the real Helm renders it."""

import json
import re
import tomllib
from types import SimpleNamespace

import msgspec
import pytest
import yaml

from hostfit.connect.rights import tenant_rights
from hostfit.observe.checkup import _host_rules
from hostfit.settings import Settings
from tests.chart import CHART, ROOT, HelmError, helm, render

HOST_TENANT = {
    "hostTenant": {"enabled": True, "nodeNames": ["n0", "n1"], "apiServer": "https://10.96.0.1:443"}
}
POLICY = {"rebalancePolicy": {"kind": "DeschedulerPolicy"}}
HIDDEN = {"settings": {"rebalance": {"hiddenPreemption": True}}}
OPTIONS = {
    name: {"enabled": True} for name in ("networkPolicy", "serviceMonitor", "alerts", "dashboard", "renewal")
}
OPTIONS["networkPolicy"]["schedulers"] = [{"ipBlock": {"cidr": "192.0.2.0/24"}}]
EVERYTHING = HOST_TENANT | POLICY | HIDDEN | OPTIONS | {"tls": {"certManager": True}}


def of_kind(items, kind):
    return {each["metadata"]["name"]: each for each in items if each["kind"] == kind}


def spelled_out(rules):
    return {
        (group, resource, verb)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def cluster_rights(values=None):
    return spelled_out(
        rule for role in of_kind(render(values), "ClusterRole").values() for rule in role["rules"]
    )


def pod_template(values):
    return of_kind(render(values), "Deployment")["hostfit"]["spec"]["template"]


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_the_chart_passes_lint_and_every_object_has_the_standard_labels(values):
    helm("lint", "--strict", CHART, values=values)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for item in render(values):
        labels = item["metadata"]["labels"]
        for name in ("name", "instance", "component", "part-of", "managed-by"):
            assert labels[f"app.kubernetes.io/{name}"]
        assert labels["app.kubernetes.io/version"] == version


def test_by_default_the_cluster_role_only_watches_and_reviews_tokens():
    rights = cluster_rights()
    assert {resource for _, resource, verb in rights if verb not in ("list", "watch")} == {"tokenreviews"}
    watched = {resource for _, resource, verb in rights if verb in ("list", "watch")}
    assert watched == {"nodes", "pods", "limitranges", "resourcequotas", "daemonsets"}
    assert "*" not in {group for group, _, _ in rights}


@pytest.mark.parametrize(
    ("mode", "verbs"), [("off", []), ("Off", []), (False, []), ("always", ["get", "patch"])]
)
def test_node_writes_come_only_with_the_taint(mode, verbs):
    added = cluster_rights({"settings": {"reboot": {"taint": {"mode": mode}}}}) - cluster_rights()
    assert added == {("", "nodes", verb) for verb in verbs}


def test_a_policy_gives_no_eviction_on_a_host_that_is_no_tenant():
    assert ("", "pods/eviction", "create") not in cluster_rights(POLICY | HIDDEN)


@pytest.mark.parametrize(
    ("values", "features"), [({}, ""), (POLICY, "rebalance"), (HIDDEN, "hiddenPreemption")]
)
def test_the_host_as_a_tenant_grants_exactly_what_connect_would(values, features):
    items = render(HOST_TENANT | values)
    notes = of_kind(items, "Service")["hostfit"]["metadata"]["annotations"]
    assert notes["hostfit.io/tenant-features"] == features
    granted = of_kind(items, "ClusterRole")["hostfit:hostfit:tenant"]["rules"]
    assert spelled_out(granted) == spelled_out(right.rule() for right in tenant_rights({features}))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replica": 3}, "replica"),
        ({"tls": {"certManager": "yes"}}, "certManager"),
        ({"settings": {"rebot": {}}}, "rebot"),
        ({"hostTenant": HOST_TENANT["hostTenant"] | {"nodeNames": []}}, "would wait on hostfit"),
        ({"hostTenant": {"enabled": True, "schedulerName": "default-scheduler"}}, "schedulerName"),
        ({"hostTenant": {"enabled": True, "nodeNames": ["n0"]}}, "set hostTenant.apiServer"),
        (HOST_TENANT | {"networkPolicy": {"enabled": True}}, "shut the host's scheduler out"),
        ({"tls": {"authoritySecret": "absent"}}, "cannot read the Secret absent"),
    ],
)
def test_bad_values_are_refused_by_name(values, cause):
    with pytest.raises(HelmError, match=cause):
        render(values)


def test_changed_settings_restart_the_pods_and_nothing_else_does():
    assert pod_template({}) == pod_template({}) != pod_template({"settings": {"staleAfter": 20}})


def test_a_policy_given_as_text_and_other_free_text_stay_as_they_are():
    text = "# mine\r\nkind: DeschedulerPolicy\r\nnote: '{{ .Release.Name }}'\r\n"
    assert (
        of_kind(render({"rebalancePolicy": text}), "ConfigMap")["hostfit-config"]["data"]["policy.yaml"]
        == text
    )
    (container,) = pod_template({"servedNodes": "a in (b, c),!d", "extraArgs": ["x: #y"]})["spec"][
        "containers"
    ]
    assert container["args"][-2:] == ["--node-selector=a in (b, c),!d", "x: #y"]


def test_an_ipv6_cluster_gets_addresses_in_brackets():
    (container,) = pod_template({"ipFamily": "IPv6"})["spec"]["containers"]
    assert {"--listen=[::]:8443", "--advertise=https://[$(POD_IP)]:8443"} <= set(container["args"])


@pytest.mark.parametrize("release", ["1", "a.b", "x" * 53])
def test_any_release_name_gives_names_that_a_service_may_have(release):
    items = render(HOST_TENANT, release=release, namespace="123")
    for name in of_kind(items, "Service") | of_kind(items, "Deployment"):
        assert re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", name)


def test_with_cert_manager_no_key_is_rendered_and_each_secret_has_its_certificate():
    items = render(EVERYTHING)
    made = {each["spec"]["secretName"]: each["spec"] for each in of_kind(items, "Certificate").values()}
    issuers = {name: each["spec"] for name, each in of_kind(items, "Issuer").items()}
    assert not of_kind(items, "Secret")
    assert made["hostfit-ca"]["isCA"]
    assert made["hostfit-ca"]["privateKey"]["rotationPolicy"] == "Never"
    assert made["hostfit-tls"]["commonName"] == "hostfit:replica"
    assert "hostfit.hostfit.svc" in made["hostfit-tls"]["dnsNames"]
    assert {"server auth", "client auth"} <= set(made["hostfit-tls"]["usages"])
    for secret in ("hostfit-tls", "hostfit-host-scheduler"):
        assert issuers[made[secret]["issuerRef"]["name"]] == {"ca": {"secretName": "hostfit-ca"}}


def test_the_alerts_and_the_dashboard_are_installed_as_they_are_written():
    items, files = render(OPTIONS), CHART / "files"
    assert of_kind(items, "PrometheusRule")["hostfit"]["spec"] == yaml.safe_load(
        (files / "alerts.yaml").read_text()
    )
    dashboard = of_kind(items, "ConfigMap")["hostfit-dashboard"]
    assert json.loads(dashboard["data"]["hostfit.json"]) == json.loads((files / "dashboard.json").read_text())
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"

    monitor, service = (
        of_kind(items, "ServiceMonitor")["hostfit"]["spec"],
        of_kind(items, "Service")["hostfit"],
    )
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]


def test_the_host_as_a_tenant_is_reached_without_cluster_dns_whose_pods_may_be_waiting_on_hostfit():
    files = of_kind(render(HOST_TENANT), "ConfigMap")["hostfit-config"]["data"]
    (cluster,) = yaml.safe_load(files["host-kubeconfig.yaml"])["clusters"]
    assert cluster["cluster"]["server"] == "https://10.96.0.1:443"


def test_an_operator_may_find_a_release_of_any_name_and_mint_only_the_rightless_token():
    items = render(release="prod")
    rules = of_kind(items, "Role")["prod-hostfit-operator"]["rules"]
    assert ("", "services", "list") in spelled_out(rules)
    (writing,) = [rule for rule in rules if set(rule["verbs"]) - {"get", "list"}]
    assert writing["resourceNames"] == ["prod-hostfit-operator"]
    bindings = [each for each in items if each["kind"].endswith("RoleBinding")]
    assert {subject["name"] for each in bindings for subject in each["subjects"]} == {"prod-hostfit"}


def test_in_its_own_namespace_hostfit_writes_no_secret_and_changes_only_its_own_objects():
    rules = of_kind(render(), "Role")["hostfit"]["rules"]
    assert {verb for _, resource, verb in spelled_out(rules) if resource == "secrets"} == {"list", "watch"}
    unnamed = spelled_out(rule for rule in rules if rule.get("resourceNames") != ["hostfit"])
    assert {verb for _, resource, verb in unnamed if resource != "secrets"} == {"create"}


def test_the_network_policy_lets_in_replicas_and_control_planes_but_not_tenants_pods():
    items = render({"networkPolicy": {"enabled": True}})
    extender, ops = of_kind(items, "NetworkPolicy")["hostfit"]["spec"]["ingress"]
    replicas, planes = extender["from"]
    assert extender["ports"] == [{"port": "https"}]
    assert replicas == {"podSelector": of_kind(items, "Deployment")["hostfit"]["spec"]["selector"]}
    assert planes["podSelector"]["matchExpressions"] == [
        {"key": "vcluster.loft.sh/managed-by", "operator": "DoesNotExist"}
    ]
    assert ops == {"ports": [{"port": "ops"}]}


def test_the_container_cannot_write_its_image_and_keeps_keys_off_the_disk():
    spec = pod_template({})["spec"]
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert [each["emptyDir"]["medium"] for each in spec["volumes"] if "emptyDir" in each] == ["Memory"]
    assert spec["enableServiceLinks"] is False


@pytest.mark.parametrize("name", ["no", "null"])
def test_a_name_that_yaml_would_read_as_something_else_stays_a_name(name):
    items = render({"fullnameOverride": name, "tls": {"certManager": True}})
    binding = of_kind(items, "RoleBinding")[name]
    assert binding["roleRef"]["name"] == binding["subjects"][0]["name"] == name
    assert of_kind(items, "Deployment")[name]["spec"]["template"]["spec"]["serviceAccountName"] == name
    assert of_kind(items, "Certificate")[f"{name}-tls"]["spec"]["issuerRef"]["name"] == name


def test_the_renewal_is_off_by_default_and_its_pods_are_not_taken_for_replicas():
    assert not of_kind(render(), "CronJob")
    items = render({"renewal": {"enabled": True}}, release="x" * 53)
    ((name, cron_job),), (service,) = of_kind(items, "CronJob").items(), of_kind(items, "Service").values()
    template = cron_job["spec"]["jobTemplate"]["spec"]["template"]
    assert len(name) <= 52
    assert not service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert template["spec"]["securityContext"]["runAsNonRoot"]


def test_uninstalling_keeps_the_authority_and_nothing_else():
    kept = [each for each in render() if "helm.sh/resource-policy" in each["metadata"].get("annotations", {})]
    assert [each["metadata"]["name"] for each in kept] == ["hostfit-ca"]


def test_a_rollout_and_a_drain_leave_a_replica_and_losing_the_host_restarts_none():
    items = render()
    deployment = of_kind(items, "Deployment")["hostfit"]["spec"]
    budget = of_kind(items, "PodDisruptionBudget")["hostfit"]["spec"]
    (container,) = deployment["template"]["spec"]["containers"]
    assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert budget["maxUnavailable"] < deployment["replicas"]
    assert budget["selector"] == deployment["selector"]
    paths = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
    assert paths == ["/healthz", "/healthz", "/readyz"]
    ports = of_kind(items, "Service")["hostfit"]["spec"]["ports"]
    assert [port["targetPort"] for port in ports] == [port["name"] for port in ports] == ["https", "ops"]


def test_the_image_and_the_placement_reach_the_replicas_and_the_renewal():
    digest = "sha256:" + "0" * 64
    given = {"imagePullSecrets": [{"name": "s"}], "nodeSelector": {"a": "b"}, "tolerations": [{"key": "c"}]}
    host = HOST_TENANT["hostTenant"] | {"nodeNames": [], "schedulerName": "bootstrap"}
    items = render(given | {"image": {"digest": digest}, "hostTenant": host, "renewal": {"enabled": True}})
    replica = of_kind(items, "Deployment")["hostfit"]["spec"]["template"]["spec"]
    job = of_kind(items, "CronJob")["hostfit-renewal"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    for spec in (replica, job):
        assert {field: spec[field] for field in given} == given
        assert spec["containers"][0]["image"] == f"hostfit@{digest}"
    assert (replica["schedulerName"], replica["priorityClassName"]) == (
        "bootstrap",
        "system-cluster-critical",
    )
    rights = spelled_out(of_kind(items, "Role")["hostfit-renewal"]["rules"])
    assert {verb for _, _, verb in rights} == {"get", "list", "patch"}


@pytest.mark.parametrize("mode", ["off", "always"])
def test_doctor_asks_for_the_rights_that_the_chart_grants(mode):
    settings = {"reboot": {"taint": {"mode": mode}}}
    options = SimpleNamespace(name="hostfit", tenant_secrets=True)
    parts = SimpleNamespace(options=options, settings=msgspec.convert(settings, Settings), election=True)
    everywhere, own = map(spelled_out, _host_rules(parts))
    # Without this one, doctor would not have been let in.
    everywhere.add(("authentication.k8s.io", "tokenreviews", "create"))
    assert everywhere == cluster_rights({"settings": settings})
    assert own == spelled_out(of_kind(render(), "Role")["hostfit"]["rules"])
