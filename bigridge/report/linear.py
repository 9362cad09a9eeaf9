"""The report on a linear model. One fitted at a given penalty has no curve, path or spectrum."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.family import Family
from bigridge.report import regression
from bigridge.report.common import (
    GIVEN,
    SETTING,
    Draft,
    Score,
    convergence_check,
    convergence_panel,
    counted,
    distance_from,
    selects,
)
from bigridge.report.drivers import drivers_sections
from bigridge.report.effects import column_names
from bigridge.report.page import Answer, Figure, Panel, shown
from bigridge.report.plots import plot_path, plot_spectrum
from bigridge.report.regression import Search, penalty_in_words
from bigridge.report.scoring import distribution_of, no_score
from bigridge.report.selection import Kept

_RESOLVED = 3e-7  # a singular value, over the largest, below which it is rounding
_MEANING_OF_GAP = (
    "the duality gap, which bounds how far the objective is from its minimum, over the loss of "
    "the intercept alone"
)
_MEANING_FOR_DEVIANCE = (
    "the root of how far the objective can be from its minimum, over the deviance of the intercept "
    "alone: a bound where floating point can give one, and an estimate elsewhere"
)


def linear_draft(model: Any) -> Draft:
    checks, details = [convergence_check(model)], []
    if search := regression.search_of(model):
        checks += regression.search_checks(model, search)
        details += [regression.curve_panel(model, search), *_path(model), *_spectrum(model)]
    kept = Kept.of(model) if selects(model) else None
    return Draft(
        _kind(model),
        regression.title_of(model),
        regression.summary_of(model),
        regression.tuned_score(model, search) if search else _no_score(model),
        _setting(model, search, kept),
        checks,
        drivers_sections(model, *(kept.panels() if kept else ())),
        [*details, _convergence(model)],
    )


def _drops_out(model: Any) -> bool:
    return hasattr(model, "rate")


def _kind(model: Any) -> str:
    family, penalty = Family.of(model), ""
    if selects(model):
        penalty = "lasso" if model.l1_ratio == 1 else "elastic net"
    if family.link != "identity":
        name = "Logistic" if family.has_probabilities else distribution_of(family)
        return f"{name} regression{f' with the {penalty}' if penalty else ''}"
    if family.classes is not None:
        return "Ridge classifier"
    if _drops_out(model):
        return "Regression under dropout"
    return penalty.capitalize() or "Ridge regression"


def _no_score(model: Any) -> Score:
    if _drops_out(model):
        return no_score("The rate was given, so no rows were held out.")
    return no_score(
        "The penalty was given, so no rows were held out.",
        f"For a score, leave out --alpha, or use {type(model).__name__}CV. ",
    )


def _setting(model: Any, search: Search | None, kept: Kept | None) -> Answer:
    if _drops_out(model):
        alpha = penalty_in_words(model.rate_ / (1 - model.rate_))
        text = regression.why_chosen(search) if search else GIVEN
        text += f" It amounts to ridge at {alpha}, times each column’s sum of squares."
        return Answer(SETTING, f"Dropout rate {shown(model.rate_)}", text)
    headline = f"Penalty {penalty_in_words(search.chosen if search else model.alpha)}"
    sentences = [regression.why_chosen(search) if search else GIVEN]
    if kept is not None:
        headline += f", ℓ1 ratio {shown(model.l1_ratio)}" * (model.l1_ratio != 1)
        sentences.append(kept.in_words(model._columns.count))
    else:
        sentences.append("A larger one gives a simpler model.")
    encoding = model._columns.encoding
    has_numbers = encoding is None or encoding.n_numbers or encoding.date_columns
    if model._scaling and has_numbers:
        scaled = "Numbers" if model._scaling == "numbers" else "Columns"
        sentences.append(f"{scaled} were scaled, so their units do not matter.")
    return Answer(SETTING, headline, " ".join(sentences))


def _convergence(model: Any) -> Panel:
    if selects(model) or hasattr(model, "positive"):
        meaning = _MEANING_OF_GAP
    elif Family.of(model).link != "identity":
        meaning = _MEANING_FOR_DEVIANCE
    else:
        meaning = distance_from("the exact fit’s")
    more = {"solver": model.solver_, "features": model._columns.count}
    if hasattr(model, "df_"):
        more["degrees of freedom"] = model.df_
    intercepts = np.ravel(model.intercept_)
    more["intercept"] = intercepts[0] if intercepts.size == 1 else intercepts
    return convergence_panel(model, meaning, **more)


def _path(model: Any) -> Iterator[Panel]:
    if not hasattr(model, "_traced_coefs_"):
        return
    columns, facts = model._traced_columns_, model._facts_
    label = "coefficient" if facts.spreads is None else "coefficient × standard deviation"
    effects, chosen = facts.effects(model._traced_coefs_, columns), np.ravel(model.alpha_)[0]
    draw = partial(plot_path, model.alphas_, effects, (), chosen, label=label)
    whose = "The" if np.size(model.intercept_) == 1 else "The first target’s"
    yield Panel(
        "Path of the strongest features",
        Figure(draw, key=column_names(model, columns)),
        f"{whose} strongest at the chosen penalty (dashed), as the penalty varies.",
    )


def _spectrum(model: Any) -> Iterator[Panel]:
    spectrum = getattr(model, "_spectrum_", None)
    if spectrum is None or not spectrum.any():
        return
    values = spectrum[spectrum > _RESOLVED * spectrum[0]]
    text = (
        f"The leading {counted(values.size, 'singular value')} of the matrix as ridge sees it, "
        "after any centring and scaling. The penalty shrinks the directions below the line, √α, "
        "by over half."
    )
    if model.cv_method_ in ("approximate_loo", "gcv"):
        text += " These values and the degrees of freedom may be estimates."
    yield Panel("Spectrum", Figure(partial(plot_spectrum, values, np.ravel(model.alpha_)[0])), text)
