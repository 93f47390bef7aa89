"""`plan`: reads the host and its tenants once, and prints what the rebalancer would do."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass
from pathlib import Path

import click
import msgspec

from extender.fit import Fit
from extender.table import Table
from hostfit import startup
from hostfit.commands.kubectl_flags import KubectlFlags
from hostfit.errors import Problem
from hostfit.settings import Settings, TenantSettings, load_settings
from hostfit.wiring.rebalancing import read_policy
from rebalancer.gates import Gates
from rebalancer.policy import Policy
from rebalancer.preview import Verdict, preview
from rebalancer.scene import Scene
from syncer.client import Client
from syncer.credentials import Credentials, CredentialsError
from syncer.ledger import Ledger
from syncer.reboot.lookout import Lookout
from syncer.reboot.signs import Signs
from syncer.state import StateStore
from syncer.watches import Watches, watch_host, watch_tenant
from syncer.workloads.daemons import Daemons, watch_daemons
from syncer.workloads.view import watch_workloads


@dataclass(frozen=True)
class PlanOptions:
    kubectl: KubectlFlags
    policy: Path
    tenants: tuple[tuple[str, str], ...]
    settings: Path | None
    name: str
    node_selector: str
    output: str


def run(options: PlanOptions) -> None:
    logging.basicConfig(level=logging.WARNING, format="warning: %(message)s")
    policy, settings = read_policy(options.policy), load_settings(options.settings)
    host = options.kubectl.credentials()
    tenants: dict[str, Credentials] = {}
    for name, kubeconfig in options.tenants:
        if name in tenants:
            raise Problem(f"--tenant {name} is given twice")
        try:
            tenants[name] = Credentials.find(kubeconfig, None)
        except CredentialsError as error:
            raise Problem(f"tenant {name}: {error}") from None
    for note in policy.notes:
        click.echo(_printable(f"note: {note}"), err=True)
    try:
        verdicts = asyncio.run(_plan(options, policy, settings, host, tenants or {"host": host}))
    except* Problem as problems:
        raise problems.exceptions[0] from None
    if options.output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(verdicts)))
    else:
        click.echo("\n".join(map(_printable, _lines(verdicts))))


async def _plan(
    options: PlanOptions,
    policy: Policy,
    settings: Settings,
    host: Credentials,
    tenants: dict[str, Credentials],
) -> list[Verdict]:
    ledger, stale_after = Ledger(time.monotonic), settings.stale_after
    fit, daemons = Fit(Table(ledger)), Daemons(settings.rebalance.gates.daemon_sets)
    scenes = []
    async with contextlib.AsyncExitStack() as cleanup:
        client = await cleanup.enter_async_context(Client(host))
        signs, selector = Signs(settings.reboot.signs), options.node_selector
        watches = [
            watch_host(client, ledger, with_rules=True, read_signs=signs, node_selector=selector),
            watch_daemons(client, daemons, stale_after),
        ]
        for name, credentials in tenants.items():
            own = await cleanup.enter_async_context(Client(credentials))
            book = ledger.add_tenant(name, settings.tenants.get(name, TenantSettings()).registration())
            scenes.append(scene := Scene(book, fit))
            watches += [watch_tenant(own, book), watch_workloads(own, scene.view, stale_after)]
        await _read_once(watches)
        state = StateStore(client, options.kubectl.namespace or host.access.namespace, options.name)
        await Lookout(client, ledger, state, settings.reboot).look_once()
    gates = Gates(fit.table, daemons, 0, lambda: None)
    gates.start({})
    gates.advance(time.time())
    return preview(scenes, policy, settings.rebalance, gates, time.time())


async def _read_once(watches: list[Watches]) -> None:
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(each.run()) for each in watches]
        for confirmation in [tasks.create_task(startup.confirm_watches(each.reflectors)) for each in watches]:
            await confirmation
        for task in running:
            task.cancel()


def _lines(verdicts: list[Verdict]) -> list[str]:
    lines = []
    for each in verdicts:
        pod = f"{each.tenant}: {each.namespace}/{each.pod}"
        if each.target:
            lines.append(f"move  {pod} from {each.node} to {each.target}: {each.why}")
        else:
            lines.append(f"keep  {pod} on {each.node}, though {each.why}: {each.message}")
    moves = sum(bool(each.target) for each in verdicts)
    return [*lines, f"{moves} to move, {len(verdicts) - moves} to keep. Nothing was changed."]


def _printable(text: str) -> str:
    return Problem(text).format_message()
