"""Drives wrk: a stream of scheduler-like requests, or a probe for stalls."""

import asyncio
import random
import signal
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import orjson

from bench import objects
from bench.run import HERE, BenchError, Run, pinned
from bench.servers import Server, checked

CONNECTIONS = 4
_ORDERS = 32


@dataclass(frozen=True)
class Throughput:
    per_second: float
    p99_ms: float


@asynccontextmanager
async def _wrk(run: Run, *arguments: object) -> AsyncIterator[asyncio.subprocess.Process]:
    command = [str(run.wrk), "--threads=1", "--timeout=5s", *map(str, arguments)]
    with pinned(run.load_core):
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def _summary(process: asyncio.subprocess.Process) -> dict[str, int]:
    output, _ = await process.communicate()
    if process.returncode:
        raise BenchError(f"wrk exited with status {process.returncode}")
    summary: dict[str, int] = orjson.loads(output.splitlines()[-1])
    if summary["errors"]:
        raise BenchError(f"{summary['errors']} of wrk's requests failed")
    return summary


class Load:
    """Requests over `names`, for pods of `shapes` different sizes. With 0, no size comes twice."""

    def __init__(self, run: Run, names: Sequence[str], shapes: int = 10) -> None:
        self._run, self._names, self._shapes = run, names, shapes
        self._serial = 0
        pod = objects.pod("checkout-7c9f8d6b54-~serial~", "~cpu~", "~memory~")
        pod["metadata"]["uid"] = "5f0c2a9e-7b1d-4c36-a8e4-~serial~"
        body = b'{"Pod":%s,"Nodes":null,"NodeNames":[~names~]}' % orjson.dumps(pod)
        shuffler = random.Random(len(names))
        orders = [orjson.dumps(shuffler.sample(names, len(names)))[1:-1] for _ in range(_ORDERS)]
        self._file = run.directory / f"load-{len(names)}.txt"
        self._file.write_bytes(b"\n".join([body, *orders]))

    async def against(self, server: Server, verb: str, seconds: int) -> Throughput:
        sample = await server.post(
            verb, orjson.dumps({"Pod": objects.pod("sample"), "NodeNames": self._names})
        )
        checked(verb, sample)
        options = (f"--connections={CONNECTIONS}", f"--duration={seconds}", f"--script={HERE / 'load.lua'}")
        arguments = (self._file, self._serial, self._shapes)
        async with _wrk(self._run, *options, server.url(verb), "--", *arguments) as process:
            summary = await _summary(process)
        requests = summary["requests"]
        self._serial += requests + 2 * CONNECTIONS
        # An error or a refusal of every node has status 200 too, but another length.
        if not requests or not 0.9 < summary["bytes"] / requests / len(sample) < 1.1:
            raise BenchError(f"{verb} gave replies of another length under load than before it")
        return Throughput(requests / summary["microseconds"] * 1e6, summary["p99"] / 1000)


async def longest_wait(run: Run, url: str, during: Awaitable[object]) -> float:
    """The slowest answer from `url`, in milliseconds, until `during` is done."""
    async with _wrk(
        run, "--connections=1", "--duration=180", f"--script={HERE / 'probe.lua'}", url
    ) as process:
        await asyncio.sleep(0.2)
        await during
        process.send_signal(signal.SIGINT)
        return (await _summary(process))["slowest"] / 1000
