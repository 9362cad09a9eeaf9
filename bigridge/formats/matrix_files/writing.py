"""Writing the formats that hold a matrix outright: transposed, stacked and lined up as asked."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.normalizing import Normalizer
from bigridge.engine.stages import Stage
from bigridge.engine.writing import Rows, require_room_to_write, write_batches
from bigridge.formats.fields import with_fields
from bigridge.formats.files import File, name_of
from bigridge.formats.matching import Dropped, are_same, positions_among
from bigridge.formats.matrix_files.blocks import sorted_blocks
from bigridge.formats.matrix_files.entries import Entries, FileMatrix
from bigridge.formats.matrix_files.matrix_market import open_matrix_market
from bigridge.formats.matrix_files.numpy_files import open_npy, open_npz
from bigridge.formats.matrix_files.single_cell import open_10x, open_anndata_zarr, open_h5ad
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter

_OPENERS: dict[str, Callable[..., AbstractContextManager[FileMatrix]]] = {
    "mtx": open_matrix_market,
    "10x": open_10x,
    "npz": open_npz,
    "npy": open_npy,
    "h5ad": open_h5ad,
    "zarr": open_anndata_zarr,
}
_SINGLE_CELL = ("10x", "h5ad", "zarr")


def write_matrix_files(
    container: ContainerWriter,
    files: list[File],
    reader: str,
    like: Columns | None,
    dtype: np.dtype | None,
    budget: MemoryBudget,
    stage: Stage,
    check_rows: Callable[[int], None],
    *,
    transpose: bool = False,
    normalize: str | None = None,
    **options: Any,
) -> np.ndarray:
    """`write_batches`. `check_rows` gets the number of rows as soon as the last header tells it."""
    if transpose and (roles := options.keys() - {"layer"}):
        raise ValueError(
            f"With transpose, obs describes the columns, so {min(roles)} (--{min(roles)}) cannot "
            "name a column of it. Leave one of them out."
        )
    if like is not None and reader in ("h5ad", "zarr"):
        options.setdefault("layer", like.layer)
    normalizer = Normalizer(
        name_of(files), normalize, like, reader in _SINGLE_CELL and not transpose
    )
    # What each file has dropped is kept, as one that is sorted already is not read again.
    columns, dropped = like, stage.state.setdefault("dropped", {})

    def batches() -> Generator[Rows]:
        nonlocal columns
        n_rows, layout = 0, None
        for number, file in enumerate(files, 1):
            with budget.temporarily(), _OPENERS[reader](file, budget, **options) as opened:
                matrix = opened.transposed() if transpose else opened
                check_shape(matrix.shape, matrix.name)
                require_room_to_write(matrix.shape, budget)
                n_rows += matrix.shape[0]
                if number == len(files):
                    check_rows(n_rows)
                columns = columns or _columns_of(matrix)
                if like is None:
                    _check_same_columns(matrix, columns, files[0].name)
                else:
                    matrix = _lined_up(matrix, like, partial(dropped.__setitem__, number), budget)
                fields = _fields_of(matrix)
                kinds = {name: values.dtype for name, values in fields.items()}
                if kinds != (layout := layout or kinds):
                    raise DataError(
                        f"{file.name} has groups or ids of another type than {files[0].name}.\n"
                        "Give them one type in every file."
                    )
                with closing(sorted_blocks(matrix, budget, stage, number)) as blocks:
                    yield from with_fields(blocks, fields)

    with closing(batches()) as rows:
        column_indptr = write_batches(container, normalizer.rows(rows), dtype, budget, stage)
    assert columns is not None
    replace(columns, layer=options.get("layer"), normalize=normalizer.to_remember).write(container)
    Dropped.total(dropped.values()).record(container, name_of(files))
    return column_indptr


def _fields_of(matrix: FileMatrix) -> dict[str, np.ndarray]:
    """Whole numbers that label rows get one type, so that 10 and 10.0 in two files agree."""
    fields = matrix.fields | ({} if matrix.row_ids is None else {"row_ids": matrix.row_ids})
    for name in fields.keys() & {"groups", "row_ids"}:
        if fields[name].dtype.kind in "iuf":
            with np.errstate(invalid="ignore"):
                integers = fields[name].astype(np.int64)
            fields[name] = integers if np.array_equal(integers, fields[name]) else fields[name]
    return fields


def _columns_of(matrix: FileMatrix) -> Columns:
    names = matrix.column_ids
    return Columns(matrix.shape[1]) if names is None else Columns.named(names)


def _check_same_columns(matrix: FileMatrix, first: Columns, first_name: str) -> None:
    if matrix.shape[1] != first.count:
        raise DataError(
            f"{matrix.name} has {matrix.shape[1]:,} columns, and {first_name} has "
            f"{first.count:,}.\nFiles that are stacked must have the same columns."
        )
    if first.names is not None and not are_same(matrix.column_ids, first.names):
        raise DataError(
            f"{matrix.name} names its columns differently from {first_name}.\n"
            "To match them by name, convert the first alone, and pass it as like= (--like)."
        )


def _lined_up(
    matrix: FileMatrix, like: Columns, report: Callable[[Dropped], None], budget: MemoryBudget
) -> FileMatrix:
    """By name if both sides have names, and otherwise by position."""
    n_rows, width = matrix.shape
    if (positions := positions_among(like, matrix.column_ids, matrix.name, budget)) is None:
        if width != like.count:
            turned = " Pass transpose (--transpose), or leave it out." * (n_rows == like.count)
            raise DataError(
                f"{matrix.name} has {width:,} columns, and the training data has {like.count:,}."
                f"\nWithout names on both sides, they must be the same columns in order.{turned}"
            )
        return matrix

    def entries() -> Iterator[Entries]:
        is_dropped, n_entries = np.zeros(width, bool), 0
        for part in matrix.entries:
            moved = positions[part.columns].astype(np.int32)
            is_dropped[unknown := part.columns[moved < 0]] = True
            n_entries += unknown.size
            yield part._replace(columns=moved).pick(moved >= 0)
        report(Dropped(n_entries, int(is_dropped.sum())))

    return replace(matrix, shape=(n_rows, like.count), entries=entries())
