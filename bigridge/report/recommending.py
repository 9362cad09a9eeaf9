"""What the reports on ratings and on clicks share. None reads a factor matrix whole."""

from typing import Any

import numpy as np
import pandas as pd

from bigridge.report.common import (
    UNRECORDED,
    convergence_check,
    convergence_panel,
    counted,
    listed_names,
    quoted,
    source_name,
)
from bigridge.report.effects import largest, runs_of
from bigridge.report.page import Check, Level, Panel, Table

STARTED = "Its settings are those of an earlier model"
_SWEEP_ERROR = (
    "the objective’s relative change in the last sweep, which is not a bound on the distance "
    "from the best fit"
)
_ROWS_AT_ONCE = 2**12
_POPULAR, _SIMILAR = 10, 3  # items that are listed
_CANDIDATES = 500  # so that a report reads few of the factors


def axis_names(model: Any) -> list[str]:
    """Of the rows, the columns and any values. A file without a header has none."""
    names = model._columns.triplets or []
    return [] if all(str(name).isdecimal() for name in names) else names


def summary_of(model: Any, unit: str, units: str = "") -> str:
    rows, columns = counted(model.row_ids_.size, "user"), counted(model.n_features_in_, "item")
    if names := axis_names(model):
        rows, columns = f"{rows} ({quoted(names[0])})", f"{columns} ({quoted(names[1])})"
    facts, entries = model._facts_, counted(model._rated.nnz, unit, units)
    source = f" from {source_name(facts.source)}" if facts.source else ""
    unknown = f" The data’s name is unknown, {UNRECORDED}." if facts.n_rows is None else ""
    return f"It was fitted on {entries}{source}, with {rows} and {columns}.{unknown}"


def sweep_ending(model: Any) -> tuple[Check, Panel]:
    """How an alternating fit ended."""
    sweeps = counted(model.n_iter_, "sweep")
    check, converged = convergence_check(model), model.convergence_.converged
    if getattr(model, "stopped_early_", False):
        text = f"It stopped after {sweeps}, short of the minimum, as that ranked best."
        check, converged = Check(Level.GOOD, text), "stopped early"
    elif not model.tol:
        text = f"With tol=0, it made {sweeps} and did not test for convergence."
        check, converged = Check(Level.CARE, text), "not tested"
    return check, convergence_panel(model, _SWEEP_ERROR, converged=converged)


def singular_values(model: Any, rank: int, count_power: float = 0.0) -> np.ndarray:
    """The fit leaves its factors balanced, so these are the columns' weighted sums of squares."""
    sums = np.zeros(rank)
    for run in runs_of(0, model.n_features_in_, _ROWS_AT_ONCE):
        factors = np.asarray(model.column_factors_[run], float)[:, :rank]
        sums += model._popularity[run] ** count_power @ factors**2
    return sums


def similar_panel(model: Any, note: str) -> Panel:
    best = largest(model._popularity, _POPULAR)
    ids, counts = model.column_ids_[best], model._popularity[best].astype(int)
    candidates = np.sort(largest(model._popularity, _CANDIDATES))
    table = pd.concat(model._similar_in_blocks(ids, _SIMILAR, candidates))
    table, rows = table[table["score"] > 0], []
    for id_, count in zip(ids.tolist(), counts.tolist(), strict=True):
        similar = table["similar"][table["column"] == id_]
        rows.append((id_, count, listed_names(list(similar)) if len(similar) else "none"))
    header = ["item", "users", "most like it"]
    if model.n_features_in_ > _CANDIDATES:
        note += f" Only the {_CANDIDATES} most popular are compared."
    return Panel("Popular items", Table(header, rows), note)
