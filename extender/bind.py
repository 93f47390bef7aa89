"""Bind: check, hold, and only then create the Binding.

How this works. `_hold` has no await in it, which makes check-and-hold atomic. A Binding names the pod's
version, so one whose outcome is unknown is settled by changing the pod: the answer shows whether it landed,
and if it has not, it never can.
"""

import asyncio
import logging
import time

from extender import metrics, reboot_order
from extender.applicant import Applicant, applicant_from
from extender.fit import Fit
from extender.protocol import BindArgs, decode_pod
from extender.tenants import Tenant, Tenants
from syncer.accounts import Hold, HoldKind
from syncer.book import PATIENCE
from syncer.client import PASSING, ApiError, path_to
from syncer.facts import TenantPod
from syncer.pod_writes import create_binding, record_event, touch

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_SWEEP_SECONDS = 1.0
_BOUND, _REFUSED, _UNKNOWN = (metrics.BINDS.labels(outcome) for outcome in ("bound", "refused", "unknown"))


class _Refused(Exception):
    pass


class Binder:
    def __init__(self, fit: Fit, tenants: Tenants) -> None:
        self._fit = fit
        self._tenants = tenants
        self._running: dict[tuple[str, str], asyncio.Event] = {}

    async def bind(self, tenant: Tenant, args: BindArgs) -> str:
        """An empty string once the pod is bound to that node, else the reason."""
        key = (tenant.name, args.pod_uid)
        # A repeated call waits for the first, and then finds what it left.
        while (earlier := self._running.get(key)) is not None:
            await earlier.wait()
        done = self._running[key] = asyncio.Event()
        try:
            await self._bind(tenant, args)
        except _Refused as refusal:
            _REFUSED.inc()
            return str(refusal)
        except ApiError as error:
            (_REFUSED if error.is_refusal else _UNKNOWN).inc()
            return f"this cluster's API server did not confirm the binding: {error}"
        finally:
            del self._running[key]
            done.set()
        _BOUND.inc()
        return ""

    async def tend(self, tenant: Tenant) -> None:
        """The leader's duty: settle Bindings of unknown outcome, and report holds that last too long."""
        book = tenant.book
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for hold in list(book.holds.values()):
                pod = book.pods.items.get(hold.key)
                if pod is None or book.holds.get(hold.key) is not hold or tenant.watches.trouble():
                    continue
                if hold.kind is HoldKind.BINDING and (tenant.name, hold.key) not in self._running:
                    try:
                        await touch(tenant.client, pod.namespace, pod.name, pod.uid)
                    except ApiError as error:
                        log.warning(
                            "cannot settle a bind", extra={"tenant": tenant.name, "cause": str(error)}
                        )
                        if error.status in PASSING:
                            break
                elif pod.node and book.is_overdue(hold) and not hold.warned:
                    hold.warned = True
                    message = (
                        f"Bound {PATIENCE / 60:g} minutes ago, but not on the host yet. Its room stays held "
                        "until it is copied or deleted; look for a sync error in the virtual cluster's log."
                    )
                    await record_event(
                        tenant.client, pod.namespace, pod.name, pod.uid, "HoldOverdue", message, warning=True
                    )

    async def _bind(self, tenant: Tenant, args: BindArgs) -> None:
        book = tenant.book
        applicant = tenant.tickets.pop(args.pod_uid, None)
        hold = book.holds.get(args.pod_uid)
        nomination = hold if hold and hold.kind is HoldKind.NOMINATED else None
        offered_level = applicant.offered_level if applicant else None
        if hold is not None and hold.kind is HoldKind.BINDING:
            applicant = await self._read_back(tenant, args, hold, void=True)
        elif applicant is None or not applicant.pod.version:
            applicant = await self._read_back(tenant, args, None)
        try:
            for _ in range(_ATTEMPTS):
                started = time.perf_counter()
                if offered_level is not None:
                    applicant.offered_level = offered_level
                known = book.pods.items.get(args.pod_uid)
                pod = known if known and known.version > applicant.pod.version else applicant.pod
                hold = self._hold(tenant, applicant, pod, args.node)
                if hold is None:
                    return
                try:
                    metrics.BIND_OWN_SECONDS.observe(time.perf_counter() - started)
                    await create_binding(tenant.client, pod, args.node)
                    _confirm(hold)
                    return
                except ApiError as error:
                    if error.status != 409:
                        if error.is_refusal:
                            book.release(hold)
                        raise
                    # The pod changed, or an earlier Binding won. The hold stays until that is known.
                    applicant = await self._read_back(tenant, args, hold)
                finally:
                    hold.in_flight = False
            raise _Refused("the pod keeps changing while it is being bound")
        except ApiError as error:
            still_pending = (known := book.pods.items.get(args.pod_uid)) and not known.node
            if nomination and error.is_refusal and still_pending and args.pod_uid not in book.holds:
                book.hold(nomination)
            raise
        finally:
            book.reconcile(args.pod_uid)

    def _hold(self, tenant: Tenant, applicant: Applicant, pod: TenantPod, node: str) -> Hold | None:
        """Hold the room, or return None if the pod is on that node already."""
        book, fit = tenant.book, self._fit
        earlier = book.holds.get(pod.uid)
        bound_to = pod.node or (earlier.node if earlier and earlier.kind is HoldKind.BOUND else "")
        if bound_to == node or book.twin(pod.uid, node):
            return None
        if bound_to:
            raise _Refused("the pod is already bound to another node")
        if pod.terminating or pod.ended or (earlier and earlier.kind is HoldKind.DELETED):
            raise _Refused("the pod has ended or is being deleted")
        if trouble := self._tenants.trouble(tenant):
            raise _Refused(trouble)
        applicant.size = book.size_of(pod.footprint, pod.namespace)
        reason = fit.refusal(applicant, book)
        if not reason and (obstacles := fit.on(applicant, book, node)):
            reason = obstacles[0].reason
        if not reason and reboot_order.level_of(fit.table, applicant, node) > applicant.offered_level:
            reason = "it has begun to wait for a reboot"
        if reason:
            metrics.BIND_CONFLICTS.inc()
            raise _Refused(f"the pod no longer fits {node}: {reason}")
        hold = book.hold_for(pod, node, HoldKind.BINDING)
        hold.in_flight = True
        return hold

    async def _read_back(
        self, tenant: Tenant, args: BindArgs, hold: Hold | None, *, void: bool = False
    ) -> Applicant:
        """Read the pod as it is now, and settle `hold` by it. `void` first voids any Binding on its way."""
        client, book = tenant.client, tenant.book
        try:
            if void:
                body = await touch(client, args.pod_namespace, args.pod_name, args.pod_uid)
            else:
                body = await client.call("GET", path_to("pods", args.pod_namespace, args.pod_name), timeout=4)
        except ApiError as error:
            if error.status == 404:
                book.pod_deleted(hold)
            raise
        applicant = applicant_from(decode_pod(body), book.ledger, book)
        if applicant.pod.uid != args.pod_uid:
            book.pod_deleted(hold)
            raise _Refused("the pod has been replaced by another of the same name")
        if hold is not None and applicant.pod.node == hold.node:
            _confirm(hold)
        else:
            book.release(hold)
        return applicant


def _confirm(hold: Hold) -> None:
    """The Binding has landed. The watch may have shown the pod's deletion in the meantime."""
    if hold.kind is HoldKind.BINDING:
        hold.kind = HoldKind.BOUND
