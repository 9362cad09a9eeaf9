"""From files to a store, in bounded memory."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset, open_zarr
from bigridge.formats.choice import OPTIONS, Input
from bigridge.formats.features.writing import write_table
from bigridge.formats.files import Sources, name_of
from bigridge.formats.in_memory.arrays import storage_type
from bigridge.formats.matrix_files.writing import write_matrix_files
from bigridge.formats.svmlight.writing import write_svmlight
from bigridge.formats.triplets.loading import tables_in
from bigridge.formats.triplets.writing import write_triplets
from bigridge.store.anndata import Names
from bigridge.store.columns import Columns
from bigridge.store.container import Container, creating
from bigridge.store.foreign_zarr import is_anndata
from bigridge.store.location import PathLike, resolve


def convert(
    source: Sources,
    store: PathLike,
    *,
    format: str | None = None,
    like: Any = None,
    dtype: DTypeLike | None = None,
    memory_limit: int | str | None = None,
    overwrite: bool = False,
    target: Names | None = None,
    weight: str | None = None,
    id: str | None = None,
    group: str | None = None,
    drop: Names | None = None,
    categorical: Names | None = None,
    missing: str | None = None,
    layer: str | None = None,
    target_file: Sources | None = None,
    transpose: bool = False,
    index_base: int | None = None,
    triplets: str | Sequence[str | int] | bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    quote: str | None = None,
    escape: str | None = None,
    text: Names | None = None,
    dates: Names | None = None,
    date_format: str | None = None,
    offset: str | None = None,
) -> Dataset:
    """Convert files to a store, all or nothing, and open it.

    Args:
        source: A path, an fsspec URL, a folder, a glob, or a list of them. Their rows are stacked
            in order. Names that end in .gz, .bz2 or .xz are decompressed.
        store: A path or an fsspec URL.
        format: "svmlight" (or "libsvm"), "table", "triplets", "clicks" (triplets whose repeats
            add up), "mtx", "10x", "npz", "npy", "h5ad" or "zarr" (AnnData's); or
            "csv", "tsv" or "parquet", which say only how a table or
            triplets are laid out. By default the name's ending tells. A CSV, TSV or Parquet file
            holds triplets, unless `like` is a table or a keyword that is only for tables, such as
            `target`, is given.
        like: A dataset or a fitted model, or the path of either, whose columns to use. Entries
            in other columns are dropped, and counted in a warning.
        dtype: "float32" or "float64". By default values are stored without loss.
        memory_limit: Peak memory of the process, such as "2GB".
        overwrite: Whether to replace a dataset that is already there.
        target: The column, or columns, of a table or of AnnData's `obs` that hold y. One
            column may hold text, as a classifier's labels.
        weight: The column that holds the rows' weights.
        id: The column of a table that holds the rows' ids.
        group: The column whose labels cross-validation keeps together.
        drop: Columns of a table to leave out.
        categorical: Columns of a table whose numbers are codes, to be one-hot like text.
        missing: What to do about an empty number cell: "zero", "mean" or "drop" its row.
        layer: The AnnData layer to read, or "X". By default it is that of `like`, or else X.
        target_file: A table, .npy or .mtx file with y, a row for each row, where the format has
            none. `target` then names columns of that table.
        transpose: Whether a matrix's columns are to be the rows.
        index_base: The number of an svmlight file's first column, 0 or 1. By default it is that
            of `like`, or else 0 if any file has index 0.
        triplets: The columns of the row's id, the column's id and the rating, as names or as
            positions from 0, such as ("user", "film", "stars"). By default, the first three.
        separator: What stands between cells. Commas, semicolons, tabs and bars are found
            without it, and "::" is the default for .dat files. "space" also takes runs of spaces.
        decimal: "." (the default) or ",".
        encoding: The text's encoding, by default UTF-8.
        header: Whether the table starts with names. By default, yes unless it starts with numbers.
        quote: The character around a cell that holds a separator, by default '"', or "none".
        escape: A character that makes the next one ordinary, such as a backslash.
        text: Columns of a table that hold free text, whose words and word pairs become features.
        dates: Columns of a table that hold dates, which become a trend and calendar parts.
        date_format: How dates are written, such as "%d/%m/%Y". By default, as in ISO 8601.
        offset: The column that holds a known part of each row's score, such as log(exposure).
    """
    arguments = locals()
    given = Input.of(source, format=format, **{name: arguments[name] for name in OPTIONS})
    return convert_as_job(
        None, given, store, like=like, dtype=dtype, memory_limit=memory_limit, overwrite=overwrite
    )


def convert_as_job(
    job: str | None,
    given: Input,
    store: PathLike,
    *,
    like: Any,
    dtype: DTypeLike | None,
    memory_limit: int | str | None,
    overwrite: bool,
) -> Dataset:
    """`convert`, recording in the store which command's result it is."""
    stored_type, budget, files = storage_type(dtype), MemoryBudget(memory_limit), given.files
    columns, text_type = _columns_of(like), np.dtype(stored_type or np.float64)
    reader = given.reader(like_is_a_table=columns is not None and columns.encoding is not None)
    options = given.reader_options()

    with creating(store, "dataset", overwrite=overwrite, job=job) as container:
        targets = given.targets(budget)
        check_rows = targets.check_rows if targets else lambda n_rows: None
        if reader == "svmlight":
            write_svmlight(container, files, columns, text_type, budget, **options)
        elif reader == "triplets":
            how = given.triplet_options(columns)
            with closing(tables_in(files, how, budget)) as tables:
                write_triplets(container, tables, name_of(files), how, columns, text_type, budget)
        elif reader == "table":
            write_table(container, files, given.table_options(), columns, text_type, budget)
        else:
            write_matrix_files(
                container, files, reader, columns, stored_type, budget, check_rows, **options
            )
        if targets:
            if "y" in container.manifest:
                raise DataError(
                    f"{name_of(files)} has targets of its own.\n"
                    "Leave out target_file (--target-file)."
                )
            check_rows(container.description["shape"][0])
            container.add_array("y", targets.y)
    return open_zarr(store)


def _columns_of(like: Any) -> Columns | None:
    if like is None:
        return None
    if isinstance(like, str | os.PathLike):
        if not is_anndata(resolve(like)):
            return Columns.of_store(Container(like))
        like = open_zarr(like)
    if not isinstance(getattr(like, "_columns", None), Columns):
        raise ValueError(
            "like must be a Dataset, a fitted bigridge model or the path of either, and this "
            f"{type(like).__name__} is none of them."
        )
    return like._columns
