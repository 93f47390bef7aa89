import json

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostfit.observe.render import as_json, bar, checkup_lines, explanation_lines, status_lines
from hostfit.observe.reports import (
    Check,
    Checkup,
    Explanation,
    NodeVerdict,
    QuotaLine,
    Reason,
    Replica,
    Status,
    TenantReport,
)
from hostfit.observe.status import node_reports
from hostfit.observe.words import amount, duration, some_of
from hostfit.sandbox import node
from syncer.facts import RebootLevel, RebootState
from tests.world import World, seeded

AMOUNTS = st.integers(0, 10) | st.integers(0, 2**63)


async def text_of(world, most=0):
    status = Status(
        "1", "https://host", "", False, "", "", [each async for each in node_reports(world.ledger)], []
    )
    return "\n".join(status_lines(status, most))


@seeded
@given(AMOUNTS, AMOUNTS, AMOUNTS)
def test_a_bar_has_one_width_and_shows_every_part_that_is_not_zero(used, held, offered):
    cells = click.unstyle(bar(used, held, offered))
    assert len(cells) == 10
    assert ("█" in cells, "▒" in cells, "·" in cells) == (used > 0, held > 0, offered > used + held)


@pytest.mark.parametrize(
    ("resource", "units", "text"),
    [
        ("cpu", 2000, "2"),
        ("limits.cpu", 250, "250m"),
        ("memory", 3 << 29, "1.5Gi"),
        ("memory", 100 << 20, "100Mi"),
    ],
)
def test_amounts_read_as_in_a_manifest(resource, units, text):
    assert amount(resource, units) == text


async def test_a_shortened_status_keeps_the_nodes_that_need_attention():
    world = World(*(node(name) for name in ("calm", "full", "waits")))
    world.host_pod("hog", cpu="4", node="full")
    world.ledger.set_reboot("waits", RebootState(RebootLevel.WAITING, "kured", blocked=True))
    text = await text_of(world, most=2)
    assert "reboot waiting, blocked (kured)" in text
    assert "\nfull " in text
    assert "\ncalm " not in text
    assert "and 1 more" in text


async def test_a_name_cannot_steer_the_terminal():
    world = World()
    world.host_pod("odd", node="n\x1b[2J\nfake")
    assert "n [2J fake" in await text_of(world)


def test_what_a_tenant_wrote_cannot_steer_the_terminal_as_text_or_as_json():
    odd = "a\x1b[2J\x9b2J\x7f\u202e\nb"
    replica, nodes = Replica("1", "", "", True, "", odd), [NodeVerdict(odd, [Reason(odd, detail=odd)])]
    explanation = Explanation(replica, odd, odd, "no-node", odd, odd, {odd: 1}, nodes=nodes)
    checkup = Checkup([Check(odd, odd, "failed", odd)])
    status = Status("1", "", "", True, "", odd, [], [TenantReport(odd, odd, False, odd, 0, 0, 0, 0, 0, 0)])
    for line in (*explanation_lines(explanation, 0), *checkup_lines(checkup), *status_lines(status, 0)):
        assert click.unstyle(line).lstrip("\n").isprintable()
        assert "\x1b[2J" not in line
    assert as_json(explanation).replace("\n", "").isprintable()
    assert json.loads(as_json(explanation))["schedulerMessage"] == odd


def test_times_and_long_lists_are_shortened():
    assert [duration(each) for each in (-1, 119, 120, 7200, 3 * 86400)] == ["0s", "119s", "2m", "2h", "3d"]
    assert [some_of(list(each)) for each in ("ab", "abcdefg")] == ["a, b", "a, b, c, d, e and 2 more"]


async def test_only_extended_resources_that_some_node_offers_get_a_column():
    found = node("n")
    found["status"]["allocatable"] |= {"example.com/gpu": "1", "example.com/none": "0", "hugepages-2Mi": "1"}
    assert ["PODS", "EXAMPLE.COM/GPU", "HOLDS"] in [
        line.split()[3:6] for line in (await text_of(World(found))).splitlines()
    ]


def test_a_shortened_explanation_shows_the_quota_and_counts_the_reasons_of_all_nodes():
    nodes = [NodeVerdict(f"n{index}", [Reason("Too many pods")]) for index in range(3)]
    quotas = [QuotaLine("team", "requests.cpu", 500, 1000, 2000)]
    found = Explanation(Replica("1", "", "", True, "", ""), "a", "p", "no-node", "", "", {}, quotas, nodes)
    lines = [" ".join(line.split()) for line in explanation_lines(found, 1)]
    assert {"team requests.cpu 500m 1 2", "n0 Too many pods", "3 Too many pods"} <= set(lines)
    assert "n1 Too many pods" not in lines
