"""The chart's alert rules and dashboard, in a real Prometheus that scrapes a real hostfit."""

import contextlib
import json
import re
import time
from pathlib import Path

import pytest
import urllib3
import yaml
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from hostfit.sandbox import Process, free_port, node, pod, replica_set, taint, tools, wait_until
from hostfit.sandbox.kured import Kured
from tests.observing import tenant_secret
from tests.rebalancing import Rig

FILES = Path(__file__).parents[2] / "manifests/chart/files"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
EXPIRY = "hostfit_certificate_expiry_timestamp_seconds"


class Ailing:
    """A stand-in for a hostfit with every fault at once, since some take minutes to bring about."""

    def __init__(self):
        self.days_left = {
            "client": 2,
            "token": 29,
            "login": 31,
            "serving": 29,
            "authority": 13,
            "presented": 29,
        }

    def collect(self):
        ticks = time.monotonic() * 1000
        expiries = "\n".join(
            f'{EXPIRY}{{certificate="{kind}"}} {time.time() + days * 86400}'
            for kind, days in list(self.days_left.items())
        )
        return text_string_to_metric_families(
            f"""hostfit_ready 0
hostfit_leader 0
hostfit_terms_total {ticks}
hostfit_tenants{{state="unreachable"}} 1
hostfit_tenants{{state="refused"}} 1
hostfit_oldest_hold_seconds 301
hostfit_binds_total{{outcome="bound"}} 0
hostfit_binds_total{{outcome="refused"}} {ticks}
hostfit_request_seconds_bucket{{verb="filter",le="1"}} {ticks}
hostfit_request_seconds_bucket{{verb="filter",le="+Inf"}} {ticks}
hostfit_unchecked_binds_total {ticks}
hostfit_kured_pods_failing 1
{expiries}
"""
        )


@pytest.fixture
def ailing():
    registry, ailing = CollectorRegistry(), Ailing()
    registry.register(ailing)
    server, _ = start_http_server(free_port(), "127.0.0.1", registry)
    ailing.port = server.server_port
    yield ailing
    server.shutdown()
    server.server_close()


@contextlib.contextmanager
def prometheus(directory, ports_by_namespace):
    targets = [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": namespace}}
        for namespace, port in ports_by_namespace.items()
    ]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": [str(FILES / "alerts.yaml")],
        "scrape_configs": [{"job_name": "hostfit", "static_configs": targets}],
    }
    (directory / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={directory}/prometheus.yaml", f"--storage.tsdb.path={directory}/data"]
    command = [tools.program("prometheus", "prometheus"), *flags, f"--web.listen-address={address}"]
    process = Process(command, directory / "prometheus.log")

    def query(expression):
        reply = urllib3.request(
            "GET", f"http://{address}/api/v1/query", fields={"query": expression}, timeout=30
        )
        assert reply.status == 200, (expression, reply.data)
        return reply.json()["data"]["result"]

    try:
        process.wait_for(lambda: "Server is ready" in process.logs(), "Prometheus is ready")
        yield query
    finally:
        process.kill()


def move_one_pod_of_two_and_taint_a_node(rig, kured):
    rig.run(replica_set("web", 2, cpu="2"), old=2)
    rig.sandbox.add_nodes([node("new", cpu="2")])
    rig.set_node("old", taints=[taint("retired")])
    kured.require_reboot("secret-node")
    for name in ("moves", "moves_declined", "reboot_taint_writes"):
        wait_until(lambda name=name: rig.count(f"hostfit_{name}_total"), f"{name} are counted", timeout=60)


def test_every_panel_has_data_and_alerts_fire_only_for_a_hostfit_that_ails(
    sandbox, host, tenant, neighbour, ailing, tmp_path, monkeypatch
):
    sandbox.add_nodes([node("secret-node", cpu="4")])
    tenant.vcluster.pause()
    host.create(tenant_secret("secret-tenant", tenant.kubeconfig.read_text(), certificate_days=300))
    monkeypatch.setenv("HOSTFIT_TENANT_SECRETS", "true")
    reboot = {"taint": {"mode": "always"}, "kured": {"scrapeInterval": 0.2, "scrapeTimeout": 60}}
    rig = Rig(sandbox, neighbour, settings={"staleAfter": 60, "reboot": reboot})
    hostfit = rig.hostfit
    wait_until(lambda: 'hostfit_tenants{state="connected"} 2' in hostfit.get("/metrics")[1])
    assert hostfit.bind(tenant.create(pod("secret-pod", cpu="3")), "secret-node", "secret-tenant") == ""
    hostfit.filter(tenant.create(pod("waits", cpu="3")), ["secret-node"], "secret-tenant")
    assert hostfit.post("filter", {})["Error"]

    exported = hostfit.get("/metrics")[1]
    assert "secret" not in exported
    for line in (
        'hostfit_holds{kind="bound"} 1.0',
        'hostfit_nodes{reboot="clean"} 1.0',
        'hostfit_free{resource="cpu"} 1.0',
        "hostfit_parked_pods 1.0",
        "hostfit_leader 1.0",
    ):
        assert line in exported.splitlines()
    for rule in RULES:
        for name in re.findall(r"hostfit_\w+", rule["expr"]):
            assert re.search(rf"^{name}\b", exported, re.MULTILINE), rule

    sandbox.add_nodes([node("old", cpu="4")])
    with (
        Kured(host, ["secret-node"]) as kured,
        prometheus(tmp_path, {"well": hostfit.port, "ailing": ailing.port}) as query,
    ):
        move_one_pod_of_two_and_taint_a_node(rig, kured)

        def alerts(namespace):
            return {each["metric"]["alertname"] for each in query(f'ALERTS{{namespace="{namespace}"}}')}

        everything = {rule["alert"] for rule in RULES if "alert" in rule}
        wait_until(lambda: alerts("ailing") == everything, timeout=90, show=lambda: alerts("ailing"))
        for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                expression = target["expr"].replace("$namespace", "well").replace("$__rate_interval", "1m")
                wait_until(lambda expression=expression: query(expression), f"{panel['title']} has data")
        assert alerts("well") == set()

        # A scheduler that seldom calls has hung up, and its certificate is still about to end.
        del ailing.days_left["presented"]
        wait_until(lambda: not query(f'{EXPIRY}{{certificate="presented"}}'), "its series has ended")
        hostfit.kill()
        wait_until(lambda: alerts("well") == {"HostfitDown"}, show=lambda: alerts("well"))
        for alert, kinds in {
            "Expiring": {"client", "token", "authority", "presented"},
            "AboutToExpire": {"client"},
        }.items():
            found = query(f'ALERTS{{alertname="HostfitCertificate{alert}"}}')
            assert {each["metric"]["certificate"] for each in found} == kinds
