"""The first screen of a model that predicts a target from a row's columns."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.family import Family
from bigridge.features.summary import columns_by_kind
from bigridge.report import scoring
from bigridge.report.classes import class_name
from bigridge.report.common import (
    UNRECORDED,
    Score,
    counted,
    listed,
    listed_names,
    short,
    source_name,
)
from bigridge.report.names import Phrase
from bigridge.report.page import Check, Figure, Level, Panel, Table, shown
from bigridge.report.plots import COLOURS, METHODS, plot_curve

_MISSING: dict[str | None, str] = {
    "mean": " Any missing number was filled with its column’s mean.",
    "zero": " Any missing number was filled with 0.",
    "drop": " Any row with a missing number was left out.",
}
_NAMES_IN_A_TITLE = 3
_APPROXIMATIONS = {
    "approximate_loo": "The errors are approximate. They rest on estimated leverages, so exact "
    "leave-one-out may choose another penalty.",
    "gcv": "The errors are approximate. Generalised cross-validation gives every row the mean "
    "leverage, so leave-one-out may choose another penalty.",
}


class Search(NamedTuple):
    """The penalties that were tried."""

    alphas: np.ndarray
    # The mean squared error or deviance, of shape (alphas,) or (alphas, targets).
    errors: np.ndarray
    method: str
    chosen: np.ndarray


def search_of(model: Any) -> Search | None:
    if hasattr(model, "cv_errors_"):
        return Search(model.alphas_, model.cv_errors_, model.cv_method_, np.ravel(model.alpha_))
    return None


def target_names(model: Any) -> list[str]:
    """Empty unless each target has one. A table without a header has only positions."""
    encoding, names = model._columns.encoding, model._facts_.targets
    if encoding and model._facts_.n_rows is None:
        names = encoding.target
    if encoding and encoding.headerless_width and names == encoding.target:
        names = [f"column {name}" for name in names]
    return names if len(names) == Family.of(model).n_targets else []


def output_names(model: Any) -> list[str]:
    """The targets' names, or else their positions."""
    names, count = target_names(model), Family.of(model).n_scores
    return names if len(names) == count else [Phrase(f"target {k}") for k in range(count)]


def title_of(model: Any) -> str:
    names, family = target_names(model), Family.of(model)
    if family.classes is not None:
        classes = f"one of {family.classes.size:,} classes"
        if family.classes.size <= _NAMES_IN_A_TITLE:
            classes = listed_names([class_name(model, k) for k in range(family.classes.size)], "or")
        return f"Predicting {short(names[0]) if names else 'a label'}: {classes}"
    if 0 < len(names) <= _NAMES_IN_A_TITLE:
        return f"Predicting {listed_names(names)}"
    if family.n_targets > 1:
        units = "labels" if family.has_probabilities else "targets"
        return f"Predicting {family.n_targets:,} {units}"
    if family.link == "log":
        return f"Predicting {'a count' if family.power == 1 else 'an amount'}"
    return f"Predicting a {'rate' if family.has_probabilities else 'number'}"


def summary_of(model: Any) -> str:
    """Which data the model was fitted on."""
    facts, columns = model._facts_, _columns_in_words(model)
    if facts.n_rows is None:
        return f"It was fitted on {columns}. The data’s name and length are unknown, {UNRECORDED}."
    rows = counted(facts.n_rows, "weighted row" if facts.is_weighted else "row")
    source = f" of {source_name(facts.source)}" if facts.source else ""
    columns = f"an offset and {columns}" if facts.has_offset else columns
    encoding, missing = model._columns.encoding, ""
    if encoding and (encoding.gap_columns or encoding.missing != "mean" or encoding.version == 1):
        missing = _MISSING.get(encoding.missing, "")
    if facts.target_rows and (fewest := min(facts.target_rows)) < max(facts.target_rows):
        missing += f" Its targets have from {fewest:,} to {max(facts.target_rows):,} of the rows."
    return f"It was fitted on {rows}{source}, with {columns}.{missing}"


def _columns_in_words(model: Any) -> str:
    encoding = model._columns.encoding
    if encoding is None or not encoding.encoded_columns:
        return counted(len(model._columns.number_columns) or model._columns.count, "column")
    by_kind = columns_by_kind(model._columns)
    counts = {
        "numbers": len(by_kind.get("numbers", ())),
        "numbers that also act as codes": len(by_kind.get("numbers and codes", ())),
        "categories": len(by_kind.get("categories", ())),
        "dates": len(encoding.date_columns),
        "text": len(encoding.word_columns),
    }
    kinds = {kind: count for kind, count in counts.items() if count}
    total = counted(sum(kinds.values()), "column")
    if len(kinds) == 1:
        return f"{total} of {next(iter(kinds))}"
    return f"{total}: {listed(f'{count:,} of {kind}' for kind, count in kinds.items())}"


