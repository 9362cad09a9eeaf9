"""Ridge in the dual: (A Aᵀ + αI)u = y, and β = D Aᵀu.

Vectors have one entry a row, and passes read blocks of columns. Weights, folds and the projection
all act on the vectors, so the pass itself is the same for every lane.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bigridge.core.block import Axis
from bigridge.operators import products
from bigridge.operators.columns import column_products
from bigridge.operators.problem import Check, Lanes, Problem, dots


class DualSystem:
    """See `System` for what each method promises."""

    is_primal = False

    def __init__(self, problem: Problem) -> None:
        self.problem, self._design = problem, problem.design
        self.size = self._design.n_rows
        self.blocks = self._design.engine.along(Axis.COLUMNS)
        scale = self._design.scale
        self._column_weights = self.blocks.sliced(None if scale is None else scale**2)
        # Temporaries, and for each fold its weights' roots and its held-out rows and weights.
        self.nbytes = 8 * self.size * (5 + problem.n_folds)
        self._design.budget.require(self.nbytes, "Weighting the rows")
        weights = (problem.weights(fold) for fold in range(problem.n_folds))
        self._roots = [None if own is None else np.sqrt(own) for own in weights]
        self._kernel_matrix: np.ndarray | None = None

    def _weigh(self, values: np.ndarray, fold: int) -> np.ndarray:
        """S v."""
        roots = self._roots[fold]
        return values if roots is None else roots * values

    def _project(self, vector: np.ndarray, fold: int) -> np.ndarray:
        """P v."""
        coordinates = self.problem.coordinates(self._weigh(vector, fold), fold)
        return vector - self._weigh(self.problem.combination(coordinates), fold)

    def _row_multipliers(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """S P u, the multiples of the rows of X D² that add up to β."""
        out = np.empty_like(vectors)
        for lane, fold in enumerate(folds):
            out[lane] = self._weigh(self._project(vectors[lane], fold), fold)
        return out

    def _remove_unpenalised(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Subtract each fold's unpenalised fit from all rows, and return its coordinates."""
        coordinates = np.empty((len(folds), len(self.problem.basis)))
        for lane, fold in enumerate(folds):
            weighted = self._weigh(self._weigh(values[lane], fold), fold)
            coordinates[lane] = self.problem.coordinates(weighted, fold)
            values[lane] -= self.problem.combination(coordinates[lane])
        return coordinates

    def _weigh_all(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        for lane, fold in enumerate(folds):
            if self._roots[fold] is not None:
                values[lane] *= self._roots[fold]
        return values

    def _predictions(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        multipliers = self._row_multipliers(vectors, folds)
        predictions = products.gram_times(self.blocks, multipliers, self._column_weights)
        self._remove_unpenalised(predictions, folds)
        return predictions

    def multiply(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self._weigh_all(self._predictions(vectors, folds), folds)

    def check(self, solutions: np.ndarray, lanes: Lanes) -> Check:
        misfits, norms = self.problem.targets[lanes.target], np.zeros(len(lanes))
        if solutions.any():
            multipliers = self._row_multipliers(solutions, lanes.fold)
            predictions = products.gram_times(self.blocks, multipliers, self._column_weights)
            norms = np.sqrt(np.maximum(dots(multipliers, predictions), 0))
            misfits -= predictions
        coordinates = self._remove_unpenalised(misfits, lanes.fold)
        held_out = None if self.problem.folds is None else self._held_out_part(misfits, lanes.fold)
        residuals = self._weigh_all(misfits, lanes.fold)
        if held_out is None:
            squares = dots(residuals, residuals)
        else:
            squares = self._held_out_error(held_out, lanes.fold)
        residuals -= self.penalty(lanes) * solutions
        return Check(residuals, coordinates, norms, squares)

    def penalty(self, lanes: Lanes) -> np.ndarray:
        return lanes.alpha[:, None]

    def bound_factors(self, lanes: Lanes) -> np.ndarray:
        return np.ones(len(lanes))

    def _row_squares(self) -> np.ndarray:
        if self._kernel_matrix is not None:
            return self._kernel_matrix.diagonal().copy()
        return products.gram_diagonal(self.blocks, self._column_weights)

    def diagonal(self, lanes: Lanes) -> np.ndarray:
        diagonal = np.tile(self.problem.once("row squares", self._row_squares), (len(lanes), 1))
        self._weigh_all(self._weigh_all(diagonal, lanes.fold), lanes.fold)
        diagonal += self.penalty(lanes)
        diagonal[diagonal == 0] = 1
        return diagonal

    def precondition(self, residuals: np.ndarray, diagonal: np.ndarray, lanes: Lanes) -> np.ndarray:
        # Staying in the range of P keeps its null space, with eigenvalue α, out of the iteration.
        scaled = residuals / diagonal
        for lane, fold in enumerate(lanes.fold):
            scaled[lane] = self._project(scaled[lane], fold)
        return scaled

    @property
    def is_formed(self) -> bool:
        return self._kernel_matrix is not None

    def dense(self, folds: np.ndarray) -> Iterator[np.ndarray]:
        if self._kernel_matrix is None:
            [self._kernel_matrix] = products.gram_matrices(
                self.blocks, self._column_weights, None, 1
            )
        for fold in folds:
            roots = self._weigh(np.ones(self.size), fold)
            basis = self.problem.basis * roots
            gram = roots[:, None] * self._kernel_matrix * roots
            gram -= basis.T @ (self.problem.inverses[fold] @ (basis @ gram))
            gram -= (gram @ basis.T) @ self.problem.inverses[fold] @ basis
            yield gram

    def dense_bytes(self, n_folds: int) -> int:
        return 8 * self.size**2 * max(self.blocks.sums_held + 1, 3)

    def row_residuals(self, solutions: np.ndarray, lanes: Lanes) -> np.ndarray:
        return self.penalty(lanes) * solutions

    def some_coefficients(self, solutions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        multipliers = self._row_multipliers(solutions, np.zeros(len(solutions), int))
        scale = self._design.scale
        squares = 1.0 if scale is None else scale[columns] ** 2
        blocks = self._design.engine.along(Axis.COLUMNS)
        return column_products(blocks, columns, multipliers) * squares

    def coefficients(self, solutions: np.ndarray, purpose: str) -> np.ndarray:
        self._kernel_matrix = None
        multipliers = self._row_multipliers(solutions, np.zeros(len(solutions), int))
        coefficients = products.multiply(self._design.engine, multipliers, Axis.COLUMNS, purpose)
        if self._design.scale is not None:
            coefficients *= self._design.scale
            coefficients *= self._design.scale
        return coefficients

    # A fold is judged by its held-out rows alone. Their predictions are linear in u and fall out
    # of every product, so cross-validation can follow them in place of u, which is longer.

    @cached_property
    def _held_out_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each fold's held-out rows and their weights, padded with weightless ones."""
        weights = (self.problem.weights(fold, held_out=True) for fold in range(len(self._roots)))
        found = [(np.flatnonzero(own), own[own > 0]) for own in weights if own is not None]
        shape = (len(found), max(rows.size for rows, _ in found))
        padded_rows, padded_weights = np.zeros(shape, np.intp), np.zeros(shape)
        for fold, (rows, own) in enumerate(found):
            padded_rows[fold, : rows.size], padded_weights[fold, : rows.size] = rows, own
        return padded_rows, padded_weights

    @property
    def held_out_size(self) -> int:
        return self._held_out_rows[0].shape[1]

    def _held_out_part(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        rows = self._held_out_rows[0]
        return np.stack([own[rows[fold]] for own, fold in zip(values, folds, strict=True)])

    def _held_out_error(self, misfits: np.ndarray, folds: np.ndarray) -> np.ndarray:
        weights = self._held_out_rows[1]
        pairs = zip(misfits, folds, strict=True)
        return np.array([np.einsum("m,m,m", own, own, weights[fold]) for own, fold in pairs])

    def multiply_and_predict(
        self, vectors: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """G v, and the part of the held-out predictions that is due to v."""
        predictions = self._predictions(vectors, folds)
        held_out = self._held_out_part(predictions, folds)
        return self._weigh_all(predictions, folds), held_out

    def score_predictions(self, predictions: np.ndarray, lanes: Lanes) -> np.ndarray:
        """Σ w r² over held-out rows, given the solutions' parts of their predictions."""
        sides, owner = lanes.distinct_sides()
        targets = self.problem.targets[sides.target]
        self._remove_unpenalised(targets, sides.fold)
        predictions -= self._held_out_part(targets, sides.fold)[owner]
        return self._held_out_error(predictions, lanes.fold)
