"""The fields of descheduler's DeschedulerPolicy, v1alpha2. Any other field is an error."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from syncer.selectors import LabelSelector

Count = Annotated[int, Meta(ge=0)]
AffinityType = Literal[
    "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"
]
DefaultProtection = Literal["PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"]
ExtraProtection = Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"]


class Strict(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Namespaces(Strict):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.include and self.exclude:
            raise ValueError("give include or exclude, not both")


class Args(Strict):
    api_version: str = ""
    kind: str = ""
    label_selector: LabelSelector = field(default_factory=LabelSelector)

    def __post_init__(self) -> None:
        _check_selector("labelSelector", self.label_selector)


class StrategyArgs(Args):
    namespaces: Namespaces = field(default_factory=Namespaces)


class TaintArgs(StrategyArgs):
    include_prefer_no_schedule: bool = False
    excluded_taints: tuple[str, ...] = ()
    included_taints: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.excluded_taints and self.included_taints:
            raise ValueError("give includedTaints or excludedTaints, not both")


class AffinityArgs(StrategyArgs):
    node_affinity_type: tuple[AffinityType, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.node_affinity_type:
            raise ValueError("nodeAffinityType must list at least one type")


class PriorityThreshold(Strict):
    value: int | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if self.value is not None and self.name:
            raise ValueError("give value or name, not both")


class _StorageClass(Strict):
    name: Annotated[str, Meta(min_length=1)]


class _ClaimProtection(Strict):
    protected_storage_classes: tuple[_StorageClass, ...] = ()


class _ProtectionConfig(Strict):
    pods_with_pvc: _ClaimProtection = field(default_factory=_ClaimProtection, name="PodsWithPVC")


class PodProtections(Strict):
    extra_enabled: tuple[ExtraProtection, ...] = ()
    default_disabled: tuple[DefaultProtection, ...] = ()
    config: _ProtectionConfig = field(default_factory=_ProtectionConfig)


class EvictorArgs(Args):
    node_selector: str = ""
    namespace_label_selector: LabelSelector = field(default_factory=LabelSelector)
    priority_threshold: PriorityThreshold = field(default_factory=PriorityThreshold)
    # hostfit always checks the fit.
    node_fit: bool = False
    min_replicas: Count = 0
    min_pod_age: str = "0"
    no_eviction_policy: Literal["", "Preferred", "Mandatory"] = ""
    pod_protections: PodProtections = field(default_factory=PodProtections)
    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_failed_bare_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = field(default=False, name="ignorePodsWithoutPDB")

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_selector("namespaceLabelSelector", self.namespace_label_selector)


class PluginConfig(Strict):
    name: str
    args: dict[str, Any] = field(default_factory=dict)


class PluginSet(Strict):
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()

    @property
    def active(self) -> list[str]:
        return [name for name in self.enabled if name not in self.disabled]


class Plugins(Strict):
    presort: PluginSet = field(default_factory=PluginSet)
    sort: PluginSet = field(default_factory=PluginSet)
    deschedule: PluginSet = field(default_factory=PluginSet)
    balance: PluginSet = field(default_factory=PluginSet)
    filter: PluginSet = field(default_factory=PluginSet)
    # descheduler's code has the first spelling, and its manual the second.
    preevictionfilter: PluginSet = field(default_factory=PluginSet)
    pre_eviction_filter: PluginSet = field(default_factory=PluginSet)


class Profile(Strict):
    name: str = ""
    plugin_config: tuple[PluginConfig, ...] = ()
    plugins: Plugins = field(default_factory=Plugins)


class PolicyFile(Strict):
    api_version: str
    kind: str
    profiles: tuple[Profile, ...] = ()
    node_selector: str = ""
    max_no_of_pods_to_evict_per_node: Count | None = None
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    max_no_of_pods_to_evict_total: Count | None = None
    grace_period_seconds: Count | None = None
    # hostfit always records an Event.
    eviction_failure_event_notification: bool = False
    # Only for plugins that hostfit lacks.
    metrics_collector: dict[str, Any] | None = None
    metrics_providers: list[dict[str, Any]] | None = None


def _check_selector(name: str, selector: LabelSelector) -> None:
    for each in selector.match_expressions:
        if each.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise ValueError(
                f"{name}: the operator {each.operator!r} is not In, NotIn, Exists or DoesNotExist"
            )
        if bool(each.values) != (each.operator in ("In", "NotIn")):
            raise ValueError(f"{name}: {each.operator} {'takes no' if each.values else 'needs'} values")
