"""A tenant's workloads on a ledger, fed by hand, with an API server that only records evictions."""

import asyncio
import contextlib
from math import inf
from types import SimpleNamespace
from unittest import mock

import msgspec
from msgspec import structs
from prometheus_client import REGISTRY

from hostfit.sandbox import node, objects
from rebalancer import reporter, slices
from rebalancer.engine import Engine
from rebalancer.gateway import Gateway
from rebalancer.holds import note_inheritance
from rebalancer.journal import Journal, Move
from rebalancer.planner import Planner
from rebalancer.policy import parse_policy
from rebalancer.scene import Scene
from rebalancer.settings import STRATEGIES, RebalanceSettings
from rebalancer.store import Store
from syncer.budgets import BudgetObject
from syncer.facts import RebootLevel, RebootState
from syncer.host_rules import Registration
from syncer.objects import Node
from syncer.workloads import budgets, controllers, machines, storage
from syncer.workloads.controllers import VIRTUAL_MACHINE
from syncer.workloads.daemons import Daemons
from syncer.workloads.nodes import site_facts
from syncer.workloads.pods import ALLOW_DOWNTIME, PodObject, resident_facts
from tests.rebalancing import policy
from tests.world import STARTED, World, decoded

RETIRED = [objects.taint("retired")]
SOFT = [objects.taint("old", "PreferNoSchedule")]
# The moment of STARTED's startTime.
EPOCH = 1_798_761_600


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


