"""The rights that hostfit needs inside a tenant."""

from collections.abc import Collection
from typing import Any, NamedTuple


class Right(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]
    # The one object that it is limited to.
    name: str = ""

    def rule(self) -> dict[str, Any]:
        rule = {"apiGroups": [self.group], "resources": [self.resource], "verbs": list(self.verbs)}
        return rule | {"resourceNames": [self.name]} if self.name else rule


_ALWAYS = (
    # The patch is the annotation that wakes a parked pod.
    Right("", "pods", ("get", "list", "watch", "patch")),
    Right("", "pods/binding", ("create",)),
    Right("", "nodes", ("list", "watch")),
    Right("", "events", ("create",)),
    Right("policy", "poddisruptionbudgets", ("list",)),
)
_EVICT = Right("", "pods/eviction", ("create",))
# Who owns a pod, and what ties it to a node.
_WORKLOADS = {
    "": ("namespaces", "persistentvolumeclaims", "persistentvolumes", "replicationcontrollers"),
    "apps": ("replicasets", "statefulsets"),
    "batch": ("jobs",),
    "scheduling.k8s.io": ("priorityclasses",),
    "storage.k8s.io": ("csinodes",),
    "kubevirt.io": ("virtualmachineinstances", "virtualmachines", "virtualmachineinstancereplicasets"),
}
FEATURES = {
    "rebalance": (
        _EVICT,
        Right("policy", "poddisruptionbudgets", ("watch",)),
        *(Right(group, each, ("list", "watch")) for group, names in _WORKLOADS.items() for each in names),
    ),
    "hiddenPreemption": (_EVICT,),
}


def tenant_rights(features: Collection[str] = ()) -> list[Right]:
    """`features` are keys of FEATURES."""
    extra = (right for feature, rights in FEATURES.items() if feature in features for right in rights)
    return list(dict.fromkeys((*_ALWAYS, *extra)))
