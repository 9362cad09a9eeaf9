"""What a report adds when it is given data: the scores of `evaluate`, and plots."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.family import Family
from bigridge.core.limits import FEWEST_TO_NAME
from bigridge.engine.dataset import Dataset
from bigridge.fitting.recommending.sample import CUTOFF
from bigridge.report import scoring
from bigridge.report.classes import class_name, class_panels, with_missed_class
from bigridge.report.common import Score, counted, listed_names, percent, quoted, source_name
from bigridge.report.effects import runs_of
from bigridge.report.page import Check, Figure, Level, Panel, Section, Share, Table, shown
from bigridge.report.plots import plot_against_actual, plot_calibration, plot_recall
from bigridge.report.sample import MOST_KEPT, Sample
from bigridge.store.encoding import NewLevels

Scores = dict[str, Any]

CUTOFFS = [1, 2, 5, 10, CUTOFF, 50]
_POINTS, _COLUMNS = 1000, 20  # that are drawn, and listed
_NEARLY_ALL = 0.9
_LABELS = {
    "r2": "R²",
    "rmse": "RMSE",
    "deviance": "Deviance",
    "log_loss": "Log loss",
    "known_log_loss": "Log loss on known labels",
    "accuracy": "Accuracy",
    "auc": "AUC",
}


class HeldOut(NamedTuple):
    score: Score
    section: Section
    checks: list[Check]


class Scored(NamedTuple):
    """The data that was scored."""

    source: str | None
    trained_on: float  # the share of it that the fit has seen
    units: str = "rows"
    new_levels: Mapping[str, NewLevels] = {}

    @property
    def name(self) -> str:
        return source_name(self.source) if self.source else "the given data"

    @property
    def question(self) -> str:
        return f"How well on {self.name}?"

    def held_out(self, score: Score, panels: list[Panel], *checks: Check) -> HeldOut:
        # A model can gain about as much as the share that it has learnt by heart.
        if self.trained_on >= scoring.CLEAR_GAIN:
            share = percent(self.trained_on)
            text = f"About {share} of the {self.units} of {self.name} are in the training data"
            if self.trained_on > _NEARLY_ALL:
                text = "The data that is scored looks like the training data"
            answer = replace(score.answer, question=f"How well on {self.name}? (not held out)")
            score = score._replace(answer=answer, is_held_out=False)
            checks = (Check(Level.CARE, f"{text}, so its score misleads."), *checks)
        if self.new_levels:
            panels = [*panels, _new_levels(self.new_levels)]
        return HeldOut(score, Section(f"Scores on {self.name}", "", panels), list(checks))


def of_predictions(
    what: Scored,
    data: Dataset,
    model: Any,
    scores: Scores,
    eta: np.ndarray,
    actual: np.ndarray,
    weights: np.ndarray,
    confusion: np.ndarray | None = None,
    weighted: Scores | None = None,
) -> HeldOut:
    """The arrays hold the linear scores, targets and weights of the rows that have a target."""
    family, how = Family.of(model), f"That is on {counted(len(eta), 'row')}."
    if len(eta) < len(data):
        how = f"That is on the {len(eta):,} of {len(data):,} rows that can be scored."
    score = scoring.of_scores(what.question, how, scores, family, data.offset is not None, weighted)

    sample = Sample()
    for run in runs_of(0, len(eta), MOST_KEPT):
        sample.add(*_to_plot(family, eta[run], actual[run]), weights[run])
    panels: list[Panel] = []
    if confusion is not None:
        score = with_missed_class(score, model, confusion)
        panels += class_panels(model, confusion)
    if family.has_probabilities:
        panels.append(_reliability(model, sample))
    elif family.classes is None:
        panels += _plots(sample, "rows", family.n_targets)

    checks = []
    if count := scores.get("new_labels"):
        text = f"Rows that count as wrong, as the model has never seen their label: {count:,}."
        checks.append(Check(Level.CARE, text))
    note = " These are without the class weights." * (weighted is not None)
    return what.held_out(score, [*panels, _score_table(scores, note)], *checks)


def _new_levels(by_column: Mapping[str, NewLevels]) -> Panel:
    columns = sorted(by_column.items(), key=lambda item: -item[1].rows)
    rows = [
        (name, new.rows, Share(new.share), listed_names(new.examples) if new.examples else "–")
        for name, new in columns[:_COLUMNS]
    ]
    note = (
        "The training data did not have these levels, so they have no effect of their own. Only "
        f"those in {FEWEST_TO_NAME} rows or more are named."
    )
    if len(rows) < len(columns):
        note += f" These are {len(rows)} of {len(columns):,} such columns."
    table = Table(["column", "rows", "share", "such as"], rows)
    return Panel("New levels", table, note, is_wide=True)


def of_reconstruction(what: Scored, data: Dataset, scores: Scores) -> HeldOut:
    how = f"Each of {counted(len(data), 'row')} is rebuilt from the components."
    return what.held_out(scoring.of_r2(what.question, how, scores), [_score_table(scores)])


def of_ratings(what: Scored, scores: Scores, sample: Sample) -> HeldOut:
    how = f"That is on {counted(scores['rated'], 'rating')}."
    if scores["unseen"]:
        how += f" Pairs with an id that the fit did not see: {scores['unseen']:,}."
    panels = [*_plots(sample, "ratings"), _score_table(scores)]
    return what.held_out(scoring.of_r2(what.question, how, scores), panels)


def _score_table(scores: Scores, remark: str = "") -> Panel:
    rows = [
        (label, np.nan if scores[key] is None else scores[key], scores[f"constant_{key}"])
        for key, label in _LABELS.items()
        if key in scores
    ]
    note = "The constant gives every row one prediction, the best single one for these rows."
    return Panel("Scores", Table(["score", "this model", "a constant"], rows), note + remark)


def _to_plot(family: Family, eta: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first target, the second of two classes, or the likeliest of more."""
    means, first = family.means(eta), actual.reshape(len(actual), -1)[:, 0]
    if family.link == "softmax":
        return means.max(axis=1), family.best_classes(eta) == first
    # A label past the second is a new one, and so is not the second.
    return means[:, 0], first if family.classes is None else np.where(first > 1, 0, first)


