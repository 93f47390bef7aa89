"""Two tenants race for the same room: hostfit's own share of a bind, and how many binds it refuses."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from bench.metrics import Scrape
from bench.report import Row, typical
from bench.run import Run, pinned
from hostfit.sandbox import Sandbox, node, pod, wait_until

SLOTS = 100
COPIER_LAG = 4


def _race(sandbox: Sandbox) -> tuple[Scrape, int]:
    """hostfit's metrics after one race, and the number of pods bound."""
    tenants = list(sandbox.tenants.values())
    sandbox.add_nodes(node(f"node-{index}", cpu="4") for index in range(SLOTS // 4))
    server = sandbox.serve(tenants=tenants)
    for tenant in tenants:
        tenant.vcluster.lag = COPIER_LAG
    pods = [pod(f"racer-{index}", cpu="1") for index in range(SLOTS)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(server.start_scheduler, tenants))
        list(pool.map(lambda tenant: tenant.create_all(pods), tenants))

    def bound() -> int:
        return sum(len(tenant.placements()) for tenant in tenants)

    wait_until(lambda: bound() >= SLOTS, "every slot is taken", interval=0.5, show=bound)
    sandbox.settle()
    return Scrape(server.get("/metrics")[1]), bound()


async def measure(run: Run) -> AsyncIterator[Row]:
    medians, means, conflicts, bound, refused = [], [], [], [], []
    with pinned(*run.cores), Sandbox(tenants=["a", "b"]) as sandbox:
        for _ in run.rounds:
            scrape, count = _race(sandbox)
            medians.append(scrape.median("hostfit_bind_own_seconds") * 1000)
            means.append(scrape.mean("hostfit_bind_own_seconds") * 1000)
            conflicts.append(scrape.total("hostfit_bind_conflicts_total") / count)
            bound.append(count)
            refused.append(len(sandbox.kubelet.refused))
            sandbox.reset()
    detail = f"from the histogram's buckets; mean {typical(means)} ms"
    yield Row("hostfit's own share of a bind: median", medians, "ms", at_most=1, detail=detail)
    detail = f"{typical(bound)} of {2 * SLOTS} pods bound; the kubelet refused {sum(refused)} in all rounds"
    yield Row("Bind conflicts in the race", conflicts, "per bound pod", detail=detail)
