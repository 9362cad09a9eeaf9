"""From raw text to a tuned ridge model, without holding the text or its matrix in memory.

Run it from a clone, on files whose lines are a number, a tab and a document:

    python -m workflows.text_regression "reviews/*.tsv"

With no files, it makes up reviews of its own.
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import dask
import dask.bag
import numpy as np
import scipy.sparse as sp
from dask.system import CPU_COUNT
from sklearn.feature_extraction.text import HashingVectorizer

import bigridge as br

Rows = tuple[sp.csr_matrix, np.ndarray]

# It learns nothing from the text, so all partitions and later documents get the same columns.
VECTORIZER = HashingVectorizer(n_features=2**20, ngram_range=(1, 2), dtype=np.float32)
PARTITION_BYTES = 4_000_000


def vectorize(lines: Sequence[str]) -> Rows | None:
    cells = [line.removeprefix("\ufeff").partition("\t") for line in lines if line.strip()]
    if not cells:
        return None
    try:
        y = np.array([float(target) for target, _, _ in cells])
    except ValueError as error:
        raise br.DataError(f"{error}.\nEach line must be a number, a tab and a document.") from None
    return VECTORIZER.transform([document for _, _, document in cells]), y


def blocks(files: str | list[str], partition_bytes: int = PARTITION_BYTES) -> Iterator[Rows]:
    """Partitions in order, as many at a time as there are cores, on a Dask cluster if one is up."""
    lines = dask.bag.read_text(files, blocksize=partition_bytes, encoding="utf-8")
    tasks = [dask.delayed(vectorize)(partition) for partition in lines.to_delayed()]
    for start in range(0, len(tasks), CPU_COUNT):
        yield from filter(None, dask.compute(*tasks[start : start + CPU_COUNT]))


def write_reviews(path: Path, count: int, n_words: int = 2000) -> None:
    """Each word has a sentiment, and a review's score is that of its words, with noise."""
    rng = np.random.default_rng(0)
    sentiments, frequencies = rng.normal(size=n_words), 1 / np.arange(10, n_words + 10)
    reviews = rng.choice(n_words, (count, 20), p=frequencies / frequencies.sum())
    scores = sentiments[reviews].sum(axis=1) + rng.normal(scale=2, size=count)
    with path.open("w") as file:
        for score, words in zip(scores, reviews, strict=True):
            file.write(f"{score:.3f}\t{' '.join(f'word{word}' for word in words)}\n")


def main(files: list[str]) -> float:
    """Returns the held-out R²."""
    with tempfile.TemporaryDirectory(prefix="bigridge-text-") as folder:
        if not files:
            files = [str(Path(folder) / "reviews.tsv")]
            write_reviews(Path(files[0]), 50_000)
        data = br.to_zarr(Path(folder) / "documents.zarr", blocks(files))
        print(f"Stored {len(data):,} documents, with {data.nnz:,} nonzeros.", flush=True)

        is_held_out = np.arange(len(data)) % 10 == 0
        model = br.RidgeCV().fit(data[~is_held_out])
        score = model.score(data[is_held_out])
    print(f"Chose alpha = {model.alpha_:.3g}. Held-out R² = {score:.3f}.")
    return score


if __name__ == "__main__":
    main(sys.argv[1:])
