"""A process that feeds hostfit's ledger from the `kubernetes` package's Watch, for comparison.

Usage: KUBECONFIG VERSION COUNT. It prints the CPU seconds that COUNT pod events after VERSION took.
"""

import sys
import time
from itertools import islice

import msgspec
from kubernetes import client, config, watch

from syncer.facts import host_pod_facts
from syncer.ledger import Ledger
from syncer.objects import Pod


def main(kubeconfig: str, version: str, count: str) -> None:
    ledger = Ledger(time.monotonic)
    api = client.CoreV1Api(config.new_client_from_config(kubeconfig))
    events = watch.Watch().stream(api.list_pod_for_all_namespaces, resource_version=version)
    next(events)  # Connecting and lazy imports are not timed.
    start = time.process_time()
    for event in islice(events, int(count)):
        pod = msgspec.convert(event["raw_object"], Pod)
        ledger.pods.put(pod.metadata.uid, None if event["type"] == "DELETED" else host_pod_facts(pod))
    print(time.process_time() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
