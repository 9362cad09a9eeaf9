"""Converting a Matrix Market file larger than the memory limit, and one a tenth of its size."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.csv

import bigridge as br
from workflows.benchmarks.measuring import (
    MEMORY_LIMIT,
    Figure,
    Usage,
    agreement,
    in_fresh_process,
    peak,
)
from workflows.benchmarks.residuals import line_blocks

FULL_SIZE = 2 * 10**9  # bytes of text
ALLOWED_RATIO = 12
ALLOWED_ERROR = 1e-12
_COLUMNS = 200_000
_BYTES_PER_ROW = 2000  # of text, which is about 100 entries
_AT_ONCE = 1_000_000


def matrix_market(folder: Path, size: int = FULL_SIZE) -> Iterator[Figure]:
    """The entries are in random order, which is the most work to sort."""
    usages: list[Usage] = []
    source, store = folder / "matrix.mtx", folder / "matrix.zarr"
    for nbytes in (size // 1000, size // 10, size):  # the first only compiles the kernels
        vector, expected = _write(source, nbytes)
        usages.append(in_fresh_process(partial(_convert, source, store)))
        error = np.linalg.norm(_product(store, vector) - expected) / np.linalg.norm(expected)
        source.unlink()
        shutil.rmtree(store)
    _, tenth, whole = usages
    yield peak(f"Convert {size / 1e9:g} GB .mtx", whole, MEMORY_LIMIT)
    ratio = whole.seconds / tenth.seconds
    measured = f"{ratio:.1f}× ({whole.seconds:.1f} s, a tenth {tenth.seconds:.1f} s)"
    yield Figure("  against a tenth", measured, f"≤ {ALLOWED_RATIO}×", ratio <= ALLOWED_RATIO)
    yield agreement("error of X v", float(error), ALLOWED_ERROR)


def _write(path: Path, nbytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Write at least so many bytes. Returns a vector, and the matrix's product with it."""
    rng, n_rows = np.random.default_rng(0), max(1, nbytes // _BYTES_PER_ROW)
    vector, product, count = rng.normal(size=_COLUMNS), np.zeros(n_rows), 0
    step = min(_AT_ONCE, 1 + nbytes // 2000)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=" ")

    def header() -> bytes:
        banner = "%%MatrixMarket matrix coordinate real general"
        return f"{banner}\n{n_rows} {_COLUMNS} {count:<19}\n".encode()

    with path.open("wb") as file:
        file.write(header())
        while file.tell() < nbytes:
            rows, columns = rng.integers(n_rows, size=step), rng.integers(_COLUMNS, size=step)
            values = rng.normal(size=step).round(3)
            table = pa.table({"row": rows + 1, "column": columns + 1, "value": values})
            pyarrow.csv.write_csv(table, file, options)
            product += np.bincount(rows, values * vector[columns], n_rows)
            count += step
        file.seek(0)
        file.write(header())
    return vector, product


def _convert(source: Path, store: Path) -> None:
    with dask.config.set({"temporary-directory": str(store.parent)}):
        br.convert(source, store, memory_limit=MEMORY_LIMIT)


def _product(store: Path, vector: np.ndarray) -> np.ndarray:
    return np.concatenate([X @ vector for _, X in line_blocks(store / "X", vector.size)])
