"""Naming flags, sharing them between commands, and listing them under headings in --help."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Flag(click.Option):
    def __init__(self, *names: Any, heading: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.heading = heading


class CommandWithHeadings(click.Command):
    """A command whose help lists its plain options first, and then those of each heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                heading = parameter.heading if isinstance(parameter, _Flag) else "Options"
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def under(heading: str) -> Callable[..., Decorator]:
    """Return a `click.option` whose flags are listed under this heading."""
    return partial(click.option, cls=_Flag, heading=heading)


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
