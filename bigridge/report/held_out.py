"""What a report adds when it is given data: the scores of `evaluate`, and plots."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.fitting.recommending.clicks import CUTOFF
from bigridge.formats.triplets.pairs import Pairs
from bigridge.models.evaluation import Evaluated, evaluated
from bigridge.models.facts import checksum_of, source_of
from bigridge.models.ids import UNSEEN
from bigridge.models.logistic import Classifier
from bigridge.models.low_rank import LowRank
from bigridge.models.poisson import CountModel
from bigridge.models.recommender import Recommender
from bigridge.models.scores import RatingTally, Scores, reconstruction
from bigridge.report import scoring
from bigridge.report.common import Score, counted, quoted, source_name
from bigridge.report.effects import largest, runs_of
from bigridge.report.page import Check, Figure, Level, Panel, Section, Table, shown
from bigridge.report.plots import plot_against_actual, plot_calibration, plot_recall
from bigridge.report.regression import n_targets
from bigridge.report.sample import BYTES_A_ROW, MOST_KEPT, Sample

_POINTS, _CLASSES = 1000, 20  # that are drawn, and listed
_CUTOFFS = [1, 2, 5, 10, CUTOFF, 50]
_ROUNDING = 1e-6  # of ratings that were summed as float32
_LABELS = {
    "r2": "R²",
    "rmse": "RMSE",
    "deviance": "Deviance",
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "auc": "AUC",
}


class HeldOut(NamedTuple):
    score: Score
    section: Section
    checks: list[Check]


def on_dataset(model: Any, data: Dataset, budget: MemoryBudget) -> HeldOut:
    """For any model but one of ratings."""
    facts = model._facts_
    has_size = (len(data), data.nnz) == (facts.n_rows, facts.n_entries)
    is_training = has_size and source_of(data._name) == facts.source
    if isinstance(model, Recommender):
        score, panels = _of_ranking(model, data)
    elif isinstance(model, LowRank):
        scores = reconstruction(model, data, budget)
        how = f"Each of {counted(len(data), 'row')} is rebuilt from the components."
        score, panels = _of_numbers(data._name, how, scores), [_score_table(scores)]
    else:
        budget.hold(BYTES_A_ROW * min(len(data), MOST_KEPT), "Sampling for the plots")
        predicted = evaluated(model, data, budget)
        score, panels = _of_predictions(model, data, predicted)
        is_training = has_size and checksum_of(predicted.actual) == facts.checksum
    found = _held_out(data._name, score, panels, is_training)
    if facts.has_offset and data.offset is None:
        text = "The model was fitted with an offset, and this data has none."
        found.checks.append(Check(Level.CARE, text))
    return found


def on_ratings(model: Any, batches: Iterable[Pairs], name: str) -> HeldOut:
    tally, sample = RatingTally(), Sample()
    for rows, columns, ratings in batches:
        sample.add(tally.predict(model, rows, columns, ratings), ratings, np.ones(len(rows)))
    if not tally.rated:
        raise DataError(f"{name} has no ratings, so there is nothing to score.")
    how = f"That is on {counted(tally.rated, 'rating')}."
    if tally.unseen:
        how += f" Pairs with an id that the fit did not see: {tally.unseen:,}."
    scores = tally.scores()
    panels = [*_plots(sample, "ratings"), _score_table(scores)]
    facts, spread = model._facts_, math.sqrt(tally.squares / tally.rated)
    is_training = tally.rated == facts.n_entries and math.isclose(
        spread, facts.baseline, rel_tol=_ROUNDING
    )
    return _held_out(name, _of_numbers(name, how, scores), panels, is_training)


def _held_out(name: str, score: Score, panels: list[Panel], is_training: bool) -> HeldOut:
    checks = []
    if is_training:
        score = score._replace(is_held_out=False)
        text = "The data that is scored looks like the training data, which flatters the model."
        checks.append(Check(Level.CARE, text))
    return HeldOut(score, Section(f"Scores on {_called(name)}", "", panels), checks)


def _called(name: str) -> str:
    return source_name(source_of(name) or "the given data")


def _question(name: str) -> str:
    return f"How well on {_called(name)}?"


def _of_numbers(name: str, how: str, scores: Scores) -> Score:
    baseline = scores["constant_rmse"]
    r2 = scores["r2"] if baseline else None
    return scoring.of_numbers(_question(name), how, scores["rmse"], baseline, r2=r2)


def _score_table(scores: Scores) -> Panel:
    rows = [
        (label, np.nan if scores[key] is None else scores[key], scores[f"constant_{key}"])
        for key, label in _LABELS.items()
        if key in scores
    ]
    note = "The constant gives every row one prediction, the best single one for these rows."
    return Panel("Scores", Table(["score", "this model", "a constant"], rows), note)


def _of_predictions(model: Any, data: Dataset, found: Evaluated) -> tuple[Score, list[Panel]]:
    scores, question, sample = found.scores, _question(data._name), Sample()
    for run in runs_of(0, found.rows.size, MOST_KEPT):
        rows = found.rows[run]
        weights = np.ones(rows.size) if data.sample_weight is None else data.sample_weight[rows]
        sample.add(*_to_plot(model, found.outputs[rows], found.actual[run]), weights)

    how = f"That is on {counted(found.rows.size, 'row')}."
    if found.rows.size < len(data):
        how = f"That is on the {found.rows.size:,} of {len(data):,} rows that can be scored."
    if isinstance(model, Classifier):
        accuracies = scores["accuracy"], scores["constant_accuracy"]
        losses = scores["log_loss"], scores["constant_log_loss"]
        score = scoring.of_classes(
            question, how, *losses, scoring.guess_of(model, False), accuracies
        )
        return score, [_reliability(model, sample), _by_class(model, found), _score_table(scores)]
    if isinstance(model, CountModel):
        guess = scoring.guess_of(model, data.offset is not None)
        deviances = scores["deviance"], scores["constant_deviance"]
        score = scoring.of_deviance(question, how, *deviances, guess)
    else:
        how += " Scores are means over the targets." * (n_targets(model) > 1)
        score = _of_numbers(data._name, how, scores)
    return score, [*_plots(sample, "rows", n_targets(model)), _score_table(scores)]


def _to_plot(model: Any, outputs: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first target, the second of two classes, or the likeliest of more."""
    if not isinstance(model, Classifier):
        return outputs[:, 0], actual.reshape(len(actual), -1)[:, 0]
    if model.classes_.size == 2:
        return outputs[:, 1], actual
    return outputs.max(axis=1), outputs.argmax(axis=1) == actual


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
    event = quoted(model.classes_[1]) if model.classes_.size == 2 else "the likeliest class"
    note = (
        f"Rows are grouped by the probability of {event}. On the line, it is right as often as "
        "the model says."
    )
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


