"""A flag that can also be set in the environment."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def flag(name: str, *aliases: str, **settings: Any) -> Callable[[Command], Command]:
    """`--log-level` reads HOSTFIT_LOG_LEVEL."""
    variable = "HOSTFIT_" + name.removeprefix("--").upper().replace("-", "_")
    return click.option(name, *aliases, envvar=variable, show_envvar=True, **settings)
