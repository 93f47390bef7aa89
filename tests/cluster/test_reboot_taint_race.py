"""The taint's write against the real API server, with another writer at the worst moment."""

import asyncio

import orjson

from hostfit.sandbox import node, taint
from syncer.client import Client
from syncer.credentials import Credentials
from syncer.facts import NodeFacts, RebootLevel, RebootState
from syncer.ledger import Ledger
from syncer.reboot.signs import OWN_TAINT
from syncer.reboot.taint import TaintPlan, keep_taints


async def test_a_taint_that_is_added_between_the_read_and_the_write_survives(host):
    host.create(node("n"))
    ledger = Ledger(lambda: 0)
    ledger.nodes.put("n", NodeFacts("n", {}))
    ledger.set_reboot("n", RebootState(RebootLevel.WAITING))
    plan = TaintPlan(ledger, "always", grace=0)
    plan.note("n")

    class Overtaken(Client):
        async def call(self, method, *arguments, **options):
            found = await super().call(method, *arguments, **options)
            if method == "GET" and "taints" not in orjson.loads(found)["spec"]:
                host.patch("nodes", "n", {"spec": {"taints": [taint("theirs")]}})
            return found

    def keys():
        return [each["key"] for each in host.get("nodes", "n")["spec"].get("taints", ())]

    async with Overtaken(Credentials.find(str(host.kubeconfig), None)) as client, asyncio.timeout(30):
        writer = asyncio.create_task(keep_taints(client, plan, lambda: True))
        while OWN_TAINT not in keys():
            await asyncio.sleep(0.05)
        writer.cancel()
        await asyncio.wait([writer])
    assert keys() == ["theirs", OWN_TAINT]
