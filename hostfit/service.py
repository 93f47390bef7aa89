"""`serve`: wires the pieces together, starts them in order (caches, election, work) and stops them."""

import asyncio
import contextlib
import gc
import logging
import signal
import time

import uvloop

from extender.rank import Strategies
from extender.tenants import Tenants
from extender.verbs import Advice, TenantVerbs
from hostfit import heap, logs, startup
from hostfit.errors import Problem
from hostfit.listeners import Listeners
from hostfit.options import ServeOptions
from hostfit.parts import Parts
from hostfit.settings import Settings, TenantSettings, load_settings
from hostfit.wiring import observation, rebalancing, reboots, tenant_secrets
from syncer.client import Client
from syncer.credentials import Credentials, CredentialsError
from syncer.lease import Election
from syncer.ledger import Ledger
from syncer.state import StateStore
from syncer.watches import watch_host

log = logging.getLogger(__name__)


class _Stop(Exception):
    """Ends the task group."""


def run(options: ServeOptions) -> None:
    logs.configure(options.log_level)
    settings = load_settings(options.settings)
    host = _credentials(options.kubeconfig, options.context, "")
    tenants: dict[str, Credentials] = {}
    for name, kubeconfig in options.tenants:
        if name in tenants:
            raise Problem(f"--tenant {name} is given twice; give each tenant a name of its own")
        tenants[name] = _credentials(kubeconfig, None, f"tenant {name}: ")
    if not options.tenant_secrets and (unknown := sorted(settings.tenants.keys() - tenants.keys())):
        raise Problem(f"the settings file names the tenant {unknown[0]!r}, but no --tenant does; correct one")
    with contextlib.closing(Listeners(options)) as sockets:
        # The modules loaded so far never die, and scanning them would stall the loop.
        gc.freeze()
        try:
            uvloop.run(_serve(options, settings, host, tenants, sockets))
        except* _Stop:
            log.info("stopped")
        except* Problem as problems:
            raise problems.exceptions[0] from None


def _credentials(kubeconfig: str | None, context: str | None, whose: str) -> Credentials:
    try:
        return Credentials.find(kubeconfig, context)
    except CredentialsError as error:
        raise Problem(f"{whose}{error}") from None


async def _serve(
    options: ServeOptions,
    settings: Settings,
    credentials: Credentials,
    tenants: dict[str, Credentials],
    sockets: Listeners,
) -> None:
    stopping = asyncio.Event()
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stopping.set)
    async with contextlib.AsyncExitStack() as cleanup, asyncio.TaskGroup() as tasks:
        client = await cleanup.enter_async_context(Client(credentials))
        ledger = Ledger(time.monotonic)
        has_tenants = bool(tenants) or options.tenant_secrets
        host = watch_host(
            client,
            ledger,
            with_rules=has_tenants,
            read_signs=reboots.sign_reader(settings),
            node_selector=options.node_selector,
            stale_after=settings.stale_after,
        )
        advice = Advice(ledger, Strategies(options.strategy, options.extended_strategy), options.shortlist)
        namespace = options.namespace or credentials.access.namespace
        state = StateStore(client, namespace, options.name)
        parts = Parts(options, settings, namespace, client, ledger, host, advice, state, tasks, cleanup)
        if has_tenants:
            await _wire_tenants(parts, tenants, sockets.own_url)
        for feature in (tenant_secrets, reboots, rebalancing, observation):
            feature.wire(parts)
        tasks.create_task(_start(parts, sockets.own_url))
        # Binds that are under way finish on leaving this block, while this replica still leads.
        async with sockets.serving(parts):
            await stopping.wait()
        raise _Stop


async def _wire_tenants(parts: Parts, given: dict[str, Credentials], own_url: str) -> None:
    settings = parts.settings
    parts.election = Election(parts.client, parts.namespace, parts.options.name, own_url, settings.lease)
    tenants = Tenants(parts.ledger, parts.host, parts.election, parts.tasks, settings.stale_after)
    parts.verbs = TenantVerbs(parts.advice, tenants)
    parts.leader_work += [tenants.lead, parts.verbs.waker.run]
    parts.cleanup.push_async_callback(tenants.close)
    parts.tasks.create_task(tenants.expire_holds())
    for name, credentials in given.items():
        await tenants.put(name, credentials, settings.tenants.get(name, TenantSettings()).registration())


async def _start(parts: Parts, own_url: str) -> None:
    reflectors, election = list(parts.host.reflectors), parts.election
    parts.tasks.create_task(parts.host.run())
    # Failing to watch the ConfigMap is not fatal, and must not add to the one line of a failed start.
    parts.state.reflector.quiet = True
    parts.tasks.create_task(parts.state.reflector.run())
    if election is not None:
        reflectors.append(election.reflector)
        parts.cleanup.push_async_callback(election.resign)
        parts.tasks.create_task(election.run(lambda: not parts.host.trouble(), lambda: _lead(parts)))
    await startup.confirm_watches(reflectors)
    if election is not None:
        await startup.confirm_election(election, parts.client.server)
    parts.state.reflector.quiet, parts.state.reflector.error = False, None
    parts.started.set()
    parts.tasks.create_task(heap.keep_trimmed())
    counts = {"nodes": len(parts.ledger.nodes.items), "pods": len(parts.ledger.pods.items)}
    log.info("serving", extra={"url": own_url, **counts})


async def _lead(parts: Parts) -> None:
    async with asyncio.TaskGroup() as term:
        for work in parts.leader_work:
            term.create_task(work())
