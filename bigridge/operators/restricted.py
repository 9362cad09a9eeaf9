"""Least squares on a few columns of X, held in memory as they are or as their Gram matrix.

A system is one fold and one target. Its weights add up to 1, and its intercept is projected out, so
its loss is ½ Σ w r² for centred residuals r. Both forms grow and shrink in place.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Block
from bigridge.engine.passes import Blocks
from bigridge.kernels import descent
from bigridge.kernels.screening import compact_columns, compact_packed, fill_packed
from bigridge.operators.columns import block_moments
from bigridge.operators.screening import combine, inner_products
from bigridge.operators.weights import Weights


class Losses(NamedTuple):
    """What defines each system's loss, apart from the columns."""

    weights: Weights
    y: np.ndarray  # (targets, rows)
    folds: np.ndarray  # each system's
    targets: np.ndarray
    fit_intercept: bool


class Restricted(ABC):
    """The loss of each system as a function of the coefficients of `columns`."""

    def __init__(self, losses: Losses) -> None:
        self._y = losses.y
        self._target_of = losses.targets
        self._fit_intercept = losses.fit_intercept
        folds, self._fold_of = np.unique(losses.folds, return_inverse=True)
        self._weights = np.empty((folds.size, losses.y.shape[1]))
        for fold, out in zip(folds, self._weights, strict=True):
            out[:] = losses.weights.of(fold)
            out /= out.sum()
        self.columns, self.n_rows = np.empty(0, np.intp), losses.y.shape[1]
        self._means, self._diagonals = np.empty((2, folds.size, 0))
        self.target_squares = [self._weighted_target(k)[1] for k in range(losses.targets.size)]

    def keep(self, places: np.ndarray) -> None:
        """Drop all columns but those at these rising places."""
        self.columns = self.columns[places]
        self._means = self._means.take(places, axis=1)
        self._diagonals = self._diagonals.take(places, axis=1)

    def append(self, columns: np.ndarray, entries: Block) -> None:
        moments = [block_moments(entries, w, 1.0, int(np.sum(w > 0))) for w in self._weights]
        means, diagonal, *_ = np.stack(moments, axis=1)
        if not self._fit_intercept:
            means, diagonal = np.zeros_like(means), diagonal + means**2
        self.columns = np.concatenate([self.columns, columns])
        self._means = np.hstack([self._means, means])
        self._diagonals = np.hstack([self._diagonals, diagonal])

    def weights(self, system: int) -> np.ndarray:
        return self._weights[self._fold_of[system]]

    def diagonal(self, system: int) -> np.ndarray:
        """The Hessian's diagonal. It is 0 for a column that has no effect in the system."""
        return self._diagonals[self._fold_of[system]]

    def target(self, system: int) -> np.ndarray:
        return self._y[self._target_of[system]]

    def centre(self, system: int, values: np.ndarray) -> float:
        """Take from some values their intercept, and return it."""
        if not self._fit_intercept:
            return 0.0
        mean = float(np.einsum("n,n", self.weights(system), values))
        values -= mean
        return mean

    def _weighted(self, system: int, residuals: np.ndarray) -> tuple[np.ndarray, float]:
        """w·r and Σ w r², once the residuals have been centred in place."""
        self.centre(system, residuals)
        weighted = self.weights(system) * residuals
        return weighted, float(np.einsum("n,n", weighted, residuals))

    def _weighted_target(self, system: int) -> tuple[np.ndarray, float]:
        return self._weighted(system, self.target(system).copy())

    @abstractmethod
    def products(self, coefficients: np.ndarray) -> np.ndarray:
        """Xβ for each row of `coefficients`."""

    @abstractmethod
    def gradient(self, system: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        """Xᵀ(w·r), which points downhill, and Σ w r²."""

    @abstractmethod
    def times(self, system: int, places: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The Hessian at some of the columns, times a vector."""

    @abstractmethod
    def sweep(
        self, system: int, l1: np.ndarray, l2: np.ndarray, positive: bool, iterates: np.ndarray
    ) -> None:
        """Fill each row of `iterates` by a sweep of coordinate descent from the row before."""


class ByColumns(Restricted):
    """Holds the columns' entries, which all systems share. Nothing here takes a pass."""

    def __init__(self, losses: Losses, dtype: np.dtype) -> None:
        super().__init__(losses)
        self.arrays = np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, dtype)

    def keep(self, places: np.ndarray) -> None:
        super().keep(places)
        compact_columns(*self.arrays, places)
        self._resize(np.diff(self.arrays[0])[places])

    def append(self, columns: np.ndarray, entries: Block) -> None:
        super().append(columns, entries)
        end = self.arrays[0][-1]
        self._resize(np.concatenate([np.diff(self.arrays[0]), np.diff(entries.indptr)]))
        self.arrays[1][end:], self.arrays[2][end:] = entries.indices, entries.values

    def _resize(self, counts: np.ndarray) -> None:
        self.arrays = np.concatenate([[0], np.cumsum(counts)]), *self.arrays[1:]
        for array in self.arrays[1:]:
            array.resize(counts.sum(), refcheck=False)  # no view of it outlives a call

    def products(self, coefficients: np.ndarray) -> np.ndarray:
        out = np.zeros((len(coefficients), self.n_rows))
        for beta, fitted in zip(coefficients, out, strict=True):
            descent.add_columns(*self.arrays, np.arange(beta.size), beta, fitted)
        return out

    def _residuals(self, system: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        return self._weighted(system, self.target(system) - self.products(beta[None])[0])

    def gradient(self, system: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        weighted, squares = self._residuals(system, beta)
        return descent.column_dots(*self.arrays, np.arange(beta.size), weighted), squares

    def times(self, system: int, places: np.ndarray, vector: np.ndarray) -> np.ndarray:
        fitted = np.zeros(self.n_rows)
        descent.add_columns(*self.arrays, places, vector, fitted)
        self.centre(system, fitted)
        fitted *= self.weights(system)
        return descent.column_dots(*self.arrays, places, fitted)

    def sweep(
        self, system: int, l1: np.ndarray, l2: np.ndarray, positive: bool, iterates: np.ndarray
    ) -> None:
        means = self._means[self._fold_of[system]]
        weighted, _ = self._residuals(system, iterates[0])
        weights, diagonal = self.weights(system), self.diagonal(system)
        descent.sweep_columns(
            *self.arrays, weights, means, weighted, diagonal, l1, l2, positive, iterates
        )


class ByGram(Restricted):
    """Holds a triangle of the centred XᵀWX for each fold, whose size does not grow with the rows.

    `append` and `products` take a pass each.
    """

    def __init__(self, losses: Losses, blocks: Blocks) -> None:
        super().__init__(losses)
        self._blocks, self._packed = blocks, [np.empty(0) for _ in self._weights]
        self._correlations = np.empty((losses.targets.size, 0))

    def keep(self, places: np.ndarray) -> None:
        super().keep(places)
        self._correlations = self._correlations.take(places, axis=1)
        for packed in self._packed:
            compact_packed(packed, places)
        self._resize()

    def append(self, columns: np.ndarray, entries: Block) -> None:
        first, every = self.columns.size, np.arange(columns.size)
        super().append(columns, entries)
        correlations = [
            descent.column_dots(*entries.arrays, every, self._weighted_target(system)[0])
            for system in range(len(self._target_of))
        ]
        self._correlations = np.hstack([self._correlations, correlations])
        self._resize()

        def receive(places: np.ndarray, products: np.ndarray) -> None:
            for packed, means, block in zip(self._packed, self._means, products, strict=True):
                block -= np.outer(means[places], means[first:])
                fill_packed(packed, first, places, block)

        inner_products(self._blocks, self.columns, self._weights, entries, receive)

    def _resize(self) -> None:
        size = self.columns.size
        for packed in self._packed:
            packed.resize(size * (size + 1) // 2, refcheck=False)  # no view of it outlives a call

    def products(self, coefficients: np.ndarray) -> np.ndarray:
        return combine(self._blocks, self.columns, coefficients)

    def gradient(self, system: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        correlations = self._correlations[system]
        gradient = correlations - self.times(system, np.arange(beta.size), beta)
        explained = float(np.einsum("k,k", beta, correlations + gradient))
        return gradient, max(self.target_squares[system] - explained, 0.0)

    def times(self, system: int, places: np.ndarray, vector: np.ndarray) -> np.ndarray:
        packed = self._packed[self._fold_of[system]]
        return descent.packed_times(packed, self.diagonal(system), places, vector)

    def sweep(
        self, system: int, l1: np.ndarray, l2: np.ndarray, positive: bool, iterates: np.ndarray
    ) -> None:
        packed, diagonal = self._packed[self._fold_of[system]], self.diagonal(system)
        descent.sweep_packed(
            packed, self._correlations[system], diagonal, l1, l2, positive, iterates
        )
