import shlex

import pytest
import yaml
from click.testing import CliRunner

from hostfit.cli import cli
from hostfit.scheduler_config import CONFIG_ANNOTATION, scheduler_config, vcluster_values
from tests.chart import ROOT

URL = "https://hostfit.test"


def invoke(*flags):
    return CliRunner().invoke(cli, ["scheduler-config", *flags], catch_exceptions=False)


def printed(*flags):
    result = invoke("--url", URL, *flags)
    assert (result.exit_code, result.stderr) == (0, "")
    return yaml.safe_load(result.stdout)


def values_over(control_plane):
    return vcluster_values(scheduler_config(URL), "tls", {"controlPlane": control_plane})["controlPlane"]


def test_without_a_tenant_the_scheduler_only_asks_for_advice():
    config = printed()
    assert config["percentageOfNodesToScore"] == 100
    assert "clientConnection" not in config
    assert config["extenders"] == [
        {
            "urlPrefix": URL,
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "weight": 1,
            "nodeCacheCapable": True,
            "ignorable": False,
        }
    ]


def test_a_tenant_adds_its_path_and_the_bind_and_preempt_verbs():
    (extender,) = printed("--tenant", "dev.a", "--url", URL + "/")["extenders"]
    assert extender["urlPrefix"] == f"{URL}/tenants/dev.a"
    assert (extender["bindVerb"], extender["preemptVerb"]) == ("bind", "preempt")


def test_tls_never_uses_the_switch_that_turns_verification_off():
    (extender,) = printed("--tls-dir", "/pki/", "--tls-server-name", "hostfit.hostfit.svc")["extenders"]
    assert "enableHTTPS" not in extender
    assert extender["tlsConfig"] == {
        "caFile": "/pki/ca.crt",
        "certFile": "/pki/tls.crt",
        "keyFile": "/pki/tls.key",
        "serverName": "hostfit.hostfit.svc",
    }


@pytest.mark.parametrize("path", ["/a b/c: #d", "yes", "/x\nextenders: []", " \n", "/é"])
def test_a_path_stays_text_even_inside_the_vcluster_values(path):
    plane = printed("--kubeconfig", path, "--vcluster-values")["controlPlane"]
    config = yaml.safe_load(plane["statefulSet"]["pods"]["annotations"][CONFIG_ANNOTATION])
    assert config == printed("--kubeconfig", path)
    assert config["clientConnection"] == {"kubeconfig": path}


def test_the_vcluster_values_carry_the_config_and_need_no_other_object():
    values = printed("--tenant", "dev", "--vcluster-values")
    given = values["controlPlane"]["statefulSet"]
    config = yaml.safe_load(given["pods"]["annotations"][CONFIG_ANNOTATION])
    assert config == printed("--tenant", "dev", "--vcluster")
    assert config["clientConnection"] == {"kubeconfig": "/data/pki/scheduler.conf"}
    assert [list(each) for each in given["persistence"]["addVolumes"][0]["projected"]["sources"]] == [
        ["downwardAPI"]
    ]
    assert values["sync"]["fromHost"]["nodes"]["enabled"]
    assert values["controlPlane"]["distro"]["k8s"]["scheduler"]["enabled"]


def test_the_values_keep_a_vclusters_own_list_entries_and_never_double_ours():
    theirs = {
        "distro": {"k8s": {"scheduler": {"enabled": False, "extraArgs": ["--v=2"]}}},
        "statefulSet": {"persistence": {"addVolumes": [{"name": "x"}], "addVolumeMounts": [{"name": "x"}]}},
    }
    once = values_over(theirs)
    assert once["distro"]["k8s"]["scheduler"]["extraArgs"] == [
        "--v=2",
        "--config=/etc/hostfit/scheduler.yaml",
    ]
    for entries in once["statefulSet"]["persistence"].values():
        assert [each["name"] for each in entries] == ["x", "hostfit"]
    assert values_over(once) == once


def test_a_vcluster_before_0_26_gets_the_switch_that_it_knows():
    plane = values_over({"distro": {"k8s": {"scheduler": {"extraArgs": []}}}})
    assert plane["advanced"] == {"virtualScheduler": {"enabled": True}}
    assert "enabled" not in plane["distro"]["k8s"]["scheduler"]


@pytest.mark.parametrize(
    ("distro", "cause"),
    [
        ({"k3s": {"enabled": True}}, "runs k3s"),
        ({"k8s": {"scheduler": {"extraArgs": ["--config=/mine.yaml"]}}}, "--config already"),
    ],
)
def test_values_that_would_not_take_effect_are_refused(distro, cause):
    with pytest.raises(ValueError, match=cause):
        values_over({"distro": distro})


def test_a_vcluster_with_private_nodes_gets_no_values():
    with pytest.raises(ValueError, match="private nodes"):
        vcluster_values(scheduler_config(URL), current={"privateNodes": {"enabled": True}})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--url", "hostfit:443"], "is not a URL"),
        (["--url", URL, "--tenant", "a/../b"], "is not a tenant name"),
        (["--url", "http://hostfit.test", "--tls-dir", "/pki"], "would not use TLS"),
        (["--url", URL, "--tls-secret", "tls"], "goes with --vcluster-values"),
    ],
)
def test_flags_that_would_give_a_bad_config_print_the_cause_and_no_config(flags, cause):
    result = invoke(*flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("name", ["kube-scheduler.yaml", "vcluster-values.yaml"])
def test_an_example_is_what_the_command_in_its_header_prints(name):
    _, command, body = (ROOT / "manifests/examples" / name).read_text().split("\n", 2)
    assert invoke(*shlex.split(command)[3:]).stdout == body
