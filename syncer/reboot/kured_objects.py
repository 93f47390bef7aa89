"""What kured's DaemonSet and pods tell: its flags, its lock, and where its metrics are."""

import ipaddress
import re
from collections.abc import Collection
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from syncer.objects import Metadata, Wire
from syncer.reboot.selector import selector_text
from syncer.reboot.signs import parse_time
from syncer.reflector import by_name
from syncer.selectors import LabelSelector

LOCK_ANNOTATION = "weave.works/kured-node-lock"
_USUAL_HOME = "kube-system/kured"
_USUAL_PORT = 8080
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _Variable(Wire):
    name: str = ""
    value: str = ""


class _Port(Wire):
    name: str = ""
    container_port: int = 0


class _Container(Wire):
    name: str = ""
    image: str = ""
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Variable] | None = None
    ports: list[_Port] | None = None

    @property
    def is_kured(self) -> bool:
        program = self.command[0] if self.command else ""
        image = re.split("[:@]", self.image.rpartition("/")[2])[0]
        return "kured" in (self.name, image, program.rpartition("/")[2])

    @property
    def _variables(self) -> dict[str, str]:
        return {each.name: each.value for each in self.env or () if each.value}

    def flag(self, name: str) -> list[str]:
        """Each value that the command line gives a flag, but for those taken from a ConfigMap or Secret."""
        variables = self._variables
        words = [
            re.sub(r"\$\((\w+)\)", lambda used: variables.get(used[1], used[0]), word)
            for word in (*(self.command or ()), *(self.args or ()))
        ]
        values = []
        for position, word in enumerate(words):
            if word.startswith(f"--{name}="):
                values.append(word.partition("=")[2])
            elif word == f"--{name}":
                values += words[position + 1 : position + 2]
        return [value for value in values if "$(" not in value]

    def last(self, name: str, default: str = "") -> str:
        """The value of a flag that takes one. For those alone, kured lets the environment overrule."""
        variable = "KURED_" + name.upper().replace("-", "_")
        return self._variables.get(variable) or (self.flag(name) or [default])[-1]


class _PodSpec(Wire):
    node_name: str = ""
    containers: list[_Container] = field(default_factory=list)

    @property
    def main(self) -> _Container:
        return max(self.containers, key=lambda each: each.is_kured, default=_Container())


class _PodStatus(Wire):
    phase: str = ""
    pod_ip: str = field(default="", name="podIP")


class KuredPod(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)


class _DaemonSetSpec(Wire):
    selector: LabelSelector = field(default_factory=LabelSelector)
    template: KuredPod = field(default_factory=KuredPod)


class DaemonSet(Wire):
    metadata: Metadata
    spec: _DaemonSetSpec = field(default_factory=_DaemonSetSpec)


class Installation(Struct, frozen=True):
    """One DaemonSet that runs kured."""

    uid: str
    namespace: str
    pod_selector: str
    # NAMESPACE/NAME of the DaemonSet that carries its lock. Several installations may share one.
    lock_home: str
    lock_annotation: str
    taint: str
    blocking_selectors: tuple[str, ...]


class DaemonSetFacts(Struct, frozen=True):
    annotations: dict[str, str]
    kured: Installation | None


def daemon_set_facts(found: DaemonSet, named: Collection[str] = ()) -> DaemonSetFacts:
    """If any DaemonSets are `named`, they and no others are taken for kured."""
    metadata, kured = found.metadata, found.spec.template.spec.main
    annotations = {key: value for key, value in (metadata.annotations or {}).items() if key != _LAST_APPLIED}
    if not (by_name(metadata) in named if named else kured.is_kured or by_name(metadata) == _USUAL_HOME):
        return DaemonSetFacts(annotations, None)
    installation = Installation(
        metadata.uid,
        metadata.namespace,
        selector_text(found.spec.selector),
        f"{kured.last('ds-namespace', 'kube-system')}/{kured.last('ds-name', 'kured')}",
        kured.last("lock-annotation", LOCK_ANNOTATION),
        kured.last("prefer-no-schedule-taint"),
        tuple(kured.flag("blocking-pod-selector")),
    )
    return DaemonSetFacts(annotations, installation)


class Target(Struct, frozen=True):
    """The kured pod of one installation on one node."""

    installation: str
    node: str
    url: str


def target_of(pod: KuredPod, installation: str) -> Target | None:
    """None unless the DaemonSet with that UID owns the pod. Labels prove nothing: anyone can set them."""
    owner, status, kured = pod.metadata.controller, pod.status, pod.spec.main
    if owner is None or owner.uid != installation:
        return None
    # An ended pod's address may be another pod's by now.
    if not (pod.spec.node_name and status.pod_ip) or status.phase in ("Succeeded", "Failed"):
        return None
    address = ipaddress.ip_address(status.pod_ip)
    declared = next(
        (port.container_port for port in kured.ports or () if port.name == "metrics"), _USUAL_PORT
    )
    given = kured.last("metrics-port")
    port = int(given) if given.isdecimal() else declared
    host = f"[{address}]" if address.version == 6 else address
    return Target(installation, pod.spec.node_name, f"http://{host}:{port}/metrics")


def node_blocked_by(pod: KuredPod) -> str | None:
    """The node whose reboot this pod holds up, given that it matches a blocking selector."""
    return None if pod.status.phase in ("Succeeded", "Failed", "Unknown") else pod.spec.node_name or None


class Lock(Struct, frozen=True):
    node: str = field(default="", name="nodeID")
    created: str = ""
    nanoseconds: Annotated[int, Meta(le=2**63 - 1)] = field(default=0, name="TTL")
    # With --concurrency above 1, the annotation is a list of locks.
    locks: "tuple[Lock, ...] | None" = None

    @property
    def expires(self) -> float:
        if self.nanoseconds <= 0:
            return float("inf")
        return (parse_time(self.created) or 0) + self.nanoseconds / 1e9


def parse_locks(annotation: str) -> tuple[Lock, ...]:
    """Every lock in the text, expired ones too. Raises ValueError."""
    try:
        lock = msgspec.json.decode(annotation, type=Lock)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return tuple(each for each in lock.locks or (lock,) if each.node)