def _by_class(model: Any, found: Evaluated) -> Panel:
    predicted, actual = found.outputs.argmax(axis=1)[found.rows], found.actual
    counts, named, right = (
        np.bincount(codes, minlength=model.classes_.size)
        for codes in (actual, predicted, actual[actual == predicted])
    )
    rows = [
        (model.classes_[k], counts[k], right[k] / counts[k], right[k] / (named[k] or np.nan))
        for k in largest(counts, _CLASSES)
    ]
    note = (
        "Recall is the share of a class’s rows that are found, and precision is the share of its "
        "predictions that are right. Each row counts once."
    )
    if len(rows) < np.count_nonzero(counts):
        note += f" These are the {len(rows)} commonest classes."
    return Panel("By class", Table(["class", "rows", "recall", "precision"], rows), note)


def _of_ranking(model: Recommender, data: Dataset) -> tuple[Score, list[Panel]]:
    keys = "recall", "popular_recall", "ndcg", "popular_ndcg"
    scores = {
        k: [found[key] for key in keys]
        for k, found in zip(_CUTOFFS, model._evaluate_at(data, _CUTOFFS), strict=True)
    }
    recalls, popular, *_ = np.transpose(list(scores.values()))
    how = f"That is on {counted(data.nnz, 'entry', 'entries')} of {counted(len(data), 'user')}."
    if unseen := int(np.sum(model._rows_of(data) == UNSEEN)):
        how += f" Of those users, the fit did not see {unseen:,}."
    recall, baseline, *_ = scores[CUTOFF]
    header = ["k", "recall", "popular recall", "NDCG", "popular NDCG"]
    return scoring.of_ranking(_question(data._name), how, recall, baseline, CUTOFF), [
        Panel(
            "Recall by k",
            Figure(partial(plot_recall, _CUTOFFS, recalls, popular)),
            "The share of a user’s items that are among the first k recommendations.",
        ),
        Panel(
            "Scores",
            Table(header, [(k, *values) for k, values in scores.items()]),
            "NDCG counts a hit for more, the earlier it comes.",
        ),
    ]
