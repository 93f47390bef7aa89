"""A controller's pod template, and whether a pod is still what the template would make."""

from msgspec import Struct, field, structs

from syncer.footprint import Footprint, footprint_of, unpack
from syncer.objects import Container, Metadata, Pod, PodSpec, Resources, Wire
from syncer.size import Size, is_extended, size_of
from syncer.workloads.pods import PodObject, Resident, ResidentMetadata, ResidentSpec, Trait, resident_facts
from syncer.workloads.rules import DOWN_TAINTS, NodeRules, Rules, node_rules

_PLACING_TRAITS = Trait.EPHEMERAL_CLAIMS | Trait.RESOURCE_CLAIMS | Trait.HOST_NETWORK


class TemplateSpec(ResidentSpec):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: Resources | None = None
    subdomain: str = ""
    priority_class_name: str = ""
    scheduling_gates: tuple[Wire, ...] = ()


class TemplateObject(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: TemplateSpec = field(default_factory=TemplateSpec)


class Template(Struct, frozen=True, gc=False):
    rules: NodeRules
    size: Size
    containers: frozenset[str]
    has_subdomain: bool
    # The pod that it describes. Kept only for a template that may have been edited under its pods.
    model: Resident | None

    def would_make(self, pod: Resident, footprint: Footprint) -> bool:
        """Admission adds to a template, so what only the pod has counts only where it may be left over."""
        fields = unpack(footprint)
        # Injected containers are left out: they would come again, and must not hide that another has grown.
        own = _size(
            [each for each in fields.containers or () if each.name in self.containers],
            [each for each in fields.init_containers or () if each.name in self.containers],
            fields.pod_resources,
        )
        requests = dict(own.requests)
        if any(amount > requests.get(name, 0) for name, amount in self.size.requests):
            return False
        if self.model is None:
            return _is_within(self.rules, pod.rules.nodes)
        return (
            (own.requests, own.ports) == (self.size.requests, self.size.ports)
            and self.has_subdomain == fields.has_subdomain
            and self.size.priority_class in ("", fields.priority_class)
            and self.model.labels.items() <= pod.labels.items()
            and _placement(self.model, own) == _placement(pod, own)
        )


def template_facts(source: TemplateObject, namespace: str, *, may_be_edited: bool) -> Template:
    spec, labels, annotations = source.spec, source.metadata.labels, source.metadata.annotations
    metadata = ResidentMetadata(namespace=namespace, labels=labels, annotations=annotations)
    return Template(
        node_rules(spec),
        _size(spec.containers, spec.init_containers, spec.resources, spec.priority_class_name),
        frozenset(each.name for each in (*(spec.containers or ()), *(spec.init_containers or ()))),
        bool(spec.subdomain),
        resident_facts(PodObject(metadata, spec)) if may_be_edited else None,
    )


def _size(
    containers: list[Container] | None,
    init_containers: list[Container] | None,
    resources: Resources | None,
    priority_class: str = "",
) -> Size:
    spec = PodSpec(
        containers=containers,
        init_containers=init_containers,
        resources=resources,
        priority_class_name=priority_class,
    )
    return size_of(footprint_of(Pod(spec=spec)))


def _is_within(gets: NodeRules, has: NodeRules) -> bool:
    """Whether a pod with the rules `has` already obeys all that one with `gets` would."""
    if not ({*gets.selector} <= {*has.selector} and {*gets.preferred} <= {*has.preferred}):
        return False
    return gets.required is None or (
        has.required is not None
        and all(any({*term} <= {*own} for term in gets.required) for own in has.required)
    )


def _placement(pod: Resident, size: Size) -> tuple[Rules, object]:
    """What decides where a pod may run, but for the tolerations that the API server adds by itself."""
    added = {*DOWN_TAINTS, *(name for name, _ in size.requests if is_extended(name))}
    stated = tuple(each for each in pod.rules.nodes.tolerations if each.key not in added)
    rules = structs.replace(pod.rules, nodes=structs.replace(pod.rules.nodes, tolerations=stated))
    return rules, (
        pod.scheduler,
        pod.runtime_class,
        pod.claims,
        pod.annotations,
        pod.traits & _PLACING_TRAITS,
    )
