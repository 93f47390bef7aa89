"""Which node a pod is moved to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from hostfit.sandbox import node, objects
from rebalancer import refusals
from rebalancer.journal import Move
from rebalancer.preview import preview
from syncer.host_rules import Registration
from syncer.selectors import Requirement
from syncer.workloads.pods import EVICT
from syncer.workloads.rules import REQUIRED, PodTerm
from tests.rebalancer.stage import RETIRED, SOFT, Stage, retiring
from tests.rebalancing import PREFERS_HOME, policy
from tests.world import seeded


def about(kind, app, key="zone", **term):
    return {kind: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **term}]}}


def spread(**fields):
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": "web"}}} | fields]}


def zoned(**zones):
    nodes = [node(name, labels={"zone": zone} if zone else {}) for name, zone in zones.items()]
    return Stage(node("old", cpu="8", labels={"zone": "a"}, taints=RETIRED), *nodes)


def test_the_most_preferred_node_wins_and_then_the_emptiest():
    stage = Stage(node("old", taints=RETIRED), node("busy"), node("idle"), node("home"))
    stage.host_pod("x", cpu="1", node="busy")
    stage.host_pod("y", cpu="3", node="home")
    stage.workload("fond", ["old", "old"], affinity=PREFERS_HOME)
    stage.workload("web", ["old", "old"])
    assert (stage.verdict("fond-0"), stage.verdict("web-0")) == ("home", "idle")


@pytest.mark.parametrize(
    "target",
    [
        node("new", labels={"disk": "hdd"}),
        node("new", labels={"disk": "ssd"}, taints=[objects.taint("gpu")]),
        node("new", labels={"disk": "ssd"}, unschedulable=True),
    ],
)
def test_a_node_that_the_pod_may_not_use_is_not_better(target):
    stage = Stage(node("old", taints=RETIRED), target)
    stage.workload("web", ["old", "old"], nodeSelector={"disk": "ssd"})
    assert stage.verdict("web-0") == refusals.NO_BETTER_NODE


def test_a_pod_follows_its_required_affinity_when_labels_change():
    stage = Stage(node("n0", labels={"disk": "ssd"}), node("n1", labels={"disk": "ssd"}))
    stage.workload("web", ["n0", "n0"], affinity=objects.node_affinity("disk", "ssd"))
    assert stage.verdict("web-0") is None
    stage.node(node("n0"))
    assert stage.verdict("web-0") == "n1"


def test_a_preference_does_not_lead_onto_a_soft_taint_that_would_drive_the_pod_off_again():
    stage = Stage(node("home", taints=SOFT), node("away"))
    stage.workload("web", ["away", "home"], affinity=PREFERS_HOME)
    assert (stage.verdict("web-0"), stage.verdict("web-1")) == (refusals.NO_BETTER_NODE, "away")


def test_a_preference_that_no_node_meets_is_no_complaint():
    stage = Stage(node("n0"), node("n1"))
    stage.workload("web", ["n0", "n0"], affinity=PREFERS_HOME)
    assert stage.verdict("web-0") is None


def test_the_evictors_node_selector_limits_the_targets():
    nodes = node("old", taints=RETIRED), node("n0"), node("n1", cpu="1", labels={"pool": "b"})
    stage = Stage(*nodes, document=policy({"nodeSelector": "pool=b"}))
    stage.workload("web", ["old", "old"])
    assert stage.verdict("web-0") == "n1"


def test_a_node_that_waits_for_a_reboot_is_taken_only_by_a_pod_with_nowhere_else_to_go():
    stage = Stage(node("old", taints=RETIRED), node("home"), node("away", cpu="3"))
    stage.waits_for_reboot("home")
    stage.workload("must", ["old", "old"], affinity=PREFERS_HOME)
    stage.workload("may", ["away", "away"], affinity=PREFERS_HOME)
    assert (stage.verdict("must-0"), stage.verdict("may-0")) == ("away", refusals.REBOOT)
    stage.host_pod("filler", cpu="1", node="away")
    assert (stage.verdict("must-0"), stage.verdict("may-0")) == ("home", refusals.REBOOT)


def test_room_that_the_tenants_scheduler_cannot_see_yet_is_not_used():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.workload("web", ["old", "old", "new"])
    site = stage.view.nodes.items["new"]
    stage.view.nodes.put("new", structs.replace(site, allocatable=site.allocatable | {"cpu": 1999}))
    assert stage.verdict("web-0") == refusals.UNSEEN_ROOM


def test_a_tenant_at_its_quota_moves_one_pod_at_a_time():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.quota("a", {"requests.cpu": "4"})
    stage.workload("web", ["old"] * 4)
    stage.begin("web-0")
    assert stage.verdict("web-1").reason == "HostQuota"


def test_volumes_keep_a_pod_within_their_reach():
    stage = zoned(n1="b", n2="c")
    required = objects.node_affinity("zone", "a", "c")["nodeAffinity"][REQUIRED]
    stage.workload("zonal", ["old"] * 2, volumes=stage.volume("v0", nodeAffinity={"required": required}))
    stage.workload(
        "local", ["old"] * 2, volumes=stage.volume("v1", labels={"topology.kubernetes.io/zone": "x"})
    )
    stage.workload(
        "vague", ["old"] * 2, volumes=stage.volume("v2", labels={"vcluster.loft.sh/fake-pv": "true"})
    )
    assert (stage.verdict("zonal-0"), stage.verdict("local-0")) == ("n2", refusals.VOLUMES)
    assert stage.verdict("vague-0").reason == "CannotTell"


@pytest.mark.parametrize(
    ("limits", "fits"),
    [
        ({"ebs": 2}, True),
        ({"ebs": 1}, False),
        ({"nfs": None}, False),
        ({"ebs": None}, True),
        ({"ebs": 0}, False),
    ],
)
def test_a_volume_needs_its_driver_and_a_free_attachment(limits, fits):
    stage = zoned(new="a")
    stage.resident("there", "new", volumes=stage.volume("v0", csi={"driver": "ebs"}))
    stage.workload("web", ["old"] * 2, volumes=stage.volume("v1", csi={"driver": "ebs"}))
    stage.view.attach_limits.put("new", limits)
    assert stage.verdict("web-0") == ("new" if fits else refusals.VOLUMES)


def test_an_attachment_is_not_promised_to_two_moves():
    stage = zoned(new="a")
    for name in ("one", "two"):
        stage.workload(name, ["old"] * 2, volumes=stage.volume(name, csi={"driver": "ebs"}))
    stage.view.attach_limits.put("new", {"ebs": 1})
    stage.begin("one-0")
    assert stage.verdict("two-0") == refusals.VOLUMES


def test_anti_affinity_holds_in_both_directions():
    stage = zoned(n1="b", n2="c", n3="d")
    stage.resident("db", "n1", "db")
    stage.resident("hermit", "n2", affinity=about("podAntiAffinity", "web"))
    stage.host_pod("load", cpu="3", node="n3")
    stage.workload("web", ["old", "old"], affinity=about("podAntiAffinity", "db"))
    assert stage.verdict("web-0") == "n3"


def test_a_term_reaches_other_namespaces_only_if_it_says_so():
    stage = zoned(n1="b")
    stage.resident("db", "n1", "db", namespace="data")
    stage.workload("near", ["old", "old"], affinity=about("podAntiAffinity", "db"))
    stage.workload("wide", ["old", "old"], affinity=about("podAntiAffinity", "db", namespaceSelector={}))
    assert (stage.verdict("near-0"), stage.verdict("wide-0")) == ("n1", refusals.NEIGHBOURS)


def test_affinity_leads_to_a_friend_that_will_stay():
    stage = zoned(n1="b", n2="c", n3="")
    stage.resident("db", "n2", "db")
    stage.workload("web", ["old", "old"], affinity=about("podAffinity", "db"))
    assert stage.verdict("web-0") == "n2"
    stage.change("db", terminating=True)
    assert stage.verdict("web-0") == refusals.NEIGHBOURS


def test_a_zone_that_opens_only_after_the_old_pod_has_gone_is_the_last_resort():
    stage = zoned(same="a", other="b", third="c")
    stage.workload("web", ["old", "other"], affinity=about("podAntiAffinity", "web"))
    assert stage.verdict("web-0") == "third"
    stage.host_pod("hog", cpu="4", node="third")
    assert stage.verdict("web-0") == "same"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, refusals.NEIGHBOURS),
        ({"maxSkew": 2}, "n1"),
        ({"nodeTaintsPolicy": "Honor"}, "n1"),
        ({"nodeTaintsPolicy": "Honor", "minDomains": 3}, refusals.NEIGHBOURS),
        ({"whenUnsatisfiable": "ScheduleAnyway"}, "n1"),
    ],
)
def test_spread_counts_the_zone_that_the_pod_leaves(fields, expected):
    stage = zoned(n1="b", n2="c")
    stage.host_pod("load", cpu="1", node="n2")
    stage.workload("web", ["old", "n1", "n2"], **spread(**fields))
    assert stage.verdict("web-0") == expected


def test_pods_that_limit_each_other_move_one_at_a_time():
    stage = zoned(n1="b", n2="c")
    stage.workload("web", ["old"] * 4, **spread(maxSkew=4))
    stage.begin("web-0")
    stage.workload(
        "other", ["n1", "old"], **spread(labelSelector={"matchLabels": {"app": "other"}}, maxSkew=4)
    )
    assert (stage.verdict("web-1"), stage.verdict("other-1")) == (refusals.ENTANGLED, "n2")
    stage.remove("web-0")
    assert stage.verdict("web-1") == refusals.ENTANGLED
    stage.resident("web-4", "", "web", **spread(maxSkew=4))
    stage.book.inherit(stage.book.pods.items["web-4"], "web")
    assert stage.verdict("web-1") == refusals.ENTANGLED
    stage.resident("web-4", "n1", "web", **spread(maxSkew=4))
    assert stage.verdict("web-1") == "n2"


NODES = st.tuples(st.integers(1, 5), st.sampled_from("abc"), st.sampled_from([[], [], SOFT, RETIRED]))
APPS = st.tuples(
    st.sampled_from("abc"), st.sampled_from([0, 0, 10, 100]), st.lists(st.integers(0, 4), max_size=4)
)


@seeded
@given(st.lists(NODES, min_size=5, max_size=5), st.lists(APPS, max_size=4))
def test_rebalancing_comes_to_rest_and_overfills_no_node(nodes, apps):
    stage = Stage(
        *(
            node(f"n{i}", cpu=str(cpu), labels={"zone": zone}, taints=t)
            for i, (cpu, zone, t) in enumerate(nodes)
        )
    )
    for index, (zone, weight, places) in enumerate(apps):
        affinity = objects.node_affinity("zone", zone, weight=weight)
        stage.workload(f"app{index}", [f"n{place}" for place in places], affinity=affinity)
    stage.gates.advance(stage.now)
    count = len(stage.view.pods.items)
    # Off a hard taint or a wrong label, off a soft taint, and to the preferred zone: at most one move each.
    for _ in range(3 * count + 1):
        verdicts = preview([stage.scene], stage.policy, stage.settings, stage.gates, stage.now)
        if not (targets := {each.target for each in verdicts if each.target}):
            break
        assert all(stage.free(name) >= 0 and nodes[int(name[1])][2] != RETIRED for name in targets)
    assert not targets
    assert not any(isinstance(stage.decide(name), Move) for name in stage.view.pods.items)
    assert len(stage.ledger.pods.items) == count


def test_a_node_that_has_just_booted_is_no_target_until_its_gates_open():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.workload("web", ["old", "old"])
    stage.node(node("new", boot_id="boot-2"))
    assert stage.verdict("web-0") == refusals.GATED
    stage.now += 10
    assert stage.verdict("web-0") == "new"


def test_a_term_is_tested_only_on_pods_that_have_one_of_its_labels(monkeypatch):
    stage, tested = Stage(node("n0", cpu="99")), []
    for app in ("web", "db", "other"):
        stage.workload(app, ["n0"] * 2)
    stage.change("db-1", labels={"app": "other"})
    matches = Requirement.matches
    monkeypatch.setattr(
        Requirement, "matches", lambda self, labels: tested.append(labels) or matches(self, labels)
    )

    def selected(operator, *values):
        term = PodTerm((Requirement("app", operator, values),), "zone", ("default",))
        return sorted(pod.name for pod in stage.view.selected_by(term))

    assert selected("In", "web", "db", "web") == ["db-0", "web-0", "web-1"]
    assert {"app": "other"} not in tested
    assert selected("NotIn", "other") == ["db-0", "web-0", "web-1"]


def test_a_preview_plays_moves_through_and_uses_the_room_that_they_free():
    stage = Stage(node("home", cpu="1"), node("away", cpu="2"), node("third", cpu="1"))
    fond_of_third = objects.node_affinity("kubernetes.io/hostname", "third", weight=1)
    stage.controller("guest", 1)
    stage.resident("guest", "home", "guest", affinity=fond_of_third, annotations={EVICT: ""}, priority=1)
    stage.workload("web", ["away"] * 2, affinity=PREFERS_HOME)
    stage.gates.advance(stage.now)
    verdicts = preview([stage.scene], stage.policy, stage.settings, stage.gates, stage.now)
    assert [(each.pod, each.target or each.reason) for each in verdicts] == [
        ("guest", "third"),
        ("web-1", "home"),
        ("web-0", "NoRoom"),
    ]


def test_another_pods_anti_affinity_binds_a_pod_with_no_rules_of_its_own():
    stage = zoned(n1="b")
    stage.resident("hermit", "n1", affinity=about("podAntiAffinity", "web"))
    stage.workload("web", ["old", "old"])
    stage.workload("other", ["old", "old"])
    stage.workload("stranger", ["old", "old"], labels={"app": "web"}, namespace="elsewhere")
    verdicts = [stage.verdict(f"{name}-0") for name in ("web", "other", "stranger")]
    assert verdicts == [refusals.NEIGHBOURS, "n1", "n1"]


def test_a_stateful_sets_replacement_comes_only_after_the_old_pod_so_its_zone_is_open():
    stage = zoned(same="a", other="b", third="c")
    stage.host_pod("load", cpu="1", node="third")
    stage.workload("db", ["old", "other"], "StatefulSet", affinity=about("podAntiAffinity", "db"))
    assert stage.verdict("db-0") == "same"


def test_the_first_of_a_flock_may_go_to_any_zone_and_the_rest_only_to_their_kind():
    stage = zoned(bare="", n1="b", n2="c")
    for name, cpu in (("n1", "1"), ("n2", "2")):
        stage.host_pod(f"load-{name}", cpu=cpu, node=name)
    stage.workload("db", ["old"], "StatefulSet", affinity=about("podAffinity", "db"), annotations={EVICT: ""})
    stage.workload("lonely", ["old", "old"], affinity=about("podAffinity", "absent"))
    assert (stage.verdict("db-0"), stage.verdict("lonely-0")) == ("n1", refusals.NEIGHBOURS)
    stage.resident("friend", "n2", labels={"app": "db"})
    assert stage.verdict("db-0") == "n2"


def test_spread_counts_only_lasting_pods_on_nodes_that_the_pod_could_use():
    stage = Stage(
        node("old", labels={"zone": "a", "disk": "ssd"}, taints=RETIRED),
        node("n1", labels={"zone": "b", "disk": "ssd"}),
        node("slow", labels={"zone": "b"}),
        node("empty", labels={"zone": "c"}),
        node("bare", labels={"disk": "ssd"}),
    )
    stage.workload("web", ["old", "old", "n1"], nodeSelector={"disk": "ssd"}, **spread())
    for name, place in (("uncounted", "slow"), ("leaving", "n1")):
        stage.resident(name, place, labels={"app": "web"})
    stage.change("leaving", terminating=True)
    assert stage.verdict("web-0") == "n1"
    stage.change("leaving", terminating=False)
    assert stage.verdict("web-0") == refusals.NEIGHBOURS


def test_a_node_that_is_down_is_not_better():
    stage = retiring()
    stage.node(node("new"), ready=False)
    assert stage.verdict("web-0") == refusals.NO_BETTER_NODE


def test_a_preference_adds_no_soft_taint_even_if_the_policy_would_let_it_pass():
    document = policy(taints={"includePreferNoSchedule": False})
    stage = Stage(node("home", taints=SOFT), node("away"), document=document)
    stage.workload("web", ["away"] * 2, affinity=PREFERS_HOME)
    assert stage.verdict("web-0") == refusals.NO_BETTER_NODE


def test_a_pod_on_a_soft_taint_may_follow_its_preference_to_another():
    stage = Stage(node("home", taints=SOFT), node("away", taints=SOFT))
    stage.workload("web", ["away"] * 2, affinity=PREFERS_HOME)
    assert stage.verdict("web-0") == "home"


def test_a_preference_alone_leads_to_no_node_that_reboots_sooner_even_if_no_other_is_open():
    stage = Stage(node("home"), node("away", unschedulable=True))
    stage.waits_for_reboot("home")
    stage.workload("web", ["away"] * 2, affinity=PREFERS_HOME)
    assert stage.verdict("web-0") == refusals.REBOOT


def test_the_tenants_scheduler_is_not_promised_the_same_room_twice():
    stage = retiring(4)
    site = stage.view.nodes.items["new"]
    stage.view.nodes.put("new", structs.replace(site, allocatable=site.allocatable | {"cpu": 1000}))
    stage.begin("web-0")
    assert stage.verdict("web-1") == refusals.UNSEEN_ROOM


def test_a_node_that_joins_with_a_taint_that_is_new_to_hostfit_is_judged_by_it():
    stage = retiring()
    stage.host_pod("hog", cpu="4", node="new")
    assert stage.verdict("web-0") == refusals.NO_ROOM
    stage.node(node("new", taints=SOFT))
    assert stage.verdict("web-0") == refusals.NO_ROOM
    for index in range(20):
        stage.node(node(f"late-{index}", cpu="1", taints=SOFT * (index != 7)))
    assert stage.verdict("web-0") == "late-7"


def test_a_move_is_sized_by_the_host_namespace_that_the_pods_namespace_maps_to():
    stage = Stage(node("old", taints=RETIRED), node("new"))
    stage.book.register(Registration("a", namespace_mappings=(("team", "big"),)))
    stage.limit_range("big", defaultRequest={"cpu": "3"})
    stage.controller("web", 4)
    for index in range(4):
        stage.resident(f"web-{index}", "old", "web", cpu="", namespace="team", host_namespace="big")
    stage.begin("web-0")
    stage.book.apply_rules()
    assert (stage.free("new"), stage.verdict("web-1")) == (1000, refusals.NO_ROOM)


def test_a_node_without_the_label_meets_only_a_rule_that_asks_for_its_absence():
    stage = Stage(node("old", taints=RETIRED), node("bare"), node("spot", labels={"spot": ""}))
    for name in ("Exists", "DoesNotExist"):
        term = {"matchExpressions": [{"key": "spot", "operator": name}]}
        stage.workload(
            name, ["old"] * 2, affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        )
    assert (stage.verdict("Exists-0"), stage.verdict("DoesNotExist-0")) == ("spot", "bare")
