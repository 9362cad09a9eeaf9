"""Converting and completing a Netflix-sized file of ratings, with peak memory from the system."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask.config
import numpy as np

import bigridge as br
from data_generators import Ratings
from workflows.benchmarks.measuring import Figure, agreement, in_fresh_process, peak

FULL_SIZE = Ratings(480_000, 17_770, 100_000_000)
RANK, SWEEPS = 100, 3
MEMORY_LIMIT = 2 * 10**9
_DISK_PER_RATING = 100  # the CSV, its lines as they are parsed, sorted and merged, and the store


def require_disk(generator: Ratings, folder: Path) -> None:
    needed = _DISK_PER_RATING * generator.count + 8 * RANK * (generator.rows + generator.columns)
    if (free := shutil.disk_usage(folder).free) < needed:
        raise OSError(
            f"The completion run needs {needed / 1e9:.1f} GB of disk, and {folder.parent} has "
            f"{free / 1e9:.1f} GB free.\nFree some space, or choose another disk with --folder."
        )


def netflix_sized(folder: Path, generator: Ratings = FULL_SIZE) -> Iterator[Figure]:
    require_disk(generator, folder)
    csv, store, saved = folder / "ratings.csv", folder / "ratings.zarr", folder / "completed.zarr"
    generator.write_csv(csv)
    usage = in_fresh_process(partial(_convert, csv, store))
    yield peak(f"Convert {generator.count:,}", usage, MEMORY_LIMIT)
    csv.unlink()
    yield agreement("ratings lost", abs(generator.count - br.open_zarr(store).nnz), 0)
    usage = in_fresh_process(partial(_fit, store, saved))
    yield peak(f"Complete at rank {RANK}", usage, MEMORY_LIMIT)

    sample = next(generator.tables())
    rows, columns, ratings = (sample[name].to_numpy() for name in sample)
    fitted = _rmse(ratings - _predictions(br.load_model(saved), rows, columns))
    # A fit that has found the factors is as close to its own ratings as the truth is.
    allowed = 1.05 * _rmse(ratings - generator.expected(rows, columns))
    measured = f"{fitted:.3f} on {ratings.size:,} ratings"
    yield Figure("  training RMSE", measured, f"≤ {allowed:.3f}", fitted <= allowed, is_answer=True)


def _convert(csv: Path, store: Path) -> None:
    with dask.config.set({"temporary-directory": str(store.parent)}):
        br.convert(csv, store, memory_limit=MEMORY_LIMIT)


def _fit(store: Path, saved: Path) -> None:
    penalties = {"alpha": 15.0, "count_power": 0.0, "bias_alpha": 5.0}
    model = br.MatrixCompletion(RANK, tol=0, max_iter=SWEEPS, memory_limit=MEMORY_LIMIT)
    with dask.config.set({"temporary-directory": str(store.parent)}):
        model.set_params(**penalties).fit(store).save(saved)


def _predictions(model: "br.MatrixCompletion", rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """From the saved arrays, by NumPy alone. Converted ids are in order."""
    i, j = np.searchsorted(model.row_ids_, rows), np.searchsorted(model.column_ids_, columns)
    products = np.einsum("ij,ij->i", model.row_factors_[i], model.column_factors_[j])
    return model.mean_ + model.row_bias_[i] + model.column_bias_[j] + products


def _rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))
