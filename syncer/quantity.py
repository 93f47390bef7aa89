"""Kubernetes quantities, read exactly. Amounts are integers of billionths until a pod's total is rounded."""

import re
from functools import lru_cache

Quantity = str | int | float

NANO = 10**9
MAX_AMOUNT = 2**63 - 1
_MAX_LENGTH = 128
# Kubernetes' own limit: a domain, a slash and a name.
_MAX_RESOURCE_NAME = 317

_FORM = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE])?)")
_POWER_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWER_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}


class InvalidQuantity(ValueError):
    pass


@lru_cache(maxsize=4096)
def parse_nanos(quantity: Quantity) -> int:
    """The amount in billionths, rounded up, and capped where Kubernetes caps it."""
    text = str(quantity)
    form = _FORM.fullmatch(text.strip()) if len(text) <= _MAX_LENGTH else None
    if form is None or not (form[2] or form[3]):
        raise InvalidQuantity(f"{text[:_MAX_LENGTH]!r} is not a quantity such as 500m, 2 or 1.5Gi")
    sign, whole, fraction, exponent, suffix = form.groups("")
    digits = int(whole + fraction) << _POWER_OF_TWO.get(suffix, 0)
    if digits and sign == "-":
        raise InvalidQuantity(f"{text!r} is negative")
    power = int(exponent or _POWER_OF_TEN.get(suffix, 0)) + 9 - len(fraction)
    # Beyond this range the result is the cap or one billionth, so the huge power is never computed.
    power = max(-2 * _MAX_LENGTH, min(power, _MAX_LENGTH))
    nanos: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return min(nanos, MAX_AMOUNT * NANO)


def parse_list(quantities: dict[str, Quantity] | None, field: str) -> dict[str, int]:
    """A resource list in billionths. An error names the entry under `field`."""
    amounts = {}
    for resource, quantity in (quantities or {}).items():
        if len(resource) > _MAX_RESOURCE_NAME:
            raise InvalidQuantity(f"{field}: a resource's name is over {_MAX_RESOURCE_NAME} characters")
        try:
            amounts[resource] = parse_nanos(quantity)
        except InvalidQuantity as error:
            raise InvalidQuantity(f"{field}.{resource}: {error}") from None
    return amounts


def to_units(resource: str, nanos: int) -> int:
    """Round up to what the kubelet counts in: millicores for cpu, whole units for the rest."""
    unit = NANO // 1000 if resource == "cpu" else NANO
    return min(-(-nanos // unit), MAX_AMOUNT)
