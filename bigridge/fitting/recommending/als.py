"""Alternating ridge regressions for matrix completion. Over the observed entries, minimise

    Σ (xᵢⱼ − μ − gᵢ − hⱼ − aᵢ·bⱼ)² + α(Σ nᵢ^ν‖aᵢ‖² + Σ nⱼ^ν‖bⱼ‖²) + α_bias(‖g‖² + ‖h‖²).

With the columns fixed each row is a ridge regression, and the reverse. Each gets a few steps of
conjugate gradients from where it stood (Takács, Pilászy and Tikk 2011), and goes a little past
where they end, as in successive over-relaxation. A sweep ends by putting the factors in balanced
SVD form (Hastie, Mazumder, Lee and Zadeh 2015), which lowers the penalty without changing a
prediction. Cost: two passes and O(rank) an entry a sweep; two tables.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.progress import Measure
from bigridge.engine import vec
from bigridge.fitting.iteration import Iterations, iterate
from bigridge.operators.ratings import Effort, FactorMatrix, Penalty, Ratings
from bigridge.operators.tables import summed, update

# The other axis is about to move, so most rows are solved well enough after one step.
EFFORT = Effort(steps=3, enough=0.05)
_RELAXATION = 1.25
# Singular values, as fractions of the largest.
_SURVIVES = 1e-4
DORMANT = 1e-8  # a fading one is kept at this, since from zero it could never grow back
_LOST = 1e-14  # in the rounding of the Gram matrices
_SEEDLING = 0.01  # of its random size: a component that an earlier model lacks
_EXACT_FIT = 1e-6  # of the ratings' sum of squares; float32 cannot follow an objective below it


class Sweep(NamedTuple):
    objective: float
    validation_rmse: float
    stage: str


@dataclass
class Factors:
    """The state: both factor matrices, and the singular values of diag(nᵢ^ν)^½ ABᵀ diag(nⱼ^ν)^½."""

    rows: FactorMatrix
    columns: FactorMatrix
    singular_values: np.ndarray
    history: list[Sweep] = field(default_factory=list)

    @classmethod
    def random(cls, ratings: Ratings, rank: int, rng: np.random.Generator) -> "Factors":
        rows, columns = ratings.zero_factors(rank)
        draw_factors(columns, rank, math.sqrt(ratings.spread / rank), rng)
        return cls(rows, columns, np.zeros(rank))

    def surviving_rank(self, spread: float) -> int:
        return int(np.sum(self.singular_values > _SURVIVES * max(self.singular_values[0], spread)))


class Start(NamedTuple):
    """An earlier model. Each pair holds something of its rows, and the same of its columns."""

    places: tuple[np.ndarray, np.ndarray]  # among its own, for each of ours, or −1 for a new one
    factors: tuple[Any, Any]  # arrays, which may be stored
    biases: tuple[np.ndarray, np.ndarray] | None
    rank: int  # of the components that are not zero

    def copy_to(self, state: Factors) -> None:
        """Over random factors. New rows and columns begin at zero."""
        for matrix in (state.rows, state.columns):
            axis, count = matrix.axis, min(self.rank, matrix.rank)
            biases = None if self.biases is None else self.biases[axis]
            copy_run = partial(_copy_run, matrix.lanes, count, axis, self.factors[axis], biases)
            in_parts = vec.is_in_parts(matrix.table)
            update(copy_run, matrix.table, vec.placed(self.places[axis], in_parts=in_parts))


def _copy_run(
    lanes: slice,
    count: int,
    axis: Axis,
    factors: Any,
    biases: np.ndarray | None,
    table: np.ndarray,
    places: np.ndarray,
) -> None:
    ours, is_known = table[:, lanes], places >= 0
    ours[:, :count] = factors[places.clip(0)][:, :count] * is_known[:, None]
    ours[:, count:] *= _SEEDLING
    if biases is not None:
        table[:, axis] = biases[places] * is_known


class Alternation:
    """Sweeps at one penalty, until one lowers the objective by less than `tol` of itself."""

    def __init__(self, ratings: Ratings, penalty: Penalty, tol: float, stage: str) -> None:
        self._ratings, self._penalty, self._tol, self._stage = ratings, penalty, tol, stage

    def run(self, state: Factors, iterations: Iterations, checkpoint: Checkpoint) -> None:
        checkpoint.follow(iterate(self._sweeps(state), iterations, partial(self._measure, state)))

    def _sweeps(self, state: Factors) -> Iterator[float]:
        while True:
            yield self.error(state) / self._tol if self._tol else math.inf
            self._sweep(state)

    def _measure(self, state: Factors) -> Measure:
        if self._ratings.n_held_out:
            return Measure("validation RMSE", state.history[-1].validation_rmse)
        return Measure("error", self.error(state))

    def _sweep(self, state: Factors) -> None:
        ratings, penalty = self._ratings, self._penalty
        # Rows that start from zero would overshoot by a part of their whole length.
        effort = EFFORT._replace(relaxation=_RELAXATION) if state.history else EFFORT
        ratings.half_sweep(state.rows, state.columns, penalty, effort)
        loss, held_out_loss = ratings.half_sweep(state.columns, state.rows, penalty, effort)
        self.balance(state, DORMANT)
        objective = loss + 2 * penalty.alpha * state.singular_values.sum()
        if penalty.bias_alpha:
            objective += penalty.bias_alpha * self._balance_biases(state)
        rmse = math.sqrt(held_out_loss / ratings.n_held_out) if ratings.n_held_out else math.nan
        state.history.append(Sweep(float(objective), rmse, self._stage))

    def error(self, state: Factors) -> float:
        """The relative change of the objective in the last sweep."""
        last = [sweep.objective for sweep in state.history[-2:] if sweep.stage == self._stage]
        if len(last) < 2:
            return math.inf
        floor = _EXACT_FIT * self._ratings.n_trained * self._ratings.spread**2
        return abs(last[0] - last[1]) / max(last[0], floor) if last[0] != last[1] else 0.0

    def balance(self, state: Factors, weakest: float, unchanged: Axis | None = None) -> None:
        """Of all factors with the same product, take those of least penalty, strongest first.

        With weighted Gram matrices LLᵀ and RRᵀ, and LᵀR = USVᵀ, they are ARVS^-½ and BLUS^-½.
        A component weaker than `weakest` is raised to it. The Gram matrix of factors that are
        `unchanged` since they were last balanced is known to be S.
        """
        matrices = state.rows, state.columns
        L, R = (
            np.diag(np.sqrt(state.singular_values))
            if matrix.axis is unchanged
            else self._gram_root(matrix)
            for matrix in matrices
        )
        U, S, Vt = np.linalg.svd(L.T @ R)
        largest = max(S[0], self._ratings.spread)
        kept = _LOST * largest < S
        state.singular_values = np.maximum(S, weakest * largest) * kept
        scales = np.sqrt(state.singular_values) / np.where(kept, S, 1)
        for matrix, rotation in zip(matrices, (R @ Vt.T, L @ U), strict=True):
            change = (rotation * scales).astype(np.float32)
            update(partial(_multiply_factors, matrix.lanes, change), matrix.table)

    def _gram_root(self, matrix: FactorMatrix) -> np.ndarray:
        """L with LLᵀ = Aᵀ diag(n^ν) A, which may be singular."""
        gram = partial(_weighted_gram, matrix.lanes, self._penalty.count_power)
        values, vectors = np.linalg.eigh(
            summed(gram, matrix.table, self._ratings.counts[matrix.axis])
        )
        return vectors * np.sqrt(values.clip(0))

    def _balance_biases(self, state: Factors) -> float:
        """Move a constant from h to g so that ‖g‖² + ‖h‖² is least, and return that."""
        tables, counts = (state.rows.table, state.columns.table), self._ratings.counts
        (n_g, sum_g, squares_g), (n_h, sum_h, squares_h) = (
            summed(partial(_bias_sums, axis), tables[axis], counts[axis]) for axis in Axis
        )
        shift = (sum_h - sum_g) / (n_g + n_h)
        for axis, amount in zip(Axis, (shift, -shift), strict=True):
            update(partial(_shift_biases, axis, amount), tables[axis], counts[axis])
        return squares_g + squares_h - (n_g + n_h) * shift**2


def draw_factors(matrix: FactorMatrix, width: int, scale: float, rng: np.random.Generator) -> None:
    """From `width` normal numbers a row, which are the same however the table is held."""
    draw = partial(_draw, matrix.lanes, width, scale)
    if not vec.is_in_parts(matrix.table):
        return update(partial(draw, rng=rng), matrix.table)
    # Only drawing shows where in the stream each part starts.
    streams = {}
    for span in vec.spans(matrix.table.T):
        streams[span.start] = copy.deepcopy(rng)
        rng.standard_normal((span.stop - span.start, width), np.float32)
    update(partial(_draw_from_copy, draw, streams), matrix.table, vec.positions(len(matrix.table)))


def _draw(
    lanes: slice, width: int, scale: float, table: np.ndarray, rng: np.random.Generator
) -> None:
    normals = rng.standard_normal((len(table), width), np.float32)
    table[:, lanes] = scale * normals[:, : lanes.stop - lanes.start]


def _draw_from_copy(
    draw: Callable[..., None], streams: dict, table: np.ndarray, positions: np.ndarray
) -> None:
    """A task may be repeated, so it leaves its generator as it was."""
    draw(table, copy.deepcopy(streams[positions[0]]))


def _weighted_gram(lanes: slice, power: float, table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    weighted = table[:, lanes] * np.sqrt(counts[:, None] ** power)
    return weighted.T @ weighted


def _multiply_factors(lanes: slice, change: np.ndarray, table: np.ndarray) -> None:
    table[:, lanes] = table[:, lanes] @ change


def _bias_sums(axis: Axis, table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of 1, the bias and its square, over the rows that have entries."""
    biases = table[counts > 0, axis].astype(np.float64)
    return np.array([biases.size, biases.sum(), np.square(biases).sum()])


def _shift_biases(axis: Axis, amount: float, table: np.ndarray, counts: np.ndarray) -> None:
    table[:, axis] += amount * (counts > 0)
