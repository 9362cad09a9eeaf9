"""The reports on low-rank models."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bigridge.models.completion import MatrixCompletion
from bigridge.models.low_rank import LowRank
from bigridge.models.reports.common import closing_sections, convergence_cautions, counted
from bigridge.report.page import Page, Section, Table
from bigridge.report.plots import plot_spectrum, plot_sweeps

SWEEP_ERROR = (
    "the objective's relative change in the last sweep, which is not a bound on the distance "
    "from the best fit"
)
_ROWS_AT_ONCE = 2**12


def low_rank_page(model: LowRank) -> Page:
    meaning_of_error = "the largest relative residual of a singular vector"
    return Page(
        "LowRank",
        f"A fit of rank at most {model.rank:,} to {counted(model.n_features_in_, 'column')}.",
        {"rank": model.rank_, "penalty α": model.alpha, "converged": model.convergence_.converged},
        convergence_cautions(model),
        [
            _spectrum(model.singular_values_, "The data's leading singular values, less α."),
            *closing_sections(model, meaning_of_error),
        ],
    )


def completion_page(model: MatrixCompletion) -> Page:
    rows, columns = (A[:, : model.rank_] for A in (model.row_factors_, model.column_factors_))
    was_tuned = model.history_["validation_rmse"].notna().any()
    cautions, converged = sweep_cautions(model)
    headlines: dict[str, object] = {
        "rank": model.rank_,
        "penalty α": model.alpha_,
        "count power ν": model.count_power_,
        **({"bias penalty": model.bias_alpha_, "mean": model.mean_} if model.fit_biases else {}),
        "converged": converged,
    }
    return Page(
        "MatrixCompletion",
        f"{counted(len(rows), 'row')} and {counted(len(columns), 'column')}"
        f"{', with the penalties chosen on held-out entries' if was_tuned else ''}.",
        headlines,
        cautions,
        [
            *_history(model.history_),
            factor_spectrum(
                rows, columns, "the fitted low-rank part, without the mean and the biases"
            ),
            *closing_sections(model, SWEEP_ERROR, converged=converged),
        ],
    )


def sweep_cautions(model: Any) -> tuple[list[str], bool | str]:
    """The cautions about an alternating fit, and whether it converged."""
    if model.tol:
        return convergence_cautions(model), model.convergence_.converged
    caution = (
        f"With tol=0, this fit made {counted(model.n_iter_, 'sweep')} and did not test for "
        "convergence. Every figure below may be approximate."
    )
    return [caution], "not tested"


def factor_spectrum(A: np.ndarray, B: np.ndarray, product: str) -> Section:
    return _spectrum(_singular_values_of_product(A, B), f"The singular values of {product}.")


def _history(history: pd.DataFrame) -> Iterator[Section]:
    sweeps, stages, errors = history["sweep"], history["stage"], history["validation_rmse"]
    text = "What the fit minimises, after each sweep."
    if errors.notna().any():
        yield Section(
            "Choice of the penalties",
            "The error on held-out entries after each sweep, as different penalties are tried. "
            "As these entries guide the choice, their error is a little optimistic.",
            partial(plot_sweeps, sweeps, errors, stages, "validation RMSE"),
        )
        text += " It jumps where the penalties change, and where held-out entries return."
    rows = history[["sweep", "objective", "validation_rmse", "stage"]].to_numpy().tolist()
    header = ["sweep", "objective", "validation RMSE", "stage"]
    yield Section(
        "Objective",
        text,
        partial(plot_sweeps, sweeps, history["objective"], stages, "objective"),
        table=Table(header, rows, folded_under="Show every sweep"),
    )


def _spectrum(values: np.ndarray, text: str) -> Section:
    if values.size == 0:
        return Section("Spectrum", "No component survives: the low-rank part is zero.")
    rows = list(enumerate(values.tolist(), 1))
    table = Table(["position", "singular value"], rows, folded_under="Show the values")
    return Section("Spectrum", text, partial(plot_spectrum, values), table=table)


def _singular_values_of_product(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """With A = QR and B = PS, those of ABᵀ are those of RSᵀ."""
    return np.linalg.svd(_triangle(A) @ _triangle(B).T, compute_uv=False)


def _triangle(factors: np.ndarray) -> np.ndarray:
    """R of a QR factorisation in float64, without a copy of all the rows."""
    R: Any = np.empty((0, factors.shape[1]))
    for start in range(0, len(factors), _ROWS_AT_ONCE):
        R = np.linalg.qr(np.vstack([R, factors[start : start + _ROWS_AT_ONCE]]), mode="r")
    return R
