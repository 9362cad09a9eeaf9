"""The report on a kernel model, whose coefficients belong to rows."""

from typing import Any

import numpy as np

from bigridge.models.reports.common import (
    closing_sections,
    convergence_cautions,
    counted,
    distance_from,
)
from bigridge.report.page import Page, Section, Table

_LISTED_ROWS = 20
_FORMULAS = {
    "linear": "x·z",
    "polynomial": "({0.gamma:.5g} x·z + {0.coef0:.5g})^{0.degree}",
    "rbf": "exp(−{0.gamma:.5g} ‖x − z‖²)",
}


def kernel_page(model: Any) -> Page:
    coefficients = np.atleast_2d(model.dual_coef_.T)
    (n_targets, n_rows), first = coefficients.shape, coefficients[0]
    function, centres = model._function, model._centres_
    formula = _FORMULAS[function.name].format(function)
    subtitle = (
        f"{counted(n_rows, 'row')}, {counted(model.n_features_in_, 'column')} and "
        f"{counted(n_targets, 'target')}, with k(x, z) = {formula}."
    )
    headlines = {"penalty α": model.alpha, "kernel": function.name}
    cautions, scope = convergence_cautions(model), ""
    text = (
        "A row's coefficient is its residual times its weight, over α. So these rows, counted "
        "from 0, are those that the model fits worst for their weight."
    )
    if centres is not None:
        headlines["centres"], scope = centres.size, " on these centres"
        text = "Of the centres, by their rows' positions from 0. Close centres offset each other."
        if model.n_centers < n_rows:
            cautions.append(
                f"The model is confined to {counted(centres.size, 'centre')}, so it approximates "
                "exact kernel ridge. The error below does not measure that difference."
            )
    if n_targets == 1:
        headlines["intercept"] = model.intercept_
    else:
        text += f" They are for the first of {n_targets:,} targets."
    rows = np.arange(n_rows) if centres is None else centres
    rows = rows[np.argsort(-np.abs(first[rows]), kind="stable")[:_LISTED_ROWS]]
    listed = list(zip(rows.tolist(), first[rows].tolist(), strict=True))
    table = Table(["row", "coefficient"], listed, bars=True)
    return Page(
        type(model).__name__,
        subtitle,
        headlines | {"converged": model.convergence_.converged},
        cautions,
        [
            Section("Largest dual coefficients", text, table=table),
            *closing_sections(
                model, distance_from(f"those of the best fit{scope}"), solver=model.solver_
            ),
        ],
    )
