"""What a policy would do, played through on a copy of the state. It talks to no server."""

from collections.abc import Sequence

from msgspec import Struct, structs

from rebalancer.arbiter import in_order
from rebalancer.gates import Gates
from rebalancer.journal import Journal, Move
from rebalancer.planner import Planner, Stay
from rebalancer.policy import Policy
from rebalancer.scene import Scene
from rebalancer.settings import STRATEGIES, RebalanceSettings
from syncer.facts import HostPod
from syncer.workloads.pods import Resident


class Verdict(Struct, rename="camel", omit_defaults=True):
    tenant: str
    namespace: str
    pod: str
    node: str
    strategy: str
    why: str
    # Either the node that it would be moved to, or why it stays.
    target: str = ""
    reason: str = ""
    message: str = ""


def preview(
    scenes: Sequence[Scene], policy: Policy, settings: RebalanceSettings, gates: Gates, now: float
) -> list[Verdict]:
    """The moves in order, each taken to succeed, and then the pods that stay. The scenes are used up."""
    journal = Journal(settings, has_limits=policy.has_limits)
    planner = Planner(policy, settings, journal, gates)
    waiting = in_order(
        (pod, (scene, pod))
        for scene in scenes
        for pod in scene.view.pods.items.values()
        if planner.complaints(scene, pod, STRATEGIES)
    )
    moves: list[Verdict] = []
    while True:
        stays, left = [], []
        for scene, pod in waiting:
            decision, where = (
                planner.decide(scene, pod, STRATEGIES, now),
                (scene.name, pod.namespace, pod.name, pod.node),
            )
            if isinstance(decision, Move):
                moves.append(Verdict(*where, decision.strategy, decision.why, decision.target))
                journal.begin(decision)
                journal.end(decision, now, failed=False)
                _relocate(scene, pod, decision.target)
            elif isinstance(decision, Stay) and decision.reasons:
                complaint, refusal = decision.reasons[0]
                stays.append(
                    Verdict(
                        *where, complaint.rule.strategy, complaint.text, "", refusal.reason, refusal.message
                    )
                )
                left.append((scene, pod))
        # A move frees room, which a pod that came before it may be able to use.
        if len(left) == len(waiting):
            return moves + stays
        waiting = left


def _relocate(scene: Scene, pod: Resident, target: str) -> None:
    book = scene.book
    known, twin = book.pods.items[pod.uid], book.twin(pod.uid, pod.node)
    book.pods.put(pod.uid, None)
    size = book.size_of(known.footprint, pod.namespace)
    copy = twin or HostPod(f"copy/{pod.uid}", size.namespace, target, size, pod.uid)
    book.ledger.pods.put(copy.uid, structs.replace(copy, node=target))
    book.pods.put(pod.uid, structs.replace(known, node=target))
    scene.view.pods.put(pod.uid, structs.replace(pod, node=target))
