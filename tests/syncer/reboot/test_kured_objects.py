import pytest

from syncer.reboot.kured_objects import (
    LOCK_ANNOTATION,
    DaemonSet,
    Installation,
    KuredPod,
    daemon_set_facts,
    node_blocked_by,
    parse_locks,
    target_of,
)
from syncer.reboot.selector import parse_selector, selector_text
from tests.world import decoded


def installed(container, name="kured", namespace="ops", named=(), others=()):
    spec = {
        "selector": {"matchLabels": {"name": "x"}},
        "template": {"spec": {"containers": [*others, container]}},
    }
    item = {"metadata": {"name": name, "namespace": namespace, "uid": "ds"}, "spec": spec}
    return daemon_set_facts(decoded(item, DaemonSet), named).kured


def kured_pod(container=None, owner="ds", **status):
    item = {
        "metadata": {"ownerReferences": [{"uid": owner, "controller": True}] if owner else []},
        "spec": {"nodeName": "n", "containers": [{"name": "kured"} | (container or {})]},
        "status": {"podIP": "127.0.0.2", "phase": "Running"} | status,
    }
    return decoded(item, KuredPod)


def test_the_stock_manifest_gives_kureds_defaults():
    container = {"command": ["/usr/bin/kured", "--reboot-sentinel=/sentinel/reboot-required"]}
    assert installed(container, namespace="kube-system") == Installation(
        "ds", "kube-system", "name=x", "kube-system/kured", LOCK_ANNOTATION, "", ()
    )


def test_flags_are_read_in_every_form_and_the_environment_overrules_them():
    args = ["--ds-name=os-kured", "--ds-namespace", "$(HOME_NAMESPACE)", "--lock-annotation=lost"]
    args += ["--blocking-pod-selector=a=b,c", "--blocking-pod-selector", "d in (e)"]
    env = {"HOME_NAMESPACE": "ops", "KURED_LOCK_ANNOTATION": "lock", "KURED_PREFER_NO_SCHEDULE_TAINT": "soon"}
    container = {"name": "kured", "args": args, "env": [{"name": k, "value": v} for k, v in env.items()]}
    assert installed(container, others=[{"name": "proxy", "args": ["--ds-name=no"]}]) == Installation(
        "ds", "ops", "name=x", "ops/os-kured", "lock", "soon", ("a=b,c", "d in (e)")
    )


def test_flags_in_the_command_count_as_in_the_stock_manifest():
    assert installed({"command": ["/usr/bin/kured", "--prefer-no-schedule-taint=soon"]}).taint == "soon"


def test_a_blocking_selector_in_the_environment_is_ignored_as_kured_ignores_it():
    container = {"name": "kured", "env": [{"name": "KURED_BLOCKING_POD_SELECTOR", "value": "job"}]}
    assert installed(container).blocking_selectors == ()


def test_flags_from_a_config_map_leave_the_defaults_in_force():
    source = {"configMapKeyRef": {"name": "kured", "key": "lock"}}
    env = [{"name": "LOCK", "valueFrom": source}, {"name": "KURED_DS_NAME", "valueFrom": source}]
    found = installed({"name": "kured", "args": ["--lock-annotation=$(LOCK)"], "env": env})
    assert (found.lock_home, found.lock_annotation) == ("kube-system/kured", LOCK_ANNOTATION)


@pytest.mark.parametrize(
    ("container", "named", "is_kured"),
    [
        ({"image": "mirror.example:5000/kubereboot/kured:1.23.0"}, (), True),
        ({"image": "kured@sha256:00"}, (), True),
        ({"image": "renamed", "command": ["/usr/bin/kured"]}, (), True),
        ({"image": "kured/exporter", "name": "not-kured"}, (), False),
        ({"image": "renamed"}, ("ops/agent",), True),
        ({"image": "kured"}, ("ops/other",), False),
    ],
)
def test_kured_is_known_by_its_container_unless_daemon_sets_are_named(container, named, is_kured):
    assert bool(installed(container, name="agent", named=named)) == is_kured


@pytest.mark.parametrize(
    ("pod", "url"),
    [
        (kured_pod(), "http://127.0.0.2:8080/metrics"),
        (kured_pod(podIP="::1"), "http://[::1]:8080/metrics"),
        (kured_pod({"args": ["--metrics-port=9000"]}), "http://127.0.0.2:9000/metrics"),
        (kured_pod({"ports": [{"name": "metrics", "containerPort": 81}]}), "http://127.0.0.2:81/metrics"),
        (kured_pod({"args": ["--metrics-port=1@elsewhere/"]}), "http://127.0.0.2:8080/metrics"),
        (kured_pod(owner="another"), None),
        (kured_pod(owner=""), None),
        (kured_pod(podIP=""), None),
        (kured_pod(phase="Failed"), None),
    ],
)
def test_only_live_pods_of_the_daemon_set_are_scraped_and_only_at_their_own_address(pod, url):
    target = target_of(pod, "ds")
    assert (target and target.url) == url


def test_only_pending_and_running_pods_block():
    phases = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
    assert [node_blocked_by(kured_pod(phase=phase)) for phase in phases] == ["n", "n", None, None, None]


@pytest.mark.parametrize(
    ("text", "expiries"),
    [
        ('{"nodeID":"a","created":"1970-01-01T00:01:40.500000001Z","TTL":2000000000}', {"a": 102.5}),
        ('{"nodeID":"manual"}', {"manual": float("inf")}),
        (
            '{"maxOwners":2,"locks":[{"nodeID":"a","TTL":0},'
            '{"nodeID":"b","created":"1970-01-01T01:00:00+01:00","TTL":1000000000}]}',
            {"a": float("inf"), "b": 1},
        ),
        ('{"maxOwners":2,"locks":null}', {}),
    ],
)
def test_the_lock_is_read_in_both_forms_with_its_ttl(text, expiries):
    assert {lock.node: lock.expires for lock in parse_locks(text)} == expiries


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"TTL":"1h"}', '{"nodeID":"a","TTL":' + "9" * 400 + "}"], ids=len
)
def test_a_malformed_lock_is_a_value_error(text):
    with pytest.raises(ValueError):
        parse_locks(text)


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("app=db", True),
        ("app == db , size", True),
        ("app=db,!size", False),
        ("app!=db", False),
        ("tier!=db", True),
        ("app in (web, db),tier notin (a,b)", True),
        ("app notin (db)", False),
        ("size>2,size<4", True),
        ("app>2", False),
        ("example.com/empty=", True),
    ],
)
def test_selectors_match_as_the_api_servers_do(text, matches):
    assert parse_selector(text).matches({"app": "db", "size": "3", "example.com/empty": ""}) == matches


@pytest.mark.parametrize("text", ["a=b,", "a in b", "!a=b", "a>b", "'a=b'", "a b"])
def test_a_malformed_selector_is_a_value_error(text):
    with pytest.raises(ValueError, match="is not a label requirement"):
        parse_selector(text)


def test_a_selector_is_written_as_it_is_read():
    text = "a in (b,c),d notin (e),f,!g"
    assert selector_text(parse_selector(text)) == text
