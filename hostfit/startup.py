"""Turns a failure to reach the host at start-up into one line with the cause and the fix."""

import asyncio
import time
from typing import Any

from hostfit.errors import Problem
from syncer.client import ApiError
from syncer.lease import Election
from syncer.reflector import Reflector

# Long enough for a pod's network to come up, and short enough to wait for at a terminal.
_PATIENCE = 5.0


async def confirm_watches(reflectors: list[Reflector[Any, Any]]) -> None:
    """Return once each has listed and watched. From then on, failures are logged and retried for ever."""
    started = time.monotonic()
    for reflector in reflectors:
        reflector.quiet = True
    while waiting := [reflector for reflector in reflectors if not reflector.has_watched]:
        for reflector in waiting:
            error = reflector.error
            unreachable = not any(each.synced.is_set() for each in reflectors)
            overdue = unreachable and time.monotonic() - started > _PATIENCE
            if error and (error.status in (400, 401, 403) or (overdue and error.status != 429)):
                resource = reflector.path.rpartition("/")[2]
                raise problem_with(reflector.client.server, error, f"list and watch {resource}")
        await asyncio.sleep(0.05)
    for reflector in reflectors:
        reflector.quiet = False


async def confirm_election(election: Election, server: str) -> None:
    while not (election.term or election.leader_address):
        if election.error and election.error.status in (403, 404, 422):
            raise problem_with(server, election.error, "create and update its Lease")
        await asyncio.sleep(0.05)


def problem_with(server: str, error: ApiError, attempt: str) -> Problem:
    if error.status == 401:
        return Problem(f"{server} rejects the credentials (401 Unauthorized); renew those in the kubeconfig")
    if error.status == 403:
        return Problem(f"no permission to {attempt} ({error}); grant it, as the chart's RBAC roles do")
    if error.is_refusal:
        return Problem(f"cannot {attempt} at {server}: {error}; check the flags and the kubeconfig's server")
    return Problem(
        f"cannot reach the API server at {server}: {error}; check that it is up, and the kubeconfig"
    )
