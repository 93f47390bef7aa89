"""Waiting for a condition, with a message that says what was seen instead."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    check: Callable[[], T | None],
    what: str = "the condition holds",
    *,
    timeout: float = 30,
    interval: float = 0.05,
    show: Callable[[], object] | None = None,
) -> T:
    """Return the first true result of `check`. On a timeout, `show` adds the state to the message."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s until {what}; last saw {show() if show else result}")
        time.sleep(interval)
    return result


def stays(
    check: Callable[[], object],
    what: str = "the condition holds",
    *,
    seconds: float = 1,
    show: Callable[[], object] | None = None,
) -> None:
    """Fail as soon as `check` is false within the next `seconds`."""
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        if not (result := check()):
            raise AssertionError(
                f"after {elapsed:.1f} s, no longer: {what}; saw {show() if show else result}"
            )
        time.sleep(0.05)
