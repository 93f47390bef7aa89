"""Finds the node for a move: one that is better, and that both filter and the scheduler will accept."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from extender import reboot_order
from extender.applicant import Applicant
from extender.table import Mask, Rows
from rebalancer import refusals
from rebalancer.neighbours import allowed_by_neighbours
from rebalancer.refusals import Refusal
from rebalancer.scene import Scene
from rebalancer.settings import Strategy
from rebalancer.strategies import Complaint, Wish, soft_taints, usable
from syncer.size import size_of
from syncer.workloads.pods import Resident
from syncer.workloads.storage import Volume

# The last checks go node by node, so they are put only to the best few.
_FINALISTS = 32


class Want(Struct, frozen=True):
    """What a pod without a better place waits for. Like pods share one, so new room is tested once."""

    tenant: str
    strategy: Strategy
    wish: Wish
    # What the host's fit depends on besides tolerations.
    shape: tuple[object, ...]


def has_opening(scene: Scene, wish: Wish, applicant: Applicant, rows: Rows) -> bool:
    granted = wish.granted_by(scene.masks, rows)
    return bool(granted.any() and scene.fit.passing(applicant, scene.book, rows[granted]).any())


def find_target(
    scene: Scene,
    pod: Resident,
    applicant: Applicant,
    complaint: Complaint,
    steady: Callable[[], Mask],
    only: str = "",
) -> str | Refusal:
    """`steady` gives the rows whose gates are open. With `only`, no other node will do."""
    table, masks, rules = scene.fit.table, scene.masks, pod.rules.nodes
    rows = table.all_rows()
    better = complaint.wish.granted_by(masks, rows)
    if only:
        better &= rows == table.row_of.get(only, -1)
    if not better.any():
        return refusals.NO_BETTER_NODE
    if not (better := better & steady()).any():
        return refusals.GATED

    # From here on, `offered` is what the replacement could be given, better or not.
    offered = usable(rules, masks, rows)
    volumes = list(filter(None, scene.view.volumes_of(pod)))
    for volume in volumes:
        offered &= masks.matching_any(volume.reach, rows)
    if not (better & offered).any():
        return refusals.VOLUMES
    fitting = scene.fit.passing(applicant, scene.book, rows)
    if not (better & offered & fitting).any():
        return refusals.NO_ROOM
    fitting[table.row_of.get(pod.node, 0)] = not scene.fit.on(
        applicant, scene.book, pod.node, scene.room_of(pod)
    )
    offered &= fitting
    if pod.rules.terms or scene.view.repelling.groups:
        offered &= _among_neighbours(scene, pod, rows, offered)
        if not (better & offered).any():
            return refusals.NEIGHBOURS
    if (worse := reboot_order.keep_best_group(table, applicant, rows, offered)) is not None:
        offered &= ~worse
    if not complaint.pressing and applicant.offered_level > reboot_order.level_of(table, applicant, pod.node):
        return refusals.REBOOT
    if not len(found := rows[better & offered]):
        return refusals.REBOOT

    soft = masks.by_standing(
        ("soft", rules.tolerations), lambda each: soft_taints(each, rules.tolerations), found
    )
    # A load is at most 1 and a weight at least 1, so load decides only among equally preferred nodes.
    cost = table.load[found, 0] / 2 - masks.preference(rules, found) + 1e6 * soft
    best = cost.argpartition(min(_FINALISTS, len(cost)) - 1)[:_FINALISTS]
    refusal = refusals.UNSEEN_ROOM
    for node in [table.names[int(row)] for row in found[best[np.lexsort((best, cost[best]))]]]:
        if not _can_attach(scene, volumes, node):
            refusal = refusals.VOLUMES
        elif _scheduler_sees_room(scene, applicant, node):
            return node
    return refusal


def _among_neighbours(scene: Scene, pod: Resident, rows: Rows, offered: Mask) -> Mask:
    """A replacement usually comes to the scheduler while the old pod is still there, but not always."""
    at_once = allowed_by_neighbours(scene, pod, rows, lingers=True)
    later = allowed_by_neighbours(scene, pod, rows, lingers=False)
    must_wait = pod.controller_kind == "StatefulSet" or not (at_once & offered).any()
    return later if must_wait else at_once & later


def _scheduler_sees_room(scene: Scene, applicant: Applicant, node: str) -> bool:
    """The tenant's copy of a node lags. Until it shows the room, its scheduler would leave that node out."""
    book = scene.book
    footprints = [applicant.pod.footprint]
    footprints += [
        book.pods.items[uid].footprint for uid in scene.view.on_node[node] if uid in book.pods.items
    ]
    footprints += [hold.footprint for hold in book.reservations.values() if hold.node == node]
    asked: Counter[str] = Counter()
    for footprint, count in Counter(footprints).items():
        for resource, amount in size_of(footprint).requests:
            asked[resource] += amount * count
    offered = scene.view.nodes.items[node].allocatable
    return all(asked[name] <= offered.get(name, 0) for name, _ in size_of(footprints[0]).requests)


def _can_attach(scene: Scene, volumes: list[Volume], node: str) -> bool:
    view, drivers = scene.view, {volume.driver for volume in volumes if volume.driver}
    if not drivers or (limits := view.attach_limits.items.get(node)) is None:
        return True
    moving = [hold.move for hold in scene.book.holds.values() if hold.move and hold.node == node]
    pods = [*view.on_node[node].values(), *filter(None, map(scene.pod_of_move, moving))]
    there = [volume for pod in pods for volume in view.volumes_of(pod) if volume]
    attached = Counter(volume.driver for volume in {*there, *volumes})
    return all((limit := limits.get(name, 0)) is None or attached[name] <= limit for name in drivers)
