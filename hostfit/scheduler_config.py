"""The configuration that makes a kube-scheduler, alone or inside a vcluster, consult hostfit."""

from collections.abc import Mapping
from typing import Any

import yaml

VCLUSTER_KUBECONFIG = "/data/pki/scheduler.conf"
VCLUSTER_MOUNT = "/etc/hostfit"
VCLUSTER_VOLUME = "hostfit"
CONFIG_FILE = "scheduler.yaml"
CONFIG_ANNOTATION = "hostfit.io/scheduler-config"

_STALE_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation")


def scheduler_config(
    url: str,
    tenant: str = "",
    kubeconfig: str = "",
    tls_dir: str = "",
    leader_elect: bool = False,
    tls_server_name: str = "",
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
    if tls_server_name:
        extender.setdefault("tlsConfig", {})["serverName"] = tls_server_name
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


def vcluster_values(config: dict[str, Any], tls_secret: str = "", current: object = None) -> dict[str, Any]:
    """Helm values that turn a vcluster's scheduler on with `config`, and mount the Secret beside it.

    Helm replaces a list whole, so the lists here carry on what the vcluster's `current` values have in them.
    Raises ValueError if those rule hostfit out.
    """
    # In the pod's own annotation, the config cannot be missing, and changing it restarts the scheduler.
    field = {"fieldPath": f"metadata.annotations['{CONFIG_ANNOTATION}']"}
    sources: list[dict[str, Any]] = [{"downwardAPI": {"items": [{"path": CONFIG_FILE, "fieldRef": field}]}}]
    if tls_secret:
        sources.append({"secret": {"name": tls_secret}})

    if dig(current, "privateNodes", "enabled"):
        raise ValueError("it has private nodes, and shares none of the host's")
    plane = dig(current, "controlPlane")
    for distro in ("k3s", "k0s"):
        if dig(plane, "distro", distro, "enabled"):
            raise ValueError(f"it runs {distro}, and only the k8s distro's scheduler takes a config")

    def listed(*keys: str) -> list[Any]:
        return found if isinstance(found := dig(plane, *keys), list) else []

    def others(key: str) -> list[Any]:
        entries = listed("statefulSet", "persistence", key)
        return [each for each in entries if dig(each, "name") != VCLUSTER_VOLUME]

    ours = f"--config={VCLUSTER_MOUNT}/{CONFIG_FILE}"
    flags = [flag for flag in listed("distro", "k8s", "scheduler", "extraArgs") if flag != ours]
    if any(str(flag).partition("=")[0] == "--config" for flag in flags):
        raise ValueError("its scheduler has a --config already; remove that, or add hostfit's extender to it")
    scheduler: dict[str, Any] = {"extraArgs": [*flags, ours]}
    switches: dict[str, Any] = {"distro": {"k8s": {"scheduler": scheduler}}}
    known = dig(plane, "distro", "k8s", "scheduler")
    if isinstance(known, dict) and "enabled" not in known:  # vcluster 0.20 to 0.25
        switches["advanced"] = {"virtualScheduler": {"enabled": True}}
    else:
        scheduler["enabled"] = True
    volume = {"name": VCLUSTER_VOLUME, "projected": {"sources": sources}}
    mount = {"name": VCLUSTER_VOLUME, "mountPath": VCLUSTER_MOUNT, "readOnly": True}
    return {
        "sync": {"fromHost": {"nodes": {"enabled": True}}},
        "controlPlane": {
            **switches,
            "statefulSet": {
                "pods": {"annotations": {CONFIG_ANNOTATION: to_yaml(config)}},
                "persistence": {
                    "addVolumes": [*others("addVolumes"), volume],
                    "addVolumeMounts": [*others("addVolumeMounts"), mount],
                },
            },
        },
    }


def dig(document: Any, *keys: str) -> Any:
    """The value under these keys, or None where the document has another shape."""
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def to_yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)
