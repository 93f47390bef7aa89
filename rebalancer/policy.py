"""Reads a DeschedulerPolicy into the rules that hostfit applies."""

import re
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct

from rebalancer import policy_schema as schema
from rebalancer.protections import Protections
from rebalancer.settings import AFFINITY, STRATEGIES, TAINTS, Strategy
from syncer.reboot.selector import parse_selector
from syncer.taints import SOFT, Taint
from syncer.workloads.pods import Resident
from syncer.workloads.rules import DOWN_TAINTS, PREFERRED, REQUIRED
from syncer.workloads.selectors import Selector, flattened, matches
from syncer.yaml_file import FileError, read_yaml

API_VERSION, KIND = "descheduler/v1alpha2", "DeschedulerPolicy"
_EVICTOR = "DefaultEvictor"
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h)"

Args = TypeVar("Args", bound=schema.Args)


class PolicyError(Exception):
    """The message names the field at fault."""


class TaintFilter(Struct, frozen=True):
    soft: bool = False
    excluded: tuple[str, ...] = ()
    included: tuple[str, ...] | None = None

    def counts(self, taint: Taint) -> bool:
        names = {taint.key, f"{taint.key}={taint.value}"} if taint.value else {taint.key}
        return (
            (taint.effect == "NoSchedule" or (self.soft and taint.effect == SOFT))
            # These stay for a moment on a node that is Ready again, and one that flaps must move nothing.
            and names.isdisjoint(self.excluded + DOWN_TAINTS)
            and (self.included is None or not names.isdisjoint(self.included))
        )


class Rule(Struct, frozen=True):
    """One strategy of one profile."""

    strategy: Strategy
    protections: Protections
    namespaces: schema.Namespaces
    selector: Selector
    # The nodes that pods may be moved to.
    targets: Selector
    taints: TaintFilter | None = None
    required: bool = False
    preferred: bool = False

    def covers(self, pod: Resident) -> bool:
        include, exclude = self.namespaces.include, self.namespaces.exclude
        in_scope = pod.namespace in include if include else pod.namespace not in exclude
        return in_scope and matches(self.selector, pod.labels)


class Policy(Struct, frozen=True):
    rules: tuple[Rule, ...] = ()
    # The nodes that pods may be moved from.
    sources: Selector = ()
    per_node: int | None = None
    per_namespace: int | None = None
    total: int | None = None
    grace_period: int | None = None
    # What in the file has no effect, for the operator to read at start-up.
    notes: tuple[str, ...] = ()

    @property
    def has_limits(self) -> bool:
        return (self.per_node, self.per_namespace, self.total) != (None, None, None)


def load_policy(path: Path) -> Policy:
    try:
        return parse_policy(read_yaml(path))
    except (FileError, PolicyError) as error:
        raise PolicyError(f"policy file {path}: {error}") from None


def parse_policy(document: Any) -> Policy:
    found = (document.get("apiVersion"), document.get("kind")) if isinstance(document, dict) else None
    if found != (API_VERSION, KIND):
        hint = "; give the policy that is inside this ConfigMap" if found and found[1] == "ConfigMap" else ""
        raise PolicyError(f"it must have apiVersion: {API_VERSION} and kind: {KIND}{hint}")
    try:
        source = msgspec.convert(_without_nulls(document), schema.PolicyFile)
    except msgspec.ValidationError as error:
        raise PolicyError(str(error)) from None
    except RecursionError:
        raise PolicyError("an alias refers to itself") from None
    nodes = _selector(source.node_selector)
    rules: list[Rule] = []
    notes: list[str] = []
    for profile in source.profiles:
        try:
            rules += _rules_of(profile, nodes, notes)
        except PolicyError as error:
            raise PolicyError(f"profile {profile.name!r}: {error}") from None
    if source.metrics_collector or source.metrics_providers:
        notes.append("metricsCollector and metricsProviders serve only plugins that hostfit lacks")
    if not rules:
        notes.append(f"the policy enables neither {TAINTS} nor {AFFINITY}, so no pod will be moved")
    return Policy(
        tuple(rules),
        nodes,
        source.max_no_of_pods_to_evict_per_node,
        source.max_no_of_pods_to_evict_per_namespace,
        source.max_no_of_pods_to_evict_total,
        source.grace_period_seconds,
        tuple(dict.fromkeys(notes)),
    )


