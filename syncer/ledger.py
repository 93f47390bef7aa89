"""The ledger: what each host node offers, what host pods use and what is held for pods on their way.

How this works. Watches put facts into the four mirrors, and each change is booked at once to a node's
account and a namespace's account. Each tenant has a `Book`, which decides what that tenant holds. Nothing
here does I/O, awaits or reads a clock of its own, so every method is atomic to the event loop.
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from syncer.accounts import Hold, NodeAccount
from syncer.book import Book
from syncer.facts import HostPod, NodeFacts, RebootState
from syncer.host_rules import Registration
from syncer.limit_ranges import LimitRange
from syncer.mirror import Mirror
from syncer.quotas import NamespaceAccount, Quota
from syncer.size import Size


class Ledger:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.nodes: Mirror[NodeFacts] = Mirror(self._node_changed)
        self.pods: Mirror[HostPod] = Mirror(self._pod_changed)
        self.limit_ranges: Mirror[LimitRange] = Mirror(self._limit_range_changed)
        self.quotas: Mirror[Quota] = Mirror(self._quota_changed)
        self.accounts: dict[str, NodeAccount] = {}
        self.namespaces: dict[str, NamespaceAccount] = {}
        self.books: dict[str, Book] = {}
        # The book that has the tenant pod with each UID.
        self.owners: dict[str, Book] = {}
        self._in_grace: dict[str, float] = {}
        # Listeners run in the middle of a change, so they only take note and read the ledger later.
        self.node_listeners: list[Callable[[str], None]] = []
        self.room_listeners: list[Callable[[], None]] = []
        # Whether a pod with these labels would hold up its node's reboot.
        self.blocks_reboot: Callable[[Mapping[str, str]], bool] | None = None

    @property
    def has_rules(self) -> bool:
        return bool(self.limit_ranges.items or self.quotas.items)

    def add_tenant(self, name: str, registration: Registration | None = None) -> Book:
        book = self.books[name] = Book(self, name, registration or Registration())
        return book

    def remove_tenant(self, name: str) -> None:
        self.books.pop(name).close()

    def expire(self, unix_time: float) -> None:
        """Do what falls due with time, not with an event."""
        for uid in [uid for uid, ends in self._in_grace.items() if ends < unix_time]:
            self.pods.put(uid, replace(self.pods.items[uid], is_past_grace=True))
        for book in self.books.values():
            book.expire()

    def set_reboot(self, node: str, state: RebootState) -> None:
        account = self.accounts.get(node)
        if account is not None and account.reboot != state:
            account.reboot = state
            self._settle(account)
            self.announce_room()

    def announce_room(self) -> None:
        """Say that a pod which did not fit may fit now."""
        for listener in self.room_listeners:
            listener()

    def enter_hold(self, hold: Hold) -> None:
        account = self._account(hold.node)
        account.holds.append(hold)
        self._charge_hold(account, hold, 1)

    def strike_hold(self, hold: Hold) -> None:
        account = self.accounts[hold.node]
        account.holds.remove(hold)
        self._charge_hold(account, hold, -1)
        self.announce_room()

    def _charge_hold(self, account: NodeAccount, hold: Hold, count: int) -> None:
        account.charge(account.held, hold.size, count)
        if hold.namespace:
            self._charge_namespace(hold.namespace, hold.size, count)
        self._settle(account)

    def _node_changed(self, name: str, old: NodeFacts | None, new: NodeFacts | None) -> None:
        account = self._account(name)
        account.facts = new
        self._settle(account)
        self.announce_room()

    def _pod_changed(self, uid: str, old: HostPod | None, new: HostPod | None) -> None:
        if old is not None:
            self._charge_pod(old, -1)
        if new is not None:
            self._charge_pod(new, 1)
            if new.node and self.books:
                self._twin_appeared(new)
        if old is not None:
            if new is None or new.twin_of != old.twin_of:
                for tenant_uid in (old.twin_of, uid):
                    if book := self.owners.get(tenant_uid):
                        book.reconcile(tenant_uid)
            if new is None or (new.size, new.quota_size) != (old.size, old.quota_size):
                self._quota_freed(old.namespace)
                self.announce_room()

    def _charge_pod(self, pod: HostPod, count: int) -> None:
        self._charge_namespace(pod.namespace, pod.quota_size, count)
        if pod.grace_ends is not None and not pod.is_past_grace:
            if count > 0:
                self._in_grace[pod.uid] = pod.grace_ends
            else:
                del self._in_grace[pod.uid]
        if not pod.node:
            return
        account = self._account(pod.node)
        if count > 0:
            account.pods[pod.uid] = pod
        else:
            del account.pods[pod.uid]
        account.charge(account.used, pod.size, count)
        self._settle(account)

    def _twin_appeared(self, pod: HostPod) -> None:
        uids = (pod.twin_of, pod.uid)
        for hold in [hold for hold in self.accounts[pod.node].holds if hold.key in uids]:
            self.books[hold.tenant].twin_appeared(hold.key, hold.origin, pod)
        for uid in uids:
            if (book := self.owners.get(uid)) and (original := book.pods.items[uid]).node == pod.node:
                book.twin_appeared(uid, original.namespace, pod)

    def _limit_range_changed(self, uid: str, old: LimitRange | None, new: LimitRange | None) -> None:
        if old is not None:
            self.namespaces[old.namespace].limit_ranges.remove(old)
        if new is not None:
            self._namespace(new.namespace).limit_ranges.append(new)
        self._rules_changed({each.namespace for each in (old, new) if each})

    def _quota_changed(self, key: str, old: Quota | None, new: Quota | None) -> None:
        if old is not None:
            del self.namespaces[old.namespace].used[old]
        if new is not None:
            self._namespace(new.namespace).add_quota(new)
        self._rules_changed({each.namespace for each in (old, new) if each})

    def _rules_changed(self, namespaces: set[str]) -> None:
        for name in namespaces:
            if self.namespaces[name].is_empty:
                del self.namespaces[name]
        for book in self.books.values():
            if any(map(book.rules.may_reach, namespaces)):
                book.apply_rules()
        self.announce_room()

    def _quota_freed(self, namespace: str) -> None:
        account = self.namespaces.get(namespace)
        if account is not None and account.used:
            for book in self.books.values():
                if book.rules.may_reach(namespace):
                    book.adoption.retry()

    def _charge_namespace(self, name: str, size: Size, count: int) -> None:
        account = self._namespace(name)
        account.charge(size, count)
        if count < 0 and account.is_empty:
            del self.namespaces[name]

    def _account(self, node: str) -> NodeAccount:
        return self.accounts.get(node) or self.accounts.setdefault(node, NodeAccount(node))

    def _namespace(self, name: str) -> NamespaceAccount:
        return self.namespaces.get(name) or self.namespaces.setdefault(name, NamespaceAccount())

    def _settle(self, account: NodeAccount) -> None:
        if account.is_empty:
            del self.accounts[account.name]
        for listener in self.node_listeners:
            listener(account.name)
