"""The reports on models of clicks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bigridge.fitting.clicks import CUTOFF
from bigridge.models.ease import EASE
from bigridge.models.implicit import ImplicitALS
from bigridge.models.recommender import Recommender
from bigridge.models.reports.common import closing_sections, counted
from bigridge.models.reports.factors import SWEEP_ERROR, factor_spectrum, sweep_cautions
from bigridge.report.page import Page, Section, Table
from bigridge.report.plots import plot_sweeps

_COLUMNS_SHOWN = 20


def implicit_page(model: ImplicitALS) -> Page:
    cautions, converged = sweep_cautions(model)
    if model.stopped_early_:
        converged = "stopped early"
        cautions.append(
            f"This fit stopped short of the minimum, after {counted(model.n_iter_, 'sweep')}, "
            "because held-out entries were ranked best there."
        )
    sweeps, objectives = model.history_["sweep"], model.history_["objective"]
    objective = Section(
        "Objective",
        "What the fit minimises, after each sweep.",
        partial(plot_sweeps, sweeps, objectives, ["final"] * len(sweeps), "objective"),
    )
    settings = {"rank": model.rank, "penalty α": model.alpha_, "confidence": model.confidence_}
    return Page(
        "ImplicitALS",
        _size(model),
        settings | {"converged": converged},
        cautions,
        [
            *_trials(model.trials_),
            objective,
            factor_spectrum(model.row_factors_, model.column_factors_, "the scores"),
            _popular_columns(model),
            *closing_sections(model, SWEEP_ERROR, converged=converged),
        ],
    )


def ease_page(model: EASE) -> Page:
    neighbours = model.n_neighbors_
    approximate = f"Each column is regressed on {neighbours} related columns, and not on them all."
    return Page(
        "EASE",
        _size(model),
        {
            "penalty α": model.alpha_,
            "neighbours": neighbours or "all",
            "weights": model.weights_.nnz,
        },
        [approximate] if neighbours else [],
        [
            *_trials(model.trials_),
            _popular_columns(model),
            Section("Settings", facts=model.get_params(deep=False)),
        ],
    )


def _size(model: Recommender) -> str:
    return f"{counted(model.row_ids_.size, 'row')} and {counted(model.n_features_in_, 'column')}."


def _trials(trials: pd.DataFrame) -> Iterator[Section]:
    if len(trials):
        rows = [[number, *trial] for number, trial in enumerate(trials.itertuples(index=False), 1)]
        yield Section(
            "Choice of the settings",
            f"The share of held-out entries that each trial ranks among a row's first {CUTOFF}. "
            "As these entries guide the choice, the best figure is a little optimistic.",
            table=Table(["trial", *trials.columns], rows),
        )


def _popular_columns(model: Recommender) -> Section:
    counts = model._popularity
    order = np.argsort(-counts, kind="stable")[:_COLUMNS_SHOWN]
    rows = list(zip(model.column_ids_[order].tolist(), counts[order].tolist(), strict=True))
    return Section(
        "Popular columns",
        "The columns that the most rows have. An unknown row is offered these.",
        table=Table(["column", "rows"], rows, bars=True),
    )