def _rules_of(profile: schema.Profile, nodes: Selector, notes: list[str]) -> list[Rule]:
    plugins = profile.plugins
    for name in plugins.filter.active + plugins.preevictionfilter.active + plugins.pre_eviction_filter.active:
        if name != _EVICTOR:
            raise PolicyError(f"the filter plugin {name!r} protects pods in a way that hostfit cannot honour")
    others = plugins.presort.active + plugins.sort.active + plugins.balance.active
    if misplaced := STRATEGIES.intersection(others):
        raise PolicyError(f"{min(misplaced)} belongs under plugins.deschedule")
    named = [*others, *plugins.deschedule.active, *(each.name for each in profile.plugin_config)]
    notes += [
        f"hostfit lacks the plugin {name}, which will not run"
        for name in named
        if name not in (*STRATEGIES, _EVICTOR)
    ]
    evictor = _args(profile, _EVICTOR, schema.EvictorArgs)
    protections = _protections(evictor)
    if not {"DaemonSetPods", "FailedBarePods"} <= protections.enabled:
        notes.append("DaemonSet pods and pods without a controller stay: no other node would replace them")
    targets = nodes + _selector(evictor.node_selector)
    rules = []
    if TAINTS in plugins.deschedule.active:
        args = _args(profile, TAINTS, schema.TaintArgs)
        taints = TaintFilter(args.include_prefer_no_schedule, args.excluded_taints, args.included_taints)
        selector = flattened(args.label_selector)
        rules.append(Rule(TAINTS, protections, args.namespaces, selector, targets, taints))
    if AFFINITY in plugins.deschedule.active:
        wish = _args(profile, AFFINITY, schema.AffinityArgs)
        types = (REQUIRED in wish.node_affinity_type, PREFERRED in wish.node_affinity_type)
        selector = flattened(wish.label_selector)
        rules.append(Rule(AFFINITY, protections, wish.namespaces, selector, targets, None, *types))
    return rules


def _args(profile: schema.Profile, plugin: str, kind: type[Args]) -> Args:
    given = [each.args for each in profile.plugin_config if each.name == plugin]
    if len(given) > 1:
        raise PolicyError(f"{plugin} is configured twice")
    try:
        return msgspec.convert(given[0] if given else {}, kind)
    except msgspec.ValidationError as error:
        raise PolicyError(f"args of {plugin}: {error}") from None


def _protections(args: schema.EvictorArgs) -> Protections:
    switches = {
        "PodsWithLocalStorage": args.evict_local_storage_pods,
        "DaemonSetPods": args.evict_daemon_set_pods,
        "SystemCriticalPods": args.evict_system_critical_pods,
        "FailedBarePods": args.evict_failed_bare_pods,
        "PodsWithPVC": args.ignore_pvc_pods,
        "PodsWithoutPDB": args.ignore_pods_without_pdb,
    }
    switched = {name for name, is_set in switches.items() if is_set}
    listed = {*args.pod_protections.default_disabled, *args.pod_protections.extra_enabled}
    if switched and listed:
        raise PolicyError("podProtections cannot be mixed with older fields such as evictLocalStoragePods")
    classes = args.pod_protections.config.pods_with_pvc.protected_storage_classes
    threshold = args.priority_threshold
    return Protections(
        frozenset(get_args(schema.DefaultProtection)).symmetric_difference(switched | listed),
        frozenset(each.name for each in classes),
        flattened(args.label_selector),
        flattened(args.namespace_label_selector),
        threshold.name or threshold.value,
        args.min_replicas,
        _seconds(args.min_pod_age),
        args.no_eviction_policy == "Mandatory",
    )


def _selector(text: str) -> Selector:
    try:
        return flattened(parse_selector(text))
    except ValueError as error:
        raise PolicyError(f"nodeSelector: {error}") from None


def _seconds(text: str) -> float:
    if not re.fullmatch(f"0|({_DURATION_PART})+", text):
        raise PolicyError(f"minPodAge: {text!r} is not a duration such as 90s or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION_PART, text))


def _without_nulls(value: Any) -> Any:
    """To descheduler, a key with nothing after it is a key left out."""
    if isinstance(value, dict):
        return {
            key: inner if key == "matchLabels" else _without_nulls(inner)
            for key, inner in value.items()
            if inner is not None
        }
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
