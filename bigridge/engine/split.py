"""Arrays too large for one process, in parts that tasks work on.

An array is split along its first axis, which follows the matrix's rows or its columns. The
functions `mapped`, `summed` and `update` take a plain array or a `Split` alike. Each calls a
function on a run of the array's rows, and on the same run of any other arrays.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task

from bigridge.core.block import Axis
from bigridge.engine.graphs import FAN_IN, Graph, new_keys
from bigridge.engine.keeper import Keeper, Kept
from bigridge.store.stored_array import StoredArray

_VALUES_AT_ONCE = 2**18  # of a plain array, so that no temporary is as large as it


class Layout(NamedTuple):
    """Where the rows, or the columns, are cut."""

    axis: Axis
    bounds: np.ndarray

    @property
    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.bounds.tolist())]


@dataclass(eq=False)
class Split:
    """No part is ever changed. An update replaces them all, so any task can be repeated."""

    keeper: Keeper
    layout: Layout
    parts: list[Kept]

    @classmethod
    def made(cls, keeper: Keeper, layout: Layout, makers: Sequence[Callable[[], Any]]) -> "Split":
        """Each part is what its maker returns."""
        graph = _graph("make", np.asarray, list(map(keeper.calling, makers)))
        return cls(keeper, layout, keeper.keep(graph, list(graph)))

    @classmethod
    def of(cls, keeper: Keeper, layout: Layout, array: np.ndarray | StoredArray) -> "Split":
        if isinstance(array, StoredArray):
            makers = [partial(array.__getitem__, span) for span in layout.spans]
        else:
            makers = [partial(np.asarray, array[span]) for span in layout.spans]
        return cls.made(keeper, layout, makers)

    def __len__(self) -> int:
        return int(self.layout.bounds[-1])

    def map(self, function: Callable[..., np.ndarray], *others: "Split | list[Any]") -> "Split":
        """A list among the others has an item for each part."""
        graph = _graph("map", function, self.parts, *map(_by_part, others))
        return Split(self.keeper, self.layout, self.keeper.keep(graph, list(graph)))

    def update(self, function: Callable[..., object], *others: "Split | list[Any]") -> None:
        """By a function that changes its first argument."""
        self.parts = self.map(partial(_changed_copy, function), *others).parts

    def sum(self, function: Callable[..., Any], *others: "Split") -> Any:
        return sum(self._results(function, FAN_IN * self.keeper.threads, *others))

    def results(self, function: Callable[..., Any], *others: "Split | list[Any]") -> list[Any]:
        """One for each part, in this process."""
        return list(self._results(function, len(self.parts), *others))

    def slabs(self, function: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Iterator[Any]:
        """Bring the parts, or a function of each, to this process one at a time."""
        return self._results(function, 1)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        """Some rows, in this process."""
        distinct, places = np.unique(positions, return_inverse=True)
        bounds = self.layout.bounds
        wanted = np.split(distinct, np.searchsorted(distinct, bounds[1:-1]))
        within = [some - start for some, start in zip(wanted, bounds, strict=False)]
        return np.concatenate(self.results(operator.getitem, within))[places]

    def restart_from(self, saved: StoredArray) -> None:
        """Dask keeps every task behind a part, to repeat if the part is lost. A read is enough."""
        if self.keeper.is_remote:
            self.parts = Split.of(self.keeper, self.layout, saved).parts

    def _results(
        self, function: Callable[..., Any], at_once: int, *others: "Split | list[Any]"
    ) -> Iterator[Any]:
        arguments = [self.parts, *map(_by_part, others)]
        for start in range(0, len(self.parts), at_once):
            some = (column[start : start + at_once] for column in arguments)
            graph = _graph("fetch", function, *some)
            yield from self.keeper.fetch(graph, list(graph))


def _by_part(argument: Split | list[Any]) -> list[Any]:
    return argument.parts if isinstance(argument, Split) else argument


def _graph(name: str, function: Callable[..., Any], *columns: Sequence[Any]) -> Graph:
    calls = zip(new_keys(name, len(columns[0])), *columns, strict=True)
    return {key: Task(key, function, *arguments) for key, *arguments in calls}


def _changed_copy(function: Callable[..., object], part: np.ndarray, *others: Any) -> np.ndarray:
    function(part := part.copy(), *others)
    return part


def spans_of(array: np.ndarray | Split) -> list[slice]:
    """The runs of rows that are worked on together."""
    if isinstance(array, Split):
        return array.layout.spans
    step = max(1, _VALUES_AT_ONCE // array[:1].size)
    return [slice(start, min(start + step, len(array))) for start in range(0, len(array), step)]


def slabs(function: Callable[..., np.ndarray], array: np.ndarray | Split) -> Iterator[np.ndarray]:
    """The function of each run, in order and in this process."""
    if isinstance(array, Split):
        return array.slabs(function)
    return (function(array[span]) for span in spans_of(array))


def column_of(index: int, table: np.ndarray) -> np.ndarray:
    return table[:, index].copy()


def mapped(function: Callable[..., np.ndarray], array: np.ndarray | Split) -> np.ndarray | Split:
    """For a function that treats each row alone."""
    return array.map(function) if isinstance(array, Split) else function(array)


def summed(function: Callable[..., Any], array: np.ndarray | Split, *others: Any) -> Any:
    if isinstance(array, Split):
        return array.sum(function, *others)
    return sum(function(array[span], *(x[span] for x in others)) for span in spans_of(array))


def update(function: Callable[..., object], array: np.ndarray | Split, *others: Any) -> None:
    """By a function that changes its first argument."""
    if isinstance(array, Split):
        return array.update(function, *others)
    for span in spans_of(array):
        function(array[span], *(other[span] for other in others))
