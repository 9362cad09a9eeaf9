"""The driver for matrix completion: choose what is "auto", and then fit all the entries."""

from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.engine.passes import Blocks, Engine
from bigridge.engine.sources import Cut
from bigridge.fitting import als_tuning, workspace
from bigridge.fitting.als import CG_STEPS, Alternation, Factors
from bigridge.fitting.iteration import Iterations, Outcome, Settings
from bigridge.fitting.plan import Plan
from bigridge.operators.ratings import (
    FactorMatrix,
    HalfSweeps,
    Holdout,
    Penalty,
    Ratings,
    summarise,
    table_width,
)


class Request(NamedTuple):
    """The model that is asked for. None stands for "auto"."""

    rank: int
    alpha: float | None
    count_power: float | None
    bias_alpha: float | None
    fit_biases: bool


class Completion(NamedTuple):
    factors: Factors
    penalty: Penalty
    ratings: Ratings
    outcome: Outcome


def complete(
    engine: Engine, request: Request, settings: Settings, checkpoint: Checkpoint
) -> Completion:
    """The caller holds `workspace.alternation`."""
    rank, rng = request.rank, np.random.default_rng(settings.seed)
    method = f"alternating ridge, by {CG_STEPS} steps of conjugate gradients a row"
    needed = workspace.alternation(sum(engine.shape), rank)
    progress.explain(Plan(f"factors of rank {rank:,}", method, needed))
    tunes = request.alpha is None
    holdout = als_tuning.holdout_for(engine.source.nnz, rng) if tunes else Holdout()
    ratings = read_ratings(engine, rank, holdout, request.fit_biases, checkpoint)

    bias_alpha, noise = None, ratings.spread
    if request.fit_biases:
        bias_alpha, noise = als_tuning.choose_bias_alpha(ratings, request.bias_alpha, checkpoint)
    factors = checkpoint.keep("factors", Factors.random, ratings, rank, rng)
    if request.alpha is None:
        search = als_tuning.Search(ratings, factors, bias_alpha, noise, checkpoint)
        penalty = search.best(request.count_power)
    else:
        penalty = Penalty(request.alpha, request.count_power or 0.0, bias_alpha)

    final = Alternation(ratings.whole(), penalty, settings.tol, "final")
    sweeps = checkpoint.keep("sweeps", Iterations, settings.phase, settings.max_iter, settings.tol)
    final.run(factors, sweeps, checkpoint)
    outcome = Outcome(final.error(factors), sweeps.used, cause="limit")
    return Completion(factors, penalty, ratings, outcome)


def read_ratings(
    engine: Engine, rank: int, holdout: Holdout, centre: bool, checkpoint: Checkpoint
) -> Ratings:
    """It takes two passes."""
    passes = [_half_sweeps(blocks, rank) for blocks in engine.along_both()]
    summary = checkpoint.keep("ratings", summarise, passes, holdout, centre)
    checkpoint.offer()
    return Ratings(passes, holdout, *summary)


def fold_in(
    engine: Engine,
    cut: Cut,
    columns: FactorMatrix,
    penalty: Penalty,
    mean: float,
    shared: np.ndarray | float = 0.0,
) -> FactorMatrix:
    """The rows' ridge regressions on fixed columns, solved to the end in one pass."""
    rows = FactorMatrix.zeros(
        Axis.ROWS, engine.shape[0], columns.rank, has_biases=columns.first > 0
    )
    passes = _half_sweeps(engine.along(Axis.ROWS, cut), columns.rank, resident=False)
    steps = 4 * (columns.rank + 1)  # a quarter would do but for rounding; a solved row stops early
    passes.solve_factors(rows, columns, penalty, steps, mean, Holdout(), shared)
    engine.release()
    return rows


def _half_sweeps(blocks: Blocks, rank: int, *, resident: bool = True) -> HalfSweeps:
    sent = 4 * table_width(rank) * (blocks.height + blocks.width) * blocks.is_remote
    blocks.reserve(sent, "Updating the factors", resident=resident)
    return HalfSweeps(blocks)
