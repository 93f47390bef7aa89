"""A standby passes each tenant's call on to the leader."""

from urllib.parse import quote

import aiohttp
from yarl import URL

from extender.tls import Certificates, describe

# Names the caller that a standby has verified. It counts only beside the replicas' own certificate.
FORWARDED = "Hostfit-Forwarded"
# The answer of a replica that does not lead. A call is never forwarded twice.
MISDIRECTED = 421


class Unreachable(Exception):
    """The message is for the operator: it may name addresses."""


class Forwarder:
    def __init__(self, tls: Certificates | None) -> None:
        self._tls = tls
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def forward(
        self, leader: str, tenant: str, verb: str, body: bytes, seconds: float
    ) -> tuple[int, bytes]:
        if not leader.startswith("https://" if self._tls else "http://"):
            raise Unreachable("only one of the two replicas uses TLS")
        name = quote(tenant, safe="")
        try:
            async with self._session.post(
                URL(f"{leader}/tenants/{name}/{verb}", encoded=True),
                data=body,
                headers={FORWARDED: name},
                ssl=self._tls.to_leader if self._tls else True,
                timeout=aiohttp.ClientTimeout(total=seconds),
                allow_redirects=False,
            ) as reply:
                return reply.status, await reply.read()
        except TimeoutError:
            raise Unreachable("no answer in time") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unreachable(f"its certificate is not trusted: {error.certificate_error}") from None
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(f"no connection: {describe(error.os_error)}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unreachable(f"the connection failed ({type(error).__name__})") from None
