"""A job whose matrix holds ratings: its options, its memory, and the stages of its fit."""

from numbers import Real
from typing import Any

import numpy as np

from bigridge.core.checkpoint import remembered
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.formats.in_memory.observations import as_observations
from bigridge.models import options
from bigridge.models.job import Job
from bigridge.operators.ratings import MAX_RANK, Holdout, Penalty, Ratings, factor_bytes
from bigridge.solvers import als_tuning
from bigridge.solvers.als import Alternation, Factors
from bigridge.solvers.loop import Allowance

DEFAULT_MAX_ITER = 200
_BYTES_AN_ID = 64  # itself, and a sorted copy
_BYTES_TO_PLAN_A_LINE = 32  # transposing, and cutting into blocks


def _is_within(value: Any, largest: float) -> bool:
    return isinstance(value, Real) and 0 <= float(value) <= largest


def _number_or_auto(value: Any, name: str, largest: float) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    if not _is_within(value, largest):
        raise ValueError(f'{name} must be "auto" or a number from 0 to {largest:g}, not {value!r}.')
    return float(value)


class CompletionJob(Job):
    """Checked input and options. `parameters` are the estimator's, by name."""

    # The dense work is small, and BLAS threads that spin after it would slow the next pass.
    wants_blas_threads = False

    def __init__(self, X: Any, parameters: dict[str, Any]) -> None:
        self.rank = options.whole_number(parameters["rank"], "rank", 1)
        self._alpha = _number_or_auto(parameters["alpha"], "alpha", 1e20)
        self._count_power = _number_or_auto(parameters["count_power"], "count_power", 1)
        self._bias_alpha = _number_or_auto(parameters["bias_alpha"], "bias_alpha", 1e20)
        self._fit_biases = options.flag(parameters["fit_biases"], "fit_biases")
        self._tol, max_iter = parameters["tol"], parameters["max_iter"]
        if not _is_within(self._tol, 1):
            raise ValueError(f"tol must be a number from 0 to 1, not {self._tol!r}.")
        max_iter = DEFAULT_MAX_ITER if max_iter is None else max_iter
        max_iter = options.whole_number(max_iter, "max_iter", 1)
        self._allowance = Allowance("Fitting", max_iter, self._tol)
        self._rng = np.random.default_rng(options.seed(parameters["random_state"]))

        super().__init__(X, parameters, as_observations)
        budget, (n_rows, n_columns) = self.budget, self.data.shape
        if self.data.nnz == 0:
            raise DataError(f"{self.data._name} holds no ratings.")
        purpose = f"Completing a {n_rows:,} × {n_columns:,} matrix at rank {self.rank:,}"
        n_lines = n_rows + n_columns
        held = factor_bytes(n_lines, self.rank) + _BYTES_AN_ID * n_lines
        # Asked for together, so that the amount in a refusal is enough.
        budget.require(held + _BYTES_TO_PLAN_A_LINE * n_lines, purpose)
        budget.hold(held, purpose)
        self._working_rank = min(self.rank, n_rows, n_columns)
        if self._working_rank > MAX_RANK:
            raise ValueError(f"rank is {self.rank:,}, past the limit of {MAX_RANK:,}.")

    def solve(self) -> tuple[Factors, Penalty, Ratings]:
        """Choose what is "auto", and then fit all the entries."""
        tunes = self._alpha is None
        holdout = als_tuning.holdout_for(self.data.nnz, self._rng) if tunes else Holdout()
        ratings = Ratings.of(self.engine, self._working_rank, holdout, centre=self._fit_biases)
        bias_alpha, noise = None, ratings.spread
        if self._fit_biases:
            bias_alpha, noise = als_tuning.choose_bias_alpha(ratings, self._bias_alpha)
        state = remembered(
            "factors", lambda: Factors.random(ratings, self._working_rank, self._rng)
        )
        if self._alpha is None:
            penalty = als_tuning.Search(ratings, state, bias_alpha, noise).best(self._count_power)
        else:
            penalty = Penalty(self._alpha, self._count_power or 0.0, bias_alpha)
        method = Alternation(ratings.whole(), penalty, self._tol, "final")
        self._allowance = remembered("allowance", lambda: self._allowance)
        method.run(state, self._allowance)
        self._error = method.error(state)
        return state, penalty, ratings

    def verdict(self) -> Convergence:
        sweeps = self._allowance.used
        if self._tol == 0:  # exactly max_iter sweeps were asked for
            return Convergence(True, self._error, sweeps, self.engine.passes)
        advice = f"after max_iter={sweeps} sweeps. Raise max_iter, alpha or tol"
        return self.record(self._error, self._tol, sweeps, subject="The fit", advice=advice)
