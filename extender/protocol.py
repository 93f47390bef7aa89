"""The scheduler's extender protocol: its requests decoded, and replies encoded."""

from collections.abc import Callable
from operator import attrgetter
from typing import TypeVar

import msgspec
import numpy as np
import orjson
from msgspec import Raw, Struct, field

from extender.applicant import BadRequest
from extender.candidates import Candidates, Decoded, Indexed, Text
from extender.sift import Sifted
from extender.table import Rows, Table
from syncer.objects import Identity, Pod, Wire

MAX_NODES = 200_000
# A decoded value takes some twenty times the bytes of the shortest one, so large bodies are sized up first.
_SMALL = 4 << 20
MAX_VALUES = 8_000_000
# From about 400 names, the index is faster than decoding them. The upper end bounds its arrays.
_INDEXED_BYTES = range(24 << 10, _SMALL)
_TOO_MANY = f"bad request: `NodeNames`, `Nodes` or the list of victims has more than {MAX_NODES} entries"

Message = TypeVar("Message")


class _Message(Struct, rename="pascal", gc=False):
    pass


class _NodeList(Wire):
    # Left undecoded, because the reply repeats them.
    items: list[Raw] | None = None


class _Named(Wire):
    metadata: Identity


class _NodesArgs(_Message):
    pod: Pod
    node_names: list[str] | None = None
    nodes: _NodeList | None = None


class _Outline(_Message):
    pod: Raw
    node_names: Raw = Raw(b"null")
    node_name_to_meta_victims: Raw = Raw(b"null")


class BindArgs(_Message):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = field(name="PodUID")


class _MetaPod(_Message):
    uid: str = field(name="UID")


class _MetaVictims(_Message):
    pods: list[_MetaPod] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class _Victims(_Message):
    pods: list[_Named] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class _PreemptArgs(_Message):
    pod: Pod
    node_name_to_meta_victims: dict[str, _MetaVictims] | None = None
    node_name_to_victims: dict[str, _Victims] | None = None


class Victims(Struct, frozen=True):
    uids: tuple[str, ...] = ()
    # How many disruption budgets their removal breaks.
    violations: int = 0


def _decoder(kind: type[Message], what: str = "request") -> Callable[[bytes | Raw], Message]:
    decode = msgspec.json.Decoder(kind).decode

    def checked(body: bytes | Raw) -> Message:
        try:
            return decode(body)
        except ValueError as error:
            raise BadRequest(f"bad {what}: {error}") from None
        except RecursionError:
            raise BadRequest(f"bad {what}: JSON is nested too deeply") from None

    return checked


decode_pod = _decoder(Pod, "pod")
_decode_nodes_args = _decoder(_NodesArgs)
_decode_outline = _decoder(_Outline)
_decode_bind_args = _decoder(BindArgs)
_decode_preempt_args = _decoder(_PreemptArgs)
_decode_node = _decoder(_Named, "node in Nodes.items")
_name_of = attrgetter("metadata.name")


def _size_up(body: bytes) -> None:
    outline = _decode_outline(body)
    if len(outline.pod) > _SMALL:
        raise BadRequest(f"bad request: `Pod` is over the limit of {_SMALL >> 20} MiB")
    if max(_commas(outline.node_names), _commas(outline.node_name_to_meta_victims)) >= MAX_NODES:
        raise BadRequest(_TOO_MANY)
    if _commas(body) > MAX_VALUES:
        raise BadRequest(f"bad request: it has more than {MAX_VALUES} values")


def _commas(text: bytes | Raw) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(",")))


def decode_nodes_args(body: bytes, table: Table) -> tuple[Pod, Candidates]:
    """A filter or prioritize request."""
    # A scheduler puts `NodeNames` last. The index checks every byte of that list, so the decoder skips it.
    if len(body) in _INDEXED_BYTES and body.endswith(b'"]}') and (index := table.index()):
        start = body.rfind(b"[")
        head = body[:start]
        if head.endswith(b',"NodeNames":') and (rows := index.rows(memoryview(body)[start:-1])) is not None:
            return _decode_nodes_args(head + b"[]}").pod, Indexed(index, rows)
    if len(body) > _SMALL:
        _size_up(body)
    args = _decode_nodes_args(body)
    names, nodes = args.node_names, None
    if names is None:
        if args.nodes is None:
            raise BadRequest("bad request: one of `NodeNames` and `Nodes` is required")
        nodes = args.nodes.items or []
        names = list(map(_name_of, map(_decode_node, nodes[: MAX_NODES + 1])))
    if len(names) > MAX_NODES:
        raise BadRequest(_TOO_MANY)
    return args.pod, Decoded(table, names, nodes)


def decode_bind_args(body: bytes) -> BindArgs:
    args = _decode_bind_args(body)
    for each in msgspec.structs.fields(args) if not all(msgspec.structs.astuple(args)) else ():
        if not getattr(args, each.name):
            raise BadRequest(f"bad request: `{each.encode_name}` is empty")
    return args


def decode_preempt_args(body: bytes) -> tuple[Pod, dict[str, Victims]]:
    if len(body) > _SMALL:
        _size_up(body)
    args = _decode_preempt_args(body)
    offered = {
        node: Victims(tuple(pod.uid for pod in victims.pods or ()), victims.violations)
        for node, victims in (args.node_name_to_meta_victims or {}).items()
    } | {
        node: Victims(tuple(pod.metadata.uid for pod in victims.pods or ()), victims.violations)
        for node, victims in (args.node_name_to_victims or {}).items()
    }
    return args.pod, offered


def encode_filter(candidates: Candidates, sifted: Sifted) -> bytes:
    failed: tuple[list[Text], list[Text]] = ([], [])
    for obstacle, mask in sifted.refused:
        if reasons := candidates.with_reason(mask, obstacle.reason):
            failed[obstacle.unresolvable].append(reasons)
    return b"".join(
        (
            b'{"NodeNames":[' if candidates.nodes is None else b'{"Nodes":{"items":[',
            candidates.listed(sifted.passing),
            b'],"FailedNodes":{' if candidates.nodes is None else b']},"FailedNodes":{',
            b",".join(failed[False]),
            b'},"FailedAndUnresolvableNodes":{',
            b",".join(failed[True]),
            b'},"Error":""}',
        )
    )


def encode_scores(candidates: Candidates, points_off: Rows) -> bytes:
    return b"".join((b"[", *candidates.scored(points_off), b"]"))


def encode_preempt(chosen: dict[str, Victims]) -> bytes:
    by_node = {
        node: {"Pods": [{"UID": uid} for uid in victims.uids], "NumPDBViolations": victims.violations}
        for node, victims in chosen.items()
    }
    return orjson.dumps({"NodeNameToMetaVictims": by_node})


def encode_error(message: str) -> bytes:
    return orjson.dumps({"Error": message})
