import pytest

from rebalancer import mover
from rebalancer.planner import Planner


@pytest.fixture
def asked(monkeypatch):
    """Each pod and set of strategies that the planner has been asked about."""
    calls, complaints = [], Planner.complaints

    def recorded(self, scene, pod, strategies):
        calls.append((pod.name, set(strategies)))
        return complaints(self, scene, pod, strategies)

    monkeypatch.setattr(Planner, "complaints", recorded)
    return calls


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(mover, "_LOOK_SECONDS", 0)
