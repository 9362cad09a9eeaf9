"""Naming flags, and grouping those that several commands share."""

from collections.abc import Callable, Collection
from typing import Any

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def given_flags(flags: dict[str, Any], model: str, allowed: Collection[str]) -> dict[str, Any]:
    """Those that the user gave. One that is not for this model is refused."""
    given = {name: x for name, x in flags.items() if x is not None and x is not False}
    for name in given.keys() - set(allowed):
        raise ValueError(f"{flag_of(name)} is not for --model {model}. Leave it out.")
    return given


def together(*options: Decorator) -> Decorator:
    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return add
