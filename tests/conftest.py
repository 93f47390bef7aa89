"""One sandbox per test process: started on first use, and handed to each test empty."""

import pytest

from hostfit.sandbox import Sandbox

TENANTS = ("a", "b")


@pytest.fixture(scope="session")
def shared_sandbox():
    with Sandbox(TENANTS) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    yield shared_sandbox
    print(shared_sandbox.logs())  # pytest shows this only for a test that failed
    for name in shared_sandbox.tenants.keys() - TENANTS:
        shared_sandbox.remove_tenant(name)
    shared_sandbox.reset()


@pytest.fixture
def host(sandbox):
    return sandbox.host


@pytest.fixture
def tenant(sandbox):
    """Tenant "a", whose twins go to the host's namespace "a"."""
    return sandbox.tenants["a"]


@pytest.fixture
def neighbour(sandbox):
    """Tenant "b", whose twins go to the host's namespace "b"."""
    return sandbox.tenants["b"]
