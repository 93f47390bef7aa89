"""A real kube-scheduler that sees the host directly is the oracle for hostfit's filter.

It tells its verdict node by node through an extender that notes the nodes that passed and rejects them all.
"""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hostfit.sandbox import GPU, admission, container, node, objects, pod, taint, wait_until

NODES, RESIDENTS, CANDIDATES = 24, 70, 120
REQUESTS = {
    "cpu": ["0", "1m", "100m", "0.25", "333m", "1", "15e-1", "2"],
    "memory": ["0", "1", "129e6", "500M", "0.5Gi", "1Gi", "1500Mi", "3G"],
    "ephemeral-storage": ["1Gi", "5G", "30Gi"],
    "hugepages-2Mi": ["2Mi", "64Mi"],
    GPU: ["0", "1", "2"],
    "example.com/dongle": ["1", "1k"],
}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
TOLERATIONS = [
    {"operator": "Exists"},
    {"operator": "Exists", "effect": "NoSchedule"},
    {"key": "team", "operator": "Exists"},
    {"key": "team", "value": "red"},
    {"key": "team", "value": "blue", "effect": "NoExecute"},
    {"key": "spot"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"},
]
OVERHEAD = {"cpu": "250m", "memory": "120Mi"}


class Generator(random.Random):
    def __init__(self, seed, minor_version):
        super().__init__(seed)
        # Older schedulers overlook the host ports of sidecars.
        self.sidecar_ports = minor_version >= 34
        # Older kubelets do not resize, and so never write the status that goes with it.
        self.resizes = minor_version >= 33

    def chance(self, probability):
        return self.random() < probability

    def node(self, name):
        extras = {"hugepages-2Mi": "128Mi", "example.com/dongle": "2k", "ephemeral-storage": "40G"}
        taints = [taint("team", self.choice(EFFECTS), self.choice(["red", "blue"])), taint("spot")]
        return node(
            name,
            cpu=self.choice(["3920m", "8", "16"]),
            memory=self.choice(["8G", "16Gi", "32505856Ki"]),
            pods=self.choice([3, 110, 110, 110]),
            gpus=self.choice([0, 2, 8]),
            resources={key: value for key, value in extras.items() if self.chance(0.6)},
            taints=[each for each in taints if self.chance(0.15)],
            unschedulable=self.chance(0.1),
        )

    def container(self, name, may_listen=True, **fields):
        odds = {"cpu": 0.8, "memory": 0.8}
        requests = {
            key: self.choice(sizes) for key, sizes in REQUESTS.items() if self.chance(odds.get(key, 0.1))
        }
        if "hugepages-2Mi" in requests:
            requests.setdefault("memory", "1Mi")
        if may_listen and self.free_ports and self.chance(0.25):
            port = self.free_ports.pop()
            address = self.choice(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"])
            protocol = self.choice(["TCP", "TCP", "UDP"])
            fields["ports"] = [
                {"containerPort": port, "hostPort": port, "hostIP": address, "protocol": protocol}
            ]
        return container(name, requests=requests, **fields)

    def pod(self, name, **spec):
        self.free_ports = self.sample([80, 443], 2)
        spec["containers"] = [self.container(f"app-{i}") for i in range(self.randint(1, 2))]
        spec["initContainers"] = [
            self.container(f"sidecar-{i}", self.sidecar_ports, restartPolicy="Always")
            if self.chance(0.5)
            else self.container(f"init-{i}", self.sidecar_ports)
            for i in range(self.choice([0, 0, 1, 3]))
        ]
        spec["tolerations"] = self.sample(TOLERATIONS, self.choice([0, 0, 1, 2]))
        if self.chance(0.2):
            spec["runtimeClassName"] = "heavy"
        result = pod(name, **spec)
        if self.chance(0.2) and "hugepages" not in json.dumps(spec):
            # The API wants at least what the containers ask for.
            least = admission.footprint(result).amounts.get("cpu", 0)
            result["spec"]["resources"] = {"requests": {"cpu": f"{least + self.randint(1, 900)}m"}}
        return result


@pytest.fixture
def recorder():
    """The URL of the extender, and the nodes that reached it for each pod."""
    passed = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            passed[request["Pod"]["metadata"]["name"]] = set(request["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", passed
        server.shutdown()


def move_on(host, resident, generate):
    """Take a pod through some of its life: it ends, is being deleted, is being resized, or stays Pending."""
    name = resident["metadata"]["name"]
    fate = generate.choice(["Pending", "Running", "Running", "Succeeded", "Failed", "deleting", "resizing"])
    if fate == "deleting":
        host.delete("pods", name)
    elif fate == "resizing" and generate.resizes:
        before = {"cpu": generate.choice(REQUESTS["cpu"]), "memory": generate.choice(REQUESTS["memory"])}
        first = resident["spec"]["containers"][0]
        actual = first["resources"].get("requests", {}) | before
        state = {"name": first["name"], "resources": {"requests": actual}, "allocatedResources": actual}
        reason = generate.choice(["Deferred", "Infeasible"])
        conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}]
        status = {"phase": "Running", "containerStatuses": [state], "conditions": conditions}
        host.patch("pods", name, {"status": status}, subresource="status")
    elif fate != "resizing":
        host.patch("pods", name, {"status": {"phase": fate}}, subresource="status")


def edge_pods(host):
    """For each node, pods that ask for exactly what is left, and for one millicore or one byte more."""
    residents = [each for each in host.list("pods") if not admission.has_ended(each)]
    for each in host.list("nodes"):
        name = each["metadata"]["name"]
        used = admission.used(admission.footprint(p) for p in residents if p["spec"]["nodeName"] == name)
        for resource, unit in (("cpu", "m"), ("memory", "")):
            left = max(0, admission.allocatable(each)[resource] - used[resource])
            for extra in (0, 1):
                requests = {resource: f"{left + extra}{unit}"}
                yield pod(f"{name}-{resource}-{extra}", requests=requests, tolerations=TOLERATIONS[:1])


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_hostfit_passes_exactly_the_nodes_that_the_real_scheduler_passes(sandbox, host, recorder, seed):
    for stand_in in (sandbox.kubelet, *(tenant.vcluster for tenant in sandbox.tenants.values())):
        stand_in.stop()
    generate = Generator(seed, int(host.request("GET", "/version")["gitVersion"].split(".")[1]))
    hostfit = sandbox.serve("--shortlist", "0", wait=False)
    overhead = {"podFixed": OVERHEAD}
    host.create(objects.manifest("node.k8s.io/v1", "RuntimeClass", "heavy", handler="vm", overhead=overhead))
    names = [f"n{i}" for i in range(NODES)]
    host.create_all(map(generate.node, names))
    for resident in host.create_all(
        generate.pod(f"r{i}", node=generate.choice(names)) for i in range(RESIDENTS)
    ):
        move_on(host, resident, generate)
    candidates = host.create_all([*edge_pods(host), *(generate.pod(f"c{i}") for i in range(CANDIDATES))])

    url, passed = recorder
    host.start_scheduler(
        {
            "clientConnection": {"kubeconfig": str(host.kubeconfig), "qps": 1000, "burst": 1000},
            "percentageOfNodesToScore": 100,
            "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
        }
    )
    wait_until(lambda: not host.undecided(), "the scheduler has judged every pod", show=host.undecided)
    hostfit.wait_ready()

    oracle = {each["metadata"]["name"]: passed.get(each["metadata"]["name"], set()) for each in candidates}
    ours = {
        each["metadata"]["name"]: set(hostfit.filter(each, names)["NodeNames"] or ()) for each in candidates
    }
    assert {name: ours[name] ^ nodes for name, nodes in oracle.items() if ours[name] != nodes} == {}
    share = sum(map(len, oracle.values())) / (len(oracle) * NODES)
    assert 0.15 < share < 0.85, "the generated cases should have plenty of both verdicts"
