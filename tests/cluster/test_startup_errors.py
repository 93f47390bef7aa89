"""`serve` ends with one line that names the cause and the fix, or stops cleanly when asked."""

import json
import socket

import pytest

from hostfit.sandbox import objects

READ = [objects.rule(["nodes", "pods", "limitranges", "resourcequotas"], ["list", "watch"])]


@pytest.fixture
def fails(sandbox):
    """Runs `serve` to its end, and returns the one line that it printed."""

    def run(*args, **options):
        hostfit = sandbox.serve(*args, wait=False, **options)
        assert hostfit.wait() == 1
        [line] = hostfit.logs().splitlines()
        return line

    return run


def as_account(host, rules):
    return host.write_kubeconfig({"token": host.service_account_token("hostfit", rules=rules)})


def test_a_missing_kubeconfig_is_named(fails, tmp_path):
    assert f"{tmp_path / 'nowhere'} does not exist" in fails(kubeconfig=tmp_path / "nowhere")


def test_a_malformed_kubeconfig_is_named_without_quoting_its_token(fails, tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("users:\n- user: {token: s3cret\n")
    line = fails(kubeconfig=broken)
    assert str(broken) in line and "YAML" in line and "s3cret" not in line


def test_a_tenants_missing_kubeconfig_names_the_tenant(fails, tmp_path):
    assert "tenant blue" in fails(tenants={"blue": tmp_path / "nowhere"})


def test_an_unreachable_server_is_named(fails, host):
    proxy = host.proxy()
    proxy.refuse()
    assert f"cannot reach the API server at https://127.0.0.1:{proxy.port}" in fails(
        kubeconfig=proxy.kubeconfig
    )


def test_a_server_with_another_authoritys_certificate_is_not_trusted(fails, host, tenant):
    assert "certificate is not trusted" in fails(kubeconfig=tenant.write_kubeconfig(server=host.url))


def test_rejected_credentials_are_told_apart_from_missing_rights(fails, host):
    assert "rejects the credentials" in fails(kubeconfig=host.write_kubeconfig({"token": "expired"}))


def test_a_missing_permission_is_named(fails, host):
    rules = [objects.rule(["nodes"], ["list", "watch"]), objects.rule(["pods"], ["list"])]
    line = fails(kubeconfig=as_account(host, rules))
    assert "no permission to list and watch pods" in line and "grant it" in line


def test_a_missing_right_to_take_the_lease_is_named(fails, host, tenant):
    rules = [*READ, objects.rule(["leases"], ["get", "list", "watch"], "coordination.k8s.io")]
    assert "no permission to create and update its Lease" in fails(
        kubeconfig=as_account(host, rules), tenants=[tenant]
    )


def test_a_busy_port_is_named_with_the_flag_that_changes_it(fails):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        line = fails("--listen", address)
    assert address in line and "in use" in line and "--listen" in line


def test_an_unknown_setting_is_named(fails):
    assert "staleAfer" in fails(settings={"staleAfer": 5})


def test_sigterm_ends_it_at_once_with_status_0_and_only_json_in_its_log(sandbox, tenant):
    hostfit = sandbox.serve(tenants=[tenant])
    assert hostfit.stop(timeout=5) == 0
    lines = [json.loads(line) for line in hostfit.logs().splitlines()]
    assert {line["level"] for line in lines} == {"info"}
