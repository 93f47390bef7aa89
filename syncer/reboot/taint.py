"""Keeps a soft taint on the nodes that wait, for schedulers that do not ask hostfit.

Nothing is stored: the taint has a key of its own, so any process can tell which are hostfit's.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from msgspec import ValidationError, convert, field
from prometheus_client import Counter

from syncer.client import ApiError, Client, path_to
from syncer.facts import NodeFacts
from syncer.ledger import Ledger
from syncer.objects import Identity, Wire
from syncer.reboot.signs import OWN_TAINT
from syncer.taints import SOFT

log = logging.getLogger(__name__)

MAX_PER_SECOND = 50
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_PAUSE, _PAUSE_AFTER_REFUSAL = 0.5, 15.0

WRITES = Counter(
    "hostfit_reboot_taint_writes", "Changes to the taint: added, removed or failed.", ["outcome"]
)


class _Spec(Wire):
    # Undecoded, so that other writers' taints go back with every field that they have.
    taints: list[dict[str, Any]] | None = None


class _Node(Wire):
    metadata: Identity
    spec: _Spec = field(default_factory=_Spec)


def _is_tainted(node: NodeFacts | None) -> bool:
    return node is not None and any(taint.key == OWN_TAINT for taint in node.taints)


class TaintPlan:
    """Which nodes should gain or lose the taint."""

    def __init__(self, ledger: Ledger, mode: str, grace: float) -> None:
        """Without an election, another replica may know of a reboot sooner. Its taint stays for `grace`."""
        self.changed = asyncio.Event()
        self._ledger = ledger
        self._mode = mode
        self._grace = grace
        self._waiting: set[str] = set()
        self._havens: set[str] = set()
        self._tainted: set[str] = set()
        self._spared_until: dict[str, float] = {}
        self._boots: dict[str, str] = {}
        self._failed_at: dict[str, int] = {}
        self._failures = 0

    def note(self, name: str) -> None:
        node = self._ledger.nodes.items.get(name)
        waits = node is not None and self._mode != "off" and bool(self._ledger.accounts[name].reboot.level)
        is_haven = node is not None and not waits and _takes_pods(node)
        last_boot = self._boots.pop(name, None)
        if node is None:
            self._failed_at.pop(name, None)
        else:
            self._boots[name] = node.boot_id
        if not _is_tainted(node) or waits or last_boot != self._boots[name]:
            self._spared_until.pop(name, None)
        elif name not in self._tainted:
            # With the taint off, another copy of hostfit wants it there. No fight: it stays for this boot.
            grace = float("inf") if self._mode == "off" else self._grace
            self._spared_until[name] = self._ledger.clock() + grace
        groups = (self._waiting, self._havens, self._tainted)
        for group, is_member in zip(groups, (waits, is_haven, _is_tainted(node)), strict=True):
            if is_member != (name in group):
                (group.add if is_member else group.discard)(name)
                self.changed.set()

    def wants(self, name: str) -> bool:
        is_on = self._mode == "always" or (self._mode == "unlessAllWait" and bool(self._havens))
        return is_on and name in self._waiting

    def note_outcome(self, name: str, failed: bool) -> None:
        self._failed_at.pop(name, None)
        if failed:
            self._failures += 1
            self._failed_at[name] = self._failures

    def due(self) -> list[str]:
        """Removals come first: the first node back should get pods at once.

        Nodes whose change failed come last and take turns, so that they starve no other.
        """
        now = self._ledger.clock()
        unwanted = [name for name in self._tainted if not self.wants(name)]
        missing = [name for name in self._waiting - self._tainted if self.wants(name)]
        due = sorted(name for name in unwanted if self._spared_until.get(name, now) <= now) + sorted(missing)
        return sorted(due, key=lambda name: self._failed_at.get(name, 0))


def _takes_pods(node: NodeFacts) -> bool:
    return node.ready and not node.cordoned and all(taint.key != _CONTROL_PLANE for taint in node.taints)


async def keep_taints(client: Client, plan: TaintPlan, may_write: Callable[[], bool]) -> None:
    reported = ""
    while True:
        plan.changed.clear()
        due, pause = plan.due(), _PAUSE / 10
        ends = time.monotonic() + 1
        for name in due:
            if not may_write():
                break
            try:
                await _write(client, plan, name)
            except ApiError as error:
                if error.status in (404, 409):  # The node has changed. The next round reads it again.
                    continue
                WRITES.labels("failed").inc()
                plan.note_outcome(name, failed=True)
                if reported != (cause := str(error).replace(name, "")):
                    reported = cause
                    log.warning("cannot change the reboot taint", extra={"node": name, "cause": str(error)})
                pause = _PAUSE
                if error.status == 403:
                    await asyncio.sleep(_PAUSE_AFTER_REFUSAL)
                    break
            else:
                plan.note_outcome(name, failed=False)
                # In a long round, a node that has just rebooted must not wait for the end.
                if plan.changed.is_set() and time.monotonic() > ends:
                    break
            await asyncio.sleep(1 / MAX_PER_SECOND)
        await asyncio.sleep(pause)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PAUSE if due else 4 * _PAUSE):
                await plan.changed.wait()


async def _write(client: Client, plan: TaintPlan, name: str) -> None:
    """A patch replaces the whole list, so it names the version read: another writer's change refuses it."""
    path = path_to("nodes", name=name)
    try:
        node = convert(await client.get(path), _Node)
    except ValidationError as error:
        raise ApiError(0, f"the answer is not a Node ({error})") from None
    taints = node.spec.taints or []
    others = [taint for taint in taints if taint.get("key") != OWN_TAINT]
    if (wanted := plan.wants(name)) == (others != taints):
        return
    own = [{"key": OWN_TAINT, "effect": SOFT}] if wanted else []
    version = {"resourceVersion": node.metadata.resource_version}
    await client.call("PATCH", path, {"metadata": version, "spec": {"taints": others + own}})
    WRITES.labels("added" if wanted else "removed").inc()
