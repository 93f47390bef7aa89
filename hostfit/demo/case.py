"""What a demo case is, and how its outcome is read from the clusters."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hostfit.sandbox import Sandbox, Tenant, admission

HOST = "host"


@dataclass(frozen=True)
class Fill:
    """A node's cpu in millicores: what it offers, what each owner's pods use, and what it turned away."""

    node: str
    capacity: int
    used: Counter[str]
    refused: int


@dataclass(frozen=True)
class Outcome:
    """Counts of the tenants' pods. A refused pod was bound too."""

    bound: int
    refused: int
    pending: int
    fills: Sequence[Fill]
    note: str = ""  # what else the case measured, shown under its picture
    failure: str = ""  # a promise of the case's own that this run broke

    def faults(self) -> list[str]:
        refusals = f"The kubelet refused {self.refused} pods." if self.refused else ""
        return [fault for fault in (refusals, self.failure) if fault]


@dataclass(frozen=True)
class Case:
    title: str
    story: str
    # Gets an empty sandbox with the tenants "a" and "b", and whether to use hostfit.
    play: Callable[[Sandbox, bool], Outcome]


def start_schedulers(sandbox: Sandbox, tenants: Sequence[Tenant], with_hostfit: bool) -> None:
    start = sandbox.serve(tenants=tenants).start_scheduler if with_hostfit else Tenant.start_scheduler
    with ThreadPoolExecutor() as pool:
        list(pool.map(start, tenants))


def observe(sandbox: Sandbox, *, room_for: int = 0, note: str = "", failure: str = "") -> Outcome:
    """`room_for` is the number of pods that must be bound: binding none would refuse none, too."""
    pods = [pod for tenant in sandbox.tenants.values() for pod in tenant.list("pods")]
    bound = sum("nodeName" in pod["spec"] for pod in pods)
    if bound < room_for:
        failure = f"Only {bound} pods were bound, with room for {room_for}."
    return Outcome(bound, len(sandbox.kubelet.refused), len(pods) - bound, _fills(sandbox), note, failure)


def _fills(sandbox: Sandbox) -> list[Fill]:
    owners = {tenant.vcluster.host_namespace: name for name, tenant in sandbox.tenants.items()}
    fills = []
    for node in sandbox.host.list("nodes"):
        name = node["metadata"]["name"]
        used: Counter[str] = Counter()
        refused = 0
        for pod in sandbox.host.list("pods", fieldSelector=f"spec.nodeName={name}"):
            cpu = admission.footprint(pod).amounts.get("cpu", 0)
            if pod["status"]["phase"] == "Failed":
                refused += cpu
            elif not admission.has_ended(pod):
                used[owners.get(pod["metadata"]["namespace"], HOST)] += cpu
        fills.append(Fill(name, admission.allocatable(node)["cpu"], used, refused))
    return fills
