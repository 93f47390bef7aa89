"""Two replicas under churn and faults for a long time: `python -m bench.soak [--minutes 20]`.

Two tenants' real schedulers keep asking for more than the nodes have, while the leader is frozen, killed,
cut off from the host and restarted. The exit status is 0 only if every check at the end holds.
"""

import argparse
import itertools
import random
import re
import statistics
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from hostfit.sandbox import (
    QUICK,
    ApiError,
    Hostfit,
    Json,
    Sandbox,
    Tenant,
    admission,
    node,
    objects,
    pod,
    wait_until,
)
from hostfit.sandbox.replicas import Replicas

_NODES = [node(f"n{i}", cpu="8", gpus=2) for i in range(10)]
# Together the two tenants ask for about a third more cpu than there is.
_PODS_PER_TENANT = 60
_CHURN_SECONDS = 0.1
_FAULT_SECONDS = 5
_CALM_SECONDS = 5
# A restart would hide a leak, so after this share of the run only faults that a process survives are used.
_RESTARTS_UNTIL = 0.35
_FLAT = 1.05

Amounts = dict[str, dict[str, int]]
Verdict = tuple[bool, str]


def churn(tenant: Tenant, seed: int, stop: threading.Event) -> int:
    """Replace pods at random until told to stop. Returns how many were bound when their turn came."""
    dice, names, were_bound = random.Random(f"{seed}-{tenant.name}"), [], 0
    for serial in itertools.count():
        if len(names) >= _PODS_PER_TENANT:
            if stop.wait(_CHURN_SECONDS):
                break
            name = names.pop(dice.randrange(len(names)))
            # It may have been preempted.
            with suppress(ApiError):
                were_bound += bool(tenant.get("pods", name)["spec"].get("nodeName"))
                tenant.delete("pods", name)
        extra: Json = dice.choices(
            [{}, {"gpus": 1}, {"host_port": 8080}, {"priorityClassName": "high"}], [70, 15, 10, 5]
        )[0]
        names.append(f"p{serial}")
        tenant.create(pod(names[-1], cpu=dice.choice(["250m", "500m", "1", "2"]), memory="256Mi", **extra))
    return were_bound


def inflict_faults(replicas: Replicas, until: float, *, restarts: bool) -> Counter[str]:
    """At least one of each kind."""
    faults: dict[str, Callable[[], None]] = {
        "frozen": lambda: replicas.freeze_leader(_FAULT_SECONDS),
        "cut off": lambda: replicas.cut_off_leader(_FAULT_SECONDS),
    }
    if restarts:
        faults = {"killed": replicas.kill_leader, "rolling restart": replicas.restart_in_turn} | faults
    done: Counter[str] = Counter()
    for name in itertools.cycle(faults):
        if done[name] and time.monotonic() >= until:
            break
        print(f"{time.strftime('%X')}  {name}", flush=True)
        faults[name]()
        done[name] += 1
        time.sleep(_CALM_SECONDS)
    return done


@contextmanager
def memory_samples(replicas: Iterable[Hostfit]) -> Iterator[dict[Hostfit, list[float]]]:
    """Resident megabytes, once a second."""
    samples: dict[Hostfit, list[float]] = {replica: [] for replica in replicas}
    stop = threading.Event()

    def sample() -> None:
        while not stop.wait(1):
            for replica, found in samples.items():
                status = Path(f"/proc/{replica.pid}/status").read_text()
                found.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6)

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            yield samples
        finally:
            stop.set()
        sampling.result()


