"""One tenant's part of the ledger: its pods, and the room held for those that are not on the host yet.

How this works. `reconcile` acts on state, not on events: whenever either side of a pod changes, it works
out from the tenant pod and the host's pods whether a hold is due. So the order of the two streams does not
matter, and a new process rebuilds its holds by listing. The binder and the preemptor add the holds that
no API shows yet.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from syncer.accounts import Hold, HoldKind
from syncer.facts import HostPod, TenantPod
from syncer.footprint import Footprint
from syncer.limit_ranges import Amounts
from syncer.mirror import Mirror
from syncer.size import CopyRules, Size, size_of
from syncer.taints import Taint

if TYPE_CHECKING:
    from syncer.ledger import Ledger

MAX_HOLDS = 1000
PATIENCE = 300.0

TOO_MANY_HOLDS = "Too many pods on their way to the host"
ONE_AT_A_TIME = "Waiting for an earlier pod to reach the host"


class Registration(Struct, frozen=True):
    """What an operator has said about a tenant. Amounts are in billionths."""

    host_namespace: str = ""
    extra_requests: Amounts = ()
    extra_limits: Amounts = ()


class Book:
    def __init__(self, ledger: Ledger, name: str, registration: Registration) -> None:
        self.ledger = ledger
        self.name = name
        self.registration = registration
        self.namespace = registration.host_namespace
        self.is_host = False
        self.pods: Mirror[TenantPod] = Mirror(self._pod_changed)
        self.hidden_taints: Mirror[frozenset[Taint]] = Mirror(lambda *_: ledger.announce_room())
        self.holds: dict[str, Hold] = {}
        # The holds for pods that are not bound yet: NOMINATED and MOVE.
        self.reservations: dict[str, Hold] = {}
        # Called with each new hold, so that the rebalancer can follow a move to its replacement.
        self.hold_listeners: list[Callable[[Hold], None]] = []
        # Bound pods that are past the bound on holds or the quota, each with any hold that it has lost.
        self._waiting: dict[str, Hold | None] = {}
        self._rules: CopyRules | None = None
        self.apply_rules()

    @property
    def is_located(self) -> bool:
        """Whether it is known which of the host's rules apply to this tenant's pods."""
        return self.is_host or bool(self.namespace)

    def register(self, registration: Registration) -> None:
        if registration != self.registration:
            self.registration = registration
            self.namespace = registration.host_namespace or self.namespace
            self.apply_rules()

    def size_of(self, footprint: Footprint) -> Size:
        """The size that a pod of this tenant has on the host."""
        return size_of(footprint, self._rules)

    def largest_size_of(self, footprint: Footprint) -> Size:
        """The most that any of the host's LimitRanges could make of a pod."""
        limits = tuple(
            {limit: None for each in self.ledger.limit_ranges.items.values() for limit in each.limits}
        )
        return size_of(footprint, CopyRules(limits, self.registration.extra_requests))

    def twin(self, uid: str, node: str) -> HostPod | None:
        account = self.ledger.accounts.get(node)
        return account.twin(uid) if account else None

    def is_gone(self, uid: str, version: int) -> bool:
        """Whether a pod that existed at `version` has been deleted, as opposed to not yet reported."""
        return uid not in self.pods.items and version <= self.pods.version

    def refusal(self, size: Size, without: Sequence[Hold | HostPod] = (), plus: Sequence[Size] = ()) -> str:
        """Why this tenant may not hold one more pod of this size on any node, or an empty string."""
        outstanding = len(self.holds) + len(plus)
        if without:
            outstanding -= sum(isinstance(each, Hold) for each in without)
        if outstanding >= MAX_HOLDS:
            return TOO_MANY_HOLDS
        if not self.is_located:
            return ONE_AT_A_TIME if outstanding and self.ledger.has_rules else ""
        if size.out_of_range:
            return f"LimitRange on host refuses this pod's {size.out_of_range}"
        account = self.ledger.namespaces.get(self.namespace)
        if account is None or not account.used:
            return ""
        return account.refusal(size, [each.quota_size for each in without], plus)

    def hold(self, hold: Hold) -> Hold:
        """Enter a hold in place of any other with its key. The caller has checked that it fits."""
        if earlier := self.holds.get(hold.key):
            hold.move = hold.move or earlier.move
            self._strike(earlier)
        hold.namespace = self.namespace
        self.holds[hold.key] = hold
        if hold.kind in (HoldKind.NOMINATED, HoldKind.MOVE):
            self.reservations[hold.key] = hold
        self.ledger.enter_hold(hold)
        for listener in self.hold_listeners:
            listener(hold)
        return hold

    def hold_for(self, pod: TenantPod, node: str, kind: HoldKind) -> Hold:
        size, now = self.size_of(pod.footprint), self.ledger.clock()
        return self.hold(
            Hold(self.name, pod.uid, node, kind, pod.footprint, size, now, pod.version, pod.priority)
        )

    def release(self, hold: Hold | None) -> None:
        """End a hold, unless it has ended or been replaced already."""
        if hold is not None and self.holds.get(hold.key) is hold:
            self._strike(hold)
            self.adopt_waiting()

    def inherit(self, pod: TenantPod, controller: str) -> None:
        """Hand a pending pod the room that a move keeps for its controller's next pod."""
        if pod.uid in self.holds:
            return
        for hold in self.reservations.values():
            if hold.kind is HoldKind.MOVE and hold.heir == controller and hold.heir_name in ("", pod.name):
                self._strike(hold)
                hold.key, hold.kind = pod.uid, HoldKind.NOMINATED
                hold.version, hold.priority = pod.version, pod.priority
                self.hold(hold)
                return

    def reconcile(self, uid: str) -> None:
        pod, hold = self.pods.items.get(uid), self.holds.get(uid)
        self._waiting.pop(uid, None)
        if pod is None:
            if hold is not None and self.is_gone(uid, hold.version):
                self.release(hold)
        elif pod.ended:
            self.release(hold)
        elif pod.node:
            self._reconcile_bound(pod, hold)
        elif hold and hold.kind is HoldKind.BINDING and not hold.in_flight and pod.version > hold.version:
            # The pod changed and is still pending, so the Binding's precondition can never be met.
            self.release(hold)

    def twin_appeared(self, uid: str, twin: HostPod) -> None:
        self._waiting.pop(uid, None)
        if hold := self.holds.get(uid):
            self._strike(hold)
        if twin.uid == uid and not self.is_host:
            self.is_host, self.namespace = True, ""
            self.apply_rules()
        elif not self.is_located:
            self.namespace = twin.namespace
            self.apply_rules()
        elif hold:
            self.adopt_waiting()

    def apply_rules(self) -> None:
        """Size and charge every hold afresh, because the host's rules for this tenant have changed."""
        account, extra = self.ledger.namespaces.get(self.namespace), self.registration
        rules = CopyRules(account.limits if account else (), extra.extra_requests, extra.extra_limits)
        # The host's own pods have been through its admission already.
        self._rules = None if self.is_host else rules
        nominees = []
        for hold in list(self.holds.values()):
            self._strike(hold)
            if not hold.adopted:
                hold.size = self.size_of(hold.footprint)
                self.hold(hold)
            elif hold.kind is HoldKind.NOMINATED:
                nominees.append(hold)
            else:
                self._waiting[hold.key] = hold
        self.adopt_waiting()
        for hold in nominees:
            self._follow_nomination(self.pods.items[hold.key], hold.node, hold.since)
        self.ledger.announce_room()

    def adopt_waiting(self) -> None:
        """Give holds to bound pods that were past the bound or the quota, as far as there is leave now."""
        if not self._waiting or len(self.holds) - len(self.reservations) >= MAX_HOLDS:
            return
        refused = set()
        for pod in sorted(map(self.pods.items.__getitem__, self._waiting), key=_not_scheduled):
            if (pod.footprint, pod.scheduled) not in refused and not self._try_adopt(pod):
                refused.add((pod.footprint, pod.scheduled))

    def is_overdue(self, hold: Hold) -> bool:
        return self.ledger.clock() - hold.since >= PATIENCE

    def expire(self) -> None:
        """End reservations that have run out, and holds whose pod came and went between two lists."""
        for hold in list(self.holds.values()):
            gone = hold.kind is not HoldKind.MOVE and self.is_gone(hold.key, hold.version)
            if gone or (hold.key in self.reservations and self.is_overdue(hold)):
                self.release(hold)

    def close(self) -> None:
        self._waiting.clear()
        for hold in list(self.holds.values()):
            self._strike(hold)
        self.pods.replace({})

    def _pod_changed(self, uid: str, old: TenantPod | None, new: TenantPod | None) -> None:
        if new is None:
            if self.ledger.owners.get(uid) is self:
                del self.ledger.owners[uid]
            self._waiting.pop(uid, None)
            self.release(self.holds.get(uid))
            return
        self.ledger.owners[uid] = self
        self.reconcile(uid)
        if new.nominated and not new.node and (old is None or old.nominated != new.nominated):
            self._follow_nomination(new, new.nominated, self.ledger.clock())

    def _reconcile_bound(self, pod: TenantPod, hold: Hold | None) -> None:
        if hold is None and pod.start_time and self.is_located:
            return
        if twin := self.twin(pod.uid, pod.node):
            self.twin_appeared(pod.uid, twin)
        elif hold is not None and hold.node == pod.node:
            # Kept even once the pod has started: the host's stream may be behind the tenant's.
            if hold.kind not in (HoldKind.BOUND, HoldKind.PRESET):
                self.hold_for(pod, pod.node, HoldKind.BOUND)
            elif hold.footprint != pod.footprint:
                self._strike(hold)
                hold.footprint, hold.size = pod.footprint, self.size_of(pod.footprint)
                self.hold(hold)
        else:
            self.release(hold)
            # On the host, another tenant's twin is covered by that tenant's hold until it is seen.
            if not (pod.start_time or pod.terminating or (self.is_host and pod.is_twin)):
                self._adopt(pod)

    def _adopt(self, pod: TenantPod) -> None:
        if self._try_adopt(pod):
            return
        self._waiting[pod.uid] = None
        # After a restart, pods that went round the scheduler must not crowd out those that hostfit bound.
        if pod.scheduled and (
            presets := [hold for hold in self.holds.values() if hold.kind is HoldKind.PRESET]
        ):
            for hold in presets:
                self._strike(hold)
                self._waiting[hold.key] = hold
            self.adopt_waiting()

    def _try_adopt(self, pod: TenantPod) -> bool:
        # The host's quota knows nothing of reservations, so it will admit a scheduled pod's twin beside them.
        ignored = list(self.reservations.values()) if pod.scheduled else []
        refusal = self.refusal(self.size_of(pod.footprint), ignored)
        if refusal and not (pod.scheduled and refusal == ONE_AT_A_TIME):
            return False
        hold = self.hold_for(pod, pod.node, HoldKind.BOUND if pod.scheduled else HoldKind.PRESET)
        hold.adopted = True
        if earlier := self._waiting.pop(pod.uid, None):
            hold.since, hold.warned = earlier.since, earlier.warned
        return True

    def _follow_nomination(self, pod: TenantPod, node: str, since: float) -> None:
        if pod.ended or pod.uid in self.holds or self.twin(pod.uid, node):
            return
        # Its victims still count against the quota. Any of the tenant's pods on that node may be among them.
        account = self.ledger.accounts.get(node)
        there = (
            [each for each in account.pods.values() if each.namespace == self.namespace] if account else []
        )
        if not self.refusal(self.size_of(pod.footprint), there):
            hold = self.hold_for(pod, node, HoldKind.NOMINATED)
            hold.adopted, hold.since = True, since

    def _strike(self, hold: Hold) -> None:
        del self.holds[hold.key]
        self.reservations.pop(hold.key, None)
        self.ledger.strike_hold(hold)


def _not_scheduled(pod: TenantPod) -> bool:
    return not pod.scheduled
