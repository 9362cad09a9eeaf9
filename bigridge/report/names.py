"""Showing users' names, which may hold anything, so that no character acts or disappears."""

from collections.abc import Callable
from itertools import accumulate


def legible(name: object, longest: int, can_show: Callable[[str], bool] = str.isprintable) -> str:
    """The name with Python's escapes for what cannot be shown, and its middle cut if it is long."""
    pieces = [char if can_show(char) else ascii(char)[1:-1] for char in str(name)]
    if sum(map(len, pieces)) > longest:
        # Names tend to differ at their ends, so both stay.
        half = (longest - 1) // 2
        pieces = [*_leading(pieces, half), "…", *_leading(pieces[::-1], half)[::-1]]
    text = "".join(pieces)
    return text if text and text == text.strip() else f'"{text}"'


def _leading(pieces: list[str], length: int) -> list[str]:
    """As many whole pieces as fit in `length` characters."""
    return pieces[: sum(end <= length for end in accumulate(map(len, pieces)))]
