"""From an earlier model's coefficients to the points at which a fit's systems begin."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Solutions


class Start(NamedTuple):
    """With a row for each score, and in this matrix's columns."""

    coefficients: np.ndarray  # about the prior mean
    intercepts: np.ndarray
    alpha: float | None  # that a search chose


def solutions_at(problem: Problem, start: Start | None) -> list[Solutions]:
    """They are in the primal. The dual cannot use them, as β need not be a sum of its rows."""
    if start is None:
        return []
    design, columns, count = problem.design, problem.design.columns, len(problem.y)
    scale = design.scale_at(np.arange(design.n_columns))
    x: Any = np.divide(
        start.coefficients, scale, np.zeros(start.coefficients.shape), where=scale > 0
    )
    x = x.reshape(count, -1) if problem.selection is None else sp.csr_array(x.reshape(count, -1))
    intercepts = start.intercepts + start.coefficients[:, columns.centred] @ columns.centred_means
    unpenalised = np.column_stack(
        [intercepts - problem.y_means, start.coefficients[:, columns.free]]
    )
    coordinates = unpenalised @ np.linalg.pinv(design.unpenalised.to_coefficients)
    guess = Solutions.guessed(problem.systems(np.zeros((1, count)), 0.0), True, x, 0)
    return [replace(guess, coordinates=coordinates.reshape(count, -1))]
