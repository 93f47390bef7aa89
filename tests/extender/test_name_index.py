import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.applicant import BadRequest
from extender.candidates import Indexed
from extender.name_index import NameIndex
from extender.protocol import decode_nodes_args
from hostfit.sandbox import node, pod
from tests.world import World, seeded


@seeded
@given(st.lists(st.text(min_size=1), min_size=1, unique=True), st.data())
def test_the_index_gives_the_right_rows_or_gives_up(known, data):
    asked = data.draw(st.lists(st.sampled_from(known) | st.text()))
    names = ["", *known]
    rows = NameIndex(names).rows(memoryview(orjson.dumps(asked)))
    if rows is not None:
        assert [names[row] for row in rows] == asked
        assert all(rows)


@seeded
@given(st.lists(st.text(min_size=1, max_size=40), min_size=1, unique=True), st.data())
def test_names_of_any_lengths_are_spelt_whole_and_in_order(known, data):
    rows = data.draw(st.lists(st.integers(0, len(known) - 1)))
    spelt = NameIndex(known).spell(np.array(rows, np.intp), np.array(b","))
    assert orjson.loads(b"[%b]" % bytes(spelt[:-1])) == [known[row] for row in rows]


def test_the_index_finds_every_node_of_a_large_host():
    names = ["", *(f"ip-10-0-{number // 256}-{number % 256}.compute.internal" for number in range(5000))]
    rows = NameIndex(names).rows(memoryview(orjson.dumps(names[:0:-1])))
    assert rows is not None
    assert rows.tolist() == list(range(5000, 0, -1))


def test_the_index_gives_up_on_other_json():
    index = NameIndex(["", "a", "b"])
    for text in (b"null", b"[]", b'"a"', b'["a", "b"]', b'[["a"]]', b'["a",1]', b'["\\u0061"]', b'["a,b"]'):
        assert index.rows(memoryview(text)) is None


def test_a_long_request_gets_the_same_answers_by_either_path_as_nodes_come_and_go():
    names = [f"ip-10-0-{number}.eu-west-1.compute.internal" for number in range(700)]
    world = World(*(node(name, cpu=str(1 + index % 3)) for index, name in enumerate(names)))
    changes = [
        lambda: world.host_pod("hog", cpu="2", node=names[1]),
        lambda: world.ledger.nodes.put(names[2], None),
        lambda: world.put_node(node("takes-the-spare-row", cpu="9")),
        lambda: world.put_node(node(names[2], cpu="9")),
    ]
    for change in changes:
        change()
        for seconds in (0, 2):
            world.now += seconds
            request = orjson.dumps({"Pod": pod("p", cpu="2"), "NodeNames": names[::-1]})
            for verb in (world.advice.filter, world.advice.prioritize):
                spaced = request.replace(b'","ip', b'", "ip')
                assert orjson.loads(verb(request)) == orjson.loads(verb(spaced))
    assert isinstance(decode_nodes_args(request, world.fit.table)[1], Indexed)


def test_a_long_list_of_known_names_counts_only_as_the_requests_own_node_names():
    names = [f"ip-10-0-{number}.eu-west-1.compute.internal" for number in range(700)]
    advice, first = World(*map(node, names)).advice, {"Pod": pod("p"), "NodeNames": names[:1]}
    for key in ("Other", 'x,"NodeNames', "OtherNodeNames"):
        assert orjson.loads(advice.filter(orjson.dumps(first | {key: names})))["NodeNames"] == names[:1]
    with pytest.raises(BadRequest):
        advice.filter(orjson.dumps({"Pod": pod("p"), "NodeNames": names})[:-1] + b"]")
    with pytest.raises(BadRequest, match="truncated"):
        advice.filter(orjson.dumps(first | {"Inner": {"a": 1, "NodeNames": names}})[:-1])
