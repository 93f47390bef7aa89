"""Reboot avoidance: finds out which nodes wait, remembers their signs and, if asked, taints them."""

import asyncio

from hostfit.parts import Parts
from hostfit.settings import Settings
from syncer.facts import SignReader
from syncer.reboot.lookout import Lookout
from syncer.reboot.signs import Signs
from syncer.reboot.taint import TaintPlan, keep_taints

_FIRST_LOOK = "finding out which nodes wait for a reboot"


def sign_reader(settings: Settings) -> SignReader:
    return Signs(settings.reboot.signs)


def wire(parts: Parts) -> None:
    settings, election = parts.settings.reboot, parts.election
    lookout = Lookout(parts.client, parts.ledger, parts.state, settings)
    grace = 0 if election else 2 * (settings.kured.scrape_interval + settings.kured.scrape_timeout)
    plan = TaintPlan(parts.ledger, settings.taint.chosen, grace)
    lookout.tracker.listeners.append(plan.note)

    def may_write() -> bool:
        return not parts.host.trouble() and (election is None or election.is_leader)

    async def write() -> None:
        await lookout.has_recalled.wait()
        await parts.started.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(lookout.saver.run())
            tasks.create_task(keep_taints(parts.client, plan, may_write))

    parts.host.unfinished.add(_FIRST_LOOK)
    parts.tasks.create_task(_start(parts, lookout))
    if election:
        parts.leader_work.append(write)
    else:
        parts.tasks.create_task(write())


async def _start(parts: Parts, lookout: Lookout) -> None:
    await parts.host.synced()
    if lookout.kured:
        # Lacking the right to DaemonSets is not fatal, and must not add to the one line of a failed start.
        lookout.kured.reflector.quiet = True
    parts.tasks.create_task(lookout.run())
    await lookout.has_looked.wait()
    parts.host.unfinished.remove(_FIRST_LOOK)
    await parts.started.wait()
    if lookout.kured:
        lookout.kured.reflector.quiet, lookout.kured.reflector.error = False, None
