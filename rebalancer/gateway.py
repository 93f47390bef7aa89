"""The one way in which hostfit evicts a pod."""

import logging
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from extender.tenants import Tenant
from rebalancer import metrics
from syncer.client import ApiError, path_to

log = logging.getLogger(__name__)

DRY_RUN = "dry-run"
# The API server tries for 10 s before it reports a failed precondition.
_TIMEOUT = 30.0
_EVACUATING = ("Eviction triggered evacuation", "Evacuation in progress")


class Result(Enum):
    EVICTED = "evicted"
    EVACUATING = "evacuating"  # KubeVirt has begun to migrate the VM instead.
    BLOCKED = "blocked"  # By a disruption budget, or by a server that is too busy.
    GONE = "gone"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Answer(NamedTuple):
    result: Result
    message: str = ""
    retry_after: float = 0

    @property
    def is_granted(self) -> bool:
        return self.result in (Result.EVICTED, Result.EVACUATING)


class Gateway:
    def __init__(self, trouble: Callable[[Tenant], str]) -> None:
        self.trouble = trouble

    async def evict(self, tenant: Tenant, uid: str, purpose: str, grace: int | None = None) -> Answer:
        """Nothing is awaited before the checks, so the caller's own still hold when they are made.

        For the purpose DRY_RUN, the API server answers as it would and evicts nothing.
        """
        if trouble := self.trouble(tenant):
            return Answer(Result.REFUSED, trouble)
        pod = tenant.book.pods.items.get(uid)
        if pod is None:
            return Answer(Result.GONE)
        if (on_host := tenant.book.ledger.pods.items.get(uid)) and on_host.twin_of:
            return Answer(Result.REFUSED, "it is the host's copy of a tenant's pod")
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace},
        }
        try:
            path = path_to("pods", pod.namespace, pod.name, "eviction")
            params = {"dryRun": "All"} if purpose == DRY_RUN else None
            await tenant.client.call("POST", path, body, params, timeout=_TIMEOUT)
            answer = Answer(Result.EVICTED)
        except ApiError as error:
            answer = Answer(_result_of(error), str(error)[:300], error.retry_after)
        metrics.EVICTIONS.labels(purpose, answer.result.value).inc()
        log.log(
            logging.WARNING if answer.result in (Result.REFUSED, Result.UNKNOWN) else logging.INFO,
            f"eviction for a {purpose}: {answer.result.value}",
            extra={"tenant": tenant.name, "pod": f"{pod.namespace}/{pod.name}", "cause": answer.message},
        )
        return answer


def _result_of(error: ApiError) -> Result:
    if error.status == 429:
        return Result.EVACUATING if any(words in str(error) for words in _EVACUATING) else Result.BLOCKED
    # A 409 for any other cause is a race for the budget's status.
    if error.status == 404 or (error.status == 409 and "UID" in str(error)):
        return Result.GONE
    return Result.REFUSED if error.is_refusal else Result.UNKNOWN
