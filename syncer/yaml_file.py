"""Reads a YAML file that a person wrote."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 1 << 20


class FileError(Exception):
    """The message names the cause, and never quotes the file."""


class _UniqueKeys(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise FileError(f"line {key.start_mark.line + 1}: the key {key.value!r} is given twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_yaml(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise FileError(error.strerror) from None


def parse_yaml(data: bytes) -> Any:
    """The one document in `data`, or None if there is none."""
    if len(data) > MAX_BYTES:
        raise FileError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        documents = [each for each in yaml.load_all(data, _UniqueKeys) if each is not None]
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FileError(f"not valid YAML{where}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise FileError(f"not UTF-8 or UTF-16 text: {error.reason} at byte {error.position}") from None
    except (RecursionError, ValueError) as error:
        raise FileError("nested too deeply" if isinstance(error, RecursionError) else str(error)) from None
    if len(documents) > 1:
        raise FileError(f"has {len(documents)} YAML documents, and must have one")
    return documents[0] if documents else None
