"""What a report says of a model that was tuned by REML."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigridge.report.common import short
from bigridge.report.page import Answer, Panel, Table
from bigridge.report.regression import output_names

_MOST_LISTED = 50  # targets


def heritability_answers(model: Any) -> Iterator[Answer]:
    if not hasattr(model, "heritability_"):
        return
    shares, errors = np.ravel(model.heritability_), np.ravel(model.heritability_se_)
    causes = "variants" if model._columns.variants else "columns"
    text = (
        f"That share of the variance is due to the {causes}, give or take a standard error. "
        "A model’s R² on new rows is lower, as it must estimate each effect."
    )
    if shares.size > 1:
        text = (
            f"That is for {short(output_names(model)[0])}, and the others are listed below. {text}"
        )
    headline = f"Heritability {shares[0]:.3f} ± {errors[0]:.3f}"
    yield Answer(f"How much do the {causes} explain?", headline, text)


def heritability_panels(model: Any) -> Iterator[Panel]:
    if not hasattr(model, "heritability_"):
        return
    columns = {
        "rows": model._facts_.target_rows,
        "heritability": model.heritability_,
        "standard error": model.heritability_se_,
        "noise": model.noise_,
        "α": model.alpha_,
    }
    known = {label: np.ravel(values) for label, values in columns.items() if values is not None}
    rows = list(zip(output_names(model), *known.values(), strict=True))
    note = (
        "The noise is the standard deviation that the columns leave unexplained. The heritability "
        "of a 0/1 trait is on the observed scale, and not on that of liability."
    )
    if len(rows) > _MOST_LISTED:
        note += f" These are the first {_MOST_LISTED} targets."
    yield Panel("Heritability", Table(["target", *known], rows[:_MOST_LISTED]), note)
