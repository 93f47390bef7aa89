import pytest

from hostfit.errors import Problem
from hostfit.settings import load_settings
from syncer.objects import Node
from syncer.reboot.settings import SignRule
from syncer.reboot.signs import OWN_TAINT, Signs
from tests.syncer.reboot.table import FLATCAR, GKE_TIME, SIGNS, hard, node_with, soft
from tests.world import decoded


@pytest.fixture
def settings(tmp_path):
    def load(section):
        (tmp_path / "settings.yaml").write_text(f"reboot: {section}")
        return load_settings(tmp_path / "settings.yaml").reboot

    return load


def read(options, rules=()):
    return Signs(rules)(decoded(node_with(**options), Node))


def levels(options, rules=()):
    return [sign.level.name.lower() for sign in read(options, rules)]


@pytest.mark.parametrize("name", SIGNS)
def test_every_documented_sign_works_by_default(name):
    options, level = SIGNS[name]
    assert levels(options) == [level]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"annotations": {"weave.works/kured-most-recent-reboot-needed": "2027-01-01T00:00:00Z"}},
        {"annotations": {f"{FLATCAR}/reboot-needed": "false", f"{FLATCAR}/reboot-in-progress": ""}},
        {"conditions": {"VMEventScheduled": "False"}},
        {"conditions": {"VMEventScheduled": "Unknown"}},
        {"labels": {"UpdateInProgress": "true"}},
        hard("aws-node-termination-handler-fan/x"),
    ],
)
def test_lookalikes_are_not_signs(options):
    assert levels(options) == []


@pytest.mark.parametrize(
    ("value", "due"),
    [
        ("1900000000", 1.9e9),
        ("2030-03-17T17:46:40Z", 1.9e9),
        ("2030-03-17T18:46:40+01:00", 1.9e9),
        ("soon", None),
        ("", None),
        ("9" * 5000, None),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_time_is_read_and_an_unreadable_one_leaves_the_node_waiting(value, due):
    assert [sign.due for sign in read({"labels": {GKE_TIME: value}})] == [due]


@pytest.mark.parametrize(
    ("rule", "options", "expected"),
    [
        ("{label: example.com/patch}", {"labels": {"example.com/patch": ""}}, ["waiting"]),
        ("{label: patch, value: true}", {"labels": {"patch": "true"}}, ["waiting"]),
        ("{label: patch, value: yes}", {"labels": {"patch": "yes"}}, ["waiting"]),
        ("{label: patch, value: true}", {"labels": {"patch": "false"}}, []),
        ("{annotation: wave, value: 1, state: Imminent}", {"annotations": {"wave": "1"}}, ["imminent"]),
        ("{taint: example.com/*}", soft("example.com/soon"), ["waiting"]),
        ("{condition: KernelOld}", {"conditions": {"KernelOld": "True"}}, ["waiting"]),
        ("{condition: Patched, value: False}", {"conditions": {"Patched": "False"}}, ["waiting"]),
        ("{condition: Patched, value: unknown}", {"conditions": {"Patched": "Unknown"}}, ["waiting"]),
        ("{taint: UpdateInProgress, state: imminent}", soft("UpdateInProgress"), ["imminent"]),
        ("{taint: UpdateInProgress, state: ignored}", soft("UpdateInProgress"), []),
        ("{taint: '*'}", soft(OWN_TAINT), []),
    ],
)
def test_users_add_and_overrule_signs(settings, rule, options, expected):
    assert levels(options, settings(f"{{signs: [{rule}]}}").signs) == expected


@pytest.mark.parametrize(
    ("written", "mode"),
    [("off", "off"), ("'off'", "off"), ("Always", "always"), ("unlessallwait", "unlessAllWait")],
)
def test_the_taint_mode_is_read_as_people_write_it(settings, written, mode):
    assert settings(f"{{taint: {{mode: {written}}}}}").taint.chosen == mode


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("{taint: {mode: on}}", "mode must be off, always or unlessAllWait"),
        ("{signs: [{state: waiting}]}", "exactly one of"),
        ("{signs: [{label: a, taint: b}]}", "exactly one of"),
        ("{signs: [{label: a=b}]}", "a value goes in `value`"),
        ("{signs: [{label: ' '}]}", "must be a key"),
        ("{signs: [{label: a, state: soon}]}", "state must be waiting, imminent or ignored"),
        ("{signs: [{lable: a}]}", "unknown field `lable`"),
        ("{kured: {daemonSets: [kured]}}", "NAMESPACE/NAME"),
        ("{kured: {scrapeInterval: 0}}", "scrapeInterval"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(settings, section, cause):
    with pytest.raises(Problem, match=cause):
        settings(section)


@pytest.mark.parametrize("typed", ["kerneldeadlock", "KERNEL*"])
def test_a_condition_may_be_typed_in_any_letter_case(typed):
    found = decoded(node_with(conditions={"KernelDeadlock": "True"}), Node)
    assert [sign.source for sign in Signs([SignRule(condition=typed)])(found)] == ["condition KernelDeadlock"]


def test_a_taint_has_a_rule_by_its_key_or_a_prefix_and_a_labels_rule_is_none():
    keys = ("UpdateInProgress", "aws-node-termination-handler/x", "UpdateInProgress2", GKE_TIME)
    assert [Signs().has_rule_for_taint(key) for key in keys] == [True, True, False, False]