@contextlib.asynccontextmanager
async def in_background(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def until(condition):
    """For loops that sleep in real time."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def sample(name, **labels):
    return REGISTRY.get_sample_value(name, labels) or 0


class State:
    """Stands in for the ConfigMap."""

    def __init__(self):
        self.sections, self.error = {}, None

    async def fetch(self, section, kind):
        return msgspec.json.decode(self.sections[section], type=kind) if section in self.sections else None

    async def write(self, section, value):
        await asyncio.sleep(0)
        if self.error:
            raise self.error
        self.sections[section] = msgspec.json.encode(value)


class Api:
    def __init__(self):
        self.evictions, self.errors, self.events = [], [], []

    async def call(self, method, path, body, params=None, timeout=None):
        if path.endswith("/eviction"):
            self.evictions.append(body)
            if self.errors:
                raise self.errors.pop(0)
        else:
            self.events.append(body)


class Stage(World):
    def __init__(self, *nodes, document=None, **settings):
        super().__init__()
        self.now = EPOCH + 60.0
        self.book = self.ledger.add_tenant("a", Registration("a"))
        self.scene = Scene(self.book, self.fit)
        self.view = self.scene.view
        self.policy, self.settings = (
            parse_policy(document or policy()),
            msgspec.convert(settings, RebalanceSettings),
        )
        self.journal = Journal(self.settings, has_limits=self.policy.has_limits)
        self.daemons = Daemons(self.settings.gates.daemon_sets)
        self.state, self.api, self.trouble = State(), Api(), ""
        self.view_trouble = ""
        self.store = Store(self.state, self.journal)
        self.tenant = SimpleNamespace(name="a", book=self.book, client=self.api)
        self.gateway = Gateway(lambda _: self.trouble)
        self.engine = Engine(
            self.policy,
            self.settings,
            self.fit,
            self.daemons,
            self.journal,
            self.store,
            self.gateway,
            lambda: self.now,
        )
        self.gates = self.engine.gates
        self.planner = Planner(self.policy, self.settings, self.journal, self.gates)
        self.book.hold_listeners.append(lambda hold: note_inheritance(self.journal, self.store, hold))
        for each in nodes:
            self.node(each)

    def node(self, item, ready=True):
        item["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
        self.put_node(item)
        for mirror in (self.view.nodes, self.daemons.nodes):
            mirror.put(item["metadata"]["name"], site_facts(decoded(item, Node)))

    def waits_for_reboot(self, name):
        self.ledger.set_reboot(name, RebootState(RebootLevel.WAITING))

    def controller(
        self, name, replicas, kind="ReplicaSet", owner="", spec=None, status=None, generation=1, **template
    ):
        template.setdefault("schedulerName", "default-scheduler")
        item = objects.replica_set(name, replicas, **template) | {"status": status or {}}
        item["spec"] |= spec or {}
        item["metadata"] |= {
            "uid": name,
            "generation": generation,
            "ownerReferences": [{"uid": owner, "kind": owner.title(), "controller": True}] * bool(owner),
        }
        facts = controllers.controller_facts(decoded(item, controllers.ControllerObject), kind)
        self.view.controllers[kind].put(name, facts)

    def resident(
        self, name, node, of="", kind="ReplicaSet", ready=True, created=0, qos="Burstable", **options
    ):
        options = {"cpu": "1", "labels": {"app": of}, "schedulerName": "default-scheduler", **options}
        host_namespace = options.pop("host_namespace", "a")
        status = (
            STARTED | {"qosClass": qos, "conditions": [{"type": "Ready", "status": str(ready)}]}
            if node
            else {}
        )
        if node:
            self.twin(name, host_namespace, node=node, cpu=options["cpu"])
        self.tenant_pod(self.book, name, node=node, status=status, **options)
        item = objects.pod(name, node=node, **options) | {"status": status}
        item["metadata"] |= {
            "uid": name,
            "creationTimestamp": f"2027-01-01T00:00:{created:02}Z",
            "ownerReferences": [{"uid": of, "kind": kind, "controller": True}] * bool(of),
        }
        self.view.pods.put(name, resident_facts(decoded(item, PodObject)))

    def workload(self, name, places, kind="ReplicaSet", **options):
        """Pods NAME-0, NAME-1, ... on these nodes."""
        self.controller(name, len(places), kind)
        for index, place in enumerate(places):
            self.resident(f"{name}-{index}", place, name, kind, **options)

    def virtual_machine(self, strategy="", migratable=False, owner="vm", **spec):
        """The instance "vmi" with its pod "launcher", which opts in, on the node "old"."""
        status = {"conditions": [{"type": "LiveMigratable", "status": str(migratable)}]}
        self.controller("vmi", 1, VIRTUAL_MACHINE, owner, {"evictionStrategy": strategy, **spec}, status)
        self.resident("launcher", "old", "vmi", VIRTUAL_MACHINE, annotations={ALLOW_DOWNTIME: "true"})

    def machine_owner(self, spec, kind="VirtualMachine", metadata=None, status=None):
        item = {"metadata": {"uid": "vm", **(metadata or {})}, "spec": spec, "status": status or {}}
        facts = machines.restart_facts(decoded(item, machines.OwnerObject), kind)
        self.view.restarts[kind].put("vm", facts)

    def remove(self, name):
        self.book.pods.put(name, None)
        self.ledger.pods.put(f"{name}-twin", None)
        self.view.pods.put(name, None)

    def change(self, name, **fields):
        self.view.pods.put(name, structs.replace(self.view.pods.items[name], **fields))

    def budget(self, app, allowed, name="budget"):
        item = objects.disruption_budget(app) | {"status": {"disruptionsAllowed": allowed}}
        self.view.budgets.put(name, budgets.budget_facts(decoded(item, BudgetObject)))

    def volume(self, name, storage_class="fast", labels=None, **spec):
        """A claim with its volume. Returns what a pod's `volumes` needs to use it."""
        self.view.claims.put(f"default/{name}", storage.Claim("default", name, storage_class))
        item = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.view.volumes.put(name, storage.volume_facts(decoded(item, storage.VolumeObject)))
        return [{"name": name, "persistentVolumeClaim": {"claimName": name}}]

    def decide(self, name):
        self.gates.advance(self.now)
        return self.planner.decide(self.scene, self.view.pods.items[name], STRATEGIES, self.now)

    def verdict(self, name):
        """The target, the refusal, or None if the pod is fine where it is."""
        decision = self.decide(name)
        if isinstance(decision, Move):
            return decision.target
        return decision.reasons[0][1] if decision and decision.reasons else None

    def begin(self, name):
        move = self.decide(name)
        self.journal.begin(move)
        move.hold(self.book)
        return move

    @property
    def evicted(self):
        return [body["metadata"]["name"] for body in self.api.evictions]

    @contextlib.asynccontextmanager
    async def running(self):
        await self.engine.start()
        # Without these, how far a tick gets would depend on the speed of the machine.
        with (
            mock.patch.object(reporter, "_PER_SECOND", inf),
            mock.patch.object(slices, "_SLICE_SECONDS", inf),
        ):
            serving = self.engine.serve(self.tenant, self.scene, lambda: self.trouble or self.view_trouble)
            async with in_background(serving):
                await self.tick()
                yield

    @property
    def told(self):
        return [(each["reason"], each["involvedObject"]["name"]) for each in self.api.events]

    @property
    def held(self):
        return [hold.node for hold in self.book.holds.values()]

    async def tick(self, seconds=0):
        self.now += seconds
        for _ in range(3):
            await self.engine.round()
            await settle()

    def replace(self, old, new, node=None, of="web", **options):
        """What a controller and the scheduler do after an eviction. Returns the node that the pod is held."""
        self.remove(old)
        self.resident(new, "", of, created=30, **options)
        self.book.inherit(self.book.pods.items[new], of)
        held = self.book.holds[new].node
        self.resident(new, node or held, of, created=30, **options)
        return held


def retiring(replicas=2, **options):
    """The workload "web" on the tainted node "old", with room on "new"."""
    stage = Stage(node("old", cpu="8", taints=RETIRED), node("new"), **options)
    stage.workload("web", ["old"] * replicas)
    return stage
