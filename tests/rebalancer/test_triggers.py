"""A pod that has to stay is looked at again when its cause passes, with no time going by."""

import pytest

from hostfit.sandbox import node
from rebalancer.settings import TAINTS
from syncer.workloads.rules import REQUIRED
from tests.rebalancer.stage import RETIRED, Stage, retiring
from tests.rebalancing import PREFERS_HOME, policy


async def moves_after(stage, change, seconds=0):
    async with stage.running():
        assert not stage.evicted
        change()
        await stage.tick(seconds)
        return bool(stage.evicted)


def stateful(**spec):
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.workload("web", ["old"] * 2, volumes=stage.volume("data", **spec))
    return stage


async def test_a_budget_that_allows_an_eviction_again():
    stage = retiring()
    stage.budget("web", allowed=0)
    assert await moves_after(stage, lambda: stage.budget("web", allowed=1))


async def test_a_sibling_that_is_ready_again():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.workload("web", ["old", "new"])
    stage.change("web-1", ready=False)
    assert await moves_after(stage, lambda: stage.change("web-1", ready=True))


async def test_a_rollout_that_ends():
    stage = retiring()
    for name in ("web", "next"):
        stage.controller(name, 2, owner="deployment")
    assert await moves_after(stage, lambda: stage.controller("next", 0, owner="deployment"))


@pytest.mark.parametrize(("kind", "key"), [("claims", "default/data"), ("volumes", "data")])
async def test_a_claim_or_volume_that_becomes_known(kind, key):
    stage = stateful()
    mirror = getattr(stage.view, kind)
    fact = mirror.items[key]
    mirror.put(key, None)
    assert await moves_after(stage, lambda: mirror.put(key, fact))


async def test_a_driver_that_comes_to_the_better_node():
    stage = stateful(csi={"driver": "ebs"})
    stage.view.attach_limits.put("new", {})
    assert await moves_after(stage, lambda: stage.view.attach_limits.put("new", {"ebs": 1}))


async def test_a_shunned_pod_that_leaves_the_better_node():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}
    stage.workload("web", ["old"] * 2, affinity={"podAntiAffinity": {REQUIRED: [term]}})
    stage.resident("db", "new", "db")
    assert await moves_after(stage, lambda: stage.view.pods.put("db", None))


async def test_a_node_whose_gates_open():
    stage = Stage(node("home"), node("away"))
    stage.workload("web", ["away"] * 2, affinity=PREFERS_HOME)
    stage.host_pod("hog", cpu="4", node="home")
    async with stage.running():
        stage.node(node("home", boot_id="boot-2"))
        stage.ledger.pods.put("hog", None)
        await stage.tick()
        await stage.tick(9)
        assert not stage.evicted
        await stage.tick(1)
        assert stage.evicted


async def test_a_pod_that_starts_on_a_tainted_node():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    assert await moves_after(stage, lambda: stage.workload("web", ["old"] * 2))


async def test_a_tainted_node_that_comes_under_the_policys_selector():
    stage = retiring(document=policy(nodeSelector="!spot"))
    stage.node(node("old", taints=RETIRED, labels={"spot": "yes"}))
    assert await moves_after(stage, lambda: stage.node(node("old", taints=RETIRED)))


async def test_a_node_that_the_tenant_learns_of_after_its_pods():
    stage = retiring()
    site = stage.view.nodes.items["old"]
    async with stage.running():
        stage.view.nodes.put("old", None)
        stage.replace("web-1", "web-2")
        await stage.tick()
        stage.view.nodes.put("old", site)
        await stage.tick()
        assert stage.evicted == ["web-1", "web-0"]


@pytest.mark.parametrize(("settings", "moves"), [({}, True), ({"intervals": {TAINTS: 3600}}, False)])
async def test_a_cause_that_passes_without_a_sign_is_retried_unless_the_strategy_is_on_a_timer(
    settings, moves
):
    stage = retiring(**settings)
    stage.quota("a", {"requests.cpu": "1"})
    assert await moves_after(stage, lambda: stage.ledger.quotas.put("a", None), seconds=1) is moves


@pytest.mark.parametrize("end", ["deleted", "untainted"])
async def test_a_waiting_pod_is_forgotten_when_there_is_no_complaint_any_more(end):
    stage = retiring()
    stage.host_pod("hog", cpu="4", node="new")
    async with stage.running():
        assert len(stage.engine.queue.entries) == 2
        if end == "deleted":
            for name in ("web-0", "web-1"):
                stage.view.pods.put(name, None)
        else:
            stage.node(node("old"))
            await stage.tick()
        assert not (stage.engine.queue.entries or stage.engine.queue.wants)


async def test_a_pod_that_is_well_placed_never_enters_the_queue():
    stage = Stage(node("n"))
    async with stage.running():
        stage.workload("web", ["n"] * 2)
        assert not stage.engine.queue.entries


async def test_the_replacement_of_a_linked_pod_that_is_bound_though_not_yet_ready():
    stage = Stage(node("old", taints=RETIRED), node("new"), node("other"))
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
    stage.workload("web", ["old", "new"], created=5)
    stage.workload("db", ["old", "new"], affinity={"podAntiAffinity": {REQUIRED: [term]}})
    stage.node(node("spare"))
    async with stage.running():
        assert stage.evicted == ["web-0"]
        stage.replace("web-0", "web-2", ready=False)
        await stage.tick()
        assert stage.evicted == ["web-0", "db-0"]