def _drawn_from(count: int, sample: Sample, units: str) -> str:
    return f" From {count:,} of the {units}, drawn at random." if count < sample.n_seen else ""


def _plots(sample: Sample, units: str, n_targets: int = 1) -> Iterator[Panel]:
    whose = ", for the first target" * (n_targets > 1)
    note = f"A perfect prediction lies on the line.{_drawn_from(_POINTS, sample, units)}"
    median = shown(np.median(np.abs(np.subtract(*sample.points(len(sample))))))
    yield Panel(
        f"Predicted against actual{whose}",
        Figure(partial(plot_against_actual, *sample.points(_POINTS))),
        f"Half of the predictions are off by less than {median}. {note}",
    )
    note = f"The {units} are grouped by prediction. On the line, a group is right on average."
    yield _calibration(f"Calibration{whose}", sample, note, units, "mean prediction", "mean actual")


def _reliability(model: Any, sample: Sample) -> Panel:
    family = Family.of(model)
    if family.classes is None:
        event = "a success" if family.n_scores == 1 else "the first label"
    else:
        event = quoted(class_name(model, 1)) if family.n_scores == 1 else "the likeliest class"
    note = (
        f"Rows are grouped by the probability of {event}. On the line, it is right as often as "
        "the model says."
    )
    if model.class_weight is not None:
        note += " Class weights move the probabilities off it, on purpose."
    return _calibration(
        "Calibration", sample, note, "rows", "predicted probability", "actual share"
    )


def _calibration(title: str, sample: Sample, note: str, units: str, *labels: str) -> Panel:
    means = sample.calibration()
    rows = [(number, *pair) for number, pair in enumerate(means.T.tolist(), 1)]
    figure = Figure(
        partial(plot_calibration, means[0], means[1], labels),
        values=Table(["group", *labels], rows),
    )
    return Panel(title, figure, note + _drawn_from(len(sample), sample, units))


def of_ranking(
    what: Scored, data: Dataset, by_cutoff: list[Scores], n_unseen: int, n_repeats: int
) -> HeldOut:
    """`by_cutoff` has the scores at each of `CUTOFFS`."""
    keys = "recall", "popular_recall", "ndcg", "popular_ndcg"
    scores = {k: [x[key] for key in keys] for k, x in zip(CUTOFFS, by_cutoff, strict=True)}
    recalls, popular, *_ = np.transpose(list(scores.values()))
    how = f"That is on {counted(data.nnz, 'entry', 'entries')} of {counted(len(data), 'user')}."
    if n_unseen:
        how += f" Of those users, the fit did not see {n_unseen:,}."
    if n_repeats:
        how += f" Entries that the fit has too count as missed: {n_repeats:,}."
    recall, baseline, *_ = scores[CUTOFF]
    header = ["k", "recall", "popular recall", "NDCG", "popular NDCG"]
    panels = [
        Panel(
            "Recall by k",
            Figure(partial(plot_recall, CUTOFFS, recalls, popular)),
            "The share of a user’s items that are among the first k recommendations.",
        ),
        Panel(
            "Scores",
            Table(header, [(k, *values) for k, values in scores.items()]),
            "NDCG counts a hit for more, the earlier it comes.",
        ),
    ]
    return what.held_out(scoring.of_ranking(what.question, how, recall, baseline, CUTOFF), panels)
