"""A classifier's classes: what they are called, and which is mistaken for which.

A confusion is an array whose three rows hold an actual class, a predicted one, and how many rows
have that pair. A position past the last class is a label that the model does not have.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bigridge.core.family import Family
from bigridge.core.limits import FEWEST_TO_NAME
from bigridge.report.common import Score, counted, percent, quoted, short
from bigridge.report.effects import largest
from bigridge.report.names import Phrase
from bigridge.report.page import Panel, Share, Table
from bigridge.report.scoring import DOMINANT

_CLASSES, _MISTAKES = 20, 12  # that are listed


def class_name(model: Any, position: int) -> object:
    counts = getattr(model, "_class_counts_", None)
    if counts is not None and counts[position] < FEWEST_TO_NAME:
        return Phrase(f"rare class {position + 1}")
    return model.classes_[position]


def largest_outputs(model: Any, count: int) -> list[int]:
    """The classes that had the most training rows. Targets have no such order."""
    n_scores, counts = Family.of(model).n_scores, getattr(model, "_class_counts_", None)
    if counts is None or n_scores == 1:
        return list(range(min(count, n_scores)))
    return np.argsort(-counts, kind="stable")[:count].tolist()


def _by_class(confusion: np.ndarray, size: int) -> list[np.ndarray]:
    """How many rows have each class, are given it, and both."""
    actual, predicted, rows = confusion
    tallies = (actual, rows), (predicted, rows), (actual, rows * (actual == predicted))
    return [np.bincount(codes, counts, size)[:size].astype(int) for codes, counts in tallies]


def with_missed_class(score: Score, model: Any, confusion: np.ndarray) -> Score:
    """Where one class dominates, a good score can hide that another is seldom predicted."""
    totals, _, right = _by_class(confusion, model.classes_.size)
    is_dominant = totals >= DOMINANT * totals.sum()
    missed = largest(totals * (2 * right < totals) * ~is_dominant, 1)
    if not (is_dominant.any() and missed.size):
        return score
    [k] = missed
    text = (
        f"{score.answer.text} It mostly misses {quoted(class_name(model, k))}, and finds "
        f"{percent(right[k] / totals[k])} of those rows."
    )
    ways = ["fit with --class-weight balanced"] * (getattr(model, "class_weight", None) is None)
    ways += ["put a threshold of your own on the probabilities"] * Family.of(
        model
    ).has_probabilities
    if ways:
        text += f" To find more, {', or '.join(ways)}."
    return score._replace(answer=replace(score.answer, text=text))


def class_panels(model: Any, confusion: np.ndarray) -> Iterator[Panel]:
    actual, predicted, _ = confusion
    size = model.classes_.size
    totals, named, right = _by_class(confusion, size)
    if size > 2:
        yield from _mistakes(model, confusion[:, (actual != predicted) & (actual < size)], totals)
    lines = [
        (class_name(model, k), totals[k], right[k] / totals[k], right[k] / (named[k] or np.nan))
        for k in largest(totals, _CLASSES)
    ]
    note = (
        "Recall is the share of a class’s rows that are found, and precision is the share of its "
        "predictions that are right. Each row counts once."
    )
    if len(lines) < np.count_nonzero(totals):
        note += f" These are the {len(lines)} commonest classes."
    table = Table(["class", "rows", "recall", "precision"], lines)
    yield Panel("By class", table, note, is_wide=size > 2)


def _mistakes(model: Any, wrong: np.ndarray, totals: np.ndarray) -> Iterator[Panel]:
    commonest = wrong[:, largest(wrong[2], _MISTAKES)]
    lines = [
        (class_name(model, k), short(class_name(model, taken)), rows, Share(rows / totals[k]))
        for k, taken, rows in commonest.T
    ]
    note = f"There are {counted(int(wrong[2].sum()), 'mistake')} in {totals.sum():,} rows."
    if len(lines) < wrong.shape[1]:
        note += f" These pairs make up {percent(commonest[2].sum() / wrong[2].sum())} of them."
    if lines:
        table = Table(["class", "taken for", "rows", "share of the class"], lines)
        yield Panel("What is mistaken for what", table, note, is_wide=True)
