"""What the rebalancer assumes of the scheduler and the Eviction API, held against the real ones."""

import asyncio
import random
from types import SimpleNamespace

import orjson
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from hostfit.sandbox import node, objects, pod, taint, wait_until
from rebalancer.gateway import DRY_RUN, Gateway, Result
from rebalancer.neighbours import allowed_by_neighbours
from rebalancer.strategies import usable
from syncer.client import Client
from syncer.credentials import Credentials
from syncer.facts import tenant_pod_facts
from syncer.workloads.pods import PodObject, resident_facts
from syncer.workloads.rules import REQUIRED
from tests.rebalancer.stage import Stage
from tests.world import decoded

APPS, KEYS, NAMESPACES = (
    ("web", "db", "cache"),
    ("zone", "kubernetes.io/hostname"),
    ("default", "kube-public"),
)
NODES = [
    node("n0", labels={"zone": "a", "cores": "4"}),
    node("n1", labels={"zone": "a", "cores": "16"}),
    node("n2", labels={"zone": "b", "cores": "16"}),
    node("n3", labels={"zone": "b"}, unschedulable=True),
    node("n4", labels={"zone": "c", "cores": "8"}, taints=[taint("gpu")]),
    node("n5", labels={"cores": "8"}),
    node("n6", labels={"zone": "d"}),
]


def random_term(chance):
    reach = chance.choice([{}, {}, {"namespaceSelector": {}}, {"namespaces": [NAMESPACES[1]]}])
    selector = {"matchLabels": {"app": chance.choice([*APPS, "new"])}}
    return {"labelSelector": selector, "topologyKey": chance.choice(KEYS), **reach}


def random_pod(chance, name):
    app, affinity, spec = chance.choice([*APPS, "new"]), {}, {}
    for kind in ("podAffinity", "podAntiAffinity"):
        if chance.random() < 0.3:
            affinity[kind] = {REQUIRED: [random_term(chance) for _ in range(chance.choice([1, 1, 2]))]}
    if chance.random() < 0.4:
        key, operator, values = chance.choice(
            [
                ("zone", "In", ["a", "c"]),
                ("zone", "NotIn", ["d"]),
                ("cores", "Gt", ["4"]),
                ("cores", "Exists", []),
            ]
        )
        term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [term]}}
    if chance.random() < 0.5:
        spec["topologySpreadConstraints"] = [
            {
                "whenUnsatisfiable": "DoNotSchedule",
                "topologyKey": key,
                "maxSkew": chance.choice([1, 1, 2]),
                "minDomains": chance.choice([1, 1, 4]),
                "labelSelector": {"matchLabels": {"app": chance.choice([app, app, "db"])}},
                "nodeAffinityPolicy": chance.choice(["Honor", "Ignore"]),
                "nodeTaintsPolicy": chance.choice(["Honor", "Ignore"]),
            }
            for key in chance.sample(KEYS, chance.choice([1, 1, 2]))
        ]
    tolerations = [{"key": "gpu", "operator": "Exists"}] * (chance.random() < 0.5)
    return pod(name, labels={"app": app}, affinity=affinity, tolerations=tolerations, **spec)


async def test_the_nodes_that_a_pods_rules_allow_are_those_that_the_scheduler_offers(sandbox, host):
    chance, offered, stage = random.Random(7), {}, Stage(*NODES)
    host.create_all(NODES)
    for index in range(16):
        affinity = {"podAntiAffinity": {REQUIRED: [random_term(chance)]}} if index < 3 else {}
        where = {"node": f"n{chance.randrange(6)}", "namespace": NAMESPACES[index % 4 == 0]}
        host.create(pod(f"resident-{index}", labels={"app": chance.choice(APPS)}, affinity=affinity, **where))
    host.create_all([random_pod(chance, f"probe-{index}") for index in range(150)])

    async def record(request):
        args = orjson.loads(await request.read())
        offered[args["Pod"]["metadata"]["name"]] = set(args["NodeNames"])
        return web.json_response({"NodeNames": []})

    app = web.Application()
    app.router.add_post("/filter", record)
    async with Server(app) as server:
        extender = {"urlPrefix": str(server.make_url("")), "filterVerb": "filter", "nodeCacheCapable": True}
        await asyncio.to_thread(host.start_scheduler, {"extenders": [extender]})
        await asyncio.to_thread(wait_until, lambda: not host.undecided(), "each is tried", timeout=90)

    for item in host.list("pods"):
        stage.view.pods.put(item["metadata"]["uid"], resident_facts(decoded(item, PodObject)))
    rows, predicted = stage.fit.table.all_rows(), {}
    for probe in stage.view.on_node[""].values():
        allowed = usable(probe.rules.nodes, stage.scene.masks, rows)
        allowed &= allowed_by_neighbours(stage.scene, probe, rows, lingers=False)
        if allowed.any():
            predicted[probe.name] = {stage.fit.table.names[row] for row in rows[allowed]}
    assert predicted == offered
    assert len(set(map(frozenset, offered.values()))) > 10


async def test_the_gateway_reads_the_eviction_apis_answers(sandbox, host):
    sandbox.add_nodes([node("n")])
    sandbox.run_on_host(pod(name, node="n", labels={"app": name}) for name in ("free", "guarded", "reborn"))
    budget = host.create(objects.disruption_budget("guarded", minAvailable=1))
    status = {
        "observedGeneration": budget["metadata"]["generation"],
        "desiredHealthy": 1,
        "currentHealthy": 1,
    }
    host.patch("poddisruptionbudgets", "guarded", {"status": status}, subresource="status")
    book = Stage().book
    for item in host.list("pods"):
        book.pods.put(item["metadata"]["uid"], tenant_pod_facts(decoded(item)))
    host.delete("pods", "reborn", grace=0)
    host.create(pod("reborn"))

    async with Client(Credentials.find(str(host.kubeconfig), None)) as client:
        tenant, gateway = SimpleNamespace(name="host", book=book, client=client), Gateway(lambda _: "")
        uids = {each.name: uid for uid, each in book.pods.items.items()}
        assert (await gateway.evict(tenant, uids["guarded"], DRY_RUN)).result is Result.BLOCKED
        assert (await gateway.evict(tenant, uids["free"], DRY_RUN)).result is Result.EVICTED
        assert "deletionTimestamp" not in host.get("pods", "free")["metadata"]
        results = {
            each.name: (await gateway.evict(tenant, uid, "move")).result
            for uid, each in book.pods.items.items()
        }
    assert results == {"free": Result.EVICTED, "guarded": Result.BLOCKED, "reborn": Result.GONE}
    wait_until(lambda: set(host.phases()) == {"guarded", "reborn"}, show=host.phases)
