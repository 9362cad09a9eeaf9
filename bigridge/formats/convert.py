"""From files to a store, in bounded memory."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset, open_zarr
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.writing import write_matrix
from bigridge.formats.arrays import storage_type
from bigridge.formats.files import File, Sources, find_files
from bigridge.formats.staging import Reading
from bigridge.formats.svmlight import read_svmlight
from bigridge.formats.triplet_layout import Dialect, Knows
from bigridge.formats.triplet_tables import PARQUET_SUFFIXES
from bigridge.formats.triplets import write_triplets
from bigridge.store.columns import Columns
from bigridge.store.container import Container, ContainerWriter, creating
from bigridge.store.location import PathLike

SVMLIGHT_FORMATS = ("svmlight", "libsvm")
TRIPLET_FORMATS = ("triplets", "csv", "tsv", "parquet")
_TRIPLET_SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES)


def convert(
    source: Sources,
    store: PathLike,
    *,
    format: str | None = None,
    like: Any = None,
    dtype: DTypeLike | None = None,
    memory_limit: int | str | None = None,
    overwrite: bool = False,
    index_base: int | None = None,
    triplets: str | Sequence[str | int] | bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Dataset:
    """Convert files to a store, all or nothing, and open it.

    Args:
        source: A path, an fsspec URL, a glob, or a list of them. Their rows are stacked in order.
            Names that end in .gz, .bz2 or .xz are decompressed.
        store: A path or an fsspec URL.
        format: "svmlight" (or "libsvm"), or "triplets": lines of a row's id, a column's id and a
            rating. "csv", "tsv" and "parquet" are triplets too. The default is "triplets" for
            names with one of those three endings or with any keyword from `triplets` on.
        like: A dataset or a fitted model, or the path of either, whose columns to use. Entries
            in other columns are dropped, and counted in a warning.
        dtype: "float32" or "float64". By default values are stored without loss.
        memory_limit: Peak memory of the process, such as "2GB".
        overwrite: Whether to replace a dataset that is already there.
        index_base: The number of the files' first column, 0 or 1. By default it is that of
            `like`, or else 0 if any file has index 0.
        triplets: The columns of the row's id, the column's id and the rating, as names or as
            positions from 0, such as ("user", "film", "stars"). By default, the first three.
        separator: What stands between cells. Commas, semicolons, tabs and bars are found
            without it, and "::" is the default for .dat files.
        decimal: "." (the default) or ",".
        encoding: The text's encoding, by default UTF-8.
        header: Whether the table starts with names. By default, yes unless it starts with numbers.
    """
    return convert_as_job(
        None,
        source,
        store,
        format=format,
        like=like,
        dtype=dtype,
        memory_limit=memory_limit,
        overwrite=overwrite,
        index_base=index_base,
        triplets=triplets,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
    )


def convert_as_job(
    job: str | None,
    source: Sources,
    store: PathLike,
    *,
    format: str | None,
    like: Any,
    dtype: DTypeLike | None,
    memory_limit: int | str | None,
    overwrite: bool,
    index_base: int | None,
    **table: Any,
) -> Dataset:
    """`convert`, recording in the store which command's result it is."""
    if index_base not in (None, 0, 1):
        raise ValueError(f"index_base must be 0, 1 or None, not {index_base!r}.")
    base = None if index_base is None else int(index_base)
    stored_type = np.dtype(storage_type(dtype) or np.float64)
    budget, files, columns = MemoryBudget(memory_limit), find_files(source), _columns_of(like)
    dialect = dialect_of(files, format, base, **table)

    with creating(store, "dataset", overwrite=overwrite, job=job) as container:
        if dialect is None:
            _write_svmlight(container, files, base, columns, stored_type, budget)
        else:
            write_triplets(container, files, dialect, columns, stored_type, budget)
    return open_zarr(store)


def dialect_of(
    files: list[File],
    format: str | None,
    index_base: int | None,
    knows: Knows | None = None,
    **table: Any,
) -> Dialect | None:
    """How to read the files as triplets, or None if they are svmlight files."""
    given = [name for name, value in table.items() if value is not None]
    if format is None:
        format = "triplets" if given or files[0].suffix in _TRIPLET_SUFFIXES else "svmlight"
    if format not in SVMLIGHT_FORMATS + TRIPLET_FORMATS:
        known = ", ".join(f'"{name}"' for name in SVMLIGHT_FORMATS + TRIPLET_FORMATS)
        raise ValueError(f"format must be one of {known}, not {format!r}.")
    if format in SVMLIGHT_FORMATS:
        if given:
            raise ValueError(f"{given[0]} (--{given[0]}) is not for svmlight files. Leave it out.")
        return None
    if index_base is not None:
        raise ValueError("index_base (--index-base) is not for triplets. Leave it out.")
    return Dialect.of(format, knows=knows, **table)


def _write_svmlight(
    container: ContainerWriter,
    files: list[File],
    index_base: int | None,
    like: Columns | None,
    dtype: np.dtype,
    budget: MemoryBudget,
) -> None:
    with scratch_folder() as folder:
        reading = read_svmlight(
            files, folder, budget, like=like, dtype=dtype, index_base=index_base
        )
        write_matrix(container, reading.batches(budget), dtype, budget)
    reading.columns.write(container)
    if reading.dropped_entries:
        container.description.update(
            dropped_entries=reading.dropped_entries, dropped_columns=reading.dropped_columns
        )
        warnings.warn(_describe_dropped(reading), stacklevel=4)


def _columns_of(like: Any) -> Columns | None:
    if like is None:
        return None
    if isinstance(like, str | os.PathLike):
        return Columns.of_store(Container(like))
    if not isinstance(getattr(like, "_columns", None), Columns):
        raise ValueError(
            "like must be a Dataset, a fitted bigridge model or the path of either, and this "
            f"{type(like).__name__} is none of them."
        )
    return like._columns


def _describe_dropped(reading: Reading) -> str:
    entries, columns = reading.dropped_entries, reading.dropped_columns
    return (
        f"{reading.name}: dropped {entries:,} {'entry' if entries == 1 else 'entries'} in "
        f"{columns:,} {'column' if columns == 1 else 'columns'} that the training data does not "
        f"have.\n{reading.advice}"
    ).rstrip()
