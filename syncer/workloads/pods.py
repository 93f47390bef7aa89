"""A tenant's pod as the rebalancer sees it."""

import sys
from enum import Flag, auto

from cachetools import LRUCache
from msgspec import Struct, field

from syncer.facts import TWIN_OF
from syncer.objects import Condition, Metadata, Owner, Wire, is_true
from syncer.workloads.rules import PlacementSpec, Rules, rules_of

EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
ALLOW_DOWNTIME = "hostfit.io/allow-downtime"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"
_QOS_RANKS = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}


class Trait(Flag):
    STATIC = auto()
    HOST_COPY = auto()
    LOCAL_STORAGE = auto()
    EPHEMERAL_CLAIMS = auto()
    RESOURCE_CLAIMS = auto()
    HOST_NETWORK = auto()
    EVICT = auto()
    PREFER_NO_EVICTION = auto()
    ALLOWS_DOWNTIME = auto()


class ResidentMetadata(Metadata):
    creation_timestamp: str | None = None


class _ClaimSource(Wire):
    claim_name: str = ""


class _Volume(Wire):
    empty_dir: Wire | None = None
    host_path: Wire | None = None
    ephemeral: Wire | None = None
    persistent_volume_claim: _ClaimSource | None = None


class ResidentSpec(PlacementSpec):
    scheduler_name: str = ""
    runtime_class_name: str = ""
    host_network: bool = False
    termination_grace_period_seconds: int = 30
    priority: int = 0
    volumes: tuple[_Volume, ...] = ()
    resource_claims: tuple[Wire, ...] = ()


class _Status(Wire):
    phase: str = ""
    qos_class: str = ""
    start_time: str | None = None
    conditions: list[Condition] | None = None


class PodObject(Wire):
    metadata: ResidentMetadata
    spec: ResidentSpec = field(default_factory=ResidentSpec)
    status: _Status = field(default_factory=_Status)


class Resident(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    node: str
    labels: dict[str, str]
    # Only hostfit's own.
    annotations: dict[str, str] | None
    rules: Rules
    traits: Trait
    controller: str
    controller_kind: str
    scheduler: str
    runtime_class: str
    grace_period: int
    claims: tuple[str, ...]
    priority: int
    qos: int
    deletion_cost: int
    eviction_cost: int
    # Times as the API writes them, which sort as text.
    created: str
    started: str
    ready: bool
    terminating: bool


_shared_rules: LRUCache[Rules, Rules] = LRUCache(maxsize=1024)


def resident_facts(pod: PodObject) -> Resident | None:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    if status.phase in ("Succeeded", "Failed"):
        return None
    labels = {sys.intern(key): sys.intern(value) for key, value in (metadata.labels or {}).items()}
    annotations, owner = metadata.annotations or {}, metadata.controller or Owner()
    rules = rules_of(spec, metadata.namespace, labels)
    terminating = metadata.deletion_timestamp is not None
    return Resident(
        metadata.uid,
        sys.intern(metadata.namespace),
        metadata.name,
        sys.intern(spec.node_name),
        labels,
        {key: value for key, value in annotations.items() if key.startswith("hostfit.io/")} or None,
        _shared_rules.setdefault(rules, rules),
        _traits(spec, annotations),
        sys.intern(owner.uid),
        sys.intern(owner.kind),
        sys.intern(spec.scheduler_name),
        sys.intern(spec.runtime_class_name),
        spec.termination_grace_period_seconds,
        tuple(claim.claim_name for each in spec.volumes if (claim := each.persistent_volume_claim)),
        spec.priority,
        _QOS_RANKS.get(status.qos_class, 0),
        _cost(annotations.get(DELETION_COST, "0")),
        _cost(annotations.get(EVICTION_COST, "0")),
        metadata.creation_timestamp or "",
        status.start_time or "",
        is_true(status.conditions, "Ready") and not terminating,
        terminating,
    )


def _traits(spec: ResidentSpec, annotations: dict[str, str]) -> Trait:
    is_static = annotations.get("kubernetes.io/config.source", "api") != "api"
    traits = Trait(0)
    for trait, applies in (
        (Trait.STATIC, is_static or "kubernetes.io/config.mirror" in annotations),
        (Trait.HOST_COPY, TWIN_OF in annotations),
        (Trait.LOCAL_STORAGE, any(each.empty_dir or each.host_path for each in spec.volumes)),
        (Trait.EPHEMERAL_CLAIMS, any(each.ephemeral for each in spec.volumes)),
        (Trait.RESOURCE_CLAIMS, spec.resource_claims),
        (Trait.HOST_NETWORK, spec.host_network),
        (Trait.EVICT, EVICT in annotations),
        (Trait.PREFER_NO_EVICTION, PREFER_NO_EVICTION in annotations),
        (Trait.ALLOWS_DOWNTIME, annotations.get(ALLOW_DOWNTIME, "").strip().lower() == "true"),
    ):
        if applies:
            traits |= trait
    return traits


def _cost(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return 0
