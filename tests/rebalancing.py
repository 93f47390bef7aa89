"""Policies, and a tenant with real controllers and a scheduler, for the rebalancer's tests."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import yaml

from hostfit.sandbox import objects, stays, wait_until
from rebalancer.settings import AFFINITY, TAINTS
from syncer.workloads.rules import PREFERRED, REQUIRED

PREFERS_HOME = objects.node_affinity("kubernetes.io/hostname", "home", weight=100)


def policy(evictor=None, taints=None, affinity=None, **fields):
    """Both strategies, with soft taints and both types of affinity."""
    configs = {
        "DefaultEvictor": evictor or {},
        TAINTS: {"includePreferNoSchedule": True, **(taints or {})},
        AFFINITY: {"nodeAffinityType": [REQUIRED, PREFERRED], **(affinity or {})},
    }
    profile = {
        "name": "default",
        "pluginConfig": [{"name": name, "args": args} for name, args in configs.items()],
        "plugins": {"deschedule": {"enabled": [TAINTS, AFFINITY]}},
    }
    return {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": [profile],
        **fields,
    }


def policy_file(directory, document=None):
    path = directory / "policy.yaml"
    path.write_text(yaml.safe_dump(document or policy()))
    return path


class Rig:
    def __init__(
        self, sandbox, cluster, document=None, settings=None, controllers=(), standby=False, **options
    ):
        """With `standby`, `hostfit` is a second replica, which the scheduler calls."""
        self.sandbox, self.cluster = sandbox, cluster
        self.policy = policy_file(sandbox.directory, document)
        with ThreadPoolExecutor() as pool:
            started = pool.submit(cluster.start_controllers, ["replicaset", "disruption", *controllers])
            options.setdefault("tenants", [cluster])
            serve = partial(sandbox.serve, "--rebalance-policy", self.policy, settings=settings, **options)
            self.leader = serve()
            self.hostfit = serve() if standby else self.leader
            self.scheduler = self.hostfit.start_scheduler(cluster)
            started.result()
        self._first = {}

    def pods(self, app):
        return self.cluster.list("pods", "default", labelSelector=f"app={app}")

    def where(self, app):
        """How many of the app's pods are Ready on each node. Any other pod counts under None."""
        return Counter(pod["spec"]["nodeName"] if is_ready(pod) else None for pod in self.pods(app))

    def run(self, item, **expected):
        name = item["metadata"]["name"]
        self.cluster.create(item)
        wait_until(
            lambda: self.where(name).total() == item["spec"]["replicas"] and not self.where(name)[None],
            f"{name} runs",
            timeout=60,
            show=lambda: self.where(name),
        )
        assert not expected or self.where(name) == expected
        self._first[name] = {pod["metadata"]["uid"] for pod in self.pods(name)}

    def reaches(self, app, **expected):
        wait_until(lambda: self.where(app) == expected, f"{app} is {expected}", timeout=60, show=self.state)

    def replaced(self, app):
        """How many of its first pods the API server no longer has."""
        standing = {
            pod["metadata"]["uid"] for pod in self.pods(app) if "deletionTimestamp" not in pod["metadata"]
        }
        return len(self._first[app] - standing)

    def keeps(self, app, replaced, seconds=1):
        stays(
            lambda: self.replaced(app) == replaced,
            f"{replaced} are replaced",
            seconds=seconds,
            show=self.state,
        )

    def says(self, words, times=1):
        def count():
            return sum(words in event["message"] for event in self.cluster.list("events"))

        wait_until(lambda: count() >= times, f"{times} Events say {words!r}", timeout=60, show=self.state)

    def count(self, metric, words=""):
        lines = re.findall(rf"^{metric}(\S*) (\S+)$", self.hostfit.get("/metrics")[1], re.MULTILINE)
        return sum(float(value) for labels, value in lines if words in labels)

    def evictions(self):
        return self.count("hostfit_evictions_total", '"evicted"')

    def set_node(self, name, **spec):
        self.sandbox.host.patch("nodes", name, {"spec": spec})

    def state(self):
        events = [each["message"] for each in self.cluster.list("events") if "alanc" in each["reason"]]
        return self.cluster.placements(), self.cluster.phases(), events


def is_ready(pod):
    conditions = {(each["type"], each["status"]) for each in pod["status"].get("conditions", [])}
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]
