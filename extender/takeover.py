"""What a new leader does about a tenant before it binds for anyone.

The previous leader may be frozen with a Binding half sent. Every Binding names the pod's version, so touching
each pending pod voids those that have not landed. Those that have are then read back and become holds. The
touch also sends every parked pod through filter again, which is how this process learns of them.
"""

import asyncio
import logging
import threading

from syncer.book import Book
from syncer.client import PASSING, ApiError, Client, path_to
from syncer.objects import Identity
from syncer.pod_writes import touch
from syncer.reflector import identity_of, list_pages

log = logging.getLogger(__name__)

# Each lane of touches costs a TLS connection, and thousands of handshakes at once would stall the loop past
# the lease. So a tenant has one lane of its own, which no slow tenant can take, and borrows any others.
_BORROWED_PER_TENANT = 7
_spare_lanes = threading.Semaphore(32)
_ATTEMPTS = 3
_RETRY_SECONDS = 0.5


async def catch_up(client: Client, book: Book) -> None:
    unbound = await _list(client, book, "spec.nodeName=,status.phase=Pending")
    await _fence_all(client, book, unbound)
    newest = max((pod.version for pod in await _list(client, book, "status.phase=Pending")), default=0)
    while book.pods.version < newest:
        await asyncio.sleep(0.01)


async def _list(client: Client, book: Book, selector: str) -> list[Identity]:
    reported = False
    while True:
        try:
            pages = list_pages(client, path_to("pods"), {"fieldSelector": selector})
            return [identity_of(pod) async for _, page in pages for pod in page]
        except ApiError as error:
            if not reported:
                log.warning("cannot list pending pods", extra={"tenant": book.name, "cause": str(error)})
            reported = True
            await asyncio.sleep(_RETRY_SECONDS + min(error.retry_after, 60))


def _is_gone(error: ApiError) -> bool:
    """Whether the pod is gone, or another has its name. An admission policy's denial is a 422 too."""
    replaced = "metadata.uid:" in str(error) or "UID in precondition" in str(error)
    return error.status == 404 or (error.status in (409, 422) and replaced)


async def _fence_all(client: Client, book: Book, pods: list[Identity]) -> None:
    async def borrowed_lane() -> None:
        while pods:
            await _fence(client, book, pods.pop())

    borrowed = 0
    try:
        async with asyncio.TaskGroup() as lanes:
            while pods:
                while borrowed < min(_BORROWED_PER_TENANT, len(pods) - 1) and _spare_lanes.acquire(False):
                    borrowed += 1
                    lanes.create_task(borrowed_lane())
                await _fence(client, book, pods.pop())
    finally:
        if borrowed:
            _spare_lanes.release(borrowed)


async def _fence(client: Client, book: Book, pod: Identity) -> None:
    rejections = 0
    while True:
        try:
            await touch(client, pod.namespace, pod.name, pod.uid)
            return
        except ApiError as error:
            if _is_gone(error):
                return
            # A webhook that rejects one pod's patch must not stop the tenant's other pods for good.
            rejections += error.status not in PASSING
            if rejections == _ATTEMPTS:
                log.warning("cannot touch a pending pod", extra={"tenant": book.name, "cause": str(error)})
                return
            is_final = error.is_refusal and error.status not in PASSING
            await asyncio.sleep(min(error.retry_after, 60) or (0 if is_final else _RETRY_SECONDS))
