"""A tenant's real scheduler, whose copy of the nodes is stale, places pods by hostfit's advice."""

from collections import Counter

import pytest
import yaml

from hostfit.sandbox import GPU, node, objects, pod, taint, wait_until

TAKEN, FREE = ["taken-0", "taken-1"], ["free-0", "free-1"]


def nodes_exactly_full(sandbox):
    sandbox.run_on_host(pod(name, cpu="4", node=name) for name in TAKEN)


def gpus_taken_by_another_tenant(sandbox):
    sandbox.tenants["b"].create_all(pod(name, gpus=4, node=name) for name in TAKEN)


def host_pods_still_pulling_images(sandbox):
    sandbox.run_on_host(pod(name, cpu="3500m", node=name, pulling=True) for name in TAKEN)


def another_vcluster_of_the_same_name(sandbox):
    sandbox.tenants["b"].vcluster.configure(name=sandbox.tenants["a"].vcluster.name)
    sandbox.tenants["b"].create_all(pod(name, cpu="3500m", node=name) for name in TAKEN)


def share_of(name, tenths, **options):
    """A pod that takes that many tenths of a `ten_cpus` node's cpu and memory."""
    return pod(name, cpu=str(tenths), memory=f"{tenths}Gi", **options)


def ten_cpus(*names, **options):
    return [node(name, cpu="10", memory="10Gi", **options) for name in names]


def place(sandbox, tenant, item):
    """Submit one pod, wait until it runs, and return its node."""
    tenant.create(item)
    name = item["metadata"]["name"]
    placed = wait_until(
        lambda: tenant.placements().get(name), f"{name} is bound", show=lambda: tenant.events(name)
    )
    sandbox.settle()
    return placed


def reason_for(tenant, name):
    return wait_until(lambda: tenant.events(name), f"{name} has an Event")[0]


def start_edited_scheduler(hostfit, tenant, edit):
    config = yaml.safe_load(hostfit.scheduler_config(tenant))
    edit(config)
    return tenant.start_scheduler(config)


@pytest.mark.parametrize(
    "take_room",
    [
        nodes_exactly_full,
        gpus_taken_by_another_tenant,
        host_pods_still_pulling_images,
        another_vcluster_of_the_same_name,
    ],
)
def test_pods_that_would_be_refused_go_where_there_is_room(sandbox, tenant, take_room):
    hostfit = sandbox.serve(wait=False)
    sandbox.add_nodes(node(name, cpu="4", gpus=4) for name in TAKEN + FREE)
    take_room(sandbox)
    sandbox.settle()

    def submit(prefix):
        tenant.create_all(pod(f"{prefix}-{i}", cpu="1", gpus=1) for i in range(8))
        sandbox.wait_scheduled()

    alone = tenant.start_scheduler()
    submit("alone")
    assert sandbox.kubelet.refused, "the tenant's copy should have misled its scheduler"
    alone.kill()
    for name in tenant.phases():
        tenant.delete("pods", name)
    sandbox.settle()
    sandbox.kubelet.refused.clear()

    hostfit.wait_ready()
    hostfit.start_scheduler(tenant)
    submit("advised")
    assert sandbox.kubelet.refused == []
    assert Counter(tenant.placements().values()) == dict.fromkeys(FREE, 4)


def test_a_pending_pods_event_gives_the_hosts_reasons_and_no_other_tenants_names(
    sandbox, host, tenant, neighbour
):
    names = ["gpu", "port", "tainted", "cordoned", "gone"]
    sandbox.add_nodes(node(name, gpus=1) for name in names)
    neighbour.create_all([pod("secret-1", gpus=1, node="gpu"), pod("secret-2", host_port=80, node="port")])
    sandbox.settle()
    tenant.vcluster.pause()
    host.patch("nodes", "tainted", {"spec": {"taints": [taint("broken")]}})
    host.patch("nodes", "cordoned", {"spec": {"unschedulable": True}})
    host.delete("nodes", "gone")
    sandbox.serve().start_scheduler(tenant)

    tenant.create(pod("web", gpus=1, host_port=80))
    reason = reason_for(tenant, "web")
    assert reason.startswith("0/5 nodes are available")
    for words in (
        f"1 Insufficient {GPU} on host",
        "free ports",
        "untolerated taint",
        "cordoned",
        "not found",
    ):
        assert words in reason
    assert "secret" not in reason


