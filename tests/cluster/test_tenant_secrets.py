"""Tenants as labelled Secrets, against real API servers."""

import orjson
import pytest

from hostfit.sandbox import QUICK, ApiError, node, objects, pod, wait_until
from hostfit.tenant_secret import LABEL

PATIENT = QUICK | {"staleAfter": 30}


def secret(name, tenant_name, kubeconfig, namespace="default", **more):
    item = objects.manifest(
        "v1", "Secret", name, namespace, stringData={"kubeconfig": kubeconfig.read_text(), **more}
    )
    item["metadata"]["labels"] = {LABEL: tenant_name}
    return item


def serve(sandbox, **options):
    return sandbox.serve("--tenant-secrets", settings=PATIENT, **options)


def verdict(server, name, cpu="1"):
    """The nodes that pass, or None while there is no such tenant or it is not served yet."""
    try:
        return server.filter(pod("probe", cpu=cpu), ["n0"], name).get("NodeNames")
    except ApiError as error:
        assert error.status == 404
        return None


def tenants_of(server):
    return {each["name"]: each for each in orjson.loads(server.get("/operator/status")[1])["tenants"]}


def refusals(host, name):
    events = host.list(
        "events", "default", fieldSelector=f"involvedObject.name={name},involvedObject.kind=Secret"
    )
    assert all((event["type"], event["reason"]) == ("Warning", "TenantRefused") for event in events)
    return [event["message"] for event in events]


@pytest.fixture(autouse=True)
def one_node(sandbox):
    sandbox.add_nodes([node("n0", cpu="4")])


def test_a_tenant_comes_and_goes_with_its_secret_and_bad_edits_keep_its_holds(sandbox, host, tenant):
    server = serve(sandbox)
    assert verdict(server, "a") is None
    host.create(secret("a", "a", tenant.kubeconfig, settings="hostNamespace: a\n"))
    wait_until(lambda: verdict(server, "a") == ["n0"], "the tenant is served")
    assert tenants_of(server)["a"]["hostNamespace"] == "a"
    tenant.vcluster.pause()
    assert server.bind(tenant.create(pod("big", cpu="3")), "n0", "a") == ""

    host.patch("secrets", "a", {"stringData": {"kubeconfig": "clusters: ["}})
    (message,) = wait_until(lambda: refusals(host, "a"), "the edit is refused")
    assert "not valid YAML" in message and "earlier contents stay in use" in message
    assert (verdict(server, "a"), verdict(server, "a", cpu="2")) == (["n0"], [])

    wrong_token = tenant.write_kubeconfig({"token": "not-the-token"})
    host.patch("secrets", "a", {"stringData": {"kubeconfig": wrong_token.read_text()}})
    wait_until(lambda: tenants_of(server)["a"]["trouble"], "the wrong token is in use")
    assert verdict(server, "", cpu="2") == []

    host.patch("secrets", "a", {"stringData": {"kubeconfig": tenant.kubeconfig.read_text()}})
    wait_until(lambda: verdict(server, "a") == ["n0"], "the tenant is served again")
    assert verdict(server, "a", cpu="2") == []

    host.delete("secrets", "a")
    wait_until(lambda: not tenants_of(server), "the tenant is removed")
    assert (verdict(server, "a"), verdict(server, "", cpu="4")) == (None, ["n0"])
    assert tenant.token not in server.logs() and "not-the-token" not in server.logs()


def test_refused_secrets_get_one_event_each_and_stop_no_other_tenant(
    sandbox, host, tenant, neighbour, tmp_path
):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [str(tmp_path / "ran")],
    }
    host.ensure(objects.namespace("elsewhere"))
    for item in (
        secret("a", "a", tenant.kubeconfig),
        secret("a-again", "a", neighbour.kubeconfig),
        secret("flagged", "b", tenant.kubeconfig),
        secret("plugin", "c", tenant.write_kubeconfig({"exec": plugin})),
        secret("outside", "d", tenant.kubeconfig, "elsewhere"),
    ):
        host.create(item)
    replicas = [serve(sandbox, tenants=[neighbour]) for _ in range(2)]
    for name, reason in {
        "a-again": "an older Secret",
        "flagged": "--tenant flag",
        "plugin": "exec plugin",
    }.items():
        (message,) = wait_until(lambda name=name: refusals(host, name), f"{name} is refused")
        assert reason in message and all(reason in replica.logs() for replica in replicas)
    assert not (tmp_path / "ran").exists() and not refusals(host, "a")
    assert [sorted(tenants_of(replica)) for replica in replicas] == [["a", "b"]] * 2

    host.delete("secrets", "a")
    wait_until(lambda: replicas[0].logs().count("connected a tenant") == 2, "the second Secret takes over")
    assert replicas[1].bind(neighbour.create(pod("web", cpu="1")), "n0", "a") == ""


def test_a_new_leader_binds_nothing_before_it_knows_the_holds_of_tenants_in_secrets(
    sandbox, host, tenant, neighbour
):
    tenant.vcluster.pause()
    tenant.create(pod("big", cpu="3"))
    tenant.bind("big", "n0")
    # So many that reading them takes longer than an election.
    host.create_all(secret(f"again-{n}", "a", tenant.kubeconfig) for n in range(150))
    second = neighbour.create(pod("second", cpu="3"))
    server = serve(sandbox, tenants=[neighbour], wait=False)
    server.wait_for(lambda: server.get("/healthz")[0] == 200, "it listens")

    def is_refused_for_room():
        error = server.bind(second, "n0", "b")
        assert error
        return "no longer fits" in error

    wait_until(is_refused_for_room, interval=0.005)


def test_without_the_right_to_read_secrets_it_says_so_and_ends(sandbox, host):
    rules = [
        objects.rule(["nodes", "pods", "limitranges", "resourcequotas", "configmaps"], ["list", "watch"]),
        objects.rule(["leases"], ["*"], "coordination.k8s.io"),
    ]
    token = host.service_account_token("hostfit", rules=rules)
    server = serve(sandbox, kubeconfig=host.write_kubeconfig({"token": token}), wait=False)
    assert server.wait() == 1
    assert "no permission to list and watch secrets" in server.logs()
