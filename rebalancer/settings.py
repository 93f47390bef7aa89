"""The `rebalance` section of the settings file: what a DeschedulerPolicy has no field for."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from syncer.book import PATIENCE

Strategy = Literal["RemovePodsViolatingNodeTaints", "RemovePodsViolatingNodeAffinity"]
TAINTS: Strategy = "RemovePodsViolatingNodeTaints"
AFFINITY: Strategy = "RemovePodsViolatingNodeAffinity"
STRATEGIES = frozenset({TAINTS, AFFINITY})

# Moves in flight are stored in a ConfigMap, which holds 1 MiB.
MOST_MOVES = 200

_Count = Annotated[int, Meta(ge=1)]
_Seconds = Annotated[float, Meta(ge=1, le=86400)]


class _Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class InFlight(_Section, frozen=True):
    """The most moves at one time."""

    per_node: _Count = 2
    # By default it depends on the number of replicas.
    per_workload: _Count | None = None
    per_namespace: _Count | None = None
    per_cluster: _Count = 50
    total: Annotated[int, Meta(ge=1, le=MOST_MOVES)] = MOST_MOVES


class GateSettings(_Section, frozen=True):
    daemon_sets: tuple[str, ...] = ()
    steady_for: Annotated[float, Meta(ge=0, le=86400)] = 10

    def __post_init__(self) -> None:
        for name in self.daemon_sets:
            if not re.fullmatch(r"[a-z0-9][a-z0-9-]*/([a-z0-9.-]+|\*)", name):
                raise ValueError(f"daemonSets: {name!r} is not NAMESPACE/NAME or NAMESPACE/*")


class RebalanceSettings(_Section, frozen=True):
    hidden_preemption: bool = False
    # The period that the policy's eviction limits apply to.
    limit_period: _Seconds = 120
    move_timeout: Annotated[float, Meta(ge=1, le=PATIENCE)] = PATIENCE
    # How long an evicted pod may take to end or migrate. Meanwhile `move_timeout` does not run.
    termination_timeout: Annotated[float, Meta(ge=0, le=7 * 86400)] = 3600
    # How long a workload rests after its first failed move.
    back_off: _Seconds = 60
    in_flight: InFlight = field(default_factory=InFlight)
    gates: GateSettings = field(default_factory=GateSettings)
    # Strategies that run on a timer instead of on events.
    intervals: dict[Strategy, _Seconds] = field(default_factory=dict)
    # The schedulers that consult hostfit. No other would steer a replacement to its room.
    scheduler_names: tuple[str, ...] = ("default-scheduler",)
