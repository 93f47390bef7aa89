"""`hostfit demo`: each case without hostfit and then with it, on real control planes."""

from rich.console import Console

from hostfit.demo import race, reboots, report, returning_node, stale_copy
from hostfit.demo.case import Case, Outcome
from hostfit.sandbox import Sandbox, SandboxError, tools

CASES = [
    stale_copy.CASE,
    race.CASE,
    reboots.CASE,
    returning_node.CASE,
]


def run() -> int:
    """The exit status: 0 if every run with hostfit went as promised."""
    console = Console(highlight=False)
    try:
        results = _play(console)
    except (SandboxError, TimeoutError) as error:
        Console(stderr=True).print(f"The demo could not finish: {error}", markup=False, soft_wrap=True)
        return 1
    except KeyboardInterrupt:
        return 130
    console.print(report.summary(results))
    faults = [f"{case.title}: {fault}" for case, _, helped in results for fault in helped.faults()]
    for fault in faults:
        console.print(f"With hostfit, this went wrong. {fault}", style="bold red")
    return 1 if faults else 0


def _play(console: Console) -> list[tuple[Case, Outcome, Outcome]]:
    # Before the spinner, which would overwrite the installer's progress bars.
    tools.kubernetes("kube-apiserver")
    tools.program(tools.ETCD, "etcd")
    console.print(report.introduction(tools.kubernetes_version()))
    results = []
    with console.status("Starting a host and two tenants") as status, Sandbox(["a", "b"]) as sandbox:
        for number, case in enumerate(CASES, 1):
            console.print(report.heading(number, case))
            outcomes = []
            for with_hostfit in (False, True):
                status.update(f"Running {report.LABELS[with_hostfit]}")
                outcomes.append(case.play(sandbox, with_hostfit))
                sandbox.reset()
            plain, helped = outcomes
            console.print(report.comparison(plain, helped))
            results.append((case, plain, helped))
    return results
