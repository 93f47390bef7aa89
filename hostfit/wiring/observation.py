"""Adds the gauges, and the routes behind `status`, `explain` and `doctor`."""

from prometheus_client import REGISTRY

from hostfit.observe.certificates import watch_registrations
from hostfit.observe.checkup import checkup
from hostfit.observe.explain import explain
from hostfit.observe.gauges import Gauges
from hostfit.observe.guard import Guard, is_loopback
from hostfit.observe.status import status
from hostfit.observe.unchecked import UncheckedBinds
from hostfit.parts import Parts


def wire(parts: Parts) -> None:
    options, unchecked = parts.options, UncheckedBinds()
    if parts.verbs is not None:
        parts.verbs.tenants.duties.append(unchecked.follow)
    secrets = watch_registrations(parts.client, parts.namespace)
    if options.tenant_secrets:
        parts.tasks.create_task(secrets.run())
    gauges = Gauges(parts, unchecked, secrets.mirror)
    REGISTRY.register(gauges)
    parts.cleanup.callback(REGISTRY.unregister, gauges)

    local = all(is_loopback(address.host) for address in (options.listen, options.ops_listen) if address)
    guard = Guard(parts.client, parts.namespace, options.name, only_loopback=local)
    parts.operator_routes |= {
        "/operator/status": guard.route(lambda _: status(parts, unchecked)),
        "/operator/explain": guard.route(lambda query: explain(parts, query)),
        "/operator/doctor": guard.route(lambda _: checkup(parts, unchecked, secrets.mirror)),
    }
