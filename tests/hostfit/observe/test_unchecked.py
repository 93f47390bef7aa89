import asyncio
from types import SimpleNamespace

from hostfit.observe.unchecked import UncheckedBinds
from hostfit.sandbox import node
from syncer.accounts import HoldKind
from tests.world import World


async def test_only_binds_that_hostfit_did_not_send_are_counted_and_only_during_its_term():
    world, unchecked = World(node("n")), UncheckedBinds()
    book = world.ledger.add_tenant("a")
    names = ("sent-before", "nominated-before", "sent", "nominated", "foreign", "deleted", "late")
    pods = {name: world.tenant_pod(book, name) for name in names}
    book.hold_for(pods["sent-before"], "n", HoldKind.BINDING)
    book.hold_for(pods["nominated-before"], "n", HoldKind.NOMINATED)
    following = asyncio.create_task(unchecked.follow(SimpleNamespace(book=book)))
    await asyncio.sleep(0)
    book.hold_for(pods["sent"], "n", HoldKind.BINDING)
    book.hold_for(pods["nominated"], "n", HoldKind.NOMINATED)
    book.pods.put("deleted", None)

    def is_counted(name, **options):
        before = unchecked.of(book)
        world.tenant_pod(book, name, **options)
        return unchecked.of(book) > before

    assert not is_counted("sent", labels={"still": "pending"})
    counted = [name for name in (*names[:5], "preset", "foreign") if is_counted(name, node="n")]
    assert (counted, unchecked.total) == (["nominated-before", "nominated", "foreign"], 3)
    following.cancel()
    await asyncio.wait([following])
    assert not is_counted("late", node="n")
