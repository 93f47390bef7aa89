"""The ways of failing that a real API server cannot be made to show on demand, from a scripted one."""

import asyncio
import time

import orjson
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from hostfit.sandbox import pod
from syncer.client import Client
from syncer.credentials import Credentials
from syncer.facts import host_pod_facts
from syncer.mirror import Mirror
from syncer.objects import Pod
from syncer.reflector import Reflector


def item(name, version=1, **options):
    found = pod(name, **options)
    found["metadata"] |= {"uid": name, "resourceVersion": str(version)}
    return found


def page(*items, version="1", token=""):
    return web.json_response({"metadata": {"resourceVersion": version, "continue": token}, "items": items})


def stream(*events):
    return web.Response(
        body=b"".join(orjson.dumps({"type": kind, "object": each}) + b"\n" for kind, each in events)
    )


def failure(code, **headers):
    return web.json_response({"code": code, "message": "no"}, status=code, headers=headers)


async def play(*script):
    """Answer each request with the next response. Return the requests, with what was known at each."""
    mirror, script, seen, finished = Mirror(), list(script), [], asyncio.Event()

    async def answer(request):
        seen.append(
            {
                **request.query,
                "known": sorted(mirror.items),
                "at": time.monotonic(),
                "current": reflector.is_current,
            }
        )
        if not script:
            finished.set()
        return script.pop(0) if script else stream()

    app = web.Application()
    app.router.add_get("/pods", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url(""))}}],
        }
        async with Client(Credentials.from_document(kubeconfig)) as client:
            reflector = Reflector(client, "/pods", Pod, host_pod_facts, mirror)
            running = asyncio.create_task(reflector.run())
            await asyncio.wait([running, asyncio.create_task(finished.wait())], return_when="FIRST_COMPLETED")
            assert running.cancel(), running.exception()
    return seen


async def test_a_list_is_paged_and_shows_nothing_until_it_is_whole():
    first, second, watch = await play(page(item("a"), token="t"), page(item("b"), version="7"))
    assert (first["limit"], second["continue"], second["known"], second["current"]) == ("500", "t", [], False)
    assert (watch["resourceVersion"], watch["allowWatchBookmarks"], watch["known"]) == (
        "7",
        "true",
        ["a", "b"],
    )


async def test_an_expired_continue_token_starts_the_list_again():
    seen = await play(page(item("old"), token="t"), failure(410), page(item("new")))
    assert "continue" not in seen[2]
    assert seen[-1]["known"] == ["new"]


@pytest.mark.parametrize(
    "broken",
    [
        lambda: failure(410),
        lambda: stream(("ERROR", {"code": 410, "message": "old"})),
        lambda: web.Response(text="<html>\n"),
    ],
    ids=["410", "410 in the stream", "not JSON"],
)
async def test_a_watch_that_cannot_resume_leads_to_a_relist_with_deletions(broken):
    seen = await play(
        page(item("gone"), item("stays")), broken(), page(item("stays"), token="t"), page(item("new"))
    )
    assert [each["known"] for each in seen[-2:]] == [["gone", "stays"], ["new", "stays"]]


async def test_a_watch_resumes_from_a_bookmark_and_after_a_server_error_without_a_list():
    seen = await play(page(), stream(("BOOKMARK", {"metadata": {"resourceVersion": "9"}})), failure(500))
    assert [each["resourceVersion"] for each in seen[1:]] == ["1", "9", "9"]


async def test_retry_after_is_honoured():
    refused, retried, _ = await play(failure(429, **{"Retry-After": "1"}), page())
    assert retried["at"] - refused["at"] >= 1


async def test_an_event_of_megabytes_is_read():
    seen = await play(
        page(), stream(("ADDED", item("big", annotations={"a": "x" * 3_000_000})), ("ADDED", item("next")))
    )
    assert seen[-1]["known"] == ["big", "next"]


async def test_an_odd_object_keeps_its_last_facts_and_stops_nothing(caplog):
    events = [
        ("MODIFIED", item("a", 2, cpu="lots")),
        ("ADDED", item("odd", 3, containers=7)),
        ("ADDED", item("c", 4)),
    ]
    seen = await play(
        page(item("a"), 42, item("b")), stream(*events, ("DELETED", item("b", 5, containers=7)))
    )
    assert (seen[-1]["known"], seen[-1]["resourceVersion"]) == (["a", "c"], "5")
    assert caplog.text.count("cannot read an object") == 3


async def test_a_relist_too_large_for_one_step_ends_whole():
    names = [f"p{index:04}" for index in range(1500)]
    seen = await play(page(item("old")), failure(410), page(*map(item, names)))
    assert (seen[-1]["known"], seen[-1]["current"]) == (names, True)


async def test_a_pod_nested_as_deeply_as_the_api_allows_is_still_counted():
    def deep(name):
        found = item(name, annotations={"brackets": '"}]\\'})
        found["metadata"]["managedFields"] = [
            {"fieldsV1": orjson.Fragment(b'{"f:a":' * 9990 + b"{}" + b"}" * 9990)}
        ]
        return found

    listed = web.Response(
        body=orjson.dumps({"metadata": {"resourceVersion": "1"}, "items": [deep("a"), item("b")]})
    )
    seen = await play(listed, stream(("ADDED", deep("c"))))
    assert seen[-1]["known"] == ["a", "b", "c"]