def test_a_scheduler_that_sends_whole_nodes_is_filtered_and_ranked_too(sandbox, tenant):
    sandbox.add_nodes(ten_cpus("full", "busy", "idle"))
    sandbox.run_on_host([share_of("f", 10, node="full"), share_of("b", 8, node="busy", pulling=True)])
    start_edited_scheduler(
        sandbox.serve(), tenant, lambda c: c["extenders"][0].update(nodeCacheCapable=False)
    )

    assert [place(sandbox, tenant, share_of(f"p{i}", 1)) for i in range(5)] == ["idle"] * 5
    tenant.create(pod("large", cpu="6"))
    assert "2 Insufficient cpu on host" in reason_for(tenant, "large")


@pytest.mark.parametrize(("flags", "wanted"), [((), "light"), (("--strategy", "pack"), "heavy")])
def test_pods_spread_or_pack_by_the_hosts_real_use(sandbox, tenant, flags, wanted):
    use = {"light": 0, "middle-0": 4, "middle-1": 4, "heavy": 7}
    sandbox.add_nodes(ten_cpus(*use))
    sandbox.run_on_host(share_of(name, tenths, node=name, pulling=True) for name, tenths in use.items())
    sandbox.serve(*flags).start_scheduler(tenant)
    assert [place(sandbox, tenant, share_of(f"p{i}", 1)) for i in range(3)] == [wanted] * 3


def test_gpu_pods_pack_so_that_whole_nodes_stay_free(sandbox, tenant, neighbour):
    sandbox.add_nodes(ten_cpus("started", "whole-0", "whole-1", gpus=8))
    neighbour.create(share_of("training", 2, gpus=2, node="started"))
    sandbox.settle()
    sandbox.serve().start_scheduler(tenant)
    assert [place(sandbox, tenant, share_of(f"p{i}", 1, gpus=1)) for i in range(6)] == ["started"] * 6


def test_a_soft_taint_that_only_the_host_has_counts_unless_it_is_tolerated(sandbox, host, tenant):
    sandbox.add_nodes(ten_cpus("tainted", "busy"))
    sandbox.run_on_host([share_of("b", 4, node="busy")])
    tenant.vcluster.pause()
    host.patch("nodes", "tainted", {"spec": {"taints": [taint("ageing", "PreferNoSchedule")]}})
    sandbox.serve().start_scheduler(tenant)

    tolerations = [{"key": "ageing", "operator": "Exists"}]
    for i in range(4):  # one right answer could be luck
        assert place(sandbox, tenant, pod(f"plain-{i}")) == "busy"
        assert place(sandbox, tenant, pod(f"tolerant-{i}", tolerations=tolerations)) == "tainted"


def test_the_schedulers_stale_resource_scores_cannot_undo_the_ranking(sandbox, tenant):
    sandbox.add_nodes(ten_cpus("looks-empty", "has-more-room"))
    sandbox.run_on_host([share_of("unseen", 8, node="looks-empty", pulling=True)])
    tenant.create(share_of("own", 7, node="has-more-room"))
    sandbox.settle()
    hostfit = sandbox.serve()

    with_stale_scores = start_edited_scheduler(hostfit, tenant, lambda config: config.pop("profiles"))
    assert place(sandbox, tenant, share_of("misled", 1)) == "looks-empty"
    with_stale_scores.kill()
    tenant.delete("pods", "misled")
    hostfit.start_scheduler(tenant)
    assert place(sandbox, tenant, share_of("advised", 1)) == "has-more-room"


def test_the_ranking_cannot_outvote_the_weakest_preferred_node_affinity(sandbox, tenant):
    sandbox.add_nodes(ten_cpus("preferred", "empty"))
    sandbox.run_on_host([share_of("b", 9, node="preferred")])
    sandbox.serve().start_scheduler(tenant)
    affinity = objects.node_affinity("kubernetes.io/hostname", "preferred", weight=1)

    assert place(sandbox, tenant, pod("indifferent")) == "empty"
    assert place(sandbox, tenant, share_of("choosy", 1, affinity=affinity)) == "preferred"


def test_a_pod_finds_the_one_node_with_room_among_more_than_the_scheduler_would_sample(sandbox, host, tenant):
    names = [f"n{i:03}" for i in range(220)]
    sandbox.add_nodes(node(name) for name in names)
    tenant.vcluster.stop()
    sandbox.tenants["b"].vcluster.stop()
    cordon = {"spec": {"unschedulable": True}}
    for name in names[:-1]:
        host.patch("nodes", name, cordon)
    sandbox.serve().start_scheduler(tenant)
    assert [place(sandbox, tenant, pod(f"p{i}")) for i in range(3)] == names[-1:] * 3
