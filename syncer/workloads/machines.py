"""KubeVirt: what an eviction does to a VM, and whether one that it shuts down is started again."""

from enum import Enum, auto

from msgspec import field

from syncer.objects import Condition, Identity, Wire, is_true

KUBEVIRT = "kubevirt.io/v1"
# The resource of each kind that can own a VirtualMachineInstance.
OWNER_KINDS = {
    "VirtualMachine": "virtualmachines",
    "VirtualMachineInstanceReplicaSet": "virtualmachineinstancereplicasets",
}


class Fate(Enum):
    SHUT_DOWN = auto()
    MIGRATED = auto()
    # The eviction is refused, or left to some other controller.
    HELD = auto()


class Restart(Enum):
    ALIKE = auto()
    CHANGED = auto()


def fate_of(eviction_strategy: str, conditions: list[Condition] | None) -> Fate:
    """KubeVirt writes the cluster's default strategy into each instance that it admits."""
    if eviction_strategy.startswith("LiveMigrate") and is_true(conditions, "LiveMigratable"):
        return Fate.MIGRATED
    return Fate.SHUT_DOWN if eviction_strategy in ("", "None", "LiveMigrateIfPossible") else Fate.HELD


class _Metadata(Identity):
    generation: int = 1


class _Spec(Wire):
    run_strategy: str = ""
    running: bool | None = None
    paused: bool = False


class _Status(Wire):
    conditions: list[Condition] | None = None


class OwnerObject(Wire):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def restart_facts(source: OwnerObject, kind: str) -> Restart | None:
    """None if an instance that is shut down may stay down."""
    spec = source.spec
    if kind == "VirtualMachine":
        # Not RerunOnFailure: a guest that shuts down when it is asked to has succeeded.
        restarts = spec.run_strategy == "Always" or spec.running
        changed = is_true(source.status.conditions, "RestartRequired")
    else:
        restarts, changed = not spec.paused, source.metadata.generation > 1
    if not restarts or source.metadata.deletion_timestamp:
        return None
    return Restart.CHANGED if changed else Restart.ALIKE
