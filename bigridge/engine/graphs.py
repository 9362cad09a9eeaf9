"""The keys and graphs that the engine gives to Dask."""

from collections.abc import Callable
from secrets import token_hex
from threading import Event
from typing import NamedTuple

from dask.task_spec import GraphNode

Key = tuple[str, str, int]
Graph = dict[Key, GraphNode]
# Makes a graph and its output keys. Tasks that are given an event leave early once it is set.
Build = Callable[[Event | None], tuple[Graph, list[Key]]]

FAN_IN = 8  # of the tree that adds partial sums


class Traffic(NamedTuple):
    """The bytes that one task of a pass is given, beside its blocks, and that it returns."""

    sent: int
    returned: int
    exchanged: int = 0  # that it holds for a round


def new_keys(name: str, count: int) -> list[Key]:
    """The scheduler remembers every distinct name, so only the rest of a key is unique."""
    token = token_hex(16)
    return [(f"bigridge-{name}", token, index) for index in range(count)]
