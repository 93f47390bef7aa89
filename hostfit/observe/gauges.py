"""Gauges, read from the running state at each scrape.

Tenants' pods may be able to reach /metrics, so no label names a tenant, a namespace, a pod or a node.
"""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hostfit.observe import certificates
from hostfit.observe.certificates import Registered
from hostfit.observe.unchecked import UncheckedBinds
from hostfit.parts import Parts
from syncer.accounts import HoldKind
from syncer.facts import RebootLevel
from syncer.mirror import Mirror


class Gauges(Collector):
    def __init__(self, parts: Parts, unchecked: UncheckedBinds, secrets: Mirror[Registered]) -> None:
        self._parts = parts
        self._unchecked = unchecked
        self._secrets = secrets

    def collect(self) -> Iterator[Metric]:
        yield from self._replica()
        yield from self._nodes()
        yield from self._holds()
        yield from self._tenants()

    def _replica(self) -> Iterator[Metric]:
        parts = self._parts
        ready = not parts.host.trouble()
        yield GaugeMetricFamily("hostfit_ready", "1 while this replica's view of the host is current.", ready)
        if election := parts.election:
            yield GaugeMetricFamily("hostfit_leader", "1 on the replica that binds.", election.is_leader)
            yield CounterMetricFamily("hostfit_terms", "Times that this replica was elected.", election.term)
        ends = {}
        for role, path in certificates.files_of(parts.options).items():
            with contextlib.suppress(OSError, ValueError):  # It is being replaced.
                ends[role] = certificates.expiry(role, path)
        for secret in self._secrets.items.values():
            for role, end in secret.ends.items():
                ends[role] = min(end, ends.get(role, end))
        if presented := parts.roster.expiries():
            ends["presented"] = min(presented.values())
        name = "hostfit_certificate_expiry_timestamp_seconds"
        yield _by("certificate", name, "When the first of each kind runs out.", ends)

    def _nodes(self) -> Iterator[Metric]:
        table = self._parts.advice.table
        table.refresh()
        counts = np.bincount(table.reboot_level, minlength=len(RebootLevel))
        counts[RebootLevel.CLEAN] = len(table.row_of) - len(table.rebooting)
        levels = {level.name.lower(): counts[level] for level in RebootLevel}
        yield _by("reboot", "hostfit_nodes", "The host's nodes, by reboot state.", levels)
        for name, text, columns in (
            ("hostfit_allocatable", "What the nodes offer.", table.offered),
            ("hostfit_free", "What is neither used nor held.", table.free),
        ):
            totals = {
                resource: column.sum(dtype=np.float64) / (1000 if resource == "cpu" else 1)
                for resource, column in columns.items()
            }
            yield _by("resource", name, text + " In cores, bytes or pieces.", totals)

    def _holds(self) -> Iterator[Metric]:
        ledger = self._parts.ledger
        holds = [hold for book in ledger.books.values() for hold in book.holds.values()]
        kinds, now = [hold.kind for hold in holds], ledger.clock()
        counts = {kind.value: kinds.count(kind) for kind in HoldKind}
        yield _by("kind", "hostfit_holds", "Pods that have room held on the host.", counts)
        oldest = now - min([hold.since for hold in holds], default=now)
        yield GaugeMetricFamily("hostfit_oldest_hold_seconds", "The age of the oldest hold.", oldest)

    def _tenants(self) -> Iterator[Metric]:
        verbs = self._parts.verbs
        tenants = list(verbs.tenants.by_name.values()) if verbs else []
        ages = {"host": self._parts.host.age}
        if tenants:
            ages["tenants"] = max(tenant.watches.age for tenant in tenants)
        yield _by("cluster", "hostfit_watch_age_seconds", "The longest silence of any watch.", ages)
        lost = sum(bool(tenant.watches.trouble()) for tenant in tenants)
        refused = {each.tenant for each in self._secrets.items.values()} - {tenant.name for tenant in tenants}
        states = {"connected": len(tenants) - lost, "unreachable": lost, "refused": len(refused)}
        yield _by("state", "hostfit_tenants", "Tenants, by whether they can be served.", states)
        parked = sum(len(verbs.waker.parked(tenant.name)) for tenant in tenants) if verbs else 0
        yield GaugeMetricFamily(
            "hostfit_parked_pods", "Pods that were turned away and wait for room.", parked
        )
        text = "Tenants' pods that were bound without hostfit."
        yield CounterMetricFamily("hostfit_unchecked_binds", text, self._unchecked.total)


def _by(label: str, name: str, text: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
