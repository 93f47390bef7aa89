import asyncio
from types import SimpleNamespace

from extender import tenants
from hostfit.sandbox import node
from syncer.book import LAST_CALL
from tests.world import World


async def test_a_deleted_pods_room_is_given_up_only_on_fresh_word_from_the_host(monkeypatch):
    monkeypatch.setattr(tenants, "_SWEEP_SECONDS", 0)
    world, word = World(node("n0", cpu="1")), asyncio.Event()
    book = world.ledger.add_tenant("a")
    world.tenant_pod(book, "p", cpu="1", node="n0")
    book.pods.put("p", None)
    world.now += LAST_CALL
    host = SimpleNamespace(
        reflectors=[SimpleNamespace(mirror=world.ledger.pods, confirm=lambda age: word.wait())]
    )
    sweep = asyncio.create_task(tenants.Tenants(world.ledger, host, None, None, 30).expire_holds())

    async def free():
        for _ in range(10):
            await asyncio.sleep(0)
        return world.free("n0")

    assert await free() == 0
    word.set()
    assert await free() == 1000
    sweep.cancel()
