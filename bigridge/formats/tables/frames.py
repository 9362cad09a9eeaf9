"""DataFrames of any library as tables. Narwhals brings each to pandas, over Arrow's buffers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from dask.base import is_dask_collection

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.scratch import naming_full_scratch
from bigridge.formats.tables.cells import valid_text
from bigridge.formats.tables.lazy import ComputedFrame, computed, is_dask_table
from bigridge.formats.tables.table import Table, rows_at_once

_SAMPLED_ROWS = 100


def as_pandas(X: Any) -> Any:
    """A pandas DataFrame for any library's that is in memory, and anything else as it is."""
    if isinstance(frame := _in_narwhals(X), nw.DataFrame):
        X = frame.to_arrow()
    if isinstance(X, pa.Table | pa.RecordBatch):
        return X.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    return X


def is_lazy(X: Any) -> bool:
    """Whether it is a DataFrame that has yet to be computed."""
    return _is_dask(X) or isinstance(X, ComputedFrame) or isinstance(_in_narwhals(X), nw.LazyFrame)


def _is_dask(X: Any) -> bool:
    return is_dask_table(X) and X.ndim == 2


def _in_narwhals(X: Any) -> Any:
    """Narwhals is handing Dask over to a plugin, and pandas needs no translating.

    For what it does not know it searches every installed package, so plain types are spared that.
    """
    is_plain = isinstance(X, str | PurePath | list | tuple | np.ndarray | Dataset) or sp.issparse(X)
    is_ours = is_plain or isinstance(X, pd.DataFrame) or is_dask_collection(X)
    return None if is_ours else nw.from_native(X, pass_through=True)


class FrameTable(Table):
    """If `partitions` is given, it yields the rows, and `frame` need only have the columns."""

    name = heading = "X"
    is_in_memory = True
    _n_label_columns = 3
    _n_totals: int | None = 0  # Every row has its y, or needs its prediction.
    remedies = {  # noqa: RUF012
        "drop": "leave it out of X",
        "drop unnamed": "leave it out of X",
        "categorical": "name it in Features(categorical=)",
        "dates": "name it in Features(dates=)",
        "date format": 'pass Features(date_format=), such as "%d/%m/%Y" or "%m/%d/%Y"',
        "text": "name it in Features(text=)",
        "missing": "use fillna or dropna, as a value cannot be NaN",
        "triplets": "Give X just the columns to use, named user, item and any rating or count",
    }

    def __init__(
        self,
        frame: pd.DataFrame,
        budget: MemoryBudget,
        partitions: Callable[[], Iterable[pd.DataFrame]] | None = None,
    ) -> None:
        self.partitions, self._budget = partitions or (lambda: [frame]), budget
        self.names = [str(name) for name in frame.columns]
        # So few rows are converted once, for all scans.
        is_short = partitions is None and len(frame) <= _SAMPLED_ROWS
        self._few_cells: dict[int, pa.Array] | None = {} if is_short else None
        with valid_text("X.columns"):
            pa.array(self.names)
        self.categorical = frozenset(
            j for j, dtype in enumerate(frame.dtypes) if dtype.type is pd.CategoricalDtype.type
        )

    @classmethod
    def computed(cls, X: Any, folder: Path, budget: MemoryBudget) -> "FrameTable":
        """A lazy frame is computed once, into the folder, and is never in memory whole."""
        if _is_dask(X):
            [X] = computed([X], folder)
        if isinstance(X, ComputedFrame):
            return cls(X.empty, budget, X.partitions)
        import pyarrow.parquet  # Loading it is slow.

        with naming_full_scratch(folder):
            nw.from_native(X).sink_parquet(path := folder / "frame.parquet")

        def row_groups() -> Iterator[pd.DataFrame]:
            with pyarrow.parquet.ParquetFile(path) as parquet:
                yield from map(
                    as_pandas, map(parquet.read_row_group, range(parquet.num_row_groups))
                )

        return cls(as_pandas(pyarrow.parquet.read_schema(path).empty_table()), budget, row_groups)

    def refuse_totals(self) -> None:
        """Before a fit. A last row that sums up the others cannot be left out, as y has one too."""
        self._n_totals = None
        deque(self.batches([]), maxlen=0)

    def _leave_out_totals(self, place: str) -> None:
        raise DataError(f"{place} sums up the rows above it.\nLeave it out of X and y.")

    def place(self, row: int) -> str:
        return f"X, row {row}"

    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        for frame in filter(len, self.partitions()):
            if self._few_cells is not None:
                if unread := [j for j in positions if j not in self._few_cells]:
                    self._few_cells.update(zip(unread, self._cells(frame, unread), strict=True))
                yield [self._few_cells[j] for j in positions]
                return
            sample = self._cells(frame, positions, slice(_SAMPLED_ROWS))
            length = sum(cells.nbytes for cells in sample) / len(sample[0])
            size = rows_at_once(len(positions), length, self._budget)
            for start in range(0, len(frame), size):
                yield self._cells(frame, positions, slice(start, start + size))

    def _cells(
        self, frame: pd.DataFrame, positions: Sequence[int], rows: slice = slice(None)
    ) -> list[pa.Array]:
        cells: list[pa.Array] = []
        with valid_text(lambda: f"X, column {self.label(positions[len(cells)])}"):
            for j in positions:
                cells.append(_as_arrow(_column(frame, j)[rows]))
        return cells


def first_cells(frame: pd.DataFrame, positions: Iterable[int]) -> list[Any]:
    return [_column(frame, j)[0] for j in positions]


def _column(frame: pd.DataFrame, position: int) -> Any:
    """Every public way to a column builds a Series, which takes thirty times as long."""
    return frame._get_column_array(position)


def _as_arrow(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray):
        return _converted(values)
    if isinstance(values, pd.Categorical) and (is_empty := values.isna()).any():
        places = pa.array((~is_empty).cumsum() - 1, mask=is_empty)
        return _as_arrow(values[~is_empty]).take(places)  # or large integers would become floats
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.to_timestamp()
    elif isinstance(values.dtype, pd.SparseDtype | pd.CategoricalDtype):
        values = values.to_numpy()  # or each batch would carry all of the categories
    return _converted(values)


def _converted(values: Any) -> pa.Array:
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # such as text beside numbers
        cells = pa.array(pd.array(pd.Series(values, dtype=object), dtype="string"))
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
