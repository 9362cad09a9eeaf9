"""The commands `recommend` and `similar`, and `evaluate` by ranking."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from bigridge import load_model
from bigridge.cli.flags import flag_of
from bigridge.cli.inputs import find_data
from bigridge.cli.outputs import check_place, job_of
from bigridge.cli.results import Result
from bigridge.cli.shards import Request, Shards
from bigridge.cli.stores import RECOMMENDERS, class_of
from bigridge.cli.tables import TableFile
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.formats.id_file import read_ids
from bigridge.formats.tables.dialect import Dialect
from bigridge.models.ids import as_ids
from bigridge.models.ranking_scores import held_out_values
from bigridge.models.using import warn_if_unconverged
from bigridge.store import location
from bigridge.store.container import Container, fingerprint_of

DEFAULT_TOP = 10
_RECOMMENDATIONS, _SIMILAR = ("row", "column", "score"), ("column", "similar", "score")


def recommend(
    model_path: str,
    top: int,
    out: str,
    rows: str | None,
    rows_file: str | None,
    columns: str | None,
    columns_file: str | None,
    history: Sequence[str],
    keep_seen: bool,
    shards: str | None,
    checkpoint: str | None,
    memory_limit: str | None,
    overwrite: bool,
    **reading: Any,
) -> Result:
    started, model = time.monotonic(), _recommender(model_path, memory_limit)
    if not history and (given := [name for name, x in reading.items() if x is not None]):
        raise ValueError(f"{flag_of(given[0])} says how to read --history. Leave it out.")
    source = find_data(history, "triplets", model._values, **reading) if history else None
    inputs = [
        model_path,
        *filter(None, (rows_file, columns_file)),
        *(source.paths if source else ()),
    ]
    check_place(out, inputs)
    if not shards:
        output = TableFile(out, inputs, [",".join(_RECOMMENDATIONS)], overwrite=overwrite)
    row_ids = _ids(model, Axis.ROWS, rows, rows_file)
    candidates = _ids(model, Axis.COLUMNS, columns, columns_file)
    settings = [
        Container(model_path).fingerprint,
        top,
        keep_seen,
        *map(_digest, (row_ids, candidates)),
    ]
    job = job_of(source.identity if source else "no history", settings)
    folder = Shards(out, shards, job, overwrite=overwrite) if shards else None
    if checkpoint and not shards:
        place = f"{location.resolve(checkpoint)}/recommend-{fingerprint_of(output.url)[:16]}"
        check_place(place, [*inputs, out])
        location.make_private(place)
        folder = Shards(place, "parquet", job, overwrite=True)

    with source.entries(model, with_times=True) if source else nullcontext() as data:
        request = Request(location.resolve(model_path), top, data, candidates, keep_seen)
        n_rows = len(row_ids if row_ids is not None else model.row_ids_ if data is None else data)
        counts = folder.write(request, model, row_ids) if folder else {}
        if folder and shards:
            seconds = round(time.monotonic() - started, 2)
            facts = {"rows": n_rows, **counts, "reused": not counts["written"], "seconds": seconds}
            return {"path": folder.url} | facts
        tables = folder.tables() if folder else request.tables(model, row_ids)
        n_lines = output.write_frames(tables, MemoryBudget(memory_limit))
    if folder:
        location.remove(folder.url)
    return output.result({"rows": n_rows, "recommendations": n_lines}, started)


def _digest(ids: np.ndarray | None) -> str | None:
    return None if ids is None else hashlib.sha256(repr(ids.tolist()).encode()).hexdigest()


def similar(
    model_path: str,
    top: int,
    out: str,
    columns: str | None,
    columns_file: str | None,
    memory_limit: str | None,
    overwrite: bool,
) -> Result:
    started, model = time.monotonic(), _recommender(model_path, memory_limit)
    inputs = [model_path, *filter(None, [columns_file])]
    output = TableFile(out, inputs, [",".join(_SIMILAR)], overwrite=overwrite)
    ids = _ids(model, Axis.COLUMNS, columns, columns_file)
    ids = model.column_ids_ if ids is None else ids
    warn_if_unconverged(model.convergence_)
    n_lines = output.write_frames(model._similar_in_blocks(ids, top), MemoryBudget(memory_limit))
    return output.result({"columns": len(ids), "similar": n_lines}, started)


def evaluate(
    model_path: str,
    sources: Sequence[str],
    top: list[int] | None,
    memory_limit: str | None,
    **reading: Any,
) -> Result:
    model, cutoffs = _recommender(model_path, memory_limit), sorted(set(top or [DEFAULT_TOP]))
    k = cutoffs if len(cutoffs) > 1 else cutoffs[0]
    with find_data(sources, "triplets", held_out_values(model), **reading).entries(model) as data:
        return {"rows": len(data), "top": k} | model.evaluate(data, k)


def _recommender(model_path: str, memory_limit: str | None) -> Any:
    if class_of(model_path) not in RECOMMENDERS:
        raise ValueError(
            f"{model_path} does not complete a matrix, so it has nothing to recommend.\n"
            "Give a model that `bigridge complete` wrote."
        )
    return load_model(model_path, memory_limit=memory_limit)


def _ids(model: Any, axis: Axis, listed: str | None, path: str | None) -> np.ndarray | None:
    """Those between commas, and then those in the file. None if neither is given."""
    parts = [] if listed is None else [as_ids(listed.split(","), axis.name.lower())]
    if path is not None:
        heading = (model._columns.triplets or ())[axis : axis + 1] or _RECOMMENDATIONS[axis:]
        parts.append(read_ids(path, heading[0], Dialect(), model._budget()))
    return np.concatenate(parts) if parts else None
