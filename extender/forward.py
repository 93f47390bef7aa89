"""A standby passes each tenant's call on to the leader."""

import aiohttp

FORWARDED = "Hostfit-Forwarded"
# Below the scheduler's own 5 s, so that it hears why.
_TIMEOUT = aiohttp.ClientTimeout(total=4.5, sock_connect=1)


class Unreachable(Exception):
    pass


class Forwarder:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, connector=aiohttp.TCPConnector(limit=0))

    async def close(self) -> None:
        await self._session.close()

    async def forward(self, leader: str, path: str, body: bytes) -> tuple[int, bytes]:
        try:
            headers = {FORWARDED: "1", "Content-Type": "application/json"}
            async with self._session.post(
                leader + path, data=body, headers=headers, allow_redirects=False
            ) as reply:
                return reply.status, await reply.read()
        except (aiohttp.ClientError, TimeoutError):
            raise Unreachable("hostfit's leader does not answer; another replica will take over") from None
