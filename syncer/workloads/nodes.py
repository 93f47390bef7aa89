"""A node as one cluster's own scheduler sees it."""

import sys

from msgspec import Struct

from syncer.facts import node_facts
from syncer.objects import Node
from syncer.taints import Taint
from syncer.workloads.rules import NODE_NAME


class Standing(Struct, frozen=True, cache_hash=True, gc=False):
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = True


class Site(Struct, frozen=True, gc=False):
    labels: dict[str, str]
    standing: Standing
    allocatable: dict[str, int]


def site_facts(node: Node) -> Site:
    facts = node_facts(node)
    labels = {sys.intern(key): sys.intern(value) for key, value in (node.metadata.labels or {}).items()}
    standing = Standing(facts.taints, facts.cordoned, facts.ready)
    return Site(labels | {NODE_NAME: facts.name}, standing, facts.allocatable)
