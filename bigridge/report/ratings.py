"""The report on a completion of ratings."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bigridge.engine.sources import RowSubset
from bigridge.engine.writing import row_blocks
from bigridge.fitting.recommending.als_tuning import errors_of_trials
from bigridge.report import recommending, scoring
from bigridge.report.common import GIVEN, SETTING, Draft, Score, counted, short
from bigridge.report.drivers import DRIVERS
from bigridge.report.effects import largest
from bigridge.report.low_rank import NOTHING_SURVIVES, spectrum
from bigridge.report.names import Phrase
from bigridge.report.page import Answer, Bar, Bars, Figure, Panel, Section, Table, shown
from bigridge.report.plots import plot_sweeps

_SAMPLED_RATINGS = 100_000
_EXTREMES = 5  # items that are listed at each end


def ratings_draft(model: Any) -> Draft:
    names, trials = recommending.axis_names(model), errors_of_trials(model.history_)
    check, convergence = recommending.sweep_ending(model)
    values = recommending.singular_values(model, model.rank_, model.count_power_)
    note = "The singular values of the low-rank part, weighted by counts as the penalty is."
    title = "Predicting ratings"
    if len(names) == 3:
        title = "Predicting {2} from {0} and {1}".format(*map(short, names))
    return Draft(
        "Matrix completion",
        title,
        recommending.summary_of(model, "rating"),
        _score(model, trials),
        _setting(model, trials),
        [check],
        [_drivers(model)],
        [*_history(model.history_), *spectrum(values, note), convergence],
    )


def _score(model: Any, trials: np.ndarray) -> Score:
    if model._facts_.is_started:
        return scoring.no_score(f"{recommending.STARTED}, so no ratings were held out.")
    if trials.size == 0 and model.alpha == "auto":
        return scoring.no_score("There were too few ratings to hold some out.")
    if trials.size == 0:
        reason = "The penalty was given, so no ratings were held out."
        return scoring.no_score(reason, "For a score, leave out --alpha. ")
    how = "The model’s error is on ratings that were held out to choose its penalty"
    how += "." if model._facts_.baseline is None else ", and the baseline’s is on all of them."
    guess = scoring.THE_MEAN if model.fit_biases else "Always 0"
    return scoring.of_numbers(scoring.HOW_WELL, how, trials.min(), model._facts_.baseline, guess)


def _setting(model: Any, trials: np.ndarray) -> Answer:
    why = "It is a guess from the data’s size." if model.alpha == "auto" else GIVEN
    if model.alpha == "auto" and model._facts_.is_started:
        why = f"{recommending.STARTED}."
    if trials.size:
        why = f"It had the least held-out error in {counted(trials.size, 'trial')}."
    others = f"The count power ν is {shown(model.count_power_)}"
    if model.fit_biases:
        others += f", and the biases’ penalty is {shown(model.bias_alpha_)}"
    kept = f"It leaves {model.rank_:,} of {counted(model.row_factors_.shape[1], 'factor')} in use."
    return Answer(SETTING, f"Penalty α = {shown(model.alpha_)}", f"{why} {kept} {others}.")


def _drivers(model: Any) -> Section:
    text = "A prediction is how well the user’s factors match the item’s."
    panels = []
    if model.fit_biases:
        text = (
            f"A prediction is the mean rating, {shown(model.mean_)}, plus the user’s bias, the "
            "item’s bias, and how well their factors match."
        )
        panels += [_parts(model), *_extreme_columns(model)]
    if model.rank_ == 0:
        text += f" {NOTHING_SURVIVES}"
    else:
        note = "These have the most ratings. Beside each are the items whose factors are nearest."
        panels.append(recommending.similar_panel(model, note))
    return Section(DRIVERS, text, [*panels, *recommending.lists_panels(model)])


def _parts(model: Any) -> Panel:
    """Over the ratings of evenly spaced rows."""
    step = -(-model._rated.nnz // _SAMPLED_RATINGS)
    places, start = np.arange(0, model.row_ids_.size, step), 0
    count, sums, squares = 0, np.zeros(3), np.zeros(3)
    for block in row_blocks(RowSubset(model._rated, places), model._budget()):
        rows = np.repeat(places[start : start + block.height], np.diff(block.indptr))
        start += block.height
        biases = model.row_bias_[rows], model.column_bias_[block.indices]
        predictions = model._predict_at(model.row_factors_, model.row_bias_, rows, block.indices)
        parts = np.array([*biases, predictions - model.mean_ - biases[0] - biases[1]])
        count += rows.size
        sums += parts.sum(axis=1)
        squares += np.square(parts).sum(axis=1)
    spreads = np.sqrt(np.maximum(count * squares - sums**2, 0)) / max(count, 1)
    if model.rank_ == 0:
        spreads[2] = 0  # What is left is rounding.
    row, column, *_ = list(map(short, recommending.axis_names(model))) or ("user", "item")
    names = map(Phrase, [f"Bias of the {row}", f"Bias of the {column}", "Their match"])
    notes = "how high it rates", "how high it is rated", "personal taste"
    which = "the" if step == 1 else f"a sample of {count:,}"
    note = f"The standard deviation of each, over {which} training ratings."
    return Panel("The three parts", Bars(list(map(Bar, names, spreads, notes))), note, is_wide=True)


def _extreme_columns(model: Any) -> Iterator[Panel]:
    biases = np.asarray(model.column_bias_) * recommending.can_be_named(model)
    bars = [
        Bar(model.column_ids_[j], biases[j], counted(int(model._popularity[j]), "rating"))
        for j in [*largest(biases, _EXTREMES), *largest(-biases, _EXTREMES)[::-1]]
    ]
    if bars:
        note = "Each item’s bias, which it adds to the prediction for every user."
        yield Panel("Highest and lowest items", Bars(bars, diverge=True), note)


def _history(history: pd.DataFrame) -> Iterator[Panel]:
    sweeps, stages, errors = history["sweep"], history["stage"], history["validation_rmse"]
    note = "What the fit minimises, after each sweep."
    if errors.notna().any():
        yield Panel(
            "Choice of the penalties",
            Figure(partial(plot_sweeps, sweeps, errors, stages, "held-out RMSE")),
            "The held-out error after each sweep, as penalties are tried. Its least value is a "
            "little optimistic.",
        )
        note += " It jumps where the penalties change, and where held-out entries return."
    rows = history[["sweep", "objective", "validation_rmse", "stage"]].to_numpy().tolist()
    values = Table(["sweep", "objective", "held-out RMSE", "stage"], rows)
    draw = partial(plot_sweeps, sweeps, history["objective"], stages, "objective")
    yield Panel("Objective", Figure(draw, values=values), note)
