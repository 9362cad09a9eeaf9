"""Triplets of (row id, column id, rating) as a matrix. DuckDB numbers the ids and sorts."""

import warnings
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from bigridge.core import progress
from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.stages import Stage
from bigridge.engine.writing import Rows, write_batches
from bigridge.formats.tables.cells import WITH_EXPONENT, as_id_text, tidied
from bigridge.formats.tables.table import Table
from bigridge.formats.triplets.database import Database, database, hold_beside
from bigridge.formats.triplets.loading import load_triplets, plain_integer
from bigridge.formats.triplets.options import TripletOptions
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter

_BYTES_PER_ENTRY = 96  # as Arrow, as NumPy, and in the copies that drop repeats
_BYTES_PER_ID = 24  # with the count that the writer keeps for a column
_BYTES_PER_TEXT = 80  # beside its characters, while it is a Python object
# Among integers, a word such as 3e3 is one too, as R's readr writes it.
_INTEGER = f"""coalesce({plain_integer("written")}, CASE
    WHEN regexp_full_match(written, '{WITH_EXPONENT}') AND TRY_CAST(written AS DOUBLE) % 1 = 0
    THEN TRY_CAST(TRY_CAST(written AS DOUBLE) AS BIGINT) END)"""
_NOTES = {
    "repeated_pairs": "ratings replaced by a later one for the same pair: {:,}.",
    "empty_ratings": "lines skipped for an empty rating: {:,}.",
    "dropped_entries": "ratings dropped, in columns that the training data does not have: {:,}.",
}


def write_triplets(
    container: ContainerWriter,
    tables: Iterable[Table],
    name: str,
    options: TripletOptions,
    like: Columns | None,
    dtype: np.dtype,
    budget: MemoryBudget,
    stage: Stage,
) -> np.ndarray:
    """`write_batches`, with the ids. It records and warns of whatever was left out."""
    counts = Counter[str]()

    def batches() -> Generator[Rows]:
        # The database closes with the last batch, which frees its memory for the transpose.
        with database(budget, f"Reading {name}") as db:
            names, width = load_triplets(db, tables, options)
            # Two names mark a store of pairs, which has no ratings.
            container.description["triplets"] = names or (["0", "1"] if width == 2 else None)
            adds = width == 2 or options.values in ("counts", "any")
            [(counts["empty_ratings"],)] = db.execute(
                "DELETE FROM triplets WHERE rating IS NULL"
            ).fetchall()
            if not db.execute("FROM triplets LIMIT 1").fetchall():
                raise DataError(
                    f"{name} has no {'pairs' if adds else 'ratings'}.\n"
                    "If they are in other columns, pass triplets= (--triplets). If the first line "
                    "is not a header, pass header=False (--no-header)."
                )
            progress.report("Sorting", None)
            with budget.temporarily():  # the writer asks again for its share of what these hold
                row_ids = _number_ids(db, "row", budget)
                columns = like or Columns.named(_number_ids(db, "column", budget))
            if like is not None:
                counts["dropped_entries"] = _number_columns_like(db, like)
            check_shape((len(row_ids), columns.count), name)
            columns.write(container)
            yield from _sorted_rows(db, row_ids, columns.count, budget, counts, adds)

    with closing(batches()) as rows:
        column_indptr = write_batches(container, rows, dtype, budget, stage)
    container.description.update(counts)
    for key, note in _NOTES.items():
        if counts[key]:
            warnings.warn(f"{name}: {note.format(counts[key])}", stacklevel=4)
    return column_indptr


