"""Will a pod like this one come to hostfit after the eviction? Without that, no place can be held for it."""

from rebalancer import refusals
from rebalancer.refusals import Refusal, Until, cannot_tell
from rebalancer.scene import Scene
from rebalancer.settings import RebalanceSettings
from syncer.workloads.controllers import Controller
from syncer.workloads.machines import Fate, Restart
from syncer.workloads.pods import Resident, Trait


def doubt_about(
    scene: Scene, pod: Resident, settings: RebalanceSettings, grace: int | None
) -> Refusal | None:
    """`grace` is the policy's grace period, which takes the place of the pod's own."""
    view = scene.view
    controller = view.controller_of(pod)
    if controller is None or not controller.replaces:
        return refusals.NO_REPLACEMENT
    if controller.fate and (doubt := _doubt_about_machine(scene, controller)):
        return doubt
    if controller.replicas == 1 and not pod.traits & (Trait.ALLOWS_DOWNTIME | Trait.EVICT):
        return refusals.SINGLE_REPLICA
    if pod.scheduler not in settings.scheduler_names:
        return cannot_tell("its scheduler is not known to consult hostfit")
    if Trait.RESOURCE_CLAIMS in pod.traits:
        return cannot_tell("it has resource claims")
    if Trait.EPHEMERAL_CLAIMS in pod.traits:
        return cannot_tell("its ephemeral volumes would be provisioned anew")
    if None in view.volumes_of(pod):
        return cannot_tell("a claim is not bound, or its volume is not synced from the host", Until.NAMESPACE)
    if controller.kind == "ReplicaSet" and len(view.of_workload[controller.workload]) > 1:
        return refusals.ROLLING_OUT
    is_current = controller.revision in ("", pod.labels.get("controller-revision-hash"))
    if not (is_current and controller.template.would_make(pod, scene.book.pods.items[pod.uid].footprint)):
        return refusals.TEMPLATE_CHANGED
    # Any replacement may have to wait for the old pod to end: for its name, its volume or a quota.
    if (pod.grace_period if grace is None else grace) > settings.termination_timeout:
        return refusals.SLOW_TO_END
    return None


def _doubt_about_machine(scene: Scene, machine: Controller) -> Refusal | None:
    if machine.fate is not Fate.SHUT_DOWN:
        return refusals.VM_HELD if machine.fate is Fate.HELD else None
    if (restart := scene.view.restart_of(machine)) is None:
        return refusals.VM_STAYS_DOWN
    return refusals.TEMPLATE_CHANGED if restart is Restart.CHANGED else None
