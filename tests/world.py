"""A ledger that tests feed with objects by hand, on a clock that they set."""

import itertools
from datetime import UTC, datetime

import msgspec
import orjson
from hypothesis import settings

from extender.applicant import applicant_from
from extender.rank import Strategies
from extender.verbs import Advice
from hostfit.sandbox import admission, objects
from syncer.facts import TWIN_OF, host_pod_facts, node_facts, tenant_pod_facts
from syncer.ledger import Ledger
from syncer.limit_ranges import LimitRangeObject, limit_range_facts
from syncer.objects import Node, Pod
from syncer.quotas import QuotaObject, quota_facts

DELETED_AT = 1_800_000_000

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def decoded(item, kind=Pod):
    return msgspec.json.decode(orjson.dumps(item), type=kind)


class World:
    """A pod's UID is its name."""

    def __init__(self, *nodes, shortlist=0, strategies=None):
        self.now = 0.0
        self.ledger = Ledger(lambda: self.now)
        self.advice = Advice(self.ledger, strategies or Strategies(), shortlist)
        self.fit = self.advice.fit
        self._versions = itertools.count(1)
        for node in nodes:
            self.put_node(node)

    def wait(self, seconds):
        self.now += seconds
        self.ledger.expire(self.now)

    def put_node(self, node):
        self.ledger.nodes.put(node["metadata"]["name"], node_facts(decoded(node, Node)))

    def host_pod(self, name, **options):
        self.ledger.pods.put(name, host_pod_facts(self.pod(name, **options)))

    def twin(self, of, namespace="a", **options):
        self.host_pod(f"{of}-twin", annotations={TWIN_OF: of}, namespace=namespace, **options)

    def tenant_pod(self, book, name, **options):
        facts = tenant_pod_facts(self.pod(name, **options))
        book.pods.put(name, facts)
        book.pods.version = facts.version
        return facts

    def quota(self, namespace, hard, **spec):
        quota = objects.resource_quota(namespace, hard)
        quota["spec"] |= spec
        self.ledger.quotas.put(namespace, quota_facts(decoded(quota, QuotaObject)))

    def limit_range(self, namespace, **limit):
        found = decoded(objects.limit_range(namespace, **limit), LimitRangeObject)
        self.ledger.limit_ranges.put(namespace, limit_range_facts(found))

    def pod(self, name, status=None, terminating=False, **options):
        pod = objects.pod(name, **options)
        pod["metadata"] |= {"uid": name, "resourceVersion": str(next(self._versions))}
        if terminating:
            deleted_at = datetime.fromtimestamp(DELETED_AT, UTC).isoformat()
            pod["metadata"] |= {"deletionTimestamp": deleted_at, "deletionGracePeriodSeconds": 30}
        return decoded(pod | {"status": status or {}})

    def applicant(self, name="new", book=None, **options):
        return applicant_from(self.pod(name, **options), self.ledger, book)

    def free(self, node, resource="cpu"):
        return self.ledger.accounts[node].free(resource)

    def filter(self, pod, names=None):
        return orjson.loads(self.advice.filter(self._request(pod, names)))

    def scores(self, pod, names=None):
        reply = orjson.loads(self.advice.prioritize(self._request(pod, names)))
        scores = {entry["Host"]: entry["Score"] for entry in reply}
        return {name: scores.get(name, 0) for name in names or self.ledger.nodes.items}

    def _request(self, pod, names):
        return orjson.dumps(
            {"Pod": pod, "NodeNames": list(self.ledger.nodes.items) if names is None else names}
        )


SCHEDULED = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
STARTED = SCHEDULED | {"phase": "Running", "startTime": "2027-01-01T00:00:00Z"}


class RecordedWorld(World):
    """Also keeps the host's objects, for a judge that counts from scratch."""

    def __init__(self):
        super().__init__()
        self.nodes, self.pods = {}, {}

    def apply(self, kind, detail):
        if kind == "node":
            self.nodes[detail["metadata"]["name"]] = detail
            self.put_node(detail)
        elif kind == "node gone":
            self.nodes.pop(detail, None)
            self.ledger.nodes.put(detail, None)
        elif kind == "pod":
            self.pods[detail[0]] = detail[1]
            self.host_pod(detail[0], **detail[1])
        elif kind == "pod gone":
            self.pods.pop(detail, None)
            self.ledger.pods.put(detail, None)
        else:
            self.pods = dict(detail)
            self.ledger.pods.replace(
                {name: host_pod_facts(self.pod(name, **each)) for name, each in detail.items()}
            )

    def running_on(self, node):
        """The footprints of the pods there, by the kubelet stand-in's own arithmetic."""
        here = [each for each in self.pods.values() if each["node"] == node]
        return [
            admission.footprint(objects.pod("p", **each))
            for each in here
            if each["status"]["phase"] != "Succeeded"
        ]
