"""hostfit runs outside the checkout, with only the dependencies that it declares. This needs a pip index."""

import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import urllib3

from hostfit.sandbox import Process, free_port, node, pod

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the work tree as it is now, committed or not."""
    copy = tmp_path_factory.mktemp("source") / "hostfit"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__"))
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "--message=Snapshot"]):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One for both origins, so that the dependencies are installed once."""
    directory = tmp_path_factory.mktemp("venv")
    venv.create(directory, symlinks=True)
    return directory


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, source, environment, tmp_path_factory):
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin" / "python")
    if request.param == "wheel":
        dist = tmp_path_factory.mktemp("dist")
        run(*pip, "wheel", "--no-deps", "--wheel-dir", dist, source)
        [origin] = dist.glob("*.whl")
    else:
        origin = f"git+{source.as_uri()}"
    run(*pip, "uninstall", "--yes", "hostfit")
    run(*pip, "install", "--no-compile", "--constraint", source / "constraints.txt", origin)
    return environment / "bin" / "hostfit"


@pytest.fixture
def start(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    started = []

    def start(*args):
        started.append(Process([installed, *args], tmp_path / "hostfit.log"))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def test_serve_answers_from_the_host(sandbox, host, start):
    sandbox.add_nodes([node("small", cpu="1"), node("large", cpu="4")])
    address = f"127.0.0.1:{free_port()}"
    serve = start("serve", "--kubeconfig", host.kubeconfig, "--listen", address)
    serve.wait_for(lambda: '"serving"' in serve.logs(), "it serves")

    request = {"Pod": pod("web", cpu="2"), "NodeNames": ["small", "large"]}
    assert urllib3.request("POST", f"http://{address}/filter", json=request).json()["NodeNames"] == ["large"]


def test_the_demo_starts_its_control_planes_and_stops_on_ctrl_c(start):
    # A job in the background inherits an ignored SIGINT; a handler is not inherited.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    demo = start("demo")
    signal.signal(signal.SIGINT, before)
    demo.wait_for(lambda: "1. " in demo.logs(), "the first case begins")
    os.kill(demo.pid, signal.SIGINT)
    assert demo.wait() == 130
    assert "Traceback" not in demo.logs()
