"""Child processes that cannot outlive this one, and ports for them.

Every child joins the process group of a guard: a shell that waits on a pipe from this process. However
this process ends, even by kill -9, the pipe closes and the guard kills its group.
"""

import functools
import os
import random
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hostfit.sandbox.waiting import wait_until

_guard_lock = threading.Lock()
_claims: dict[int, socket.socket] = {}


class SandboxError(Exception):
    """A part of the sandbox could not be installed or started."""


def at_end(script: str, *args: str) -> subprocess.Popen[bytes]:
    """Run a shell script when this process ends, or when the result's stdin is closed."""
    command = ["sh", "-c", f"trap '' HUP INT TERM; read _; {script}", "hostfit-guard", *args]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)


@functools.cache
def _guard() -> subprocess.Popen[bytes]:
    return at_end("kill -s KILL 0")


def free_port() -> int:
    """A loopback port that no other sandbox takes, even while its server restarts."""
    while True:
        # Below the range of outgoing connections. The UDP port of the same number is the claim.
        address = ("127.0.0.1", random.SystemRandom().randrange(15000, 32000))
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(address)
            socket.create_server(address).close()
        except OSError:
            claim.close()
        else:
            _claims[address[1]] = claim
            return address[1]


def release_port(port: int) -> None:
    """A claim is an open file, and a long test run would use them all up."""
    if claim := _claims.pop(port, None):
        claim.close()


class Process:
    """A program that starts at once, with its output in a log file."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self.env = dict(env or {})
        self.start()

    def start(self) -> None:
        with _guard_lock, self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                process_group=_guard().pid,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def logs(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for(self, check: Callable[[], object], what: str, timeout: float = 90) -> None:
        """Wait until `check` is true, and fail with the end of the log if the program ends first."""
        wait_until(lambda: not self.running or check(), what, timeout=timeout, show=self._tail)
        if not self.running:
            raise SandboxError(f"{self.log.stem} ended with status {self._child.returncode}:{self._tail()}")

    def wait(self, timeout: float = 30) -> int:
        return self._child.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """Send SIGTERM and return the exit status."""
        self._child.terminate()
        self.thaw()
        return self.wait(timeout)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def _tail(self) -> str:
        return "\n" + "\n".join(self.logs().splitlines()[-20:])
