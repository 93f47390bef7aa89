"""Amounts, times and lists as people read them."""

from collections.abc import Sequence

_MOST_NAMED = 5


def amount(resource: str, units: int) -> str:
    """As a manifest would write it. `resource` may be a quota's name for it, such as limits.cpu."""
    resource = resource.removeprefix("requests.").removeprefix("limits.")
    if resource == "cpu":
        return f"{units}m" if units % 1000 else str(units // 1000)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if units >= 1 << power:
                return f"{units / (1 << power):.2f}".rstrip("0").rstrip(".") + suffix
    return str(units)


def duration(seconds: float) -> str:
    for length, suffix in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{suffix}"
    return f"{max(0, seconds):.0f}s"


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def plain(text: str) -> str:
    """Without the codes that would steer a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
