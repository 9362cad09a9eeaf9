"""Pairs of ids to predict, with any ratings, a batch at a time and in the order they are kept."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.writing import row_blocks
from bigridge.formats.files import File, name_of
from bigridge.formats.triplets.database import database
from bigridge.formats.triplets.loading import load_triplets, plain_integer, tables_in
from bigridge.formats.triplets.options import TripletOptions
from bigridge.store.arrays import TEXT

_PHASE = "Predicting"


class Pairs(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    ratings: np.ndarray  # NaN where there is none


def pairs_in_files(
    files: list[File], options: TripletOptions, size: int, budget: MemoryBudget
) -> Generator[Pairs]:
    """Every line is checked before the first batch comes."""
    name = name_of(files)
    with database(budget, f"Reading {name}") as db:
        with closing(tables_in(files, options, budget)) as tables:
            load_triplets(db, tables, options)
        [(total, *n_integers)] = db.execute(
            f"""SELECT count(*), count({plain_integer("row_id")}),
            count({plain_integer("column_id")}) FROM triplets"""
        ).fetchall()
        if total == 0:
            raise DataError(f"{name} has no pairs.")
        row_type, column_type = ("BIGINT" if n == total else "VARCHAR" for n in n_integers)
        query = f"SELECT row_id::{row_type}, column_id::{column_type}, rating FROM triplets"
        for number, batch in enumerate(db.sql(query).to_arrow_reader(size)):
            progress.report(_PHASE, number * size / total)
            arrays = (column.to_numpy(zero_copy_only=False) for column in batch.columns)
            yield Pairs(*(a.astype(TEXT) if a.dtype == object else a for a in arrays))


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
