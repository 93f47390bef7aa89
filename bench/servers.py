"""Starts hostfit or the Go baseline as a process, and talks to it as a scheduler does."""

import asyncio
import re
import ssl
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import orjson
from kubernetes.client import Configuration
from kubernetes.config import load_kube_config

from bench import objects
from bench.run import BenchError, Run, pinned
from hostfit.sandbox import Json, Process, free_port
from hostfit.sandbox.runner import COMMAND

TENANT = "team-a"


async def until(check: Callable[[], Awaitable[object]], what: str, pause: float = 0.02) -> None:
    deadline = time.monotonic() + 90
    while not await check():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        await asyncio.sleep(pause)


@dataclass
class Server:
    process: Process
    origin: str
    # What comes before a verb: nothing, or the first tenant's path.
    prefix: str
    session: aiohttp.ClientSession

    def url(self, verb: str) -> str:
        return f"{self.origin}{self.prefix}/{verb}"

    async def get(self, path: str) -> bytes:
        async with self.session.get(self.origin + path, raise_for_status=True) as response:
            return await response.read()

    async def post(self, verb: str, body: bytes) -> bytes:
        headers = {"Content-Type": "application/json"}
        async with self.session.post(self.url(verb), data=body, headers=headers) as response:
            reply = await response.read()
        if response.status != 200:
            raise BenchError(f"{verb} answered {response.status}: {reply[:200]!r}")
        return reply

    async def ask(self, verb: str, request: Json) -> Any:
        return checked(verb, await self.post(verb, orjson.dumps(request)))

    async def passing(self, pod: Json, names: Sequence[str]) -> list[str]:
        return (await self.ask("filter", {"Pod": pod, "NodeNames": names})).get("NodeNames") or []

    async def is_ready(self) -> bool:
        if not self.process.running:
            raise BenchError(f"the server exited: {self.process.logs()[-1000:]}")
        with suppress(aiohttp.ClientError, BenchError):
            await self.get("/readyz")
            await self.passing(objects.pod("probe"), [objects.node_name(1)])
            return True
        return False

    def cpu_seconds(self) -> float:
        # Linux's clock_getcpuclockid. /proc counts only in hundredths of a second.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def megabytes(self, *, peak: bool = False) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[0]) * 1024 / 1e6


def checked(verb: str, body: bytes) -> Any:
    reply = orjson.loads(body)
    if isinstance(reply, dict) and reply.get("Error"):
        raise BenchError(f"{verb} answered with an error: {reply['Error']}")
    return reply


@asynccontextmanager
async def _serve(
    run: Run, command: Sequence[str | Path], prefix: str, tls: ssl.SSLContext | None, pin: bool
) -> AsyncIterator[Server]:
    port = free_port()
    with pinned(*([run.server_core] if pin else run.cores)):
        process = Process([*command, "--listen", f"127.0.0.1:{port}"], run.directory / f"server-{port}.log")
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls or True)) as session:
            server = Server(process, f"{'https' if tls else 'http'}://127.0.0.1:{port}", prefix, session)
            await until(server.is_ready, f"{server.origin} to be ready", pause=0.05)
            yield server
    finally:
        # A clean stop frees the Lease, so the next server on this host leads at once.
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(process.stop, 5)
        process.kill()


@asynccontextmanager
async def hostfit(
    run: Run,
    host: Path,
    tenants: Mapping[str, Path],
    *flags: str | Path,
    tls: ssl.SSLContext | None = None,
    pin: bool = True,
) -> AsyncIterator[Server]:
    """`hostfit serve`, given kubeconfigs. With tenants, verbs go to the first one's path."""
    command: list[str | Path] = [*COMMAND, "serve", "--kubeconfig", host, *flags]
    command += [f"--tenant={name}={kubeconfig}" for name, kubeconfig in tenants.items()]
    async with _serve(run, command, f"/tenants/{next(iter(tenants))}" if tenants else "", tls, pin) as server:
        yield server


@asynccontextmanager
async def baseline(run: Run, host: Path, *, pin: bool = True) -> AsyncIterator[Server]:
    access = Configuration()
    load_kube_config(str(host), client_configuration=access)
    token = next(iter(access.api_key.values())).removeprefix("Bearer ")
    command: list[str | Path] = [
        run.baseline,
        "--server",
        access.host,
        "--token",
        token,
        "--ca",
        access.ssl_ca_cert,
    ]
    async with _serve(run, command, "", None, pin) as server:
        yield server
