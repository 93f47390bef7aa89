"""Label selectors to and from their text form, which kured's flags and a watch's query use."""

import re

from syncer.selectors import LabelSelector, Requirement

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(]*\))")
_REQUIREMENT = re.compile(
    r"""!\s*(?P<absent>[\w./-]+)
      | (?P<key>[\w./-]+) (?: \s*(?P<sign>==|=|!=|[<>](?=\s*\d+$))\s*(?P<value>[\w.-]*)
                            | \s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\) )?""",
    re.ASCII | re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}
_FORMS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


def parse_selector(text: str) -> LabelSelector:
    """Raises ValueError."""
    terms = _COMMA_OUTSIDE_BRACKETS.split(text) if text.strip() else []
    return LabelSelector(match_expressions=tuple(_requirement(term.strip()) for term in terms))


def selector_text(selector: LabelSelector) -> str:
    terms = [f"{key}={value}" for key, value in selector.match_labels.items()]
    terms += [
        _FORMS[each.operator].format(each.key, ",".join(each.values)) for each in selector.match_expressions
    ]
    return ",".join(terms)


def _requirement(text: str) -> Requirement:
    found = _REQUIREMENT.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not a label requirement")
    if found["absent"]:
        return Requirement(found["absent"], "DoesNotExist")
    if operator := found["sign"] or found["word"]:
        values = (found["value"] or found["values"] or "").split(",")
        return Requirement(found["key"], _OPERATORS[operator], tuple(map(str.strip, values)))
    return Requirement(found["key"], "Exists")
