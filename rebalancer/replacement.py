"""Will a pod like this one come to hostfit after the eviction? Without that, no place can be held for it."""

from rebalancer import refusals
from rebalancer.refusals import Refusal, Until, cannot_tell
from rebalancer.scene import Scene
from rebalancer.settings import RebalanceSettings
from syncer.size import size_of
from syncer.workloads.controllers import Controller
from syncer.workloads.pods import Resident, Trait


def doubt_about(scene: Scene, pod: Resident, settings: RebalanceSettings) -> Refusal | None:
    view = scene.view
    controller = view.controller_of(pod)
    if controller is None or not controller.replaces:
        return refusals.NO_REPLACEMENT
    if controller.spare_failures is not None and controller.spare_failures < 1:
        return refusals.JOB_AT_RISK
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
    if _differs(scene, pod, controller):
        return cannot_tell("its controller's template has changed since it was created", Until.WORKLOAD)
    return None


def _differs(scene: Scene, pod: Resident, controller: Controller) -> bool:
    """Admission adds to a template, so only what the pod lacks or has otherwise is a difference."""
    has, gets = pod.rules.nodes, controller.rules
    requests = dict(size_of(scene.book.pods.items[pod.uid].footprint).requests)
    return (
        controller.revision not in ("", pod.labels.get("controller-revision-hash"))
        or not {*gets.selector} <= {*has.selector}
        or not {*gets.preferred} <= {*has.preferred}
        or gets.required not in (None, has.required)
        or any(amount > requests.get(name, 0) for name, amount in controller.size.requests)
    )
