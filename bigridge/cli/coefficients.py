"""The command `coefficients`."""

import time
from collections.abc import Iterator

import numpy as np

from bigridge import load_model
from bigridge.cli.results import Result
from bigridge.cli.tables import Slice, TableFile, rows_at_once
from bigridge.core.memory import MemoryBudget
from bigridge.models.linear import LinearModel, headings


def write_coefficients(model_path: str, out: str, overwrite: bool) -> Result:
    """The intercept comes first. `term` tells it from a column, whatever that is called."""
    started, output = time.monotonic(), TableFile(out, [model_path], ["term"], overwrite=overwrite)
    model = load_model(model_path)
    if not isinstance(model, LinearModel):
        raise ValueError(
            f"{model_path} holds a {type(model).__name__}, which has no coefficient for each "
            "column.\nGive a linear model that `bigridge fit` wrote."
        )
    coefficients, ids = np.atleast_2d(model.coef_), model._columns.ids
    n_targets, n_columns = coefficients.shape
    ids = np.arange(n_columns) if ids is None else ids
    names = ["term", "column", *headings("coefficient", model._columns, n_targets)]
    step = rows_at_once(len(names), MemoryBudget())

    def slices() -> Iterator[Slice]:
        intercepts = np.broadcast_to(model.intercept_, n_targets)[:, None]
        yield [np.array(["intercept"]), np.ma.array(ids[:1], mask=True), *intercepts]
        for start in range(0, n_columns, step):
            run = slice(start, start + step)
            yield [np.full(len(ids[run]), "column"), ids[run], *coefficients[:, run]]

    output.write_table(names, slices())
    return output.result({"columns": n_columns, "targets": n_targets}, started)
