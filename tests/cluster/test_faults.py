"""hostfit's view of the host, through a network and an API server that fail."""

import pytest

from hostfit.sandbox import QUICK, ApiError, container, node, pod, stays, wait_until

NODES = ["emptied", "filled", "removed", "added"]
BEFORE, AFTER = {"filled", "removed"}, {"emptied", "added"}
PROBE = pod("probe", cpu="1")


@pytest.fixture
def proxy(sandbox, host):
    sandbox.add_nodes(node(name, cpu="1") for name in NODES[:3])
    sandbox.run_on_host([pod("old", cpu="1", node="emptied")])
    return host.proxy()


@pytest.fixture
def hostfit(sandbox, proxy):
    server = sandbox.serve(kubeconfig=proxy.kubeconfig, settings=QUICK)
    assert free_nodes(server) == BEFORE
    return server


def free_nodes(hostfit):
    reply = hostfit.filter(PROBE, NODES)
    return reply.get("Error") or set(reply["NodeNames"] or ())


def change_everything(host):
    """One addition and one deletion of each kind."""
    host.delete("pods", "old", grace=0)
    host.create(pod("new", cpu="1", node="filled"))
    host.delete("nodes", "removed")
    host.create(node("added", cpu="1"))


def catches_up(hostfit):
    wait_until(lambda: free_nodes(hostfit) == AFTER, "hostfit catches up", show=lambda: free_nodes(hostfit))
    assert hostfit.is_ready()


def test_changes_made_while_a_connection_was_cut_are_not_missed(host, proxy, hostfit):
    proxy.stall()
    change_everything(host)
    proxy.cut()
    proxy.resume()
    catches_up(hostfit)


def test_a_connection_that_goes_silent_is_replaced(host, proxy, hostfit):
    proxy.silence()
    proxy.resume()
    change_everything(host)
    assert free_nodes(hostfit) == BEFORE
    catches_up(hostfit)


def test_it_follows_the_host_across_a_restart_of_the_api_server(host, hostfit):
    host.restart_api_server()
    change_everything(host)
    catches_up(hostfit)


def test_it_lists_again_when_the_history_that_it_missed_was_compacted(host, proxy, hostfit):
    version = host.request("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
    proxy.refuse()
    change_everything(host)
    host.compact()
    host.restart_api_server()
    with pytest.raises(ApiError, match="410"), host.watch("pods", since=version) as watch:
        next(iter(watch))
    proxy.resume()
    catches_up(hostfit)


@pytest.mark.parametrize("fault", ["refuse", "silence"])
def test_it_is_unready_and_says_why_while_the_host_is_lost(host, proxy, hostfit, fault):
    getattr(proxy, fault)()
    wait_until(
        lambda: hostfit.get("/readyz")[0] == 503, "hostfit is unready", timeout=QUICK["staleAfter"] + 2
    )
    assert "lost contact" in free_nodes(hostfit)
    assert hostfit.get("/healthz")[0] == 200

    change_everything(host)
    proxy.resume()
    catches_up(hostfit)


def test_a_quiet_host_is_not_a_lost_one(hostfit):
    stays(hostfit.is_ready, "hostfit is ready", seconds=QUICK["staleAfter"] * 1.5, show=hostfit.logs)
    assert free_nodes(hostfit) == BEFORE


def test_it_refuses_to_answer_before_its_first_sync(sandbox, proxy):
    proxy.stall()
    hostfit = sandbox.serve(kubeconfig=proxy.kubeconfig, wait=False)
    hostfit.wait_for(lambda: hostfit.get("/readyz")[0] == 503, "hostfit answers that it is unready")
    assert "first sync" in free_nodes(hostfit)

    proxy.resume()
    hostfit.wait_ready()
    assert free_nodes(hostfit) == BEFORE


def test_a_watch_event_of_a_megabyte_is_read(host, hostfit):
    host.create(pod("big", node="filled", containers=[container(cpu="1", args=["x" * 2**20])]))
    wait_until(lambda: free_nodes(hostfit) == {"removed"}, show=lambda: free_nodes(hostfit))
