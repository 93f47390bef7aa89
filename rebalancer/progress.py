"""Reads from a tenant's pods how far a move has come. State tells it, so a new leader can read it too."""

from enum import Enum

from rebalancer.journal import Move
from rebalancer.planner import UID_END
from rebalancer.scene import Scene
from syncer.workloads.controllers import VIRTUAL_MACHINE


class Outcome(Enum):
    COMPLETED = "completed"
    MISSED = "missed"  # The replacement is Ready, but on another node.
    FAILED = "failed"  # The replacement ended before it was Ready.
    EXPIRED = "expired"
    OBSOLETE = "obsolete"  # The workload no longer needs a replacement.


def has_left(scene: Scene, move: Move) -> bool:
    pod = scene.view.pods.items.get(move.uid)
    return pod is None or pod.terminating


def follow(scene: Scene, move: Move, siblings: list[Move]) -> Outcome | None:
    """Bring an evicted pod's move up to date. `siblings` are all the moves of its workload."""
    view, book = scene.view, scene.book
    if not move.replacement:
        if move.heir_kind == VIRTUAL_MACHINE:
            _follow_restart(scene, move)
        _claim_newcomer(scene, move, siblings)
    if not move.replacement:
        controller = view.controllers[move.heir_kind].items.get(move.heir)
        is_whole = controller is None or len(view.ready_of[move.heir]) >= controller.replicas
        needless = is_whole and has_left(scene, move) and move.heir_kind != VIRTUAL_MACHINE
        return Outcome.OBSOLETE if needless else None
    pod, known = view.pods.items.get(move.replacement), book.pods.items.get(move.replacement)
    # A migration's new pod is Ready before the VM has arrived. The old pod ends when it has.
    if pod and pod.ready and has_left(scene, move):
        return Outcome.COMPLETED if pod.node == move.target else Outcome.MISSED
    if known and known.ended and known.node == move.target and move.heir_kind == "Job":
        return Outcome.COMPLETED
    has_ended = known.ended or known.terminating if known else not pod and move.replacement not in book.holds
    return Outcome.FAILED if has_ended else None


def _follow_restart(scene: Scene, move: Move) -> None:
    """A VM that cannot migrate is started again as a new instance, and its pod is the replacement."""
    view = scene.view
    old = view.controllers[VIRTUAL_MACHINE].items.get(move.heir)
    for uid in view.of_workload[move.origin.workload] if old is None or has_left(scene, move) else ():
        if uid != move.heir and all(
            pod.created >= move.newest[0] and not pod.ready for pod in view.of_controller[uid].values()
        ):
            move.heir = uid
            if hold := move.held(scene.book):
                hold.heir = uid
            return


def _claim_newcomer(scene: Scene, move: Move, siblings: list[Move]) -> None:
    """Find a replacement that was bound without inheriting the hold, as one is under another leader."""
    newest, newest_uids = move.newest
    claimed = {each.replacement for each in siblings}
    others_targets = {each.target for each in siblings if not each.replacement} - {move.target}
    newcomers = [
        pod
        for pod in scene.view.of_controller[move.heir].values()
        if (pod.created > newest or (pod.created == newest and pod.uid[UID_END] not in newest_uids))
        and pod.node
        and pod.node not in others_targets
        and pod.uid not in claimed
        and pod.uid not in scene.replacements
        and move.heir_name in ("", pod.name)
    ]
    if newcomers:
        scene.book.release(move.held(scene.book))
        move.replacement = min(newcomers, key=lambda pod: pod.node != move.target).uid
