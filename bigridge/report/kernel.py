"""The report on a kernel model, whose coefficients belong to rows."""

from typing import Any

import numpy as np

from bigridge.report import regression
from bigridge.report.common import (
    GIVEN,
    SETTING,
    UNRECORDED,
    Draft,
    convergence_check,
    convergence_panel,
    counted,
    distance_from,
)
from bigridge.report.drivers import DRIVERS
from bigridge.report.effects import largest
from bigridge.report.page import Answer, Bar, Bars, Check, Level, Panel, Section
from bigridge.report.scoring import no_score

_LISTED_ROWS = 15
_FORMULAS = {
    "linear": "x·z",
    "polynomial": "({0.gamma:.5g} x·z + {0.coef0:.5g})^{0.degree}",
    "rbf": "exp(−{0.gamma:.5g} ‖x − z‖²)",
}
_IF_UNSCALED = (
    "The columns were used as they are, and any with large values swamp the others. "
    "Try standardize=True (--standardize)."
)


def kernel_draft(model: Any) -> Draft:
    function, centres = model._function, model._centres_
    checks, details = [convergence_check(model)], []
    why, reason = GIVEN, "The penalty was given, so no rows were held out."
    if model._facts_.n_rows is None:
        why = f"How it was chosen is unknown, {UNRECORDED}."
        reason = f"Any score is unknown, {UNRECORDED}."
    score = no_score(reason, "For a score, run bigridge fit without --alpha. ")
    if search := regression.search_of(model):
        why, score = regression.why_chosen(search), regression.tuned_score(model, search)
        checks += regression.search_checks(model, search)
        details.append(regression.curve_panel(model, search))
    if centres is not None and model.n_centers < len(model.dual_coef_):
        confined = f"The model is confined to {counted(centres.size, 'centre')}"
        checks.append(Check(Level.CARE, f"{confined}, so it approximates exact kernel ridge."))
    exact = f"those of the best fit{'' if centres is None else ' on these centres'}"
    more = {"solver": model.solver_, "intercept": model.intercept_}
    formula = _FORMULAS[function.name].format(function)
    scaled = ", after their numbers are standardised" if model.standardize_ else ""
    return Draft(
        "Kernel ridge regression",
        regression.title_of(model),
        regression.summary_of(model),
        score,
        Answer(
            SETTING,
            f"Penalty {regression.penalty_in_words(search.chosen if search else model.alpha)}",
            f"{why} Rows are compared by the {function.name} kernel, {formula}{scaled}.",
        ),
        checks,
        [_rows(model)],
        [*details, convergence_panel(model, distance_from(exact), **more)],
        "" if model.standardize_ or function.name == "linear" else _IF_UNSCALED,
    )


def _rows(model: Any) -> Section:
    coefficients = np.atleast_2d(model.dual_coef_.T)
    text = (
        "A kernel model has no coefficient for a column. It predicts from the training rows that "
        "are most like a new one."
    )
    note = (
        "A row’s coefficient is its residual times its weight, over α. So these rows, counted "
        "from 0, are those that the model fits worst for their weight."
    )
    if model._centres_ is not None:
        note = "Of the centres, by their rows’ positions from 0. Close centres offset each other."
    if len(coefficients) > 1:
        note += f" They are for the first of {len(coefficients):,} targets."
    first = coefficients[0]
    bars = [Bar(f"row {row}", first[row]) for row in largest(np.abs(first), _LISTED_ROWS)]
    panel = Panel("Rows with the most pull", Bars(bars, diverge=True), note, is_wide=True)
    return Section(DRIVERS, text, [panel] if bars else [])
