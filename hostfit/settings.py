"""The settings file: what is too structured, or too rarely changed, for a flag."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from hostfit.errors import Problem
from rebalancer.settings import RebalanceSettings
from syncer.host_rules import Registration
from syncer.lease import LeaseTimes
from syncer.quantity import Quantity, parse_list
from syncer.reboot.settings import RebootSettings
from syncer.reflector import STALE_AFTER
from syncer.yaml_file import FileError, read_yaml

_Pattern = Annotated[str, Meta(pattern=r"^([-a-z0-9]{1,63}|[-a-z0-9]{0,62}\*)\Z")]


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class TenantSettings(Section, frozen=True):
    host_namespace: Annotated[str, Meta(pattern=r"^[-a-z0-9]{0,63}\Z")] = ""
    # As in vcluster's `sync.toHost.namespaces.mappings.byName`.
    namespace_mappings: dict[_Pattern, _Pattern] = field(default_factory=dict)
    # What the host adds to each of the tenant's pods, such as an injected sidecar.
    extra_requests: dict[str, Quantity] = field(default_factory=dict)
    extra_limits: dict[str, Quantity] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for own, host in self.namespace_mappings.items():
            if own.endswith("*") != host.endswith("*"):
                raise ValueError(f"namespaceMappings: both of {own} and {host} must end in *, or neither")
        self.registration()

    def registration(self) -> Registration:
        return Registration(
            self.host_namespace,
            tuple(parse_list(self.extra_requests, "extraRequests").items()),
            tuple(parse_list(self.extra_limits, "extraLimits").items()),
            tuple(self.namespace_mappings.items()),
        )


class Settings(Section, frozen=True):
    stale_after: Annotated[float, Meta(ge=3, le=3600)] = STALE_AFTER
    lease: LeaseTimes = field(default_factory=LeaseTimes)
    tenants: dict[str, TenantSettings] = field(default_factory=dict)
    reboot: RebootSettings = field(default_factory=RebootSettings)
    rebalance: RebalanceSettings = field(default_factory=RebalanceSettings)


def load_settings(path: Path | None) -> Settings:
    try:
        return msgspec.convert(read_yaml(path) or {}, Settings, strict=False) if path else Settings()
    except (FileError, msgspec.ValidationError) as error:
        raise Problem(f"settings file {path}: {error}") from None
