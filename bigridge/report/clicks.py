"""The reports on models of clicks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from bigridge.fitting.recommending.sample import CUTOFF
from bigridge.report import recommending, scoring
from bigridge.report.common import GIVEN, SETTING, Draft, Score, counted, quoted
from bigridge.report.low_rank import spectrum
from bigridge.report.page import Answer, Check, Figure, Level, Panel, Section, Table, shown
from bigridge.report.plots import plot_sweeps

_HOW_WELL = "How well does it recommend?"
_DRIVERS = "What drives the recommendations"
_SPECTRUM = (
    "How much each factor adds to the scores. If the last are still large, try a higher rank."
)
_POPULAR = "A user who is unknown is offered these. Beside each are the items"


def implicit_draft(model: Any) -> Draft:
    check, convergence = recommending.sweep_ending(model)
    sweeps, objectives = model.history_["sweep"], model.history_["objective"]
    draw = partial(plot_sweeps, sweeps, objectives, ["final"] * len(sweeps), "objective")
    text = (
        f"Each user and each item is described by {counted(model.rank_, 'number')}, its factors. "
        "A user is offered the items whose factors match, which are those that similar users have."
    )
    note = f"{_POPULAR} whose factors are nearest."
    is_free = "auto" in (model.alpha, model.confidence)
    return Draft(
        "Recommender by implicit ALS",
        _title(model),
        recommending.summary_of(model, "entry", "entries"),
        _score(model, is_free),
        Answer(
            SETTING,
            f"α = {shown(model.alpha_)}, confidence {shown(model.confidence_)}",
            f"{_why(model, is_free)} α is the penalty, and confidence is the extra weight of an "
            f"entry over a blank.{_weighting(model)}",
        ),
        [check],
        [_drivers(model, text, note)],
        [
            *_trials(model.trials_),
            Panel("Objective", Figure(draw), "What the fit minimises, after each sweep."),
            *spectrum(recommending.singular_values(model, model.rank_), _SPECTRUM),
            convergence,
        ],
    )


def ease_draft(model: Any) -> Draft:
    check = Check(Level.GOOD, "It was solved exactly.")
    if neighbours := model.n_neighbors_:
        related = counted(neighbours, "related item")
        check = Check(Level.GOOD, f"Each item is predicted from {related}, and not from all.")
    text = (
        "Each item that a user has votes for others, with a weight for each. The user is offered "
        "those with the most votes."
    )
    note = f"{_POPULAR} that it votes for most."
    is_free = model.alpha == "auto"
    why = f"{_why(model, is_free)} A larger one gives a simpler model.{_weighting(model)}"
    size = {"neighbours": neighbours or "all", "weights": model.weights_.nnz}
    return Draft(
        "Recommender by EASE",
        _title(model),
        recommending.summary_of(model, "entry", "entries"),
        _score(model, is_free),
        Answer(SETTING, f"Penalty α = {shown(model.alpha_)}", why),
        [check],
        [_drivers(model, text, note)],
        [*_trials(model.trials_), Panel("Size", size)],
    )


def _drivers(model: Any, text: str, note: str) -> Section:
    panels = [recommending.similar_panel(model, note), *recommending.lists_panels(model)]
    return Section(_DRIVERS, text, panels)


def _title(model: Any) -> str:
    if names := recommending.axis_names(model):
        return f"Recommending {quoted(names[1])} for each {quoted(names[0])}"
    return "Recommending items for each user"


def _score(model: Any, is_free: bool) -> Score:
    if len(model.trials_):
        which = "These, the latest entries," if model._facts_.validates_later else "These entries"
        recall, how = _kept(model.trials_)["recall"].iloc[-1], f"{which} also chose the setting."
        return scoring.of_ranking(_HOW_WELL, how, recall, model._facts_.baseline, CUTOFF)
    if model._facts_.is_started:
        reason = f"{recommending.STARTED}, so no entries were held out."
        return scoring.no_score(reason, "", _HOW_WELL)
    if is_free:
        return scoring.no_score("There were too few entries to hold some out.", "", _HOW_WELL)
    reason = "The penalty was given, so no entries were held out."
    return scoring.no_score(reason, "For a score, leave out --alpha. ", _HOW_WELL)


def _kept(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials that the search moved to. In 0.2.0 it moved for any gain."""
    recalls = trials["recall"]
    return trials[trials.get("kept", recalls > recalls.cummax().shift(fill_value=-1))]


def _why(model: Any, is_free: bool) -> str:
    if len(model.trials_):
        trials = counted(len(model.trials_), "trial")
        return f"In {trials}, none ranked held-out entries clearly better."
    if is_free and model._facts_.is_started:
        return f"{recommending.STARTED}."
    return "It is a guess from the data’s size." if is_free else GIVEN


def _weighting(model: Any) -> str:
    """Sentences on whatever makes one entry count for more than another."""
    text = {"raw": "", "log": " Counts enter by their logarithm.", "binary": " A pair counts once."}
    sentences = text[model.counts_]
    if model.row_power_ or model.column_power_:
        sentences += (
            " Busy users and popular items are weighted down, by the powers "
            f"{shown(model.row_power_)} and {shown(model.column_power_)}."
        )
    if model.half_life_:
        sentences += f" Old entries fade, with a half-life of {shown(model.half_life_)}."
    return sentences


def _trials(trials: pd.DataFrame) -> Iterator[Panel]:
    """A column for each setting would not fit a phone, and a trial changes few of them."""
    rows: list[tuple[object, ...]] = []
    best = None
    for place, trial in trials.iterrows():
        settings = whole = trial.drop(["recall", "kept"], errors="ignore")
        if best is not None:
            settings = whole[whole != best]
        changes = (f"{name.replace('_', ' ')} {shown(value)}" for name, value in settings.items())
        is_kept = place in _kept(trials).index
        rows.append((len(rows) + 1, ", ".join(changes), trial["recall"], is_kept))
        best = whole if is_kept else best
    if rows:
        note = (
            f"The held-out recall at {CUTOFF} of each trial, and how it differs from the last "
            "that was kept. One is kept if it gains more than chance would."
        )
        yield Panel(
            "Choice of the settings", Table(["trial", "settings", "recall", "kept"], rows), note
        )
