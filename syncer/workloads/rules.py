"""What a pod's spec says about where it may run."""

from msgspec import Struct, field

from syncer.objects import Wire
from syncer.selectors import LabelSelector, Requirement
from syncer.taints import Toleration
from syncer.workloads.selectors import Labels, Selector, equal_to, flattened, matches

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# A node's name is kept among its labels, under a key that no label can have, for `matchFields`.
NODE_NAME = "<name>"
# The taints of a node that is down. The API server gives every pod a toleration for them.
DOWN_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")

# Selectors of which one must match.
Alternatives = tuple[Selector, ...]


class _NodeTerm(Wire):
    match_expressions: Selector = ()
    match_fields: Selector = ()

    @property
    def requirements(self) -> Selector:
        names = tuple(Requirement(NODE_NAME, each.operator, each.values) for each in self.match_fields)
        return self.match_expressions + names


class NodeSelector(Wire):
    node_selector_terms: list[_NodeTerm] | None = None

    @property
    def alternatives(self) -> Alternatives:
        # Unlike an empty label selector, an empty term matches no node.
        return tuple(filter(None, (term.requirements for term in self.node_selector_terms or ())))


class _Preference(Wire):
    weight: int = 0
    preference: _NodeTerm = field(default_factory=_NodeTerm)


class _NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[_Preference, ...] = field(default=(), name=PREFERRED)


class _PodTerm(Wire):
    label_selector: LabelSelector | None = None
    topology_key: str = ""
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class _PodAffinity(Wire):
    required: tuple[_PodTerm, ...] = field(default=(), name=REQUIRED)


class _Affinity(Wire):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)
    pod_affinity: _PodAffinity = field(default_factory=_PodAffinity)
    pod_anti_affinity: _PodAffinity = field(default_factory=_PodAffinity)


class _Spread(Wire):
    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class PlacementSpec(Wire):
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: tuple[_Spread, ...] = ()


class NodeRules(Struct, frozen=True, cache_hash=True, gc=False):
    selector: Selector = ()
    required: Alternatives | None = None
    preferred: tuple[tuple[int, Selector], ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def admit(self, labels: Labels) -> bool:
        return matches(self.selector, labels) and (
            self.required is None or any(matches(term, labels) for term in self.required)
        )

    def preference_for(self, labels: Labels) -> int:
        return sum(weight for weight, term in self.preferred if matches(term, labels))


class PodTerm(Struct, frozen=True, cache_hash=True, gc=False):
    selector: Selector | None
    topology_key: str
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class Spread(Struct, frozen=True, gc=False):
    term: PodTerm
    max_skew: int
    min_domains: int
    honours_affinity: bool
    honours_taints: bool


class Rules(Struct, frozen=True, cache_hash=True, gc=False):
    """Of the rules about other pods, only those that can make a node unfit."""

    nodes: NodeRules
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()

    @property
    def terms(self) -> tuple[PodTerm, ...]:
        return self.affinity + self.anti_affinity + tuple(each.term for each in self.spread)


def node_rules(spec: PlacementSpec) -> NodeRules:
    affinity = spec.affinity.node_affinity if spec.affinity else _NodeAffinity()
    return NodeRules(
        equal_to(spec.node_selector),
        affinity.required.alternatives if affinity.required else None,
        tuple((each.weight, term) for each in affinity.preferred if (term := each.preference.requirements)),
        spec.tolerations or (),
    )


def rules_of(spec: PlacementSpec, namespace: str, labels: Labels) -> Rules:
    affinity = spec.affinity or _Affinity()
    return Rules(
        node_rules(spec),
        tuple(_pod_term(term, namespace) for term in affinity.pod_affinity.required),
        tuple(_pod_term(term, namespace) for term in affinity.pod_anti_affinity.required),
        tuple(
            _spread(each, namespace, labels)
            for each in spec.topology_spread_constraints
            if each.when_unsatisfiable == "DoNotSchedule"
        ),
    )


def _pod_term(term: _PodTerm, namespace: str) -> PodTerm:
    return PodTerm(
        flattened(term.label_selector) if term.label_selector else None,
        term.topology_key,
        term.namespaces or (() if term.namespace_selector else (namespace,)),
        flattened(term.namespace_selector) if term.namespace_selector else None,
    )


def _spread(source: _Spread, namespace: str, labels: Labels) -> Spread:
    own = equal_to({key: labels[key] for key in source.match_label_keys if key in labels})
    selector = flattened(source.label_selector) + own if source.label_selector else None
    return Spread(
        PodTerm(selector, source.topology_key, (namespace,)),
        source.max_skew,
        source.min_domains,
        source.node_affinity_policy == "Honor",
        source.node_taints_policy == "Honor",
    )
