"""A small asynchronous client for one API server."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from syncer.credentials import Credentials
from syncer.nesting import any_depth_decoder

PAGE_SIZE = 500
# Failures that say nothing about the object, and can be waited out. A webhook that fails gives 500.
PASSING = (0, 401, 408, 429, 502, 503, 504)
_decode = any_depth_decoder(object)
_MERGE_PATCH = "application/merge-patch+json"


class ApiError(Exception):
    """A call failed. `status` is 0 when no answer came."""

    def __init__(self, status: int, message: str, retry_after: float = 0, details: Any = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.details = details

    @property
    def is_refusal(self) -> bool:
        """Whether the request is known to have had no effect."""
        return 400 <= self.status < 500 and self.status != 408

    @classmethod
    def from_status(cls, code: int, body: bytes, retry_after: str = "") -> "ApiError":
        try:
            status = orjson.loads(body)
            code, message, details = code or status["code"], status["message"], status.get("details")
        except (ValueError, LookupError, TypeError):
            message, details = f"HTTP {code}", None
        return cls(code, str(message), float(retry_after) if retry_after.isdecimal() else 0, details)


def path_to(resource: str, namespace: str = "", name: str = "", verb: str = "", group: str = "") -> str:
    """For example `path_to("leases", "default", "hostfit", group="coordination.k8s.io/v1")`."""
    if {namespace, name} & {".", ".."}:
        raise ApiError(400, "a name cannot be '.' or '..'")
    segments = (*(("namespaces", namespace) if namespace else ()), resource, name, verb)
    root = f"/apis/{group}/" if group else "/api/v1/"
    return root + "/".join(quote(segment, safe="") for segment in segments if segment)


def _parsed(body: bytes) -> Any:
    try:
        return _decode(body)
    except ValueError as error:
        raise ApiError(0, f"the answer is not JSON ({error})") from None


class Client:
    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": "hostfit", "Accept": "application/json", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    @property
    def server(self) -> str:
        return self.credentials.access.server

    async def close(self) -> None:
        await self._session.close()

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Any:
        return _parsed(await self.call("GET", path, params=params))

    async def send(self, method: str, path: str, body: object = None, timeout: float = 10) -> Any:
        """POST, PUT, DELETE, or PATCH as a merge patch."""
        return _parsed(await self.call(method, path, body, timeout=timeout))

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        params: Mapping[str, str] | None = None,
        timeout: float = 10,
    ) -> bytes:
        async with self.open(method, path, aiohttp.ClientTimeout(total=timeout), body, params) as response:
            return await response.read()

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        timeout: aiohttp.ClientTimeout,
        body: object = None,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response, still to be read. Every failure, also while reading, is an ApiError."""
        try:
            for may_renew in (True, False):
                access = await self.credentials.current()
                if self._session.closed:
                    raise ApiError(0, "the connection is closed")
                sent = {
                    "Content-Type": _MERGE_PATCH if method == "PATCH" else "application/json",
                    **(headers or {}),
                }
                if access.authorization:
                    sent["Authorization"] = access.authorization
                async with self._session.request(
                    method,
                    URL(access.server + path, encoded=True).with_query(params),
                    data=None if body is None else orjson.dumps(body),
                    headers=sent,
                    ssl=access.tls,
                    server_hostname=access.server_name,
                    proxy=access.proxy,
                    timeout=timeout,
                    allow_redirects=False,
                ) as response:
                    if response.status < 300:
                        yield response
                        return
                    retry_after = response.headers.get("Retry-After", "")
                    error = ApiError.from_status(response.status, await response.read(), retry_after)
                if not (error.status == 401 and may_renew and await self.credentials.renew(access)):
                    raise error
        except TimeoutError:
            raise ApiError(0, "no answer in time") from None
        except aiohttp.ClientConnectorCertificateError as failure:
            raise ApiError(0, f"its certificate is not trusted ({failure.certificate_error})") from None
        except aiohttp.ClientConnectorError as failure:
            raise ApiError(0, f"no connection ({failure.os_error})") from None
        except (aiohttp.ClientError, OSError) as failure:
            raise ApiError(0, f"the connection failed ({type(failure).__name__})") from None
