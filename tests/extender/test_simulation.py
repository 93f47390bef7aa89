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
from syncer.book import LAST_CALL
from syncer.client import ApiError
from syncer.facts import TWIN_OF, host_pod_facts, tenant_pod_facts
from syncer.host_rules import Registration
from tests.world import SCHEDULED, STARTED, World, decoded

NODES = {"n0": 4, "n1": 3}
# Tenant "a" is registered, with a mapping. Nothing is known of "b" until it has a twin.
REGISTRATIONS = {"a": Registration("a", namespace_mappings=(("web*", "a-web*"),)), "b": Registration()}
HOST_NAMESPACES = {("a", "default"): "a", ("a", "web1"): "a-web1", ("b", "default"): "b", ("b", "web1"): "b"}
DEFAULT_CPU = {"a": "1", "a-web1": "2", "b": "2", "unrelated": "3"}
MOST_PODS = {"a": 3, "a-web1": 1}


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


def is_due(item):
    """Whether vcluster would start a copy of it."""
    return "nodeName" in item["spec"] and "deletionTimestamp" not in item["metadata"]


def twin_of(tenant, item):
    uid, namespace = item["metadata"]["uid"], HOST_NAMESPACES[tenant, item["metadata"]["namespace"]]
    stated = item["spec"]["containers"][0].get("resources", {}).get("requests", {})
    options = {"cpu": stated.get("cpu", DEFAULT_CPU[namespace]), "annotations": {TWIN_OF: uid}}
    return pod(f"{uid}-twin", node=item["spec"]["nodeName"], namespace=namespace, **options)


class Simulation:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.host = Api(host_pod_facts)
        self.apis = {name: TenantApi(self.rng) for name in "ab"}
        self.host_pace = self.rng.choice([0.02, 0.5, 0.9])
        self.binds, self.serial = [], 0
        # Copies that vcluster has sent and the host has not stored yet, by the tenant pod's UID.
        self.copies = {}
        self.restart()

    def restart(self):
        for bind in self.binds:
            bind.cancel()
        self.land_copies()
        self.world = World(*(node(name, cpu=str(cpu)) for name, cpu in NODES.items()))
        self.binder = Binder(self.world.fit, SimpleNamespace(trouble=lambda tenant: ""))
        self.tenants = {}
        for namespace, cpu in DEFAULT_CPU.items():
            self.world.limit_range(namespace, defaultRequest={"cpu": cpu})
        for namespace, most in MOST_PODS.items():
            self.world.quota(namespace, {"pods": str(most)})
        self.host.relist(self.world.ledger.pods)
        for name, api in self.apis.items():
            book = self.world.ledger.add_tenant(name, REGISTRATIONS[name])
            self.tenants[name] = SimpleNamespace(name=name, book=book, client=api, tickets={})
            api.touch_pending()
            api.relist(book.pods)

    def land_copies(self):
        """The guarantee's assumption: no copy takes as long as `LAST_CALL`, or as a restart."""
        while self.copies:
            self.land(next(iter(self.copies)))

    def land(self, uid):
        self.host.write(f"{uid}-twin", self.copies.pop(uid))

    def wait(self):
        self.land_copies()
        self.host.relist(self.world.ledger.pods)  # As the sweep does before it gives up on a copy.
        self.world.wait(LAST_CALL)

    def step(self):
        rng, name = self.rng, self.rng.choice("ab")
        api, tenant = self.apis[name], self.tenants[name]
        uid = rng.choice([*api.pods, None])
        item, twin = api.pods.get(uid), f"{uid}-twin"
        where = item and item["spec"].get("nodeName")
        action = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        if action == "create" and len(api.pods) < 7:
            self.serial += 1
            options = {"cpu": rng.choice(["1", "2", None]), "namespace": rng.choice(["default", "web1"])}
            api.write(f"p{self.serial}", pod(f"p{self.serial}", **options))
        elif action == "bind" and item:
            if rng.random() < 0.7:
                tenant.tickets[uid] = applicant_from(decoded(item), self.world.ledger, tenant.book)
            args = BindArgs(uid, item["metadata"]["namespace"], rng.choice(list(NODES)), uid)
            self.binds.append(asyncio.create_task(self.binder.bind(tenant, args)))
        elif action == "land" and api.on_the_wire:
            api.bind(*api.on_the_wire.pop())
        elif action == "terminate" and where:
            item["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
            api.write(uid, item)
        elif action == "copy" and item and is_due(item) and twin not in self.host.pods:
            self.copies[uid] = twin_of(name, item)
        elif action == "store" and self.copies:
            self.land(rng.choice(list(self.copies)))
        elif action == "start" and twin in self.host.pods:
            api.write(uid, item | {"status": STARTED})
        elif action == "delete" and item:
            api.write(uid, None)
        elif action == "reap" and (orphans := self.orphans()):
            self.host.write(rng.choice(orphans), None)
        elif action in ("deliver", "relist"):
            source, mirror = (
                (self.host, self.world.ledger.pods)
                if rng.random() < self.host_pace
                else (api, tenant.book.pods)
            )
            getattr(source, action)(mirror)
        elif action == "expire":
            tenant.book.expire()
        elif action == "wait":
            self.wait()
        elif action == "restart":
            self.restart()

    def orphans(self):
        wanted = {f"{uid}-twin" for api in self.apis.values() for uid in api.pods}
        return [name for name in self.host.pods if name not in wanted]

    def due_on_host(self):
        """The twins that are there, that are on their way, and that bound pods will get."""
        twins = [*self.host.pods.values(), *self.copies.values()]
        for name, api in self.apis.items():
            twins += [twin_of(name, item) for item in api.pods.values() if is_due(item)]
        return {each["metadata"]["name"]: each for each in twins}.values()

    def bound_cpu(self):
        totals = Counter()
        for spec in (each["spec"] for each in self.due_on_host()):
            totals[spec["nodeName"]] += int(spec["containers"][0]["resources"]["requests"]["cpu"])
        return totals


WEIGHTS = {
    "create": 12,
    "bind": 30,
    "land": 3,
    "copy": 14,
    "store": 3,
    "reap": 6,
    "wait": 1,
    "start": 4,
    "terminate": 2,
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
            counts = Counter(each["metadata"]["namespace"] for each in sim.due_on_host())
            assert all(counts[name] <= most for name, most in MOST_PODS.items()), f"seed {seed}, step {step}"
        outcomes = await asyncio.gather(*sim.binds, return_exceptions=True)
        assert not [each for each in outcomes if isinstance(each, Exception)], f"seed {seed}"

        for name, api in sim.apis.items():
            book = sim.tenants[name].book
            api.touch_pending()  # As the leader's sweep does for binds of unknown outcome.
            api.relist(book.pods)
            book.expire()
            sim.wait()
            bound = {uid for uid, item in api.pods.items() if is_due(item)}
            assert book.holds.keys() == {uid for uid in bound if f"{uid}-twin" not in sim.host.pods}, (
                f"seed {seed}"
            )
        for name, api in sim.apis.items():
            for uid in sim.tenants[name].book.holds:
                sim.copies[uid] = twin_of(name, api.pods[uid])
        sim.wait()
        for name, cpu in NODES.items():
            assert sim.world.free(name) == 1000 * (cpu - sim.bound_cpu()[name]), f"seed {seed}"
    assert fullest == NODES
