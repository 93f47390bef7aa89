from msgspec import Struct


class RebalanceSettings(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass
