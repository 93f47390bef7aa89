from types import SimpleNamespace

import pytest

from extender.bind import Binder
from extender.protocol import BindArgs
from hostfit.sandbox import node
from syncer.accounts import HoldKind
from syncer.client import ApiError
from tests.world import World


@pytest.mark.parametrize("watch_has_told", [True, False])
async def test_a_repeated_bind_does_not_free_the_room_of_a_pod_that_was_bound_unseen_and_deleted(
    watch_has_told,
):
    async def not_found(*_, **__):
        raise ApiError(404, "not found")

    world = World(node("n0", cpu="1"), node("n1", cpu="1"))
    book = world.ledger.add_tenant("a")
    ticket = world.applicant("p", book, cpu="1")
    book.hold_for(world.tenant_pod(book, "p", cpu="1"), "n0", HoldKind.BINDING)
    if watch_has_told:
        book.pods.put("p", None)
    tenant = SimpleNamespace(
        name="a", book=book, client=SimpleNamespace(call=not_found), tickets={"p": ticket}
    )
    binder = Binder(world.fit, SimpleNamespace(trouble=lambda tenant: ""))
    assert await binder.bind(tenant, BindArgs("p", "default", "n1", "p"))
    assert (world.free("n0"), world.free("n1")) == (0, 1000)
