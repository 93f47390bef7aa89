"""The time from a GPU coming free on the host until a pod that was parked for it is bound."""

import time
from collections.abc import AsyncIterator

from bench.report import Row
from bench.run import Run, pinned
from hostfit.sandbox import Sandbox, node, pod, wait_until

PARKED = 20


async def measure(run: Run) -> AsyncIterator[Row]:
    gpus, delays = run.size(10, 2), []
    with pinned(*run.cores), Sandbox(tenants=["a"]) as sandbox:
        tenant = sandbox.tenants["a"]
        sandbox.add_nodes([node("n0", gpus=gpus)])
        sandbox.run_on_host(pod(f"hog-{index}", gpus=1, node="n0") for index in range(gpus))
        sandbox.serve(tenants=[tenant]).start_scheduler(tenant)
        # A change to the tenant's nodes would wake the pods too.
        tenant.vcluster.node_lag = 3600
        tenant.create_all(pod(f"parked-{index}", gpus=1) for index in range(PARKED))
        for index in range(gpus):
            # Long enough for the scheduler to have retried, and parked again, after the last bind.
            time.sleep(2.5)
            start = time.perf_counter()
            sandbox.host.delete("pods", f"hog-{index}", grace=0)
            wait_until(lambda count=index: len(tenant.placements()) > count, "a pod is bound", interval=0.01)
            delays.append((time.perf_counter() - start) * 1000)
    yield Row(
        "GPU freed to parked pod bound", delays, "ms", at_most=1000, detail=f"{gpus} GPUs", worst_counts=True
    )
