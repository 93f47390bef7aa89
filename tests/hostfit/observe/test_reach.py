from types import SimpleNamespace

import pytest

from hostfit.commands.kubectl_flags import KubectlFlags
from hostfit.errors import Problem
from hostfit.observe.reach import Operator
from syncer.client import ApiError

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
