"""From files to a store, in bounded memory."""

import json
import os
from collections.abc import Collection, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.core.secrets import errors_without_secrets
from bigridge.engine.dataset import Dataset, open_zarr
from bigridge.engine.engine import Engine
from bigridge.engine.genotypes import with_means
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.stages import Stage
from bigridge.engine.transpose import write_columns
from bigridge.engine.writing import row_blocks, write_batches
from bigridge.features.codes import tested_targets
from bigridge.features.writing import write_table
from bigridge.formats.fields import with_fields
from bigridge.formats.finding import Sources
from bigridge.formats.matrix_files.writing import write_matrix_files
from bigridge.formats.on_workers import pool_for
from bigridge.formats.svmlight.writing import write_svmlight
from bigridge.formats.triplets.writing import write_triplets
from bigridge.inputs.arrays import storage_type
from bigridge.inputs.choice import OPTIONS, Input
from bigridge.inputs.resuming import conversion_folder, discard, write_resumably
from bigridge.store.anndata import Names
from bigridge.store.columns import Columns
from bigridge.store.container import Container, ContainerWriter, creating, fingerprint_of
from bigridge.store.foreign_zarr import is_anndata
from bigridge.store.location import PathLike, resolve


@errors_without_secrets()
def convert(
    source: Sources | Any,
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
    exposure: str | None = None,
    normalize: str | None = None,
    numbers: Names | None = None,
    cross: str | Sequence[Names] | None = None,
    min_count: int | None = None,
    splines: Names | None = None,
    time: str | None = None,
    covariates: PathLike | None = None,
    checkpoint: PathLike | None = None,
) -> Dataset:
    """Convert files, or a DataFrame, to a store, all or nothing, and open it.

    Args:
        source: A path, an fsspec URL, a folder, a glob, or a list of them. Their rows are stacked
            in order. Names that end in .gz, .bz2, .xz, .zst or .zip are decompressed. A DataFrame
            of any library is read as a table.
        store: A path or an fsspec URL.
        format: "svmlight" (or "libsvm"), "table", "triplets", "clicks" (triplets whose repeats
            add up), "mtx", "10x", "npz", "npy", "h5ad", "zarr" (AnnData's) or "plink"; or "csv",
            "tsv", "parquet", "feather", "jsonl" or "xlsx", which say only how a table or triplets
            are laid out. By default the name's ending tells. Such a file holds triplets, unless
            `like` is a table or a keyword that is only for tables, such as `target`,
            is given.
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
        categorical: Columns of a table that get a feature for each value, exactly as written.
        missing: What to do about a gap in a number: fill it with the "mean" and mark it, which is
            the default, fill it with "zero", or "drop" its row.
        layer: The AnnData layer to read, or "X". By default it is that of `like`, or else X.
        target_file: A table, .npy or .mtx file with y, a row for each row, where the format has
            none. `target` then names columns of that table.
        transpose: Whether a matrix's columns are to be the rows.
        index_base: The number of an svmlight file's first column, 0 or 1. By default it is that
            of `like`, or else 0 if any file has index 0.
        triplets: The columns of the row's id, the column's id and the rating, as names or as
            positions from 0, such as ("user", "film", "stars"). By default they are found by their
            names and content, and a file in which that is unclear is refused.
        separator: What stands between cells. Commas, semicolons, tabs and bars are found
            without it, and "::" is the default for .dat files. "space" also takes runs of spaces.
        decimal: "." or ",". By default the cells tell.
        encoding: The text's encoding, by default UTF-8.
        header: Whether the table starts with names. By default, yes unless it starts with numbers.
        quote: The character around a cell that holds a separator, by default '"', or "none".
        escape: A character that makes the next one ordinary, such as a backslash.
        text: Columns of a table that hold free text, whose words and word pairs become features.
        dates: Columns of a table that hold dates, which become a trend and calendar parts.
        date_format: How dates are written, such as "%d/%m/%Y". By default their cells tell.
        offset: The column that holds a known part of each row's score.
        exposure: The column, such as years at risk, that a count or an amount is proportional to.
            Its logarithm is the offset.
        normalize: "counts" scales each row of a matrix to sum to 10,000, and takes log(1 + x).
            That is the default for raw counts in AnnData and 10x, or as `like` has it. "none"
            leaves the values as they are.
        numbers: Columns of a table that are quantities and nothing else.
        cross: Pairs of a table's categories, such as `[("city", "shop")]`, or "all". Each pair of
            their levels that `min_count` rows have becomes a feature.
        min_count: The fewest rows in which a pair of levels must occur, by default 2.
        splines: Numbers of a table whose effect may bend, or "all".
        time: The column of dates or numbers by which to validate on later rows. In triplets it is
            found by its name and content, unless this is "none".
        covariates: For PLINK files, as in `open_plink`, which reads them without converting.
        checkpoint: A folder on a disk, in which to save the work as it goes. The same call then
            carries on after a kill, or opens the store if that is finished. A call for the same
            store with other or changed files, or with other options, is refused.
    """
    arguments = locals()
    given = Input.of(source, format=format, **{name: arguments[name] for name in OPTIONS})
    folder = None if checkpoint is None else conversion_folder(checkpoint, store)
    convert_as_job(None, given, store, like, dtype, memory_limit, folder, overwrite=overwrite)
    return open_zarr(store)


