"""Computing a Dask DataFrame once, in one graph with the Series that belong to its rows.

After a merge or a shuffle Dask promises no order of rows, so two computations do not line up.
"""

import inspect
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import dask.base
import numpy as np
import pandas as pd
from dask.delayed import delayed

from bigridge.core.errors import DataError
from bigridge.engine.schedulers import active_client
from bigridge.engine.scratch import naming_full_scratch, scratch_folder
from bigridge.engine.workers import results_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_FOR_EACH_ROW = ("y", "sample_weight", "groups", "offset", "exposure", "row_ids")
_SHUFFLE = re.compile("zpartd|shuffle-transfer|hash-join-transfer")  # by disk, and between workers


@dataclass(frozen=True)
class ComputedFrame:
    """A Dask DataFrame whose partitions wait in scratch files."""

    empty: pd.DataFrame  # with its columns and their types
    paths: list[Path]

    def partitions(self) -> Iterator[pd.DataFrame]:
        return map(pd.read_pickle, self.paths)


def is_dask_table(value: Any) -> bool:
    """Whether it is a Dask DataFrame, Series or Index."""
    kinds = pd.DataFrame | pd.Series | pd.Index
    return dask.base.is_dask_collection(value) and isinstance(getattr(value, "_meta", None), kinds)


def computed(tables: Sequence[Any], folder: Path) -> list[ComputedFrame]:
    """Each task that they share runs once, and this process holds a partition at a time."""
    # Optimising would give each its own shuffle, of just the columns that it needs.
    partitions = [table.to_delayed(optimize_graph=len(tables) == 1) for table in tables]
    paths = [[folder / f"{k}-{i}" for i in range(len(x))] for k, x in enumerate(partitions)]
    parts, places = ([item for items in nested for item in items] for nested in (partitions, paths))
    with naming_full_scratch(folder):
        if (client := active_client()) is None:
            writes = map(delayed(pd.to_pickle), parts, places)
            dask.base.compute(*writes, scheduler="synchronous", optimize_graph=False)
        else:  # Its workers may be unable to reach the folder.
            futures = deque(client.compute(parts, optimize_graph=False))
            for path in places:
                pd.to_pickle(results_of(client, [futures.popleft()])[0], path)
    return [ComputedFrame(table._meta, own) for table, own in zip(tables, paths, strict=True)]


def computing_together(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function that takes X beside values for its rows, such as y."""
    signature = inspect.signature(function)

    @wraps(function)
    def with_computed(*args: Any, **kwargs: Any) -> Result:
        if not any(map(dask.base.is_dask_collection, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        given = call.arguments
        tables = {name: value for name, value in given.items() if is_dask_table(value)}
        _check_order(given, tables.keys() if "X" in tables else ())
        if not tables.keys() - {"X"}:
            return function(*args, **kwargs)
        with scratch_folder() as folder:
            for name, frame in zip(tables, computed(list(tables.values()), folder), strict=True):
                given[name] = frame if name == "X" else _whole(frame)
            return function(*call.args, **call.kwargs)

    return with_computed


def _check_order(given: dict[str, Any], together: Collection[str]) -> None:
    """Refuse what is computed apart from X, or was, if either has no fixed order of rows."""
    for name in _FOR_EACH_ROW:
        values, X = given.get(name), given.get("X")
        if name in together or values is None or np.isscalar(values):
            continue
        if _is_unordered(X) or _is_unordered(values):
            raise DataError(
                f"X and {name} may not line up, as a Dask DataFrame's rows come in another order "
                "each time after a merge or a shuffle.\nPass both as columns of that DataFrame, "
                "without .values or .compute(), or persist it first."
            )


def _is_unordered(value: Any) -> bool:
    """Dask says so only by the names of its tasks, which an array of a frame's values keeps."""
    keys = value.__dask_graph__() if dask.base.is_dask_collection(value) else ()
    return any(_SHUFFLE.search(str(key)) for key in keys)


def _whole(frame: ComputedFrame) -> Any:
    parts = list(frame.partitions())
    return parts[0].append(parts[1:]) if isinstance(frame.empty, pd.Index) else pd.concat(parts)
