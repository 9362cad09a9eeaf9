"""Least squares on a few columns of X, held in memory as they are or as their Gram matrix.

A lane is one fold and one target. Its weights add up to 1, and its intercept is projected out, so
its loss is ½ Σ w r² for centred residuals r. Both forms grow and shrink in place.
"""

from abc import ABC, abstractmethod

import numpy as np

from bigridge.core.block import Block
from bigridge.engine.passes import Blocks
from bigridge.kernels import descent
from bigridge.kernels.screening import compact_lines, compact_packed, fill_packed
from bigridge.operators.columns import block_moments
from bigridge.operators.problem import Lanes, Problem
from bigridge.operators.screening import combine, inner_products


class Restricted(ABC):
    """The loss of each lane as a function of the coefficients of `columns`."""

    def __init__(self, problem: Problem, lanes: Lanes) -> None:
        self._problem, self._lanes, design = problem, lanes, problem.design
        folds, self._fold_of = np.unique(lanes.fold, return_inverse=True)
        self._weights = np.ones((folds.size, design.n_rows))
        for fold, out in zip(folds, self._weights, strict=True):
            if (weights := problem.weights(fold)) is not None:
                out[:] = weights
            out /= out.sum()
        self.columns = np.empty(0, np.intp)
        self._means, self._curvatures = np.empty((2, folds.size, 0))
        self.target_squares = [self._weighted_target(lane)[1] for lane in range(len(lanes))]

    def keep(self, places: np.ndarray) -> None:
        """Drop all columns but those at these rising places."""
        self.columns = self.columns[places]
        self._means = self._means.take(places, axis=1)
        self._curvatures = self._curvatures.take(places, axis=1)

    def append(self, columns: np.ndarray, entries: Block) -> None:
        moments = [block_moments(entries, w, 1.0, int(np.sum(w > 0))) for w in self._weights]
        means, curvatures, _ = np.stack(moments, axis=1)
        if not self._problem.design.fit_intercept:
            means, curvatures = np.zeros_like(means), curvatures + means**2
        self.columns = np.concatenate([self.columns, columns])
        self._means = np.hstack([self._means, means])
        self._curvatures = np.hstack([self._curvatures, curvatures])

    def weights(self, lane: int) -> np.ndarray:
        return self._weights[self._fold_of[lane]]

    def curvatures(self, lane: int) -> np.ndarray:
        """The Hessian's diagonal. It is 0 for a column that has no effect in the lane."""
        return self._curvatures[self._fold_of[lane]]

    def target(self, lane: int) -> np.ndarray:
        return self._problem.targets[self._lanes.target[lane]]

    def centre(self, lane: int, values: np.ndarray) -> float:
        """Take from some values their intercept, and return it."""
        if not self._problem.design.fit_intercept:
            return 0.0
        mean = float(np.einsum("n,n", self.weights(lane), values))
        values -= mean
        return mean

    def _weighted(self, lane: int, residuals: np.ndarray) -> tuple[np.ndarray, float]:
        """w·r and Σ w r², once the residuals have been centred in place."""
        self.centre(lane, residuals)
        weighted = self.weights(lane) * residuals
        return weighted, float(np.einsum("n,n", weighted, residuals))

    def _weighted_target(self, lane: int) -> tuple[np.ndarray, float]:
        return self._weighted(lane, self.target(lane).copy())

    @abstractmethod
    def products(self, coefficients: np.ndarray) -> np.ndarray:
        """Xβ for each row of `coefficients`."""

    @abstractmethod
    def gradient(self, lane: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        """Xᵀ(w·r), which points downhill, and Σ w r²."""

    @abstractmethod
    def times(self, lane: int, places: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The Hessian at some of the columns, times a vector."""

    @abstractmethod
    def sweep(self, lane: int, l1: np.ndarray, l2: np.ndarray, iterates: np.ndarray) -> None:
        """Fill each row of `iterates` by a sweep of coordinate descent from the row before."""


class ByColumns(Restricted):
    """Holds the columns' entries, which all lanes share. Nothing here takes a pass."""

    def __init__(self, problem: Problem, lanes: Lanes, dtype: np.dtype) -> None:
        super().__init__(problem, lanes)
        self._arrays = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, dtype)

    def keep(self, places: np.ndarray) -> None:
        super().keep(places)
        compact_lines(*self._arrays, places)
        self._resize(np.diff(self._arrays[0])[places])

    def append(self, columns: np.ndarray, entries: Block) -> None:
        super().append(columns, entries)
        end = self._arrays[0][-1]
        self._resize(np.concatenate([np.diff(self._arrays[0]), np.diff(entries.indptr)]))
        self._arrays[1][end:], self._arrays[2][end:] = entries.indices, entries.values

    def _resize(self, counts: np.ndarray) -> None:
        self._arrays = np.concatenate([[0], np.cumsum(counts)]), *self._arrays[1:]
        for array in self._arrays[1:]:
            array.resize(counts.sum(), refcheck=False)  # no view of it outlives a call

    def products(self, coefficients: np.ndarray) -> np.ndarray:
        out = np.zeros((len(coefficients), self._problem.design.n_rows))
        for beta, own in zip(coefficients, out, strict=True):
            descent.add_lines(*self._arrays, np.arange(beta.size), beta, own)
        return out

    def _residuals(self, lane: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        return self._weighted(lane, self.target(lane) - self.products(beta[None])[0])

    def gradient(self, lane: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        weighted, squares = self._residuals(lane, beta)
        return descent.line_dots(*self._arrays, np.arange(beta.size), weighted), squares

    def times(self, lane: int, places: np.ndarray, vector: np.ndarray) -> np.ndarray:
        fitted = np.zeros(self._problem.design.n_rows)
        descent.add_lines(*self._arrays, places, vector, fitted)
        self.centre(lane, fitted)
        fitted *= self.weights(lane)
        return descent.line_dots(*self._arrays, places, fitted)

    def sweep(self, lane: int, l1: np.ndarray, l2: np.ndarray, iterates: np.ndarray) -> None:
        means, (weighted, _) = self._means[self._fold_of[lane]], self._residuals(lane, iterates[0])
        weights, curvatures = self.weights(lane), self.curvatures(lane)
        descent.sweep_columns(*self._arrays, weights, means, weighted, curvatures, l1, l2, iterates)


class ByGram(Restricted):
    """Holds a triangle of the centred XᵀWX for each fold, whose size does not grow with the rows.

    `append` and `products` take a pass each.
    """

    def __init__(self, problem: Problem, lanes: Lanes, blocks: Blocks) -> None:
        super().__init__(problem, lanes)
        self._blocks, self._packed = blocks, [np.empty(0) for _ in self._weights]
        self._correlations = np.empty((len(lanes), 0))

    def keep(self, places: np.ndarray) -> None:
        super().keep(places)
        self._correlations = self._correlations.take(places, axis=1)
        for packed in self._packed:
            compact_packed(packed, places)
        self._resize()

    def append(self, columns: np.ndarray, entries: Block) -> None:
        first, lines = self.columns.size, np.arange(columns.size)
        super().append(columns, entries)
        correlations = [
            descent.line_dots(*entries.arrays, lines, self._weighted_target(lane)[0])
            for lane in range(len(self._lanes))
        ]
        self._correlations = np.hstack([self._correlations, correlations])
        self._resize()

        def receive(places: np.ndarray, products: np.ndarray) -> None:
            for packed, means, own in zip(self._packed, self._means, products, strict=True):
                own -= np.outer(means[places], means[first:])
                fill_packed(packed, first, places, own)

        inner_products(self._blocks, self.columns, self._weights, entries, receive)

    def _resize(self) -> None:
        size = self.columns.size
        for packed in self._packed:
            packed.resize(size * (size + 1) // 2, refcheck=False)  # no view of it outlives a call

    def products(self, coefficients: np.ndarray) -> np.ndarray:
        return combine(self._blocks, self.columns, coefficients)

    def gradient(self, lane: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        correlations = self._correlations[lane]
        gradient = correlations - self.times(lane, np.arange(beta.size), beta)
        explained = float(np.einsum("k,k", beta, correlations + gradient))
        return gradient, max(self.target_squares[lane] - explained, 0.0)

    def times(self, lane: int, places: np.ndarray, vector: np.ndarray) -> np.ndarray:
        packed = self._packed[self._fold_of[lane]]
        return descent.packed_times(packed, self.curvatures(lane), places, vector)

    def sweep(self, lane: int, l1: np.ndarray, l2: np.ndarray, iterates: np.ndarray) -> None:
        packed, curvatures = self._packed[self._fold_of[lane]], self.curvatures(lane)
        descent.sweep_packed(packed, self._correlations[lane], curvatures, l1, l2, iterates)
