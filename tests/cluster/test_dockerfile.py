"""The Dockerfile's own steps, run without a container engine in a directory that stands for the image."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import urllib3

from hostfit.sandbox import Process, free_port, node, pod
from hostfit.sandbox.client import Unreachable
from tests.chart import ROOT

PREFIX = "/opt/hostfit"


def stages():
    found = []
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            found.append([])
        elif found and word.isupper():
            found[-1].append((word, rest))
    return found


def build(steps, source, prefix):
    let_through = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] == "!"}
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    source.mkdir()
    for word, rest in steps:
        if word == "COPY":
            *names, target = rest.split()
            assert set(names) <= let_through
            for name in names:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
        elif word == "RUN":
            subprocess.run(rest.replace(PREFIX, str(prefix)), shell=True, check=True, cwd=source, env=env)
    shutil.rmtree(source)


def test_the_images_install_steps_give_a_hostfit_that_serves(sandbox, tmp_path):
    building, final = stages()
    prefix, settings = tmp_path / "image", dict(final)
    build(building, tmp_path / "source", prefix)
    assert settings["COPY"] == f"--from=build {PREFIX} {PREFIX}"
    assert int(settings["USER"].partition(":")[0]) > 0
    assert not [*prefix.glob("lib/*/site-packages/rattler"), *prefix.glob("lib/*/site-packages/pip")]

    (program,), arguments = json.loads(settings["ENTRYPOINT"]), json.loads(settings["CMD"])
    sandbox.add_nodes([node("small", cpu="1"), node("large", cpu="4")])
    address = f"127.0.0.1:{free_port()}"
    env = {"KUBECONFIG": str(sandbox.host.kubeconfig), "HOSTFIT_LISTEN": address}
    server = Process([prefix / "bin" / program, *arguments], tmp_path / "log", env)

    def fitting():
        body = {"Pod": pod("web", cpu="2"), "NodeNames": ["small", "large"]}
        with contextlib.suppress(Unreachable):
            return (
                urllib3.request("POST", f"http://{address}/filter", json=body, retries=False)
                .json()
                .get("NodeNames")
            )

    try:
        server.wait_for(fitting, "the installed hostfit answers")
        assert fitting() == ["large"]
    finally:
        server.kill()
