"""Converting free text: megabytes a CPU second, and peak memory at ten times the size."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import dask.config
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from sklearn.feature_extraction.text import CountVectorizer

import bigridge as br
from data_generators.text import ZIPF_POWER
from workflows.benchmarks.measuring import MEMORY_LIMIT, Figure, agreement, in_fresh_process, peak

SIZE = 50 * 10**6  # bytes
LEAST_SPEED = 8  # MB a CPU second
_WORDS, _WORDS_A_ROW, _ROWS_AT_ONCE = 300_000, 100, 2000
_SHIFT = 2.7  # of Zipf's law, as Mandelbrot found it for English


def free_text(folder: Path, size: int = SIZE) -> Iterator[Figure]:
    csv, store = folder / "text.csv", folder / "text.zarr"
    # The first, tiny run fills Numba's cache.
    for nbytes in (1, size, 10 * size):
        last = _write_csv(csv, nbytes)
        usage = in_fresh_process(partial(_convert, csv, store))
        megabytes = csv.stat().st_size / 1e6
        if nbytes >= size:
            speed = megabytes / usage.cpu_seconds
            name, measured = f"Convert {megabytes:.0f} MB text", f"{speed:.1f} MB a CPU second"
            yield Figure(name, measured, f"≥ {LEAST_SPEED}", speed >= LEAST_SPEED)
            yield peak("  memory", usage, MEMORY_LIMIT)
            yield agreement("terms misread", _count_misread(br.open_zarr(store), last), 0)
        csv.unlink()
        shutil.rmtree(store)


def _write_csv(path: Path, nbytes: int) -> list[str]:
    """Returns the last documents. As in English, common words are short, and a few have accents."""
    rng, ranks = np.random.default_rng(0), np.arange(_WORDS)
    letters = np.array(list(ascii_lowercase * 20 + "é"))
    lengths = 1 + rng.poisson(0.8 + 0.5 * np.log(1 + ranks))
    starts = np.concatenate([[0], lengths.cumsum()])
    words = _joined(pa.array(rng.choice(letters, starts[-1])), starts, "")
    shares = np.cumsum((1 + ranks + _SHIFT) ** -ZIPF_POWER)
    count = min(_ROWS_AT_ONCE, 10 + nbytes // (20 * _WORDS_A_ROW))
    with path.open("wb") as file:
        while (is_first := file.tell() == 0) or file.tell() < nbytes:
            starts = np.concatenate([[0], rng.integers(1, 2 * _WORDS_A_ROW, count).cumsum()])
            drawn = np.searchsorted(shares, rng.uniform(0, shares[-1], starts[-1]))
            text = pc.utf8_capitalize(_joined(words.take(drawn), starts, " "))
            rows = pa.table({"y": rng.normal(size=count).round(2), "text": text})
            pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(include_header=is_first))
    return text.to_pylist()


def _joined(pieces: pa.Array, starts: np.ndarray, between: str) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(starts.astype(np.int32), pieces), between)


def _convert(csv: Path, store: Path) -> None:
    with dask.config.set({"temporary-directory": str(store.parent)}):
        br.convert(csv, store, target="y", memory_limit=MEMORY_LIMIT)


def _count_misread(data: br.Dataset, last: list[str]) -> int:
    """In the last rows, against scikit-learn's counter with the same terms."""
    terms = [name.removeprefix("text:") for name in np.asarray(data.column_ids)]
    theirs = CountVectorizer(ngram_range=(1, 2), vocabulary=terms).transform(last)
    return int(((data[-len(last) :].to_scipy() > 0) != (theirs > 0)).sum())
