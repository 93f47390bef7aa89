"""The real binder and ledger against modelled API servers, with every delay and fault drawn from a seed."""

import asyncio
import random
from collections import Counter, deque
from types import SimpleNamespace

import orjson
import pytest

from extender.applicant import applicant_from
from extender.bind import Binder
from extender.protocol import BindArgs
from hostfit.sandbox import node, pod
from syncer.book import Registration
from syncer.client import ApiError
from syncer.facts import TWIN_OF, host_pod_facts, tenant_pod_facts
from tests.world import SCHEDULED, STARTED, World, decoded

NODES = {"n0": 4, "n1": 3}


class Api:
    """Pods, and the watch events that hostfit has not been handed yet."""

    def __init__(self, read):
        self.read, self.pods, self.version, self.events = read, {}, 0, deque()

    def write(self, name, item):
        self.version += 1
        if item is None:
            del self.pods[name]
        else:
            item["metadata"] |= {"uid": name, "resourceVersion": str(self.version)}
            self.pods[name] = item
        self.events.append((name, item and self.read(decoded(item)), self.version))

    def deliver(self, mirror):
        if self.events:
            name, fact, version = self.events.popleft()
            mirror.put(name, fact)
            mirror.version = version

    def relist(self, mirror):
        self.events.clear()
        mirror.replace({name: self.read(decoded(item)) for name, item in self.pods.items()})
        mirror.version = self.version


class TenantApi(Api):
    def __init__(self, rng):
        super().__init__(tenant_pod_facts)
        self.rng, self.on_the_wire = rng, []

    async def call(self, method, path, body=None, timeout=0):
        name = path.split("/")[6]
        await self.pause()
        fate = self.rng.choices(["fine", "refused", "lost", "late", "answer lost"], [12, 1, 1, 2, 1])[0]
        if fate == "late" and method == "POST":
            self.on_the_wire.append((name, body))
        if fate in ("refused", "lost", "late"):
            raise ApiError(429 if fate == "refused" else 0, fate)
        status = self.bind(name, body) if method == "POST" else 200 if name in self.pods else 404
        if method == "PATCH" and status == 200:
            self.write(name, self.pods[name])
        answer = orjson.dumps(self.pods.get(name))
        await self.pause()
        if fate == "answer lost" or status != 200:
            raise ApiError(0 if fate == "answer lost" else status, fate)
        return answer

    async def pause(self):
        for _ in range(self.rng.randrange(8)):
            await asyncio.sleep(0)

    def bind(self, name, binding):
        if (item := self.pods.get(name)) is None:
            return 404
        if (
            "nodeName" in item["spec"]
            or binding["metadata"]["resourceVersion"] != item["metadata"]["resourceVersion"]
        ):
            return 409
        item["spec"]["nodeName"] = binding["target"]["name"]
        self.write(name, item | {"status": SCHEDULED})
        return 200

    def touch_pending(self):
        for name, item in list(self.pods.items()):
            if "nodeName" not in item["spec"]:
                self.write(name, item)


class Simulation:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.host = Api(host_pod_facts)
        self.apis = {name: TenantApi(self.rng) for name in "ab"}
        self.host_pace = self.rng.choice([0.02, 0.5, 0.9])
        self.binds, self.serial = [], 0
        self.restart()

    def restart(self):
        for bind in self.binds:
            bind.cancel()
        self.world = World(*(node(name, cpu=str(cpu)) for name, cpu in NODES.items()))
        self.binder = Binder(self.world.fit, SimpleNamespace(trouble=lambda tenant: ""))
        self.tenants = {}
        self.host.relist(self.world.ledger.pods)
        for name, api in self.apis.items():
            book = self.world.ledger.add_tenant(name, Registration(name))
            self.tenants[name] = SimpleNamespace(name=name, book=book, client=api, tickets={})
            api.touch_pending()
            api.relist(book.pods)

    def step(self):
        rng, name = self.rng, self.rng.choice("ab")
        api, tenant = self.apis[name], self.tenants[name]
        uid = rng.choice([*api.pods, None])
        item, twin = api.pods.get(uid), f"{uid}-twin"
        where = item and item["spec"].get("nodeName")
        action = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        if action == "create" and len(api.pods) < 7:
            self.serial += 1
            api.write(f"p{self.serial}", pod(f"p{self.serial}", cpu=rng.choice("12")))
        elif action == "bind" and item:
            if rng.random() < 0.7:
                tenant.tickets[uid] = applicant_from(decoded(item), self.world.ledger, tenant.book)
            args = BindArgs(uid, "default", rng.choice(list(NODES)), uid)
            self.binds.append(asyncio.create_task(self.binder.bind(tenant, args)))
        elif action == "land" and api.on_the_wire:
            api.bind(*api.on_the_wire.pop())
        elif action == "copy" and where and twin not in self.host.pods:
            options = {"containers": item["spec"]["containers"], "annotations": {TWIN_OF: uid}}
            self.host.write(twin, pod(twin, node=where, namespace=name, **options))
        elif action == "start" and twin in self.host.pods:
            api.write(uid, item | {"status": STARTED})
        elif action == "delete" and item:
            if twin in self.host.pods:
                self.host.write(twin, None)
            api.write(uid, None)
        elif action in ("deliver", "relist"):
            source, mirror = (
                (self.host, self.world.ledger.pods)
                if rng.random() < self.host_pace
                else (api, tenant.book.pods)
            )
            getattr(source, action)(mirror)
        elif action == "expire":
            tenant.book.expire()
        elif action == "restart":
            self.restart()

    def bound_cpu(self):
        totals = Counter()
        for item in (item for api in self.apis.values() for item in api.pods.values()):
            if where := item["spec"].get("nodeName"):
                totals[where] += int(item["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        return totals


WEIGHTS = {
    "create": 12,
    "bind": 30,
    "land": 3,
    "copy": 6,
    "start": 4,
    "delete": 7,
    "deliver": 25,
    "relist": 2,
    "expire": 2,
    "restart": 0.5,
}


@pytest.mark.parametrize("seeds", [range(start, start + 30) for start in (0, 30)], ids=str)
async def test_no_node_is_ever_over_its_allocatable_and_no_hold_leaks(seeds):
    fullest = Counter()
    for seed in seeds:
        sim = Simulation(seed)
        for step in range(600):
            sim.step()
            await asyncio.sleep(0)
            assert sim.bound_cpu() <= Counter(NODES), f"seed {seed}, step {step}"
            fullest |= sim.bound_cpu()
        outcomes = await asyncio.gather(*sim.binds, return_exceptions=True)
        assert not [each for each in outcomes if isinstance(each, Exception)], f"seed {seed}"

        sim.host.relist(sim.world.ledger.pods)
        for name, api in sim.apis.items():
            book = sim.tenants[name].book
            api.touch_pending()  # As the leader's sweep does for binds of unknown outcome.
            api.relist(book.pods)
            book.expire()
            bound = {uid for uid, item in api.pods.items() if "nodeName" in item["spec"]}
            assert book.holds.keys() == {uid for uid in bound if f"{uid}-twin" not in sim.host.pods}, (
                f"seed {seed}"
            )
        for name, cpu in NODES.items():
            assert sim.world.free(name) == 1000 * (cpu - sim.bound_cpu()[name]), f"seed {seed}"
    assert fullest == NODES
