"""Hands freed memory back to the system.

Each TLS connection and each page of a list takes a large buffer for a moment. glibc keeps what they free, so
resident memory would creep up with every reconnection although nothing leaks.
"""

import asyncio
import ctypes

_SECONDS = 10


async def keep_trimmed() -> None:
    # Other C libraries have no such call, and do not need it.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        while True:
            await asyncio.sleep(_SECONDS)
            await asyncio.to_thread(trim, 0)
