from msgspec import Struct


class RebootSettings(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass
