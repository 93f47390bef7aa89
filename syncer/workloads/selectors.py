"""Selectors in a form that can be a cache's key: a tuple of requirements that must all hold."""

from collections.abc import Mapping

from syncer.selectors import LabelSelector, Requirement

Labels = Mapping[str, str]
Selector = tuple[Requirement, ...]


def equal_to(labels: Labels | None) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def flattened(selector: LabelSelector) -> Selector:
    return equal_to(selector.match_labels) + selector.match_expressions


def matches(selector: Selector | None, labels: Labels) -> bool:
    """As in the API, an empty selector matches everything and a missing one nothing."""
    return selector is not None and all(each.matches(labels) for each in selector)
