"""The command `coefficients` for a recommender: its factors or its weights, with their ids."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.models.ease import EASE
from bigridge.store.arrays import TEXT

_WEIGHTS = ("column", "for_column", "weight")
HEADERS = ("term,id", ",".join(_WEIGHTS))


def write_recommender(model: Any, output: TableFile) -> Result:
    return (_write_weights if isinstance(model, EASE) else _write_factors)(model, output)


def _write_factors(model: Any, output: TableFile) -> Result:
    """A line for each row and each column. For ratings, the mean comes first."""
    has_biases, rank = hasattr(model, "row_bias_"), model.row_factors_.shape[1]
    names = ["term", "id", *["bias"] * has_biases, *(f"factor_{k}" for k in range(rank))]
    step = rows_at_once(len(names), model._budget())
    are_alike = model.row_ids_.dtype == model.column_ids_.dtype

    def ids_of(axis: str, run: slice) -> np.ndarray:
        ids = getattr(model, f"{axis}_ids_")[run]
        return ids if are_alike else ids.astype(TEXT)

    def slices() -> Iterator[Slice]:
        if has_biases:
            no_id = np.ma.array(ids_of("row", slice(1)), mask=True)
            yield [np.array(["mean"]), no_id, np.array([model.mean_]), *np.zeros((rank, 1), "f4")]
        for axis in ("row", "column"):
            factors = getattr(model, f"{axis}_factors_")
            for run in (slice(start, start + step) for start in range(0, len(factors), step)):
                biases = [getattr(model, f"{axis}_bias_")[run].astype(float)] if has_biases else []
                ids = ids_of(axis, run)
                yield [np.full(ids.size, axis), ids, *biases, *factors[run].T]

    output.write_table(names, slices())
    return {"rows": model.row_ids_.size, "columns": model.column_ids_.size, "rank": rank}


def _write_weights(model: EASE, output: TableFile) -> Result:
    """A line for each weight that having one column adds to the score of another."""
    weights, ids = model.weights_, model.column_ids_
    step = rows_at_once(len(_WEIGHTS), model._budget())

    def slices() -> Iterator[Slice]:
        for start in range(0, weights.nnz or 1, step):
            entries = np.arange(start, min(start + step, weights.nnz))
            rows = np.searchsorted(weights.indptr, entries, side="right") - 1
            yield [ids[rows], ids[weights.indices[entries]], weights.data[entries]]

    output.write_table(_WEIGHTS, slices())
    return {"columns": ids.size, "weights": int(weights.nnz)}
