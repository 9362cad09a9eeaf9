"""From files to a store, in bounded memory."""

import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset, open_zarr
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.writing import write_matrix
from bigridge.formats.arrays import storage_type
from bigridge.formats.files import Sources, find_files
from bigridge.formats.staging import Reading
from bigridge.formats.svmlight import read_svmlight
from bigridge.store.columns import Columns
from bigridge.store.container import Container, creating
from bigridge.store.location import PathLike

READERS = {"svmlight": read_svmlight, "libsvm": read_svmlight}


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
) -> Dataset:
    """Convert files to a store, all or nothing, and open it.

    Args:
        source: A path, an fsspec URL, a glob, or a list of them. Their rows are stacked in order.
            Names that end in .gz, .bz2 or .xz are decompressed.
        store: A path or an fsspec URL.
        format: "svmlight", also called "libsvm", which is the default.
        like: A dataset or a fitted model, or the path of either, whose columns to use. Entries
            in other columns are dropped, and counted in a warning.
        dtype: "float32" or "float64". By default values are stored without loss.
        memory_limit: Peak memory of the process, such as "2GB".
        overwrite: Whether to replace a dataset that is already there.
        index_base: The number of the files' first column, 0 or 1. By default it is that of
            `like`, or else 0 if any file has index 0.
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
) -> Dataset:
    """`convert`, recording in the store which command's result it is."""
    read = READERS.get("svmlight" if format is None else format)
    if read is None:
        known = " or ".join(f'"{name}"' for name in READERS)
        raise ValueError(f"format must be {known}, not {format!r}.")
    if index_base not in (None, 0, 1):
        raise ValueError(f"index_base must be 0, 1 or None, not {index_base!r}.")
    base = None if index_base is None else int(index_base)
    stored_type = np.dtype(storage_type(dtype) or np.float64)
    budget, files, columns = MemoryBudget(memory_limit), find_files(source), _columns_of(like)

    with creating(store, "dataset", overwrite=overwrite, job=job) as container:
        with scratch_folder() as folder:
            reading = read(files, folder, budget, like=columns, dtype=stored_type, index_base=base)
            write_matrix(container, reading.batches(budget), stored_type, budget)
        reading.columns.write(container)
        if reading.dropped_entries:
            container.description.update(
                dropped_entries=reading.dropped_entries, dropped_columns=reading.dropped_columns
            )
            warnings.warn(_describe_dropped(reading), stacklevel=3)
    return open_zarr(store)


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
