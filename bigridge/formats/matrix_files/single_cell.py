"""10x folders and AnnData, as cells × genes with the names of both."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import TENX_MATRIX, File, text_chunks
from bigridge.formats.matrix_files.entries import (
    FileMatrix,
    compressed_matrix,
    entries_at_once,
    hold_names,
    tiled_matrix,
)
from bigridge.formats.matrix_files.matrix_market import open_matrix_market
from bigridge.store import location
from bigridge.store.anndata import AnnData, Element, Names
from bigridge.store.arrays import TEXT
from bigridge.store.foreign import reading
from bigridge.store.foreign_zarr import is_anndata, open_root

_COPIES_OF_A_CHUNK = 4  # as stored, decoded, and in the slice taken from it and the one before


@contextmanager
def open_10x(folder: File, budget: MemoryBudget) -> Iterator[FileMatrix]:
    """Columns are named by the features' ids, because their symbols are not unique."""
    if not folder.is_folder:
        raise DataError(f"{folder.name} is not a folder.\nGive the folder that holds matrix.mtx.")
    matrix_file = _one_file(folder, TENX_MATRIX, "matrix.mtx")
    # Archives such as GEO put a sample's name before each file's.
    prefix = re.escape(matrix_file.base_name.rpartition("matrix.mtx")[0])
    barcodes = _one_file(folder, rf"{prefix}barcodes\.tsv(\.\w+)?", "barcodes.tsv")
    features = _one_file(folder, rf"{prefix}(features|genes)\.tsv(\.\w+)?", "features.tsv")
    with open_matrix_market(matrix_file, budget) as genes_by_cells:
        matrix = genes_by_cells.transposed()
        row_ids = _first_cells(barcodes, matrix.shape[0], "cells", budget)
        column_ids = _first_cells(features, matrix.shape[1], "features", budget)
        yield replace(matrix, name=folder.name, row_ids=row_ids, column_ids=column_ids)


def _one_file(folder: File, pattern: str, usual_name: str) -> File:
    found = [file for file in folder.contents() if re.fullmatch(pattern, file.base_name)]
    # A file that was decompressed beside its archive is the same file.
    if len({re.sub(r"\.(gz|bz2|xz)$", "", file.base_name) for file in found}) != 1:
        raise DataError(
            f"{folder.name} has {len(found) or 'no'} files like {usual_name}.\nA 10x folder holds "
            "one each of matrix.mtx, barcodes.tsv, and features.tsv or genes.tsv."
        )
    return found[0]


def _first_cells(file: File, count: int, unit: str, budget: MemoryBudget) -> np.ndarray:
    """What stands before the first tab of each line that is not blank."""
    parts: list[np.ndarray] = []
    found = 0
    with closing(text_chunks([file], budget)) as chunks:
        for chunk in chunks:
            names = []
            for number, line in enumerate(chunk.text.decode().split("\n")):
                name = line.partition("\t")[0].strip().strip('"')  # R quotes what it writes
                if name and "\0" not in name and "\ufffd" not in name:
                    names.append(name)
                elif line.strip():
                    raise DataError(
                        f"{chunk.place(number)} does not start with a name in UTF-8.\n"
                        "Save the file as UTF-8 text, with a name in the first cell of each line."
                    )
            hold_names(len(names), file.name, budget)
            parts.append(np.array(names, TEXT))
            found += len(names)
    if found != count:
        raise DataError(
            f"{file.name} has {found:,} names, and the matrix has {count:,} {unit}.\n"
            "Give the files of one run, with no header, and with a matrix of features × cells."
        )
    first_cells = np.concatenate(parts)
    if all("," in name or ";" in name for name in first_cells):
        raise DataError(
            f"{file.name} has a comma or a semicolon in every name.\nPut tabs between its cells."
        )
    return first_cells


@contextmanager
def open_h5ad(
    file: File, budget: MemoryBudget, layer: str | None = None, **roles: Names
) -> Iterator[FileMatrix]:
    try:
        import h5py
    except ImportError as error:
        raise ValueError(
            f"Reading {file.name} needs h5py.\nInstall bigridge with its h5ad extra."
        ) from error
    with file.open_to_seek() as raw:
        with reading(f"{file.name}, as an HDF5 file,"):
            root = h5py.File(raw, "r")
        with root:
            yield _anndata_matrix(AnnData(root, file.name, layer), budget, roles)


@contextmanager
def open_anndata_zarr(
    folder: File, budget: MemoryBudget, layer: str | None = None, **roles: Names
) -> Iterator[FileMatrix]:
    url = location.resolve(folder.url)
    if not is_anndata(url):
        raise DataError(
            f"{folder.name} is not an AnnData store.\nA bigridge store needs no converting."
        )
    yield _anndata_matrix(AnnData(open_root(url), url, layer), budget, roles)


def _anndata_matrix(stored: AnnData, budget: MemoryBudget, roles: dict) -> FileMatrix:
    readers, step = stored.field_readers(**roles), entries_at_once(budget)
    budget.hold(_COPIES_OF_A_CHUNK * stored.chunk_bytes, f"Decoding the chunks of {stored.name}")
    hold_names(stored.shape[0] * (1 + len(readers)) + stored.shape[1], stored.name, budget)
    if isinstance(array := stored.matrix, Element):
        matrix = tiled_matrix(array, (array.chunks[0], array.chunks[1]), array.name, step)
    else:
        whole_chunks = {
            part: _ChunkWise(element)
            for part, element in vars(array).items()
            if isinstance(element, Element)
        }
        matrix = compressed_matrix(replace(array, **whole_chunks), step)  # type: ignore[arg-type]
    return replace(
        matrix,
        name=stored.name,
        fields={name: read() for name, read in readers.items()},
        row_ids=stored.names(Axis.ROWS),
        column_ids=stored.names(Axis.COLUMNS),
    )


class _ChunkWise:
    """For slices that follow one another: a chunk is decoded once, however many fall in it."""

    def __init__(self, array: Element) -> None:
        self._array, self._chunk_length = array, array.chunks[0]
        self.shape, self.dtype = array.shape, array.dtype
        self._ahead = np.empty(0, array.dtype)

    def __getitem__(self, span: slice) -> np.ndarray:
        if (reached := span.start + self._ahead.size) < span.stop:
            stop = -(-span.stop // self._chunk_length) * self._chunk_length
            self._ahead = np.concatenate([self._ahead, self._array[int(reached) : int(stop)]])
        values, self._ahead = np.split(self._ahead, [span.stop - span.start])
        return values