def tuned_score(model: Any, search: Search) -> Score:
    """A model that has no record of its held-out scores has the error that chose its penalty."""
    facts, family, question = model._facts_, Family.of(model), scoring.HOW_WELL
    if search.method == "reml":
        return scoring.no_score("REML chose the penalty, and it holds no rows out.")
    how = _how_held_out(search.method, facts)
    if facts.held_out:
        weighted = facts.class_weighted.get("held_out")
        return scoring.of_scores(question, how, facts.held_out, family, facts.has_offset, weighted)
    error, baseline = float(np.nanmin(search.errors, axis=0).mean()), facts.baseline
    guess = scoring.guess_of(family, facts.has_offset)
    if family.has_probabilities:
        how += scoring.AS_WEIGHTED * (model.class_weight is not None)
        halved = None if baseline is None else baseline / 2
        return scoring.of_classes(question, how, error / 2, halved, guess)
    if family.link == "log":
        return scoring.of_deviance(question, how, error, baseline, guess, family)
    if family.n_scores > 1:
        how += " The targets’ errors are pooled."
    root = None if baseline is None else math.sqrt(baseline)
    return scoring.of_numbers(question, how, math.sqrt(error), root, guess)


def latest_score(model: Any) -> Score:
    facts, question = model._facts_, "How well on later rows?"
    how = "The latest fifth of the rows was predicted by a fit to those before it."
    family, weighted = Family.of(model), facts.class_weighted.get("latest")
    score = scoring.of_scores(question, how, facts.latest, family, facts.has_offset, weighted)
    return score._replace(rows="the latest rows")


def _how_held_out(method: str, facts: Any) -> str:
    if method == "kfold":
        folds = f", in {counted(facts.n_folds, 'fold')}" if facts.n_folds else ""
        if facts.validates_later:
            return f"Rows were predicted by fits to earlier rows{folds}."
        unseen = "their group" if facts.has_groups else "them"
        return f"Rows were predicted by fits that had not seen {unseen}{folds}."
    if method == "loo":
        return "Each row was predicted by the fit to all the others."
    return "This estimates how each row is predicted by the fit to all the others."


def penalty_in_words(alphas: Any) -> str:
    alphas = np.ravel(alphas)
    return f"α = {shown(alphas[0] if np.ptp(alphas) == 0 else alphas)}"


def why_chosen(search: Search) -> str:
    if (count := np.unique(search.alphas).size) == 1:
        return "It was the only one tried."
    each = ", for each target" if search.chosen.size > 1 else ""
    if search.method == "reml":
        return f"It has the greatest restricted likelihood (REML){each}."
    span = f"from {shown(search.alphas.min())} to {shown(search.alphas.max())}"
    return f"It had the least held-out error of {count:,} penalties {span}{each}."


def search_checks(model: Any, search: Search) -> Iterator[Check]:
    if search.method in _APPROXIMATIONS:
        yield Check(Level.CARE, _APPROXIMATIONS[search.method])
    yield from (Check(Level.CARE, notice) for notice in model._edge_notices())


def curve_panel(model: Any, search: Search) -> Panel:
    """In the measure that `evaluate` gives."""
    alphas, errors, method, chosen = search
    pooled = errors.reshape(alphas.size, -1).mean(axis=1)
    if (family := Family.of(model)).has_probabilities:
        label, errors, pooled = "log loss", errors / 2, pooled / 2
    elif family.link == "log":
        label = "deviance"
    else:
        label = METHODS[method] if method == "reml" else "RMSE"
        errors, pooled = np.sqrt(errors), np.sqrt(pooled)
    key: list[Phrase] = []
    header, columns = [label + ", over all targets" * (family.n_targets > 1)], pooled[:, None]
    if 1 < chosen.size <= len(COLOURS):
        header, columns = list(map(short, output_names(model))), errors
        key = [Phrase(f"{x}, {penalty_in_words(a)}") for x, a in zip(header, chosen, strict=True)]
    values = Table(["α", *header], [(shown(alphas[i]), *columns[i]) for i in np.argsort(alphas)])
    draw = partial(plot_curve, alphas, errors, method, chosen, label=label, names=())
    note = "The held-out error at each penalty. Its least value is a little optimistic."
    if method == "reml":
        note = "REML’s criterion at each penalty, in the target’s unit. It is no held-out error."
    return Panel("Choice of the penalty", Figure(draw, key, values), note)