def convert_as_job(
    job: str | None,
    given: Input,
    store: PathLike,
    like: Any,
    dtype: DTypeLike | None,
    memory_limit: int | str | None,
    folder: Path | None,
    *,
    overwrite: bool,
) -> None:
    """`convert`, recording in the store which command's result it is, and saving in `folder`."""
    stored_type, budget = storage_type(dtype), MemoryBudget(memory_limit)
    columns = _columns_of(like)
    reader = given.reader(like_is_a_table=columns is not None and columns.encoding is not None)

    def write(container: ContainerWriter, stage: Stage) -> None:
        arguments = container, given, reader, columns, stored_type, budget
        indptr, description, manifest = stage.finish("rows", _write_rows, *arguments)
        container.description, container.manifest = dict(description), dict(manifest)
        container.manifest = stage.finish("columns", _write_columns, container, indptr, budget)

    if folder is None:
        with creating(store, "dataset", overwrite=overwrite, job=job) as container:
            write(container, Stage())
        return
    inputs = _fingerprint(given, reader, columns, stored_type)
    if job is None and not overwrite and _is_result_of(inputs, store):
        discard(folder)  # A kill may have come just after the store was published.
    else:
        write_resumably(write, folder, inputs, store, job=job or inputs, overwrite=overwrite)


def _write_rows(
    container: ContainerWriter,
    given: Input,
    reader: str,
    like: Columns | None,
    dtype: np.dtype | None,
    budget: MemoryBudget,
    stage: Stage,
) -> tuple[np.ndarray, dict[str, Any], dict[str, Any]]:
    """All but the column-major copy. Returns its indptr, the description and the manifest."""
    if reader == "plink":
        data = given.genotypes(like, budget)
        data = with_means(data, Engine(data._source, budget))
        fields = {name: getattr(data, name) for name in data._readers}
        batches = with_fields(row_blocks(data._source, budget), fields)
        indptr = write_batches(container, batches, dtype, budget, stage)
        data._columns.write(container)
        return indptr, container.description, container.manifest
    files, options, targets = given.files, given.reader_options(), given.targets(budget)
    text_type = np.dtype(dtype or np.float64)
    check_rows = targets.check_rows if targets else lambda n_rows: None
    if reader in ("table", "triplets"):  # A model normalises what comes from these as it reads it.
        like = like and replace(like, normalize=None)
    elif given.usual == "triplets":  # A recommender's entries are taken as they are.
        options.setdefault("normalize", "none")
    if reader == "svmlight":
        indptr = write_svmlight(container, files, like, text_type, budget, stage, **options)
    elif reader == "triplets":
        with scratch_folder() as folder:
            log, pool = given.log(like, folder, budget), pool_for(files, container, budget, stage)
            indptr = write_triplets(container, log, like, text_type, budget, pool, stage)
    elif reader == "table":
        table = given.tables, given.name, given.table_options(), like
        y = tested_targets(targets.y, None) if targets else None
        indptr = write_table(container, *table, text_type, budget, stage, y)
    else:
        indptr = write_matrix_files(
            container, files, reader, like, dtype, budget, stage, check_rows, **options
        )
    if targets:
        if "y" in container.manifest:
            raise DataError(
                f"{given.name} has targets of its own.\nLeave out target_file (--target-file)."
            )
        check_rows(container.description["shape"][0])
        container.add_array("y", targets.y)
    return indptr, container.description, container.manifest


def _write_columns(
    container: ContainerWriter, indptr: np.ndarray, budget: MemoryBudget, stage: Stage
) -> dict[str, Any]:
    write_columns(container, indptr, budget, stage)
    return container.manifest


def _fingerprint(given: Input, reader: str, like: Columns | None, dtype: np.dtype | None) -> str:
    """Of all that decides what the store holds."""
    if None in given.identities:
        raise ValueError(
            "A pipe cannot be read again, nor a DataFrame, so its conversion cannot be resumed.\n"
            "Save it as a file, or leave out checkpoint (--checkpoint)."
        )
    options = {name: value for name, value in given.options.items() if name != "target_file"}
    settings = [reader, given.format, given.values, len(given.files), str(dtype)]
    plain = json.dumps(options, sort_keys=True, default=_as_json)
    return fingerprint_of([given.identities, settings, plain, like and like.fingerprint])


def _as_json(option: Any) -> Any:
    """Columns may be given as any collection, and positions as NumPy's integers."""
    if isinstance(option, Set):
        return sorted(option, key=str)
    return list(option) if isinstance(option, Collection) else str(option)


def _is_result_of(job: str, store: PathLike) -> bool:
    with suppress(DataError, FileNotFoundError):
        return Container(store, "dataset").job == job
    return False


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
