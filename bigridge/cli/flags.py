"""Naming flags, and grouping those that several commands share."""

from collections.abc import Callable
from typing import Any

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def together(*options: Decorator) -> Decorator:
    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return add
