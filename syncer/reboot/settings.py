"""The `reboot:` section of the settings file."""

import re
from typing import Annotated

from msgspec import Meta, Struct, field

KINDS = ("label", "annotation", "taint", "condition")
STATES = ("waiting", "imminent", "ignored")
TAINT_MODES = ("off", "always", "unlessAllWait")


class _Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


def _one_of(choices: tuple[str, ...], given: object, name: str) -> str:
    for choice in choices:
        if choice.lower() == str(given).strip().lower():
            return choice
    raise ValueError(f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}")


class SignRule(_Section, frozen=True):
    """One of the first four is a key. A key that ends in * stands for all that begin like it."""

    label: str = ""
    annotation: str = ""
    taint: str = ""
    condition: str = ""
    # For a condition this is its status, by default True. For the others, by default any value counts.
    value: str | bool | int | None = None
    state: str = "waiting"
    # Whether the value is the time of the reboot, in Unix seconds or RFC 3339.
    value_is_time: bool = False

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, kind)) for kind in KINDS) != 1:
            raise ValueError("a sign needs exactly one of label, annotation, taint and condition")
        if not re.fullmatch(r"[\w./-]+|[\w./-]*\*", self.key, re.ASCII):
            raise ValueError(f"{self.kind} must be a key alone, which may end in *; a value goes in `value`")
        if self.value_is_time and self.condition:
            raise ValueError("valueIsTime does not apply to a condition")
        _one_of(STATES, self.state, "state")

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind))

    @property
    def key(self) -> str:
        return str(getattr(self, self.kind)).strip()

    @property
    def meaning(self) -> str:
        return _one_of(STATES, self.state, "state")


class KuredSettings(_Section, frozen=True):
    enabled: bool = True
    # NAMESPACE/NAME. If there are none, every DaemonSet that runs kured is read.
    daemon_sets: tuple[str, ...] = ()
    scrape_interval: Annotated[float, Meta(ge=0.1, le=3600)] = 5
    scrape_timeout: Annotated[float, Meta(ge=0.1, le=60)] = 2

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", each) for each in self.daemon_sets):
            raise ValueError("each of daemonSets must be NAMESPACE/NAME, in lower case")


class TaintSettings(_Section, frozen=True):
    # YAML reads a bare `off` as false.
    mode: str | bool = "off"

    def __post_init__(self) -> None:
        _ = self.chosen

    @property
    def chosen(self) -> str:
        return _one_of(TAINT_MODES, "off" if self.mode is False else self.mode, "mode")


class RebootSettings(_Section, frozen=True):
    # These come before the built-in signs, and so can overrule them.
    signs: tuple[SignRule, ...] = ()
    kured: KuredSettings = field(default_factory=KuredSettings)
    taint: TaintSettings = field(default_factory=TaintSettings)
