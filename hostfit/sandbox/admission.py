"""The kubelet's admission rule. Written apart from the ledger, so that it can judge it."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from hostfit.sandbox.client import Json

SUFFIXES = {
    **{letter: Fraction(1000) ** power for power, letter in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
QUANTITY = re.compile(r"([+-]?[\d.]+(?:[eE][+-]?\d+)?)([a-zA-Z]*)")
ANY_ADDRESS = "0.0.0.0"


@dataclass(frozen=True)
class Footprint:
    """What a pod takes: millicores of cpu, whole units of the rest, and (address, protocol, port)."""

    amounts: Mapping[str, int]
    ports: frozenset[tuple[str, str, int]]


@functools.cache
def quantity(text: str) -> Fraction:
    match = QUANTITY.fullmatch(text)
    if not match or match[2] not in SUFFIXES:
        raise ValueError(f"not a quantity: {text!r}")
    return Fraction(match[1]) * SUFFIXES[match[2]]


def allocatable(node: Json) -> dict[str, int]:
    return _rounded(_exact(node["status"].get("allocatable", {})))


def footprint(pod: Json) -> Footprint:
    spec = pod["spec"]
    lasting: list[Json] = []
    moments = []
    for init in spec.get("initContainers", []):
        moments.append(_total([*lasting, init]))
        if init.get("restartPolicy") == "Always":
            lasting.append(init)
    lasting += spec["containers"]
    moments.append(_total(lasting))

    peak = {name: max(moment.get(name, Fraction()) for moment in moments) for m in moments for name in m}
    peak |= _exact(spec.get("resources", {}).get("requests", {}))
    for name, amount in _exact(spec.get("overhead", {})).items():
        peak[name] = peak.get(name, 0) + amount
    ports = frozenset(
        (port.get("hostIP") or ANY_ADDRESS, port.get("protocol", "TCP"), port["hostPort"])
        for container in lasting
        for port in container.get("ports", [])
        if port.get("hostPort")
    )
    return Footprint({"pods": 1} | _rounded(peak), ports)


def used(footprints: Iterable[Footprint]) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in footprints:
        total.update(each.amounts)
    return total


def tolerates(tolerations: Iterable[Json], taint: Json) -> bool:
    return any(
        each.get("effect", "") in ("", taint["effect"])
        and each.get("key", "") in ("", taint["key"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )


def refusal(pod: Json, node: Json, neighbours: Iterable[Footprint]) -> tuple[str, str] | None:
    """The reason and message with which a kubelet fails this pod, or None if it admits it."""
    neighbours = list(neighbours)
    wants, offers, taken = footprint(pod), allocatable(node), used(neighbours)
    for name, amount in wants.amounts.items():
        is_device = "/" in name
        if is_device and name not in offers:
            continue
        capacity = offers.get(name, 0)
        if amount and amount > capacity - taken[name]:
            figures = f"{name}, requested: {amount}, used: {taken[name]}, capacity: {capacity}"
            reason = "UnexpectedAdmissionError" if is_device else f"OutOf{name}"
            return reason, f"Node didn't have enough resource: {figures}"
    for address, *port in wants.ports:
        for other_address, *other_port in (each for other in neighbours for each in other.ports):
            if port == other_port and (address == other_address or ANY_ADDRESS in (address, other_address)):
                return "NodePorts", f"Host port {port[1]} is taken"
    for taint in node["spec"].get("taints", []):
        if taint["effect"] == "NoExecute" and not tolerates(pod["spec"].get("tolerations", []), taint):
            return "TaintToleration", f"The taint {taint['key']} is not tolerated"
    return None


def has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def _exact(amounts: Mapping[str, str]) -> dict[str, Fraction]:
    return {name: quantity(text) for name, text in amounts.items()}


def _rounded(amounts: Mapping[str, Fraction]) -> dict[str, int]:
    return {name: math.ceil(amount * 1000 if name == "cpu" else amount) for name, amount in amounts.items()}


def _total(containers: Iterable[Json]) -> dict[str, Fraction]:
    total: dict[str, Fraction] = {}
    for container in containers:
        for name, amount in _exact(container.get("resources", {}).get("requests", {})).items():
            total[name] = total.get(name, 0) + amount
    return total
