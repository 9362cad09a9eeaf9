"""The driver for matrix completion: choose what is "auto", and then fit all the entries."""

from typing import Any, NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.engine.engine import Engine
from bigridge.engine.passes import Blocks
from bigridge.engine.sources import Cut, with_room_for
from bigridge.fitting.iteration import Iterations, Outcome, Settings
from bigridge.fitting.placement import keep_to_the_plan, plan_memory
from bigridge.fitting.plan import Plan
from bigridge.fitting.recommending import als_tuning, workspace
from bigridge.fitting.recommending.als import EFFORT, Alternation, Factors, Start
from bigridge.operators.ratings import (
    Effort,
    FactorMatrix,
    HalfSweeps,
    Holdout,
    Penalty,
    Ratings,
    RowProblem,
    summarise,
    table_width,
)
from bigridge.operators.ratings_across import HalfSweepsAcross

_METHOD = f"alternating ridge, by up to {EFFORT.steps} steps of conjugate gradients a row"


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
    extremes: tuple[float, float]
    outcome: Outcome


def complete(
    engine: Engine,
    request: Request,
    settings: Settings,
    start: Start | None,
    checkpoint: Checkpoint,
) -> Completion:
    rank, rng = request.rank, np.random.default_rng(settings.seed)
    tunes = request.alpha is None
    holdout = als_tuning.holdout_for(engine.source.nnz, rng) if tunes else Holdout()
    ratings = read_ratings(engine, rank, holdout, request.fit_biases, checkpoint)
    extremes = checkpoint.keep("range", ratings.extremes)

    bias_alpha, noise = None, ratings.spread
    if request.fit_biases:
        bias_alpha, noise = als_tuning.choose_bias_alpha(ratings, request.bias_alpha, checkpoint)

    def first_factors() -> Factors:
        factors = Factors.random(ratings, rank, rng)
        if start is not None:
            start.copy_to(factors)
        return factors

    factors = checkpoint.keep("factors", first_factors)
    if request.alpha is None:
        penalty = als_tuning.choose_penalty(
            ratings, factors, request.count_power, bias_alpha, noise, checkpoint
        )
    else:
        penalty = Penalty(request.alpha, request.count_power or 0.0, bias_alpha)

    final = Alternation(ratings.whole(), penalty, settings.tol, "final")
    sweeps = checkpoint.keep("sweeps", Iterations, settings.phase, settings.max_iter, settings.tol)
    final.run(factors, sweeps, checkpoint)
    outcome = Outcome(final.error(factors), sweeps.used, cause="limit")
    return Completion(factors, penalty, ratings, extremes, outcome)


def read_ratings(
    engine: Engine, rank: int, holdout: Holdout, centre: bool, checkpoint: Checkpoint
) -> Ratings:
    """It plans and holds the memory of the fit, and takes two passes."""
    passes = _planned_passes(engine, rank, checkpoint)
    summary = checkpoint.keep("ratings", summarise, passes, holdout, centre)
    checkpoint.offer()
    return Ratings(passes, holdout, *summary)


def _planned_passes(engine: Engine, rank: int, checkpoint: Checkpoint) -> list[Any]:
    """For the rows and for the columns."""
    purpose = "Completing a {:,} × {:,} matrix at rank {:,}".format(*engine.shape, rank)
    plan_memory(engine, workspace.needs_of(engine, rank), purpose)
    keep_to_the_plan(engine, checkpoint)
    needed = workspace.as_placed(engine, rank, engine.in_parts)
    engine.budget.hold(needed.total, purpose)
    progress.explain(Plan(f"factors of rank {rank:,}", _METHOD, needed))
    if not engine.in_parts:
        return [_half_sweeps(blocks, rank) for blocks in engine.along_both()]
    blocks = engine.along(engine.in_parts[0], with_room_for(2 * 4 * table_width(rank)))
    blocks.reserve(0, purpose)
    return [(HalfSweeps if axis is blocks.axis else HalfSweepsAcross)(blocks) for axis in Axis]


def fold_in(
    engine: Engine,
    cut: Cut,
    columns: FactorMatrix,
    penalty: Penalty,
    mean: float,
    shared: np.ndarray | float = 0.0,
) -> FactorMatrix:
    """The rows' ridge regressions on fixed columns, solved to the end in one pass."""
    passes = _half_sweeps(engine.along(Axis.ROWS, cut), columns.rank, resident=False)
    rows = FactorMatrix.zeros(Axis.ROWS, columns.rank, passes.zeros, has_biases=columns.first > 0)
    steps = 4 * (columns.rank + 1)  # a quarter would do but for rounding; a solved row stops early
    problem = RowProblem.of(rows, penalty, Effort(steps), shared)
    passes.solve_factors(rows, columns, None, problem, mean, Holdout(), measures=False)
    engine.release()
    return rows


def _half_sweeps(blocks: Blocks, rank: int, *, resident: bool = True) -> HalfSweeps:
    row_bytes = 4 * table_width(rank)
    unknown, fixed = row_bytes * blocks.height, row_bytes * blocks.width
    blocks.reserve((unknown + fixed) * blocks.is_remote, "Updating the factors", resident=resident)
    blocks.require_of_workers(fixed + unknown // blocks.threads, unknown // blocks.threads)
    return HalfSweeps(blocks)
