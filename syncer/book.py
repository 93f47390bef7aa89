"""One tenant's part of the ledger: its pods, and the room held for those that are not on the host yet.

How this works. `reconcile` acts on state, not on events: whenever either side of a pod changes, it works
out from the tenant pod and the host's pods whether a hold is due. So the order of the two streams does not
matter, and a new process rebuilds its holds by listing. The binder and the preemptor add the holds that
no API shows yet.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from syncer.accounts import MAX_HOLDS, ONE_AT_A_TIME, TOO_MANY_HOLDS, Hold, HoldKind
from syncer.adoption import Adoption
from syncer.facts import HostPod, TenantPod
from syncer.footprint import Footprint
from syncer.host_rules import HostRules, Registration
from syncer.mirror import Mirror
from syncer.size import Size, size_of
from syncer.taints import Taint

if TYPE_CHECKING:
    from syncer.ledger import Ledger

PATIENCE = 300.0
# vcluster starts no copy of a deleted pod, but finishes one that it has started. This is the time for that.
LAST_CALL = 5.0


class Book:
    def __init__(self, ledger: Ledger, name: str, registration: Registration) -> None:
        self.ledger = ledger
        self.name = name
        self.rules = HostRules(ledger, registration)
        self.adoption = Adoption(self)
        self.pods: Mirror[TenantPod] = Mirror(self._pod_changed)
        self.hidden_taints: Mirror[frozenset[Taint]] = Mirror(lambda *_: ledger.announce_room())
        self.holds: dict[str, Hold] = {}
        # The holds for pods that are not bound yet: NOMINATED and MOVE.
        self.reservations: dict[str, Hold] = {}
        # Called with each new hold, so that the rebalancer can follow a move to its replacement.
        self.hold_listeners: list[Callable[[Hold], None]] = []

    @property
    def is_host(self) -> bool:
        return self.rules.is_host

    @property
    def namespace(self) -> str:
        return self.rules.home

    def register(self, registration: Registration) -> None:
        if registration != self.rules.registration:
            # It may be another vcluster under the same name, so only the twins that are still there count.
            self.rules = HostRules(self.ledger, registration)
            for uid in list(self.pods.items):
                self.reconcile(uid)
            self.apply_rules()

    def size_of(self, footprint: Footprint, namespace: str) -> Size:
        """The size that a pod in this namespace of the tenant has on the host."""
        return size_of(footprint, self.rules.of(namespace))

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
        namespace = size.namespace
        if not namespace:
            # Either unknown, or the tenant is the host, whose quotas have admitted its pods already.
            if not outstanding or self.is_host or not self.ledger.has_rules:
                return ""
            others = chain(plus, (hold.size for hold in self.holds.values() if hold not in without))
            return "" if all(other.namespace for other in others) else ONE_AT_A_TIME
        if size.out_of_range:
            return f"LimitRange on host refuses this pod's {size.out_of_range}"
        account = self.ledger.namespaces.get(namespace)
        if account is None or not account.used:
            return ""
        return account.refusal(
            size,
            [each.quota_size for each in without if each.namespace == namespace] if without else (),
            [each for each in plus if each.namespace == namespace] if plus else (),
        )

    def hold(self, hold: Hold) -> Hold:
        """Enter a hold in place of any other with its key. The caller has checked that it fits."""
        if earlier := self.holds.get(hold.key):
            hold.move = hold.move or earlier.move
            self.strike(earlier)
        self.holds[hold.key] = hold
        if hold.kind in (HoldKind.NOMINATED, HoldKind.MOVE):
            self.reservations[hold.key] = hold
        self.ledger.enter_hold(hold)
        for listener in self.hold_listeners:
            listener(hold)
        return hold

    def hold_for(self, pod: TenantPod, node: str, kind: HoldKind) -> Hold:
        size, now = self.size_of(pod.footprint, pod.namespace), self.ledger.clock()
        hold = Hold(self.name, pod.uid, node, kind, pod.footprint, size, now, pod.version, pod.priority)
        hold.origin = pod.namespace
        return self.hold(hold)

    def release(self, hold: Hold | None) -> None:
        """End a hold, unless it has ended or been replaced already."""
        if hold is not None and self.holds.get(hold.key) is hold:
            self.strike(hold)
            self.adoption.retry()

    def pod_deleted(self, hold: Hold | None) -> None:
        """End the hold of a pod that has been deleted, after `LAST_CALL` if a copy may be on its way."""
        if hold is None:
            return
        # A pod of the host is its own twin, so there it is gone once it is deleted.
        if hold.key in self.reservations or (self.is_host and hold.key not in self.pods.items):
            self.release(hold)
        elif hold.kind is not HoldKind.DELETED:
            hold.kind, hold.since, hold.adopted = HoldKind.DELETED, self.ledger.clock(), False

    def strike(self, hold: Hold) -> None:
        """Take out a hold that stands, and offer its leave to no other pod."""
        del self.holds[hold.key]
        self.reservations.pop(hold.key, None)
        self.ledger.strike_hold(hold)

    def inherit(self, pod: TenantPod, controller: str) -> None:
        """Hand a pending pod the room that a move keeps for its controller's next pod."""
        if pod.uid in self.holds:
            return
        for hold in self.reservations.values():
            if hold.kind is HoldKind.MOVE and hold.heir == controller and hold.heir_name in ("", pod.name):
                self.strike(hold)
                hold.key, hold.kind = pod.uid, HoldKind.NOMINATED
                hold.version, hold.priority = pod.version, pod.priority
                self.hold(hold)
                return

    def reconcile(self, uid: str) -> None:
        pod, hold = self.pods.items.get(uid), self.holds.get(uid)
        self.adoption.waiting.pop(uid, None)
        if pod is None:
            if hold is not None and self.is_gone(uid, hold.version):
                self.pod_deleted(hold)
        elif pod.ended:
            self.release(hold)
        elif pod.node:
            self._reconcile_bound(pod, hold)
        elif hold and hold.kind is HoldKind.BINDING and not hold.in_flight and pod.version > hold.version:
            # The pod changed and is still pending, so the Binding's precondition can never be met.
            self.release(hold)

    def twin_appeared(self, uid: str, origin: str, twin: HostPod) -> None:
        """`origin` is the pod's namespace in the tenant."""
        self.adoption.waiting.pop(uid, None)
        if hold := self.holds.get(uid):
            self.strike(hold)
        if twin.uid == uid and not self.is_host:
            self.rules.is_host, self.rules.home = True, ""
            self.apply_rules()
        elif self.rules.learn(origin, twin.namespace):
            self.apply_rules()
        elif hold:
            self.adoption.retry()

    def apply_rules(self) -> None:
        """Size and charge every hold afresh, because the host's rules for this tenant have changed."""
        self.rules.forget()
        holds = list(self.holds.values())
        for hold in holds:
            if not hold.adopted:
                self._resize(hold)
        self.adoption.reconsider(hold for hold in holds if hold.adopted)
        self.ledger.announce_room()

    def is_overdue(self, hold: Hold) -> bool:
        return self.ledger.clock() - hold.since >= PATIENCE

    def given_up(self) -> list[Hold]:
        """The holds of deleted pods whose copies have had their time."""
        due = self.ledger.clock() - LAST_CALL
        return [hold for hold in self.holds.values() if hold.kind is HoldKind.DELETED and hold.since <= due]

    def expire(self) -> None:
        """End the holds that have run out, and notice pods that came and went between two lists."""
        for hold in self.given_up() + [each for each in self.reservations.values() if self.is_overdue(each)]:
            self.release(hold)
        for hold in list(self.holds.values()):
            if hold.kind is not HoldKind.MOVE and self.is_gone(hold.key, hold.version):
                self.pod_deleted(hold)

    def close(self) -> None:
        self.adoption.waiting.clear()
        for hold in list(self.holds.values()):
            self.strike(hold)
        self.pods.replace({})

    def _pod_changed(self, uid: str, old: TenantPod | None, new: TenantPod | None) -> None:
        if new is None:
            if self.ledger.owners.get(uid) is self:
                del self.ledger.owners[uid]
            self.adoption.waiting.pop(uid, None)
            self.pod_deleted(self.holds.get(uid))
            return
        self.ledger.owners[uid] = self
        self.reconcile(uid)
        if new.nominated and not new.node and (old is None or old.nominated != new.nominated):
            self.adoption.follow_nomination(new, new.nominated, self.ledger.clock())

    def _reconcile_bound(self, pod: TenantPod, hold: Hold | None) -> None:
        if hold is None and pod.start_time and self.rules.is_proven(pod.namespace):
            return
        if twin := self.twin(pod.uid, pod.node):
            self.twin_appeared(pod.uid, pod.namespace, twin)
        elif hold is None or hold.node != pod.node:
            self.release(hold)
            # On the host, another tenant's twin is covered by that tenant's hold until it is seen.
            if not (pod.start_time or pod.terminating or (self.is_host and pod.is_twin)):
                self.adoption.adopt(pod)
        # From here on the hold is kept even once the pod has started: the host's stream may be behind.
        elif pod.terminating:
            self.pod_deleted(hold)
        elif hold.kind in (HoldKind.BINDING, HoldKind.NOMINATED):
            self.hold_for(pod, pod.node, HoldKind.BOUND)
        elif hold.footprint != pod.footprint:
            hold.footprint = pod.footprint
            self._resize(hold)

    def _resize(self, hold: Hold) -> None:
        self.strike(hold)
        hold.size = self.size_of(hold.footprint, hold.origin)
        self.hold(hold)
