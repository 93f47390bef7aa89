"""Every documented sign, as it appears on a node, with what it means."""

from hostfit.sandbox import node, taint

FLATCAR = "flatcar-linux-update.v1.flatcar-linux.net"
KURED = "weave.works/kured-reboot-in-progress"
GKE_TIME = "cloud.google.com/scheduled-maintenance-time"


def soft(key, value=""):
    return {"taints": [taint(key, "PreferNoSchedule", value)]}


def hard(key, value=""):
    return {"taints": [taint(key, value=value)]}


SIGNS = {
    "kured-annotation": ({"annotations": {KURED: "2027-01-01T00:00:00Z"}}, "waiting"),
    "kured-taint": (soft("weave.works/kured-node-reboot"), "waiting"),
    "flatcar-needed": ({"annotations": {f"{FLATCAR}/reboot-needed": "true"}}, "waiting"),
    "flatcar-needed-label": ({"labels": {f"{FLATCAR}/reboot-needed": "true"}}, "waiting"),
    "flatcar-in-progress": ({"annotations": {f"{FLATCAR}/reboot-in-progress": "true"}}, "imminent"),
    "openshift": (soft("UpdateInProgress"), "waiting"),
    "aks": ({"conditions": {"VMEventScheduled": "True"}}, "waiting"),
    "gke-scheduled": ({"labels": {GKE_TIME: "1900000000"}}, "waiting"),
    "gke-active": ({"labels": {"cloud.google.com/active-node-maintenance": "ONGOING"}}, "imminent"),
    "aws-spot": (hard("aws-node-termination-handler/spot-itn", "event-1"), "imminent"),
    "aws-rebalance": (hard("aws-node-termination-handler/rebalance-recommendation"), "waiting"),
    "karpenter": (hard("karpenter.sh/disrupted"), "imminent"),
    "autoscaler": (hard("ToBeDeletedByClusterAutoscaler", "1800000000"), "imminent"),
    "cluster-api": (soft("node.cluster.x-k8s.io/outdated-revision"), "waiting"),
}


def node_with(name="n", conditions=None, **options):
    found = node(name, **options)
    found["status"]["conditions"] += [
        {"type": kind, "status": status} for kind, status in (conditions or {}).items()
    ]
    return found
