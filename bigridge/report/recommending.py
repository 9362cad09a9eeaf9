"""What the reports on ratings and on clicks share. None reads a factor matrix whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bigridge.core.limits import FEWEST_TO_NAME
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
from bigridge.report.names import Phrase
from bigridge.report.page import Check, Level, Panel, Table

STARTED = "Its settings are those of an earlier model"
_SWEEP_ERROR = (
    "the objective’s relative change in the last sweep, which is not a bound on the distance "
    "from the best fit"
)
_ROWS_AT_ONCE = 2**12
_POPULAR, _SIMILAR = 10, 3  # items that are listed
_CANDIDATES = 500  # so that a report reads few of the factors
_USERS, _ITEMS_OF_A_USER = 5, 5  # that are listed
_USERS_TO_CHOOSE_FROM = 200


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


def can_be_named(model: Any) -> np.ndarray:
    """For each item. One that only a few users have could give them away."""
    return model._popularity >= FEWEST_TO_NAME


def similar_panel(model: Any, note: str) -> Panel:
    popularity = model._popularity * can_be_named(model)
    if not popularity.any():
        return Panel("Popular items", f"None has {FEWEST_TO_NAME} users, so none is named.")
    best, candidates = largest(popularity, _POPULAR), np.sort(largest(popularity, _CANDIDATES))
    ids, counts = model.column_ids_[best], popularity[best].astype(int)
    table = pd.concat(model._similar_in_blocks(ids, _SIMILAR, candidates))
    table, rows = table[table["score"] > 0], []
    for id_, count in zip(ids.tolist(), counts.tolist(), strict=True):
        similar = table["similar"][table["column"] == id_]
        rows.append((id_, count, listed_names(list(similar)) if len(similar) else "none"))
    header = ["item", "users", "most like it"]
    if model.n_features_in_ > _CANDIDATES:
        note += f" Only the {_CANDIDATES} most popular are compared."
    return Panel("Popular items", Table(header, rows), note)


def lists_panels(model: Any) -> Iterator[Panel]:
    """What a few users have and are offered, from light users to heavy ones."""
    budget, n_rows = model._budget(), model.row_ids_.size
    places = np.arange(0, n_rows, -(-n_rows // _USERS_TO_CHOOSE_FROM))
    runs = model._known_rows(places, _ITEMS_OF_A_USER, budget)
    counts = np.concatenate([np.diff(some.history.indptr) for _, some in runs])
    order = np.argsort(counts, kind="stable")[np.sum(counts < FEWEST_TO_NAME) :]
    if not order.size:
        return
    chosen = [group[group.size // 2] for group in np.array_split(order, min(_USERS, order.size))]
    everything, rows = np.arange(model.n_features_in_), []
    places = np.sort(places[chosen])
    for run, some in model._known_rows(places, _ITEMS_OF_A_USER, budget):
        offers = model._rank(some, everything, _ITEMS_OF_A_USER, budget).columns
        histories = np.split(some.history.indices, some.history.indptr[1:-1])
        ids = model.row_ids_[places[run]].tolist()
        for id_, had, offered in zip(ids, histories, offers, strict=True):
            best_known = had[largest(model._popularity[had], _ITEMS_OF_A_USER)]
            lists = (_listed_items(model, x) for x in (best_known, offered[offered >= 0]))
            rows.append((id_, had.size, *lists))
    table = Table(["user", "items", "has", "is offered"], sorted(rows, key=lambda row: row[1]))
    note = (
        "Each user’s most popular items, and the first that are recommended. A rare item has fewer "
        f"than {FEWEST_TO_NAME} users, and is not named."
    )
    yield Panel("Some users’ lists", table, note, is_wide=True)


def _listed_items(model: Any, columns: np.ndarray) -> str:
    is_named = can_be_named(model)[columns]
    names = model.column_ids_[columns[is_named]].tolist()
    if n_rare := int(np.sum(~is_named)):
        names.append(Phrase(counted(n_rare, "rare item")))
    return listed_names(names) if names else "none"
