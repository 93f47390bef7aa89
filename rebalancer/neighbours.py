"""Where other pods allow a replacement to go: the scheduler's rules of pod affinity and topology spread."""

from collections.abc import Iterable, Iterator

import numpy as np

from extender.table import Mask, Rows
from extender.taint_classes import bearing
from rebalancer.scene import Scene
from syncer.workloads.pods import Resident
from syncer.workloads.rules import Spread


def allowed_by_neighbours(scene: Scene, pod: Resident, rows: Rows, *, lingers: bool) -> Mask:
    """`rows` are all the rows. `lingers` says whether the pod itself is still there, terminating."""
    view, allowed = scene.view, np.ones(len(rows), np.bool_)

    def near(pods: Iterable[Resident], key: str) -> Mask:
        present = [each for each in pods if lingers or each.uid != pod.uid]
        return scene.masks.column(key).among(set(_domains(scene, present, key)), rows)

    for term, others in view.repelling.groups.items():
        if view.selects(term, pod):
            allowed &= ~near(others.values(), term.topology_key)
    for term in pod.rules.anti_affinity:
        allowed &= ~near(view.selected_by(term), term.topology_key)
    if terms := pod.rules.affinity:
        # One and the same pod has to match every term.
        friends = [
            each
            for each in view.selected_by(terms[0])
            if (lingers or each.uid != pod.uid) and all(view.selects(term, each) for term in terms)
        ]
        is_first = not friends and all(view.selects(term, pod) for term in terms)
        lasting = [each for each in friends if not each.terminating]
        for key in (term.topology_key for term in terms):
            allowed &= _labelled(scene, key, rows) if is_first else near(lasting, key)
    for spread in pod.rules.spread:
        allowed &= _within_skew(scene, pod, spread, rows)
    return allowed


def are_entangled(scene: Scene, one: Resident, other: Resident) -> bool:
    """Whether the place of either limits where the other may go."""
    pairs = ((one, other), (other, one))
    return any(scene.view.selects(term, second) for first, second in pairs for term in first.rules.terms)


def _within_skew(scene: Scene, pod: Resident, spread: Spread, rows: Rows) -> Mask:
    masks, rules, term = scene.masks, pod.rules.nodes, spread.term
    counted = rows > 0
    for each in pod.rules.spread:
        counted &= _labelled(scene, each.term.topology_key, rows)
    if spread.honours_affinity:
        counted &= masks.admitted(rules, rows)
    if spread.honours_taints:
        counted &= masks.by_standing(
            ("tolerated", rules.tolerations),
            lambda standing: not bearing(standing.taints, False, rules.tolerations).barred,
            rows,
        )
    column, row_of = masks.column(term.topology_key), scene.fit.table.row_of
    # The scheduler counts no pod that is terminating, and none at all for an empty selector.
    peers = [
        each
        for each in (scene.view.selected_by(term) if term.selector else ())
        if each.uid != pod.uid and not each.terminating and counted[row_of.get(each.node, 0)]
    ]
    numbers = np.array(
        [column.numbers[value] for value in _domains(scene, peers, term.topology_key)], np.intp
    )
    counts, domains = np.bincount(numbers, minlength=len(column.numbers)), column.cells.take(rows)
    eligible = np.unique(domains[counted])
    least = counts.take(eligible).min() if len(eligible) >= max(1, spread.min_domains) else 0
    skew = counts.take(domains) + scene.view.selects(term, pod) - least
    within: Mask = (domains > 0) & (skew <= spread.max_skew)
    return within


def _labelled(scene: Scene, key: str, rows: Rows) -> Mask:
    return scene.masks.column(key).cells.take(rows) > 0


def _domains(scene: Scene, pods: Iterable[Resident], key: str) -> Iterator[str]:
    for pod in pods:
        if (site := scene.view.nodes.items.get(pod.node)) and key in site.labels:
            yield site.labels[key]
