import contextlib

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender import protocol
from extender.applicant import BadRequest
from hostfit.sandbox import node, pod
from tests.world import World, seeded

WORLD = World(node("n0", cpu="1"), node("n1", cpu="4"))


def body(wanted=None, **fields):
    return orjson.dumps({"Pod": wanted or pod("p", cpu="2"), "NodeNames": ["n0", "n1"]} | fields)


@pytest.mark.parametrize("verb", [WORLD.advice.filter, WORLD.advice.prioritize])
@pytest.mark.parametrize(
    ("request_body", "named"),
    [
        (b"", "truncated"),
        (b'{"Pod": nope}', "malformed"),
        (b"[]", "Expected `object`"),
        (b'{"NodeNames": []}', "`Pod`"),
        (body(Pod=None), "$.Pod"),
        (body(NodeNames=None), "`NodeNames`"),
        (body(NodeNames=["n0", 7]), "$.NodeNames[1]"),
        (body(NodeNames=None, Nodes={"items": [{"metadata": {"name": 7}}]}), "Nodes.items"),
        (body(NodeNames=["n"] * (protocol.MAX_NODES + 1)), "more than"),
        (body(NodeNames=["n" * 30] * (protocol.MAX_NODES + 1)), "more than 200000"),
        (body(pod("p", annotations={"a": "x" * (5 << 20)})), "`Pod` is over the limit"),
        (b'{"Pod":{},"Nodes":{"items":[%b0]}}' % (b"0," * protocol.MAX_VALUES), "values"),
        (body(pod("p", containers=[{}] * 1001)), "more than 1000 containers"),
        (body(pod("p", containers={})), "$.Pod.spec.containers"),
        (body(pod("p", memory="1K")), "Pod.spec.containers[0].resources.requests.memory: '1K'"),
        (body(pod("p", overhead={"cpu": "-1"})), "Pod.spec.overhead.cpu"),
        (body(pod("p", annotations={"hostfit.io/reboot-avoidance": "stirct"})), "off, prefer or strict"),
        (b'{"Other":' + b"[" * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_an_error_that_names_the_field(verb, request_body, named):
    with pytest.raises(BadRequest) as error:
        verb(request_body)
    assert named in str(error.value)


def test_unknown_fields_are_ignored():
    reply = WORLD.advice.filter(body(pod("p", cpu="2", novelty={"a": [1]}), Later=True))
    assert orjson.loads(reply)["NodeNames"] == ["n1"]


def test_whole_nodes_come_back_whole_and_are_judged_by_the_hosts_figures():
    stale = [node("n0", cpu="64"), node("n1", cpu="1", labels={"a": 'b"'})]
    request = body(NodeNames=None, Nodes={"items": stale})
    assert orjson.loads(WORLD.advice.filter(request))["Nodes"]["items"] == stale[1:]
    assert {"Host": "n1", "Score": 10} in orjson.loads(WORLD.advice.prioritize(request))


def test_no_nodes_get_an_empty_answer():
    assert WORLD.filter(pod("p"), [])["NodeNames"] == []
    assert WORLD.advice.prioritize(body(NodeNames=[])) == b"[]"


def test_a_bind_names_the_field_that_is_empty():
    with pytest.raises(BadRequest, match="`Node` is empty"):
        protocol.decode_bind_args(b'{"PodName":"p","PodNamespace":"d","PodUID":"u","Node":""}')


def test_both_forms_of_victims_are_read():
    meta = {"NodeNameToMetaVictims": {"n0": {"Pods": [{"UID": "u"}], "NumPDBViolations": 1}}}
    whole = {"NodeNameToVictims": {"n0": {"Pods": [{"metadata": {"uid": "u"}}], "NumPDBViolations": 1}}}
    for form in (meta, whole):
        assert protocol.decode_preempt_args(body(**form))[1] == {"n0": protocol.Victims(("u",), 1)}


values = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=5)
fields = ["priority", "tolerations", "overhead", "resources", "affinity", "initContainers", "subdomain"]
keys = st.sampled_from(["cpu", "requests", "limits", "resources", "ports", "hostPort", "key", "nodeAffinity"])
junk = st.recursive(
    values, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2)
)


@seeded
@given(st.sampled_from(fields), junk)
def test_any_value_in_a_pod_gets_an_answer_or_a_named_error(field, value):
    request = body(pod("p", **{field: value}))
    with contextlib.suppress(BadRequest):
        assert orjson.loads(WORLD.advice.filter(request))["Error"] == ""
        assert all(0 < entry["Score"] <= 10 for entry in orjson.loads(WORLD.advice.prioritize(request)))
