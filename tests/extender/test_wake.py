import asyncio
from types import SimpleNamespace

import pytest

from extender import wake
from hostfit.sandbox import node
from syncer.accounts import HoldKind
from syncer.client import ApiError
from syncer.host_rules import Registration
from tests.world import World


class Scene(World):
    """Two full nodes of four slots each, and tenants whose APIs only note the pods that are touched."""

    def __init__(self):
        super().__init__(node("n0", cpu="4"), node("n1", cpu="4"))
        for index in range(8):
            self.host_pod(f"hog{index}", cpu="1", node=f"n{index // 4}")
        self.nudged, self.failures = [], []
        client = SimpleNamespace(call=self.call)
        self.tenants = {
            name: SimpleNamespace(
                name=name, book=self.ledger.add_tenant(name, Registration(name)), client=client
            )
            for name in "ab"
        }
        self.waker = wake.Waker(self.fit, SimpleNamespace(by_name=self.tenants, trouble=lambda tenant: ""))

    async def call(self, method, path, body):
        if self.failures:
            raise self.failures.pop()
        self.nudged.append(body["metadata"]["uid"])

    def park(self, *names, nodes=("n0", "n1"), cpu="1", **options):
        """A pod's tenant is the first letter of its name."""
        for name in names:
            tenant = self.tenants[name[0]]
            self.tenant_pod(tenant.book, name, cpu=cpu, **options)
            applicant = self.applicant(name, tenant.book, cpu=cpu, **options)
            self.waker.park(tenant, applicant, self.fit.table.rows(nodes))

    def end(self, *hogs):
        for index in hogs:
            self.ledger.pods.put(f"hog{index}", None)

    def bind(self, name):
        tenant = self.tenants[name[0]]
        self.waker.bind_began(tenant, name)
        tenant.book.hold_for(tenant.book.pods.items[name], "n0", HoldKind.BOUND)

    async def round(self):
        self.nudged.clear()
        async with asyncio.TaskGroup() as nudges:
            await self.waker.round(nudges)
        return self.nudged


@pytest.fixture
def scene():
    return Scene()


async def test_one_slot_costs_one_nudge_however_many_are_parked(scene):
    scene.park(*(f"a{index}" for index in range(1000)))
    assert await scene.round() == []
    scene.end(0)
    assert await scene.round() == ["a0"]
    assert await scene.round() == []


async def test_turns_rotate_among_tenants_and_priority_counts_only_within_one(scene):
    scene.park("a-low")
    scene.park("a-high", "a-high-too", priority=1000)
    scene.park("b1", "b2", "b3")
    order = []
    for hog in range(4):
        scene.end(hog)
        order += await scene.round()
        scene.bind(order[-1])
    assert order == ["a-high", "b1", "a-high-too", "b2"]


async def test_only_pods_that_would_fit_and_whose_scheduler_would_go_there_are_nudged(scene):
    scene.park("a-big", cpu="2")
    scene.park("a-elsewhere", nodes=["n1"])
    scene.park("a-deleted", "a-fits")
    scene.tenants["a"].book.pods.put("a-deleted", None)
    scene.tenants["a"].book.pods.version = 10**6
    scene.end(0)
    assert await scene.round() == ["a-fits"]


async def test_a_node_that_joins_later_is_a_candidate(scene):
    scene.park("a1", nodes=["n0", "later"])
    scene.put_node(node("later"))
    assert await scene.round() == ["a1"]


async def test_nudges_are_bounded_by_the_quota_that_freed(scene):
    scene.quota("a", {"pods": "0"})
    scene.end(0, 1, 2, 3)
    scene.park("a1", "a2", "a3")
    assert await scene.round() == []
    scene.quota("a", {"pods": "2"})
    assert await scene.round() == ["a1", "a2"]


async def test_room_passes_on_when_a_nudged_pod_never_comes_back(scene):
    scene.park("a1", "b1")
    scene.end(0)
    assert await scene.round() == ["a1"]
    scene.now += 0.5
    assert await scene.round() == ["b1"]


async def test_a_scheduler_that_ignores_nudges_gets_few(scene):
    scene.park(*(f"a{index}" for index in range(100)))
    scene.end(0)
    count = 0
    for _ in range(50):
        count += len(await scene.round())
        scene.now += 0.1
    assert 2 <= count <= 4


async def test_a_nudge_that_fails_is_tried_again(scene):
    scene.failures.append(ApiError(0, "no answer"))
    scene.park("a1")
    scene.end(0)
    assert await scene.round() == []
    scene.now += 0.5
    assert await scene.round() == ["a1"]


async def test_a_pod_that_may_not_be_patched_does_not_block_those_behind_it(scene):
    scene.failures.append(ApiError(403, "denied"))
    scene.park("a-denied", priority=9)
    scene.park("a-next")
    scene.end(0)
    await scene.round()
    scene.now += 0.5
    assert await scene.round() == ["a-next"]


async def test_a_full_quota_does_not_keep_asleep_the_same_pod_in_another_host_namespace(scene):
    scene.tenants["a"].book.register(Registration("a", namespace_mappings=(("web", "a-web"),)))
    scene.quota("a", {"pods": "0"})
    scene.park("a-home")
    scene.park("a-web", namespace="web")
    scene.end(0)
    assert await scene.round() == ["a-web"]


async def test_a_first_pod_that_waits_for_a_margin_is_woken_once_the_namespace_is_named(scene):
    tenant = scene.tenants["c"] = SimpleNamespace(**vars(scene.tenants["a"]))
    tenant.name, tenant.book = "c", scene.ledger.add_tenant("c")
    scene.limit_range("elsewhere", defaultRequest={"memory": "1Ei"})
    scene.park("c1")
    scene.end(0)
    assert await scene.round() == []
    tenant.book.register(Registration("c"))
    assert await scene.round() == ["c1"]


def test_a_large_pod_takes_the_place_of_several_that_were_parked_before(scene, monkeypatch):
    monkeypatch.setattr(wake, "MAX_PARKED", 10)
    scene.park(*(f"a{serial}" for serial in range(12)))
    assert list(scene.waker.parked("a")) == [f"a{serial}" for serial in range(2, 12)]
    scene.park("a-large", tolerations=[{"key": "k", "value": "x" * 15_000}])
    assert list(scene.waker.parked("a")) == ["a10", "a11", "a-large"]
