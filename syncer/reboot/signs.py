"""The signs on a Node object that say that it will reboot, and how they are read."""

import contextlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from syncer.facts import RebootLevel, RebootSign
from syncer.objects import Node
from syncer.reboot.settings import SignRule

OWN_TAINT = "hostfit.io/reboot-pending"
KURED_ANNOTATION = "weave.works/kured-reboot-in-progress"
_FLATCAR = "flatcar-linux-update.v1.flatcar-linux.net"

BUILT_IN = (
    # Despite its name, kured sets this while the reboot is still blocked.
    SignRule(annotation=KURED_ANNOTATION),
    SignRule(taint="weave.works/kured-node-reboot"),
    SignRule(annotation=f"{_FLATCAR}/reboot-needed", value="true"),
    SignRule(label=f"{_FLATCAR}/reboot-needed", value="true"),
    SignRule(annotation=f"{_FLATCAR}/reboot-in-progress", value="true", state="imminent"),
    SignRule(label=f"{_FLATCAR}/reboot-in-progress", value="true", state="imminent"),
    SignRule(taint="UpdateInProgress"),
    SignRule(condition="VMEventScheduled"),
    SignRule(label="cloud.google.com/scheduled-maintenance-time", value_is_time=True),
    SignRule(label="cloud.google.com/active-node-maintenance", state="imminent"),
    SignRule(taint="aws-node-termination-handler/rebalance-recommendation"),
    SignRule(taint="aws-node-termination-handler/*", state="imminent"),
    SignRule(taint="karpenter.sh/disrupted", state="imminent"),
    SignRule(taint="ToBeDeletedByClusterAutoscaler", state="imminent"),
    SignRule(taint="node.cluster.x-k8s.io/outdated-revision"),
)

_LEVELS = {"ignored": RebootLevel.CLEAN, "waiting": RebootLevel.WAITING, "imminent": RebootLevel.IMMINENT}
# YAML has read one of these words as a boolean, and which one is lost.
_SPELLINGS = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


class _Rule(NamedTuple):
    kind: str
    key: str
    is_prefix: bool
    level: RebootLevel
    # Empty for any value.
    values: frozenset[str]
    value_is_time: bool


def _compiled(rule: SignRule) -> _Rule:
    value = True if rule.value is None and rule.condition else rule.value
    if isinstance(value, bool):
        values = {form for word in _SPELLINGS[value] for form in (word, word.title(), word.upper())}
    else:
        values = set() if value is None else {str(value).title() if rule.condition else str(value)}
    key, level = rule.key.lower() if rule.condition else rule.key, _LEVELS[rule.meaning]
    return _Rule(rule.kind, key.rstrip("*"), key.endswith("*"), level, frozenset(values), rule.value_is_time)


def parse_time(text: str) -> float | None:
    """Unix seconds, or RFC 3339, as Unix time. None for anything else."""
    with contextlib.suppress(ValueError, OverflowError):
        if text.isdecimal():
            return float(int(text))
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


class Signs:
    """Called with a node, gives its signs. For each key, the first rule that matches decides."""

    def __init__(self, extra: Iterable[SignRule] = ()) -> None:
        own = SignRule(taint=OWN_TAINT, state="ignored")
        self._rules = [_compiled(rule) for rule in (own, *extra, *BUILT_IN)]

    def __call__(self, node: Node) -> tuple[RebootSign, ...]:
        conditions = {condition.type.lower(): condition for condition in node.status.conditions or ()}
        shown: dict[str, Mapping[str, str] | None] = {
            "label": node.metadata.labels,
            "annotation": node.metadata.annotations,
            "taint": {taint.key: taint.value for taint in node.spec.taints or ()},
            "condition": {key: condition.status for key, condition in conditions.items()},
        }
        found: dict[str, RebootSign] = {}
        for rule in self._rules:
            values = shown[rule.kind]
            if not values or not (rule.is_prefix or rule.key in values):
                continue
            for key in [key for key in values if key.startswith(rule.key)] if rule.is_prefix else [rule.key]:
                name = conditions[key].type if rule.kind == "condition" else key
                value, source = values[key], f"{rule.kind} {name}"
                if not rule.values or value in rule.values:
                    due = parse_time(value) if rule.value_is_time else None
                    found.setdefault(source, RebootSign(source, rule.level, value, due))
        return tuple(sign for sign in found.values() if sign.level)

    def has_rule_for_taint(self, key: str) -> bool:
        return any(
            rule.kind == "taint" and (key.startswith(rule.key) if rule.is_prefix else key == rule.key)
            for rule in self._rules
        )
