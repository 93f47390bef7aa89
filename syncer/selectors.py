"""Label selectors as the API has them, and their matching."""

from collections.abc import Mapping

from msgspec import Struct, field


class Requirement(Struct, frozen=True):
    """Serves label selectors and node selector terms alike."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                return compares(value, self.operator, self.values[0])
        return False


class LabelSelector(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """An empty one matches everything."""

    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


def compares(value: str, operator: str, bound: str) -> bool:
    """Gt and Lt, which hold only between integers."""
    try:
        return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    except ValueError:
        return False
