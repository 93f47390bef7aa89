from types import SimpleNamespace

import pytest

from hostfit.commands.kubectl_flags import KubectlFlags
from hostfit.errors import Problem
from hostfit.observe.reach import Operator
from syncer.client import ApiError
from syncer.lease import ADDRESS

SERVICES = "/api/v1/namespaces/hostfit/services"


class Host:
    """Answers for `visible` and forbids the rest, as for someone who has only the operators' Role."""

    server = "https://host"
    credentials = SimpleNamespace(access=SimpleNamespace(namespace="default"))

    def __init__(self, visible):
        self.visible = visible

    async def get(self, path, query=None):
        if path not in self.visible:
            raise ApiError(403, "forbidden")
        return self.visible[path]


def operator(visible, namespace):
    found = Operator(KubectlFlags(None, None, namespace), "hostfit", None)
    found._host = Host(visible)
    return found


@pytest.mark.parametrize("namespace", [None, "hostfit"])
async def test_the_operators_role_is_enough_to_find_a_release_of_another_name(namespace):
    service = {"metadata": {"name": "prod-hostfit"}}
    visible = {
        SERVICES: {"items": [service]},
        f"{SERVICES}/prod-hostfit": service,
        "/apis/coordination.k8s.io/v1/namespaces/hostfit/leases/prod-hostfit": {"spec": {}},
    }
    assert (await operator(visible, namespace)._find()).label == "service hostfit/prod-hostfit"


async def test_someone_without_rights_is_told_so_and_not_sent_to_a_local_port():
    with pytest.raises(Problem, match="cannot look for hostfit in the namespace hostfit"):
        await operator({}, None)._find()


@pytest.mark.parametrize(("holder", "address"), [("second_1", "192.0.2.9"), ("a-node_1", "192.0.2.2")])
async def test_the_leaders_pod_is_found_by_its_name_or_its_address(holder, address):
    ports = [{"name": "https", "containerPort": 8443}, {"name": "ops", "containerPort": 8080}]
    pods = [
        {"metadata": {"name": name}, "spec": {"containers": [{"ports": ports}]}, "status": {"podIP": ip}}
        for name, ip in (("first", "192.0.2.1"), ("second", "192.0.2.2"))
    ]
    lease = {"metadata": {"annotations": {ADDRESS: f"https://{address}"}}, "spec": {"holderIdentity": holder}}
    visible = {
        "/apis/coordination.k8s.io/v1/namespaces/hostfit/leases/hostfit": lease,
        "/api/v1/namespaces/hostfit/pods": {"items": pods},
    }
    assert (await operator(visible, None)._find()).base.endswith("/pods/second%3A8080/proxy")
