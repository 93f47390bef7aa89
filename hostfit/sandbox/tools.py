"""Programs from conda-forge, installed on first use into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rattler
from rich.console import Console

from hostfit.sandbox.process import SandboxError

DEFAULT_KUBERNETES = "1.34.3"
ETCD = "etcd=3.4.16"


def kubernetes_version() -> str:
    return os.environ.get("HOSTFIT_KUBERNETES") or DEFAULT_KUBERNETES


def kubernetes(binary: str) -> Path:
    """kube-apiserver, kube-scheduler or kube-controller-manager, in the chosen version."""
    return program(f"kubernetes-server={kubernetes_version()}", binary)


def program(package: str, binary: str) -> Path:
    """The path of a package's program: `program("kubernetes-helm", "helm")`. `NAME=1.2` pins it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hostfit"
    prefix = cache / re.sub(r"[^\w.]+", "-", package)
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                Console(stderr=True).print(f"Installing {package} from conda-forge into {cache}")
                # The caller's thread may already run an event loop.
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(asyncio.run, _install(package, prefix)).result()
                complete.touch()
    path = prefix / "bin" / binary
    if not path.exists():
        raise SandboxError(f"{package} has no program named {binary}")
    return path


async def _install(package: str, prefix: Path) -> None:
    try:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=True)
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise SandboxError(f"cannot install {package} from conda-forge: {cause}") from error
