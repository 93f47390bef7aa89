import contextlib
import re
import subprocess
import sys

import pytest

from hostfit import demo
from hostfit.demo.case import Case, observe
from hostfit.sandbox import node, pod

ROW = re.compile(r"(without|with) hostfit +(\d+) +(\d+) +(\d+)")


def test_the_demo_shows_refused_pods_without_hostfit_and_none_with_it():
    command = [sys.executable, "-m", "hostfit", "demo"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

    rows = [(run, *map(int, counts)) for run, *counts in ROW.findall(result.stdout)]
    assert [run for run, *_ in rows] == ["without", "with"] * len(demo.CASES)
    (_, _, stale_refused, _), stale_helped, (_, _, race_refused, _), race_helped = rows[:4]
    assert stale_refused > 0 and race_refused > 0
    assert (stale_helped, race_helped) == (("with", 16, 0, 0), ("with", 100, 0, 100))
    for words in ("Real", "Stand-ins", "[########] x", "[aaaaaaaa]"):
        assert words in result.stdout


@pytest.mark.parametrize(("pods", "complaint"), [(2, "The kubelet refused 1"), (0, "Only 0 pods were bound")])
def test_the_demo_fails_when_a_run_with_hostfit_goes_wrong(sandbox, monkeypatch, capsys, pods, complaint):
    def play(sandbox, with_hostfit):
        sandbox.add_nodes([node("n0", cpu="1")])
        sandbox.tenants["a"].create_all(pod(f"p{i}", cpu="1", node="n0") for i in range(pods))
        sandbox.settle()
        return observe(sandbox, room_for=1)

    monkeypatch.setattr(demo, "CASES", [Case("Bad", "Pods that bypass the scheduler.", play)])
    monkeypatch.setattr(demo, "Sandbox", lambda tenants: contextlib.nullcontext(sandbox))
    assert demo.run() == 1
    assert complaint in capsys.readouterr().out
