"""The configuration that makes a kube-scheduler, alone or inside a vcluster, consult hostfit."""

from typing import Any

import yaml

VCLUSTER_KUBECONFIG = "/data/pki/scheduler.conf"
VCLUSTER_MOUNT = "/etc/hostfit"
VCLUSTER_SECRET = "hostfit-scheduler"
CONFIG_FILE = "scheduler.yaml"

_STALE_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation")


def scheduler_config(
    url: str, tenant: str = "", kubeconfig: str = "", tls_dir: str = "", leader_elect: bool = False
) -> dict[str, Any]:
    """`tls_dir` is where the scheduler finds ca.crt, tls.crt and tls.key."""
    extender: dict[str, Any] = {
        "urlPrefix": url.rstrip("/") + (f"/tenants/{tenant}" if tenant else ""),
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        **({"preemptVerb": "preempt", "bindVerb": "bind"} if tenant else {}),
        # At most 100 points, against 200 for a preferred node affinity.
        "weight": 1,
        "nodeCacheCapable": True,
        # A scheduler that may skip hostfit would skip the check at bind too.
        "ignorable": False,
    }
    # Without `enableHTTPS`, which would turn verification off where no CA is given.
    if tls_dir:
        files = {"caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key"}
        extender["tlsConfig"] = {key: f"{tls_dir.rstrip('/')}/{name}" for key, name in files.items()}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **({"clientConnection": {"kubeconfig": kubeconfig}} if kubeconfig else {}),
        "leaderElection": {"leaderElect": leader_elect},
        # The scheduler samples before it asks, and hostfit might refuse the whole sample.
        "percentageOfNodesToScore": 100,
        # A pod that lost a race, or was woken, should not sit out a long back-off.
        "podInitialBackoffSeconds": 1,
        "podMaxBackoffSeconds": 1,
        "profiles": [
            {
                "schedulerName": "default-scheduler",
                "plugins": {"score": {"disabled": [{"name": name} for name in _STALE_SCORES]}},
            }
        ],
        "extenders": [extender],
    }


def vcluster_values(secret: str = VCLUSTER_SECRET) -> dict[str, Any]:
    """Helm values for a vcluster whose namespace has this Secret, with the scheduler's config in it."""
    return {
        "sync": {"fromHost": {"nodes": {"enabled": True}}},
        "controlPlane": {
            "distro": {
                "k8s": {
                    "scheduler": {"enabled": True, "extraArgs": [f"--config={VCLUSTER_MOUNT}/{CONFIG_FILE}"]}
                }
            },
            "statefulSet": {
                "persistence": {
                    "addVolumes": [{"name": "hostfit", "secret": {"secretName": secret}}],
                    "addVolumeMounts": [{"name": "hostfit", "mountPath": VCLUSTER_MOUNT, "readOnly": True}],
                }
            },
        },
    }


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False)
