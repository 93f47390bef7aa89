import asyncio

import orjson

from syncer.client import ApiError, Client
from syncer.facts import NodeFacts, RebootLevel, RebootState
from syncer.ledger import Ledger
from syncer.reboot import taint
from syncer.reboot.signs import OWN_TAINT
from syncer.reboot.taint import TaintPlan, keep_taints

THEIRS = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2027-01-01T00:00:00Z"}


def node_text(extra=b"null"):
    spec = orjson.dumps({"taints": [THEIRS]})
    return b'{"metadata":{"resourceVersion":"7","managedFields":%b},"spec":%b}' % (extra, spec)


class Nodes(Client):
    """Answers each GET with that node's text, and refuses to patch the `guarded` nodes."""

    def __init__(self, guarded=(), **texts):
        self.texts, self.guarded, self.patches = texts, guarded, asyncio.Queue()

    async def call(self, method, path, body=None, params=None):
        name = path.rpartition("/")[2]
        if method == "PATCH":
            if name in self.guarded:
                raise ApiError(403, "an admission webhook denied the request")
            self.patches.put_nowait((name, body))
        return self.texts[name]

    async def first_patch(self, may_write=lambda: True):
        ledger = Ledger(lambda: 0)
        plan = TaintPlan(ledger, "always", grace=0)
        for name in self.texts:
            ledger.nodes.put(name, NodeFacts(name, {}))
            ledger.set_reboot(name, RebootState(RebootLevel.WAITING))
            plan.note(name)
        async with asyncio.timeout(10), asyncio.TaskGroup() as tasks:
            writer = tasks.create_task(keep_taints(self, plan, may_write))
            patch = await self.patches.get()
            writer.cancel()
        return patch


async def test_a_very_deep_node_is_tainted_like_any_other():
    _, body = await Nodes(n=node_text(b"[" * 9000 + b"]" * 9000)).first_patch()
    ours = {"key": OWN_TAINT, "effect": "PreferNoSchedule"}
    assert body == {"metadata": {"resourceVersion": "7"}, "spec": {"taints": [THEIRS, ours]}}


async def test_an_answer_that_is_no_node_is_reported_and_stops_nothing(caplog):
    name, _ = await Nodes(a=b"[]", b=node_text()).first_patch()
    assert name == "b"
    assert "not a Node" in caplog.records[0].cause


async def test_nodes_whose_change_is_forbidden_do_not_starve_the_others(monkeypatch):
    monkeypatch.setattr(taint, "_PAUSE", 0)
    monkeypatch.setattr(taint, "_PAUSE_AFTER_REFUSAL", 0)
    name, _ = await Nodes(guarded=("a", "b"), **dict.fromkeys("abc", node_text())).first_patch()
    assert name == "c"


async def test_nothing_is_written_while_this_replica_may_not_write(monkeypatch):
    monkeypatch.setattr(taint, "_PAUSE", 0)
    answers = [True, False, False]
    await Nodes(n=node_text()).first_patch(lambda: not answers or answers.pop())
    assert not answers
