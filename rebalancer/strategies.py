"""What the policy has against a pod's place, and what would make another node strictly better."""

from collections.abc import Collection

from msgspec import Struct, structs

from extender.table import Mask, Rows
from extender.taint_classes import bearing
from rebalancer.node_masks import NodeMasks
from rebalancer.policy import Policy, Rule, TaintFilter
from rebalancer.settings import Strategy
from syncer.taints import SOFT, Taint, Toleration, untolerated
from syncer.workloads.nodes import Site, Standing
from syncer.workloads.pods import Resident
from syncer.workloads.rules import NodeRules
from syncer.workloads.selectors import Selector


class Wish(Struct, frozen=True, cache_hash=True):
    """The nodes that would be better. A move for one strategy never gives another one cause to undo it."""

    rules: NodeRules
    targets: Selector
    free_of: tuple[TaintFilter, ...] = ()
    most_soft_taints: int | None = None
    preferred_above: int | None = None

    def granted_by(self, masks: NodeMasks, rows: Rows) -> Mask:
        question = (self.rules.tolerations, self.free_of, self.most_soft_taints)
        found = usable(self.rules, masks, rows) & masks.matching(self.targets, rows)
        found &= masks.by_standing(question, self._accepts, rows)
        if self.preferred_above is not None:
            found &= masks.preference(self.rules, rows) > self.preferred_above
        return found

    def _accepts(self, standing: Standing) -> bool:
        tolerations, most = self.rules.tolerations, self.most_soft_taints
        return (
            standing.ready
            and not any(_offending(each, standing, tolerations) for each in self.free_of)
            and (most is None or soft_taints(standing, tolerations) <= most)
        )


class Complaint(Struct, frozen=True):
    rule: Rule
    text: str
    wish: Wish
    # Whether the pod could not be scheduled where it is, as opposed to liking another node more.
    pressing: bool


def usable(rules: NodeRules, masks: NodeMasks, rows: Rows) -> Mask:
    """The nodes that the tenant's scheduler would accept by their labels, taints and cordon."""

    def is_open(standing: Standing) -> bool:
        return not any(bearing(standing.taints, standing.cordoned, rules.tolerations)[:2])

    found: Mask = masks.admitted(rules, rows) & masks.by_standing(("open", rules.tolerations), is_open, rows)
    return found


def soft_taints(standing: Standing, tolerations: tuple[Toleration, ...]) -> int:
    return bearing(standing.taints, False, tolerations).soft


def complaints_about(
    pod: Resident, site: Site, policy: Policy, strategies: Collection[Strategy]
) -> list[Complaint]:
    """The pressing ones come first. A preference counts even if no node meets it at present."""
    rules, standing = pod.rules.nodes, site.standing
    if not (standing.taints or rules.required is not None or rules.preferred):
        return []
    covering = [rule for rule in policy.rules if rule.covers(pod)]
    content = tuple(
        rule.taints
        for rule in covering
        if rule.taints and not _offending(rule.taints, standing, rules.tolerations)
    )
    found = []
    for rule in covering:
        if rule.strategy not in strategies:
            continue
        anywhere = Wish(rules, rule.targets)
        if rule.taints and (taints := _offending(rule.taints, standing, rules.tolerations)):
            taint = min(taints, key=lambda each: each.effect == SOFT)
            text = f"it does not tolerate the taint {taint.key}:{taint.effect} of {pod.node}"
            untainted = structs.replace(anywhere, free_of=(*content, rule.taints))
            found.append(
                Complaint(rule, text, untainted if taint.effect == SOFT else anywhere, taint.effect != SOFT)
            )
        if rule.required and rules.required is not None and not rules.admit(site.labels):
            found.append(
                Complaint(rule, f"{pod.node} does not meet its required node affinity", anywhere, True)
            )
        score = rules.preference_for(site.labels)
        if rule.preferred and score < sum(weight for weight, _ in rules.preferred):
            wish = Wish(rules, rule.targets, content, soft_taints(standing, rules.tolerations), score)
            found.append(
                Complaint(rule, f"its node affinity prefers another node to {pod.node}", wish, False)
            )
    return sorted(found, key=lambda complaint: not complaint.pressing)


def _offending(taints: TaintFilter, standing: Standing, tolerations: tuple[Toleration, ...]) -> list[Taint]:
    return untolerated(filter(taints.counts, standing.taints), tolerations)
