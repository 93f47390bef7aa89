"""The writes that hostfit makes to a tenant's pods."""

import logging
import time
from datetime import UTC, datetime

from syncer.client import ApiError, Client, path_to
from syncer.facts import TenantPod

log = logging.getLogger(__name__)

TOUCHED = "hostfit.io/touched"
# The scheduler gives up on an extender after 5 s, and should hear the reason before that.
_BIND_TIMEOUT = 4.0


async def create_binding(client: Client, pod: TenantPod, node: str) -> None:
    """Bind the pod only if it is still exactly at `pod.version`."""
    body = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid, "resourceVersion": str(pod.version)},
        "target": {"kind": "Node", "name": node},
    }
    await client.call(
        "POST", path_to("pods", pod.namespace, pod.name, "binding"), body, timeout=_BIND_TIMEOUT
    )


async def touch(client: Client, namespace: str, name: str, uid: str) -> bytes:
    """Change an annotation and return the pod. That wakes it if parked, and voids any Binding on its way."""
    patch = {"metadata": {"uid": uid, "annotations": {TOUCHED: str(time.time_ns())}}}
    return await client.call("PATCH", path_to("pods", namespace, name), patch)


async def record_event(
    client: Client,
    namespace: str,
    name: str,
    uid: str,
    reason: str,
    message: str,
    *,
    warning: bool = False,
    kind: str = "Pod",
) -> None:
    """Put an Event on a core object. A failure is logged and goes no further."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": name[:200].rstrip(".-") + "-"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": kind,
            "namespace": namespace,
            "name": name,
            "uid": uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "hostfit"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.call("POST", path_to("events", namespace), event)
    except ApiError as error:
        log.warning("cannot record an event", extra={"reason": reason, "cause": str(error)})
