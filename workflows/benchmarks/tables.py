"""Converting a large CSV table: peak memory, and how the time grows with the file."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import bigridge as br
from workflows.benchmarks.measuring import Figure, agreement, in_fresh_process, peak

FULL_SIZE = 2 * 10**9  # bytes
MEMORY_LIMIT = 10**9
MOST_SLOWDOWN = 12  # for ten times the bytes
_NUMBER_COLUMNS = 12
_LEVELS = {"country": 200, "product": 30_000, "user": 1_000_000}
_BYTES_PER_ROW = 130
_ROWS_AT_ONCE = 100_000
_DISK_PER_BYTE = 6  # the file and its copy, the transpose's scratch, and the store


def large_table(folder: Path, size: int = FULL_SIZE) -> Iterator[Figure]:
    if (free := shutil.disk_usage(folder).free) < _DISK_PER_BYTE * size:
        raise OSError(
            f"The table run needs {_DISK_PER_BYTE * size / 1e9:.1f} GB of disk, and "
            f"{folder.parent} has {free / 1e9:.1f} GB free.\n"
            "Free some space, or choose another disk with --folder."
        )
    csv, store, seconds = folder / "table.csv", folder / "table.zarr", []
    # The first, tiny run fills Numba's cache, which would otherwise flatter the ratio.
    for nbytes in (1, size // 10, size):
        last = _write_csv(csv, nbytes)
        usage = in_fresh_process(partial(_convert, csv, store))
        seconds.append(usage.seconds)
        if nbytes == size:
            yield peak(f"Convert {csv.stat().st_size / 1e9:.1f} GB CSV", usage, MEMORY_LIMIT)
            yield agreement("cells misread", _count_misread(br.open_zarr(store), last), 0)
        csv.unlink()
        shutil.rmtree(store)
    ratio = seconds[2] / seconds[1]
    measured = f"{ratio:.1f}× ({seconds[2]:.0f} s, a tenth {seconds[1]:.1f} s)"
    yield Figure("  against a tenth", measured, f"≤ {MOST_SLOWDOWN}×", ratio <= MOST_SLOWDOWN)


def _write_csv(path: Path, nbytes: int) -> pa.Table:
    """Returns the last rows that were written."""
    rng, first = np.random.default_rng(0), 0
    count = min(_ROWS_AT_ONCE, 1 + nbytes // (20 * _BYTES_PER_ROW))
    with path.open("wb") as file:
        while file.tell() < nbytes:
            rows = _draw_rows(rng, first, count)
            options = pyarrow.csv.WriteOptions(include_header=first == 0, quoting_style="none")
            pyarrow.csv.write_csv(rows, file, options)
            first += count
    return rows


def _draw_rows(rng: np.random.Generator, first: int, count: int) -> pa.Table:
    columns = {"id": np.arange(first, first + count), "y": rng.normal(size=count).round(4)}
    columns |= {f"x{j}": rng.normal(size=count).round(4) for j in range(_NUMBER_COLUMNS)}
    for name, n_levels in _LEVELS.items():
        codes = pa.array(rng.integers(n_levels, size=count)).cast(pa.string())
        columns[name] = pc.binary_join_element_wise(name[0], codes, "")
    return pa.table(columns)


def _convert(csv: Path, store: Path) -> None:
    with dask.config.set({"temporary-directory": str(store.parent)}):
        br.convert(csv, store, target="y", id="id", memory_limit=MEMORY_LIMIT)


def _count_misread(data: br.Dataset, last: pa.Table) -> int:
    """In the last rows, which any row that was lost or added before them would move."""
    rows = data[last["id"].to_numpy()]
    X, names = rows.to_scipy(), np.asarray(data.column_ids)
    numbers = np.column_stack([last[f"x{j}"] for j in range(_NUMBER_COLUMNS)])
    levels = np.column_stack([f"{name}=" + last[name].to_numpy() for name in _LEVELS])
    found = names[_NUMBER_COLUMNS + X[:, _NUMBER_COLUMNS:].indices].astype(object)
    pairs = [
        (X[:, :_NUMBER_COLUMNS].toarray(), numbers),
        (found.reshape(levels.shape), levels),
        (rows.y, last["y"].to_numpy()),
        (rows.row_ids, last["id"].to_numpy()),
    ]
    return sum(int(np.sum(ours != written)) for ours, written in pairs)
