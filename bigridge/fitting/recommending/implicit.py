"""Alternating ridge for clicks (Hu, Koren and Volinsky 2008). Over all cells, minimise

    Σ cᵢⱼ(pᵢⱼ − aᵢ·bⱼ)² + α(‖A‖² + ‖B‖²),

with p = 1 and c = 1 + confidence·x·nᵢ^−ρ·nⱼ^−ν at stored entries, and p = 0 and c = 1 elsewhere.
n counts a row's or a column's entries. A row's equations are BᵀB + αI, which all rows share, plus
a term for each of its entries. In balanced SVD form BᵀB is diagonal, so the shared term costs
O(rank) a row, and not O(rank²).

Stopping early regularises too, and often ranks better than the minimum does. So the search chooses
the number of sweeps beside the penalty, and every trial starts afresh, as the final fit will.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.progress import Measure
from bigridge.engine.engine import Engine
from bigridge.engine.sources import Source, SparseSource
from bigridge.engine.writing import row_blocks
from bigridge.fitting.iteration import Iterations, Outcome, Settings
from bigridge.fitting.recommending import workspace
from bigridge.fitting.recommending.als import (
    DORMANT,
    EFFORT,
    Alternation,
    Factors,
    Start,
    Sweep,
    draw_factors,
)
from bigridge.fitting.recommending.clicks import WORTH_A_STEP, Tuned, ladders_of_worth
from bigridge.fitting.recommending.completion import read_ratings
from bigridge.fitting.recommending.ranking import by_factors
from bigridge.fitting.recommending.sample import CUTOFF, Sample
from bigridge.fitting.recommending.search import (
    AUTO,
    Choice,
    Ladder,
    Trial,
    best_of,
    climb,
    first_choice,
)
from bigridge.fitting.recommending.weighting import held_copy, scaled, shares
from bigridge.operators.columns import column_counts
from bigridge.operators.ratings import Holdout, Penalty, Ratings

DEFAULT_RANK = 64
STARTED_SWEEPS = 3  # from an earlier model's factors
_HIGHER_RANKS = (128, 256, 512)
_WORTH_TWICE_THE_RANK = 0.02  # of the recall
_LINES_A_FACTOR = 16  # A rank is tried only if there are so many rows and columns for each factor.
_POWERS = Ladder((0.0, 0.25, 0.5, 0.75), 1)
_SWEEPS = Ladder((2, 4, 8, 16, 32, 64), 2)
_MOST_TRIALS = 30


class ImplicitAlternation(Alternation):
    def _sweep(self, state: Factors) -> None:
        for unknown, fixed in ((state.rows, state.columns), (state.columns, state.rows)):
            shared = state.singular_values
            losses = self._ratings.half_sweep(unknown, fixed, self._penalty, EFFORT, shared)
            self.balance(state, DORMANT, fixed.axis)
        objective = losses[0] + 2 * self._penalty.alpha * state.singular_values.sum()
        state.history.append(Sweep(float(objective), math.nan, self._stage))

    def _measure(self, state: Factors) -> Measure:
        return Measure("error", self.error(state))


def fit_implicit(
    engine: Engine,
    clicks: Source,
    choice: Choice,
    settings: Settings,
    start: Start | None,
    checkpoint: Checkpoint,
) -> tuple[Factors, Outcome]:
    """`clicks` are weighted by their counts and ages already."""
    if choice["row_power"] or choice["column_power"]:
        with engine.reading(clicks):
            degrees = checkpoint.keep("degrees", lambda: column_counts(engine.along(Axis.ROWS)))
        scale = partial(scaled, choice["row_power"], shares(degrees, choice["column_power"]))
        clicks = held_copy(map(scale, row_blocks(clicks, engine.budget)), engine.budget)
    return alternate(engine, clicks, choice, settings, start, checkpoint)


def alternate(
    engine: Engine,
    clicks: Source,
    choice: Choice,
    settings: Settings,
    start: Start | None,
    checkpoint: Checkpoint,
) -> tuple[Factors, Outcome]:
    """`clicks` have all their weights."""
    rank = min(choice["rank"], *clicks.shape)
    with engine.reading(clicks):
        # Whatever the counts, the values that are fitted are 0 and 1.
        ratings = replace(read_ratings(engine, rank, Holdout(), False, checkpoint), spread=1.0)
        penalty = Penalty(choice["alpha"], 0.0, None, choice["confidence"])
        method = ImplicitAlternation(ratings, penalty, settings.tol, "final")

        def first_factors() -> Factors:
            factors = _random_factors(ratings, rank, np.random.default_rng(settings.seed))
            if start is not None:
                start.copy_to(factors)
            method.balance(factors, DORMANT)
            return factors

        factors = checkpoint.keep("factors", first_factors)
        limit = min(choice["sweeps"], settings.max_iter)
        sweeps = checkpoint.keep("sweeps", Iterations, settings.phase, limit, settings.tol)
        method.run(factors, sweeps, checkpoint)
    return factors, Outcome(method.error(factors), sweeps.used, cause="limit")


def _random_factors(ratings: Ratings, rank: int, rng: np.random.Generator) -> Factors:
    rows, columns = ratings.zero_factors(rank, has_biases=False)
    for matrix in (rows, columns):
        scale = (ratings.n_trained / rank) ** 0.25 / len(matrix.table) ** 0.5
        draw_factors(matrix, matrix.width, scale, rng)
    return Factors(rows, columns, np.zeros(rank))


def search_implicit(
    settings: Settings, engine: Engine, sample: Sample, request: Choice, checkpoint: Checkpoint
) -> Tuned:
    """The rank comes last, since the other settings are found far more cheaply at a low one."""
    trying = _Trying(engine, sample, request, settings)
    ladders = {
        "alpha": Ladder.of_powers(2.0).unless(request["alpha"]),
        "confidence": Ladder.of_powers(0.5).unless(request["confidence"]),
        **ladders_of_worth(sample, request),
        "column_power": _POWERS.unless(request["column_power"]),
        "row_power": _POWERS.unless(request["row_power"]),
        # A trial is short even if the final fit is to converge.
        "sweeps": _SWEEPS if request["sweeps"] == AUTO else Ladder([_SWEEPS.values[_SWEEPS.first]]),
        "rank": Ladder([DEFAULT_RANK]).unless(request["rank"]),
    }
    if not sample.can_validate:
        return Tuned(trying.resolved(first_choice(ladders)) | {"sweeps": settings.max_iter}, [])
    trials = climb(
        trying.relative, ladders, checkpoint, most_trials=_MOST_TRIALS, worth_a_step=WORTH_A_STEP
    )
    if request["rank"] == AUTO:
        ladders = {name: Ladder([x]) for name, x in best_of(trials).settings.items()}
        ladders["rank"] = Ladder(checkpoint.keep("ranks", _ranks_to_try, engine))
        trials = climb(
            trying.absolute,
            ladders,
            checkpoint,
            most_trials=len(_HIGHER_RANKS),
            worth_a_step=_WORTH_TWICE_THE_RANK,
            earlier=trials,
        )
    given = {name: value for name, value in request.items() if value != AUTO}
    return Tuned(best_of(trials).settings | given, trials)


def _ranks_to_try(engine: Engine) -> list[int]:
    """None that would make the final fit work in parts."""
    return [DEFAULT_RANK] + [
        rank
        for rank in _HIGHER_RANKS
        if _LINES_A_FACTOR * rank <= min(engine.shape)
        and workspace.alternation(sum(engine.shape), rank).total <= engine.budget.free
    ]


def on_sample(choice: Choice, sample: Sample) -> Choice:
    """With fewer rows, the noise that the penalty has to outweigh is smaller."""
    return choice | {"alpha": choice["alpha"] * sample.fraction**0.25}


class _Trying:
    """Fits to a sample. Settings are stated for the whole matrix."""

    def __init__(self, engine: Engine, sample: Sample, request: Choice, settings: Settings) -> None:
        self._engine, self._sample = engine, sample
        self._request, self._settings = request, settings

    def relative(self, choice: Choice, number: int, checkpoint: Checkpoint) -> Trial:
        return self.absolute(self.resolved(choice), number, checkpoint)

    def resolved(self, choice: Choice) -> Choice:
        """An α or a confidence that is "auto" is so far a multiple of the first guess."""
        (n_rows, n_columns), nnz = self._engine.shape, self._engine.source.nnz
        values, choice = self._clicks(choice).values, dict(choice)
        mean = float(values.mean(dtype=float)) if values.any() else 1.0
        if self._request["confidence"] == AUTO:
            # Sparser clicks need more weight to count against the empty cells.
            weight = math.sqrt(n_rows * n_columns / nnz)
            choice["confidence"] *= weight / mean
        else:
            weight = choice["confidence"] * mean
        if self._request["alpha"] == AUTO:
            choice["alpha"] *= 2 * math.sqrt((1 + weight) * nnz / max(n_rows, n_columns))
            # On a handful of clicks, so strong a penalty would make every factor zero.
            choice["alpha"] *= min(1, 0.1 + nnz / 1000)
        return choice

    def absolute(self, choice: Choice, number: int, checkpoint: Checkpoint) -> Trial:
        sample, engine, clicks = self._sample, self._engine, self._clicks(choice)
        settings = replace(self._settings, phase=f"Choosing the settings, trial {number}")
        source = SparseSource(clicks.to_scipy())
        factors, _ = alternate(
            engine, source, on_sample(choice, sample), settings, None, checkpoint
        )
        A, B = factors.rows.factors_at(sample.scored), factors.columns.factors_at
        everything = np.arange(sample.columns.size)
        ranked = by_factors(sample.history(clicks), A, B, everything, CUTOFF, engine.budget)
        return Trial(choice, *sample.recall(ranked))

    def _clicks(self, choice: Choice) -> Block:
        clicks = self._sample.weighted(choice["counts"], choice["half_life"])
        by_column = shares(self._sample.degrees, choice["column_power"])
        return scaled(choice["row_power"], by_column, clicks)
