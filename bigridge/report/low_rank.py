"""The report on a low-rank fit of a whole matrix."""

from functools import partial
from typing import Any

import numpy as np

from bigridge.report.common import (
    GIVEN,
    SETTING,
    Draft,
    Score,
    convergence_check,
    convergence_panel,
    counted,
    percent,
)
from bigridge.report.effects import column_names, largest
from bigridge.report.page import Answer, Bar, Bars, Figure, Panel, Section, Table, shown
from bigridge.report.plots import plot_spectrum
from bigridge.report.regression import summary_of
from bigridge.report.scoring import no_score

NOTHING_SURVIVES = "No component survives: the low-rank part is zero."
_COMPONENTS, _COLUMNS = 4, 8  # that are listed


def low_rank_draft(model: Any) -> Draft:
    limit = f"The rank could be at most {model.rank:,}."
    meaning_of_error = "the largest relative residual of a singular vector"
    return Draft(
        "Low-rank approximation",
        f"Summarising {counted(model._columns.count, 'column')} by "
        f"{counted(model.rank_, 'component')}",
        summary_of(model),
        _score(model),
        Answer(SETTING, f"Rank {model.rank_:,}, α = {shown(model.alpha)}", f"{GIVEN} {limit}"),
        [convergence_check(model)],
        [_components(model)],
        [
            *spectrum(model.singular_values_, "The data’s leading singular values, less α."),
            convergence_panel(model, meaning_of_error),
        ],
    )


def spectrum(values: np.ndarray, note: str) -> list[Panel]:
    table = Table(["position", "singular value"], list(enumerate(values.tolist(), 1)))
    figure = Figure(partial(plot_spectrum, values), values=table)
    return [Panel("Spectrum", figure, note)] if values.size else []


def _shares(model: Any) -> np.ndarray | None:
    """Of the matrix's sum of squares. A singular value d leaves α² of its d²."""
    facts, values = model._facts_, model.singular_values_
    if not facts.baseline or facts.n_rows is None:
        return None
    return (
        values * (values + 2 * model.alpha) / facts.baseline / facts.n_rows / model._columns.count
    )


def _score(model: Any) -> Score:
    reason = "No rows were held out."
    if (shares := _shares(model)) is not None:
        share = percent(min(shares.sum(), 1))
        reason += f" On those that it was fitted on, it keeps {share} of the sum of squares."
    return no_score(reason, question="How well does it fit?")


def _components(model: Any) -> Section:
    title, shares, panels = "What the components are made of", _shares(model), []
    for k in range(min(_COMPONENTS, model.singular_values_.size)):
        component = model.components_[k]
        best = largest(np.abs(component), _COLUMNS)
        values = component[best] * np.sign(component[best[0]])
        bars = list(map(Bar, column_names(model, best), values))
        note = "" if shares is None else f"It keeps {percent(shares[k])} of the sum of squares."
        panels.append(Panel(f"Component {k + 1}", Bars(bars, diverge=True), note))
    text = (
        "The columns that weigh most in each of the first components. Those of one colour rise "
        "together. Columns are neither centred nor scaled, so large ones lead."
    )
    return Section(title, text if panels else NOTHING_SURVIVES, panels)