def _number_ids(db: Database, axis: str, budget: MemoryBudget) -> np.ndarray:
    """The ids in order. The table `{axis}_numbers` gives the position of each as written."""
    db.execute(
        f"""CREATE OR REPLACE TABLE ids AS SELECT written, {_INTEGER} AS number
        FROM (SELECT DISTINCT {axis}_id AS written FROM triplets)"""
    )
    query = "SELECT count(*), count(number), sum(strlen(written)) FROM ids"
    [(n_ids, n_integers, n_bytes)] = db.execute(query).fetchall()
    are_integers = n_integers == n_ids
    needed = _BYTES_PER_ID * n_ids
    needed += 0 if are_integers else _BYTES_PER_TEXT * n_ids + 2 * n_bytes
    hold_beside(budget, needed, f"Holding {n_ids:,} {axis} ids")
    db.execute(
        f"""CREATE TABLE {axis}_numbers AS
        SELECT written, {"number" if are_integers else "written"} AS id,
            dense_rank() OVER (ORDER BY id) - 1 AS position FROM ids"""
    )
    ids = db.execute(f"SELECT DISTINCT id FROM {axis}_numbers ORDER BY id").fetchnumpy()["id"]
    return np.asarray(ids, np.int64 if are_integers else TEXT)


def _number_columns_like(db: Database, like: Columns) -> int:
    """Make `column_numbers` from another's columns. Returns how many ratings fall outside them."""
    ids = np.arange(like.count) if like.ids is None else like.ids
    written = tidied(as_id_text(pa.array(ids.astype(TEXT).astype(object), pa.string())))
    db.register("known", pa.table({"id": written, "position": np.arange(like.count)}))
    as_known = "written" if ids.dtype == TEXT else f"({_INTEGER})::VARCHAR"
    # An earlier release may have stored both 7 and 7.0.
    db.execute(
        f"""CREATE TABLE column_numbers AS SELECT written, min(position) AS position
        FROM (SELECT DISTINCT column_id AS written FROM triplets)
        JOIN known ON id = {as_known} GROUP BY written"""
    )
    query = "SELECT count(*) FROM triplets ANTI JOIN column_numbers ON column_id = written"
    return db.execute(query).fetchall()[0][0]


def _sorted_rows(
    db: Database,
    row_ids: np.ndarray,
    width: int,
    budget: MemoryBudget,
    counts: Counter[str],
    adds: bool,
) -> Iterator[Rows]:
    """A repeated pair gets the sum of its values if `adds`, and else the last."""
    batches = db.sql(
        f"""SELECT r.position * {width:d} + c.position AS cell, rating FROM triplets
        JOIN row_numbers r ON row_id = r.written JOIN column_numbers c ON column_id = c.written
        ORDER BY cell, triplets.rowid"""
    ).to_arrow_reader(max(1, budget.block_bytes // _BYTES_PER_ENTRY))

    def rows(first: int, stop: int) -> Rows:
        indptr = np.searchsorted(cells, width * np.arange(first, stop + 1)).astype(np.int32)
        indices = (cells[: indptr[-1]] % width).astype(np.int32)
        block = Block(indptr, indices, ratings[: indptr[-1]], width)
        return Rows(block, {"row_ids": row_ids[first:stop]})

    cells, ratings, first = np.empty(0, np.int64), np.empty(0), 0
    counts["repeated_pairs"] = 0
    for batch in batches:
        cells = np.concatenate([cells, batch["cell"].to_numpy()])
        ratings = np.concatenate([ratings, batch["rating"].to_numpy()])
        is_last = np.append(cells[:-1] != cells[1:], True)
        if adds:
            ratings = np.add.reduceat(ratings, np.flatnonzero(np.roll(is_last, 1)))
        else:
            counts["repeated_pairs"] += int(cells.size - is_last.sum())
            ratings = ratings[is_last]
        cells = cells[is_last]
        # The last row waits, because the next batch may go on with it.
        if (stop := int(cells[-1]) // width) > first:
            yield rows(first, stop)
            waiting = np.searchsorted(cells, stop * width)
            cells, ratings, first = cells[waiting:], ratings[waiting:], stop
            progress.report("Writing", stop / len(row_ids))
    yield rows(first, len(row_ids))
