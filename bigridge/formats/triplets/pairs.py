"""Pairs of ids to predict, with any ratings, a batch at a time and in the order they are kept."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.stages import Stage
from bigridge.engine.writing import row_blocks
from bigridge.formats.triplets.lines import AXES
from bigridge.formats.triplets.numbering import as_stored
from bigridge.formats.triplets.opening import Log
from bigridge.formats.triplets.parsing import stage_lines
from bigridge.store.arrays import TEXT

_PHASE = "Predicting"


class Pairs(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    ratings: np.ndarray  # NaN where there is none


def pairs_in_log(log: Log, size: int, budget: MemoryBudget) -> Generator[Pairs]:
    """Every line is checked before the first batch comes."""
    with scratch_folder() as folder:
        staged = [x for x in stage_lines(log, folder, budget, None, Stage()) if x.n_lines]
        if not staged:
            raise DataError(f"{log.name} has no pairs.")
        has_text = dict.fromkeys(AXES, False)
        for lines in (x.read(folder) for x in staged):
            for axis in AXES:
                has_text[axis] |= as_stored(lines[axis].dictionary, stays_text=False).dtype == TEXT
        for done, lines in enumerate(x.read(folder) for x in staged):
            progress.report(_PHASE, done / len(staged))
            ids = [_ids(lines[axis], stays_text=has_text[axis]) for axis in AXES]
            ratings = np.full(len(lines), np.nan)
            if "value" in lines.schema.names:
                ratings = lines["value"].to_numpy()
            for start in range(0, len(lines), size):
                yield Pairs(*(array[start : start + size] for array in (*ids, ratings)))


def _ids(cells: pa.DictionaryArray, *, stays_text: bool) -> np.ndarray:
    distinct = as_stored(cells.dictionary, stays_text=stays_text)
    return (distinct.astype(TEXT) if stays_text else distinct)[cells.indices.to_numpy()]


def pairs_in_dataset(data: Dataset, size: int, budget: MemoryBudget) -> Generator[Pairs]:
    """The stored entries, row by row. Without ids, positions stand for them."""
    row_ids, column_ids, first = data.row_ids, data.column_ids, 0
    for block in row_blocks(data._source, budget):
        progress.report(_PHASE, first / len(data))
        for start in range(0, block.indices.size, size):
            entries = np.arange(start, min(start + size, block.indices.size))
            rows = first + np.searchsorted(block.indptr, entries, side="right") - 1
            columns = block.indices[entries]
            yield Pairs(
                rows if row_ids is None else row_ids[rows],
                columns if column_ids is None else column_ids[columns],
                block.values[entries],
            )
        first += block.height