def memory_is_flat(megabytes: list[float]) -> Verdict:
    """The first quarter is warm-up."""
    quarter = max(1, len(megabytes) // 4)
    early, late = statistics.median(megabytes[quarter : 2 * quarter]), statistics.median(megabytes[-quarter:])
    return late <= early * _FLAT, f"{early:.1f} MB, then {late:.1f} MB (at most {_FLAT - 1:.0%} more)"


def total_by_node(pods: Iterable[Json]) -> Amounts:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in pods:
        totals[each["spec"]["nodeName"]].update(admission.footprint(each).amounts)
    return {name: dict(+total) for name, total in totals.items()}


def placed(cluster_pods: Iterable[Json]) -> list[Json]:
    return [each for each in cluster_pods if each["spec"].get("nodeName") and not admission.has_ended(each)]


def ledger_of(replica: Hostfit) -> list[Json]:
    return list(orjson.loads(replica.get("/operator/status")[1])["nodes"])


def ledger_equals_recount(sandbox: Sandbox, replica: Hostfit) -> Verdict:
    on_host = placed(sandbox.host.list("pods"))
    copied = {each["metadata"]["annotations"]["vcluster.loft.sh/object-uid"] for each in on_host}
    bound = [each for tenant in sandbox.tenants.values() for each in placed(tenant.list("pods"))]
    on_their_way = [each for each in bound if each["metadata"]["uid"] not in copied]
    recount = {"used": total_by_node(on_host), "held": total_by_node(on_their_way)}
    nodes = ledger_of(replica)
    ledger = {part: {each["name"]: each[part] for each in nodes if each[part]} for part in recount}
    if ledger != recount:
        return False, f"the ledger has {ledger}, and the recount {recount}"
    return True, f"{len(on_host)} pods on the host, {len(on_their_way)} on their way"


def has_no_hold(replica: Hostfit) -> Verdict:
    holds = [hold for each in ledger_of(replica) for hold in each["holds"]]
    return not holds, str(holds or 0)


def once_quiet(check: Callable[[], Verdict]) -> Verdict:
    """Schedulers go on for a moment after the churn, and the two sides are not read in one instant."""
    try:
        return wait_until(lambda: verdict if (verdict := check())[0] else None, timeout=20, interval=0.5)
    except TimeoutError:
        return check()


def final_checks(sandbox: Sandbox, replicas: Replicas) -> Iterator[tuple[str, Verdict]]:
    numbered = list(enumerate(replicas.all, 1))
    sandbox.wait_scheduled()
    for number, replica in numbered:
        yield f"replica {number}: stray holds", once_quiet(lambda: has_no_hold(replica))  # noqa: B023
    # Pods that are bound but not copied, so that the recount covers holds too.
    for tenant in sandbox.tenants.values():
        tenant.vcluster.pause()
        tenant.create_all(pod(f"last{n}", memory="64Mi") for n in range(5))
        wait_until(lambda: sum(name.startswith("last") for name in tenant.placements()) == 5)  # noqa: B023
    for number, replica in numbered:
        verdict = once_quiet(lambda: ledger_equals_recount(sandbox, replica))  # noqa: B023
        yield f"replica {number}: ledger equals recount", verdict
    for tenant in sandbox.tenants.values():
        tenant.vcluster.resume()
    sandbox.settle()
    refused = sandbox.kubelet.refused
    yield "refused by the kubelet stand-in", (not refused, f"{len(refused)} {refused[:3] or ''}")
    crashes = [line for line in sandbox.logs().splitlines() if "traceback" in line.lower()]
    yield "tracebacks in the logs", (not crashes, f"{len(crashes)} {crashes[:1] or ''}")


def soak(sandbox: Sandbox, seconds: float, seed: int) -> dict[str, Verdict]:
    tenants, stop = list(sandbox.tenants.values()), threading.Event()
    sandbox.add_nodes(_NODES)
    for tenant in tenants:
        tenant.vcluster.lag = 1
        tenant.create(objects.priority_class("high", 1000))
    with Replicas(sandbox, QUICK | {"staleAfter": 15}) as replicas, ThreadPoolExecutor(len(tenants)) as pool:
        replicas.start_schedulers()
        started = time.monotonic()
        churning = [pool.submit(churn, tenant, seed, stop) for tenant in tenants]
        try:
            faults = inflict_faults(replicas, started + seconds * _RESTARTS_UNTIL, restarts=True)
            with memory_samples(replicas.all) as memory:
                faults += inflict_faults(replicas, started + seconds, restarts=False)
        finally:
            stop.set()
        were_bound = [each.result() for each in churning]
        print(f"{(time.monotonic() - started) / 60:.1f} minutes; the leader's faults: {dict(faults)}")
        verdicts = {"pods bound and deleted, by tenant": (all(were_bound), str(were_bound))}
        for number, samples in enumerate(memory.values(), 1):
            verdicts[f"replica {number}: flat memory"] = memory_is_flat(samples)
        return verdicts | dict(final_checks(sandbox, replicas))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="how long to churn (default 20)")
    parser.add_argument("--seed", type=int, default=1, help="decides which pods come and go (default 1)")
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 24 * 60:
        parser.error("--minutes must be above 0 and at most 1440")
    with Sandbox(["a", "b"]) as sandbox:
        passed = False
        try:
            verdicts = soak(sandbox, arguments.minutes * 60, arguments.seed)
            for name, (holds, detail) in verdicts.items():
                print(f"{'ok  ' if holds else 'FAIL'}  {name}: {detail}")
            passed = all(holds for holds, _ in verdicts.values())
        finally:
            if not passed:
                print(sandbox.logs(), file=sys.stderr)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
