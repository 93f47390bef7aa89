"""The running pieces of `serve`, as each feature's wiring receives them."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from extender.messages import Handler
from extender.roster import Roster
from extender.verbs import Advice, TenantVerbs
from hostfit.options import ServeOptions
from hostfit.settings import Settings
from syncer.client import Client
from syncer.lease import Election
from syncer.ledger import Ledger
from syncer.state import StateStore
from syncer.watches import Watches


@dataclass
class Parts:
    options: ServeOptions
    settings: Settings
    # hostfit's own namespace on the host.
    namespace: str
    client: Client
    ledger: Ledger
    host: Watches
    advice: Advice
    state: StateStore
    # Tasks here run until shutdown, and one that fails ends the process.
    tasks: asyncio.TaskGroup
    cleanup: contextlib.AsyncExitStack
    # Set once the host has been listed and watched, after which a failure no longer ends the process.
    started: asyncio.Event = field(default_factory=asyncio.Event)
    roster: Roster = field(default_factory=Roster)
    # These two are None when there can be no tenants.
    election: Election | None = None
    verbs: TenantVerbs | None = None
    # Paths for the host's operators, served beside the probes. Each handler checks its caller itself.
    operator_routes: dict[str, Handler] = field(default_factory=dict)
    # Each runs for the length of a term.
    leader_work: list[Callable[[], Coroutine[Any, Any, None]]] = field(default_factory=list)
