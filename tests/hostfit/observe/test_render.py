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
    Reason,
    Replica,
    Status,
    TenantReport,
)
from hostfit.observe.status import node_reports
from hostfit.observe.words import amount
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
