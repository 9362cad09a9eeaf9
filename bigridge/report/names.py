"""Showing users' names, which may hold anything, so that no character acts or disappears.

A name stands in a report's text as a mark, which is replaced once the page is whole. Only then is
it known which long names must be told apart.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate, takewhile

from markupsafe import escape

_MARK = re.compile("\u2068([0-9]+):([0-9a-f]*)\u2069")
_BEFORE_A_DIFFERENCE = 5  # characters


class Phrase(str):
    """The report's own words, in a place that usually has a user's name. They may hold marks."""


def marked(name: object, longest: int) -> str:
    return f"\u2068{longest}:{str(name).encode(errors='surrogatepass').hex()}\u2069"


def with_names(html: str) -> str:
    """Each is isolated, so that one written from the right does not reorder its neighbours."""
    by_length = defaultdict(list)
    for mark in _MARK.finditer(html):
        by_length[mark[1]].append(_name_in(mark))
    shown = {longest: told_apart(names, int(longest)) for longest, names in by_length.items()}
    return _MARK.sub(lambda mark: f"<bdi>{escape(shown[mark[1]][_name_in(mark)])}</bdi>", html)


def with_plain_names(text: str) -> str:
    """For where there can be no elements, as in a title."""
    return _MARK.sub(lambda mark: legible(_name_in(mark), int(mark[1])), text)


def _name_in(mark: re.Match[str]) -> str:
    return bytes.fromhex(mark[2]).decode(errors="surrogatepass")


def legible(name: object, longest: int, can_show: Callable[[str], bool] = str.isprintable) -> str:
    """The name with Python's escapes for what cannot be shown, and its middle cut if it is long."""
    pieces = _pieces(str(name), can_show)
    if sum(map(len, pieces)) > longest:
        # Names tend to differ at their ends, so both stay.
        half = (longest - 1) // 2
        pieces = [*_leading(pieces, half), "…", *_trailing(pieces, half)]
    text = "".join(pieces)
    return text if text and text == text.strip() else f'"{text}"'


def told_apart(
    names: Iterable[str], longest: int, can_show: Callable[[str], bool] = str.isprintable
) -> dict[str, str]:
    """Each one made `legible`. Those that would look alike show where they first differ.

    Any that still look alike are numbered.
    """
    shown = {name: legible(name, longest, can_show) for name in names}
    third = (longest - 2) // 3
    for twins in _twins(shown):
        shared = takewhile(lambda chars: len({*chars}) == 1, zip(*twins, strict=False))
        start = len(list(shared)) - _BEFORE_A_DIFFERENCE
        for name in twins if start > third else ():
            pieces = _pieces(name, can_show)
            parts = _leading(pieces, third), _leading(pieces[start:], third)
            shown[name] = "…".join(map("".join, [*parts, _trailing(pieces, third)]))
    for twins in _twins(shown):
        for number, name in enumerate(sorted(twins), 1):
            shown[name] += f" ({number})"
    return shown


def _twins(shown: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, text in shown.items():
        groups[text].append(name)
    return [names for names in groups.values() if len(names) > 1]


def _pieces(name: str, can_show: Callable[[str], bool]) -> list[str]:
    return [char if can_show(char) else ascii(char)[1:-1] for char in name]


def _leading(pieces: list[str], length: int) -> list[str]:
    """As many whole pieces as fit in `length` characters."""
    return pieces[: sum(end <= length for end in accumulate(map(len, pieces)))]


def _trailing(pieces: list[str], length: int) -> list[str]:
    return _leading(pieces[::-1], length)[::-1]
