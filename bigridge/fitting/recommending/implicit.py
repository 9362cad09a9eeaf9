"""Alternating ridge for clicks (Hu, Koren and Volinsky 2008). Over all cells, minimise

    Σ cᵢⱼ(pᵢⱼ − aᵢ·bⱼ)² + α(‖A‖² + ‖B‖²),

with p = 1 and c = 1 + confidence·x at stored entries, and p = 0 and c = 1 elsewhere. A row's
equations are BᵀB + αI, which all rows share, plus a term for each of its entries. In balanced SVD
form BᵀB is diagonal, so the shared term costs O(rank) a row, and not O(rank²).

Stopping early regularises too, and often ranks better than the minimum does. So the search chooses
the number of sweeps beside the penalty, and every trial starts afresh, as the final fit will.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigridge.core.checkpoint import Checkpoint
from bigridge.core.progress import Measure
from bigridge.engine.passes import Engine
from bigridge.fitting.iteration import Iterations, Outcome, Settings
from bigridge.fitting.recommending.als import (
    CG_STEPS,
    DORMANT,
    Alternation,
    Factors,
    Sweep,
    draw_factors,
)
from bigridge.fitting.recommending.clicks import CUTOFF, Levels, Validation, check_counts, climb
from bigridge.fitting.recommending.completion import read_ratings
from bigridge.fitting.recommending.ranking import by_factors
from bigridge.operators.ratings import Holdout, Penalty, Ratings

_CONFIDENCE_STEP = 1.5  # The penalty and the sweeps matter less, and are doubled or halved.
_MOVES = (0, 1, 0), (1, 0, 0), (0, 0, 1)
_FIRST_SWEEPS, _MOST_TRIALS = 8, 20


class ImplicitFit(NamedTuple):
    factors: Factors
    alpha: float
    confidence: float
    trials: pd.DataFrame
    outcome: Outcome
    stopped_early: bool
    popular_recall: float | None


class ImplicitAlternation(Alternation):
    def _sweep(self, state: Factors) -> None:
        for unknown, fixed in ((state.rows, state.columns), (state.columns, state.rows)):
            shared = state.singular_values
            losses = self._ratings.half_sweep(unknown, fixed, self._penalty, CG_STEPS, shared)
            self.balance(state, DORMANT, fixed.axis)
        objective = losses[0] + 2 * self._penalty.alpha * state.singular_values.sum()
        state.history.append(Sweep(float(objective), math.nan, self._stage))

    def _measure(self, state: Factors) -> Measure:
        return Measure("error", self.error(state))


class _Trial(NamedTuple):
    alpha: float
    confidence: float
    sweeps: int


def fit_implicit(
    engine: Engine,
    rank: int,
    alpha: float | None,
    confidence: float | None,
    chooses_sweeps: bool,
    settings: Settings,
    checkpoint: Checkpoint,
) -> ImplicitFit:
    """None stands for "auto"."""
    (n_rows, n_columns), nnz = engine.shape, engine.source.nnz
    mean = checkpoint.keep("mean count", lambda: check_counts(engine).mean)
    rng = np.random.default_rng(settings.seed)
    seed = int(rng.integers(2**63))
    validation = Validation.of(engine, rng) if None in (alpha, confidence) else None
    holdout = validation.holdout if validation else Holdout()
    # Whatever the counts, the values that are fitted are 0 and 1.
    ratings = replace(read_ratings(engine, rank, holdout, False, checkpoint), spread=1.0)
    factors = checkpoint.keep("factors", _empty_factors, ratings, rank)

    # Sparser clicks need more weight to count against the empty cells, and that more penalty.
    weight = math.sqrt(n_rows * n_columns / nnz) if confidence is None else confidence * mean
    first_alpha = 2 * math.sqrt((1 + weight) * nnz / max(n_rows, n_columns))
    # On a handful of clicks, so strong a penalty would make every factor zero.
    first_alpha *= min(1, 0.1 + nnz / 1000)

    def trial_at(levels: Levels) -> _Trial:
        return _Trial(
            first_alpha * 2.0 ** levels[0] if alpha is None else alpha,
            weight / mean * _CONFIDENCE_STEP ** levels[1] if confidence is None else confidence,
            min(math.ceil(_FIRST_SWEEPS * 2.0 ** levels[2]), settings.max_iter),
        )

    def fit(entries: Ratings, trial: _Trial, phase: str, part: Checkpoint) -> Outcome:
        penalty = Penalty(trial.alpha, 0.0, None, trial.confidence)
        alternation = ImplicitAlternation(entries, penalty, settings.tol, "final")

        def start() -> Iterations:
            _randomise(factors, nnz, np.random.default_rng(seed))
            alternation.balance(factors, DORMANT)
            return Iterations(phase, trial.sweeps, settings.tol)

        alternation.run(factors, sweeps := part.keep("sweeps", start), part)
        return Outcome(alternation.error(factors), sweeps.used, cause="limit")

    def score(levels: Levels, number: int, part: Checkpoint) -> float:
        assert validation is not None
        fit(ratings, trial_at(levels), f"Choosing the settings, trial {number}", part)
        A, B = factors.rows.factors_at(validation.rows), factors.columns.factors_at
        candidates = np.arange(n_columns)
        return validation.recall(
            by_factors(validation.history, A, B, candidates, CUTOFF, engine.budget)
        )

    is_free = confidence is None, alpha is None, chooses_sweeps
    moves = [move for move, free in zip(_MOVES, is_free, strict=True) if free]
    scores = climb(score, moves, _MOST_TRIALS, checkpoint) if validation else {}
    best = trial_at(max(scores, key=scores.__getitem__, default=(0, 0, 0)))
    if not (scores and chooses_sweeps):
        best = best._replace(sweeps=settings.max_iter)
    outcome = fit(ratings.whole(), best, settings.phase, checkpoint)
    trials = pd.DataFrame(map(trial_at, scores), columns=_Trial._fields)
    return ImplicitFit(
        factors,
        best.alpha,
        best.confidence,
        trials.assign(recall=list(scores.values())),
        outcome,
        stopped_early=best.sweeps < settings.max_iter and outcome.error > settings.tol,
        popular_recall=validation.popular_recall(engine.budget) if validation else None,
    )


def _empty_factors(ratings: Ratings, rank: int) -> Factors:
    rows, columns = ratings.zero_factors(rank, has_biases=False)
    return Factors(rows, columns, np.zeros(rank))


def _randomise(factors: Factors, nnz: int, rng: np.random.Generator) -> None:
    """In place, as memory holds only one pair of tables."""
    factors.history.clear()
    for matrix in (factors.rows, factors.columns):
        scale = (nnz / matrix.rank) ** 0.25 / len(matrix.table) ** 0.5
        draw_factors(matrix, matrix.width, scale, rng)
