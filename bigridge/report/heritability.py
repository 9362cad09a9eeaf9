"""What a report says of a model that was tuned by REML."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigridge.report.common import short
from bigridge.report.page import Answer, Panel, Table
from bigridge.report.regression import target_names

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
        text = f"That is for {short(_names(model)[0])}, and the others are listed below. {text}"
    headline = f"Heritability {shares[0]:.3f} ± {errors[0]:.3f}"
    yield Answer(f"How much do the {causes} explain?", headline, text)


def heritability_panels(model: Any) -> Iterator[Panel]:
    if not hasattr(model, "heritability_"):
        return
    values = model.heritability_, model.heritability_se_, model.noise_, model.alpha_
    rows = list(zip(_names(model), *map(np.ravel, values), strict=True))
    note = "The noise is the standard deviation that the columns leave unexplained."
    if len(rows) > _MOST_LISTED:
        note += f" These are the first {_MOST_LISTED} targets."
    header = ["target", "heritability", "standard error", "noise", "α"]
    yield Panel("Heritability", Table(header, rows[:_MOST_LISTED]), note)


def _names(model: Any) -> list[str]:
    return target_names(model) or [f"target {k}" for k in range(np.size(model.heritability_))]
