"""The report on a linear model. One fitted at a given penalty has no curve, path or spectrum."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from bigridge.models.glm import GeneralisedLinear
from bigridge.models.reports.common import (
    closing_sections,
    convergence_cautions,
    counted,
    distance_from,
)
from bigridge.report.page import Page, Section, Table
from bigridge.report.plots import METHODS, plot_curve, plot_path, plot_spectrum

_LISTED_COLUMNS = 20
_LISTED_TARGETS = 4
_RESOLVED = 3e-7  # a singular value, over the largest, below which it is rounding
_APPROXIMATIONS = {
    "approximate_loo": "The errors are approximate. They rest on estimated leverages, so exact "
    "leave-one-out may choose another penalty.",
    "gcv": "The errors are approximate. Generalised cross-validation gives every row the mean "
    "leverage, so leave-one-out may choose another penalty.",
}
_MEANING_OF_GAP = (
    "the duality gap, which bounds how far the objective is from its minimum, over the mean square "
    "of the centred target"
)
_MEANING_OF_GRADIENT = (
    "the root of how far the objective can be from its minimum, over the deviance of the intercept "
    "alone: a bound where floating point can give one, and an estimate elsewhere"
)


def linear_page(model: Any) -> Page:
    coefficients = np.atleast_2d(model.coef_)
    n_targets, n_columns = coefficients.shape
    outputs = (
        f"{model.classes_.size:,} classes" if is_classifier(model) else counted(n_targets, "target")
    )
    subtitle = f"{counted(n_columns, 'column')} and {outputs}"
    cautions, sections = convergence_cautions(model), [_largest(model, coefficients)]
    if hasattr(model, "cv_errors_"):
        subtitle += f", with the penalty chosen by {METHODS[model.cv_method_]}"
        headlines = {
            "penalty α": model.alpha_,
            f"cross-validated {model._error_name.removeprefix('mean ')}": np.nanmin(
                model.cv_errors_, axis=0
            ).mean(),
        }
        cautions += _tuning_cautions(model)
        sections = [_curve(model), *_path(model), *sections]
    else:
        headlines = {"penalty α": model.alpha}
    if hasattr(model, "df_"):
        headlines["degrees of freedom"] = model.df_
        sections += _spectrum(model)
    if _selects(model):
        headlines["ℓ1 ratio"] = model.l1_ratio
        headlines["selected columns"] = int(coefficients.any(axis=0).sum())
    meaning = _MEANING_OF_GAP if _selects(model) else distance_from("the exact fit's")
    if isinstance(model, GeneralisedLinear):
        meaning = _MEANING_OF_GRADIENT
    if n_targets == 1:
        headlines["intercept"] = np.ravel(model.intercept_)[0]
    return Page(
        type(model).__name__,
        f"{subtitle}.",
        headlines | {"converged": model.convergence_.converged},
        cautions,
        [*sections, *closing_sections(model, meaning, solver=model.solver_)],
    )


def _selects(model: Any) -> bool:
    return hasattr(model, "l1_ratio")


def _tuning_cautions(model: Any) -> Iterator[str]:
    if model.cv_method_ in _APPROXIMATIONS:
        yield _APPROXIMATIONS[model.cv_method_]
    yield from model._edge_notices()


def _curve(model: Any) -> Section:
    alphas, errors = model.alphas_, model.cv_errors_
    means = errors.reshape(alphas.size, -1).mean(axis=1)
    rows = [(f"{alphas[i]:.5g}", means[i]) for i in np.argsort(alphas)]
    label = model._error_name + (
        ""
        if len(np.atleast_2d(model.coef_)) == 1 or is_classifier(model)
        else ", averaged over targets"
    )
    return Section(
        "Choice of the penalty",
        f"The error at each penalty, by {METHODS[model.cv_method_]}.",
        partial(
            plot_curve, alphas, errors, model.cv_method_, model.alpha_, label=model._error_name
        ),
        table=Table(["α", label], rows, folded_under="Show the values"),
    )


def _path(model: Any) -> Iterator[Section]:
    if isinstance(model, GeneralisedLinear):
        return
    whose = "The" if model.coef_.ndim == 1 else "The first target's"
    yield Section(
        "Path of the largest coefficients",
        f"{whose} largest coefficients at the chosen penalty (dashed), as the penalty varies.",
        partial(plot_path, model.alphas_, model._traced_coefs_, (), np.ravel(model.alpha_)[0]),
        key=_names(model, model._traced_columns_),
    )


def _largest(model: Any, coefficients: np.ndarray) -> Section:
    n_targets, n_columns = coefficients.shape
    sizes, count = np.abs(coefficients[0]), min(_LISTED_COLUMNS, n_columns)
    largest = np.sort(np.argpartition(sizes, -count)[-count:])
    largest = largest[np.argsort(-sizes[largest], kind="stable")]
    if _selects(model):
        largest = largest[coefficients[:_LISTED_TARGETS, largest].any(axis=0)]
        if largest.size == 0:
            text = "No column is selected" + " for the first target" * (n_targets > 1)
            return Section("Largest coefficients", f"{text}. A smaller α would select some.")
    listed = coefficients[:_LISTED_TARGETS, largest]
    header = [f"target {k}" for k in range(len(listed))] if n_targets > 1 else ["coefficient"]
    whose = "absolute value" + (f" for the first of {n_targets:,} targets" * (n_targets > 1))
    if is_classifier(model):  # One vector is for the second of two classes.
        header = [f"for {name}" for name in model.classes_[n_targets == 1 :][: len(listed)]]
        whose = whose.replace("targets", "classes")
    rows = list(zip(_names(model, largest), *listed.tolist(), strict=True))
    return Section(
        "Largest coefficients",
        f"In the data's own units, by {whose}.",
        table=Table(["column", *header], rows, bars=True),
    )


def _spectrum(model: Any) -> Iterator[Section]:
    if model._spectrum_ is None or not model._spectrum_.any():
        return
    values = model._spectrum_[model._spectrum_ > _RESOLVED * model._spectrum_[0]]
    text = (
        f"The leading {counted(values.size, 'singular value')} of the matrix as ridge sees it, "
        "after any centring and scaling. Ridge keeps more than half of a direction above √α."
    )
    if model.cv_method_ in _APPROXIMATIONS:
        text += " These values and the degrees of freedom may be estimates."
    yield Section("Spectrum", text, partial(plot_spectrum, values, np.ravel(model.alpha_)[0]))


def _names(model: Any, positions: np.ndarray) -> list[object]:
    ids = model._columns.ids
    return (positions if ids is None else ids[positions]).tolist()
