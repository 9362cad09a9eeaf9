"""A loss that curves, to second order about one point, on the columns of a working set.

It offers coordinate descent what `Restricted` does, for a single system. For each score, the
unknowns are the columns' coefficients and then the coordinates in the basis F.
"""

import numpy as np

from bigridge.kernels import descent
from bigridge.operators.curvature import curved, diagonal

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # of some columns, as in a `Block`

_LEAST_CURVATURE = 1e-6  # over the gradient, which is divided by it


class Expansion:
    def __init__(
        self,
        columns: Arrays,
        F: np.ndarray,
        origin: np.ndarray,
        derivatives: tuple[np.ndarray, np.ndarray],
        null_deviance: float,
    ) -> None:
        self._g, h = derivatives
        self._h, self.n_rows = np.maximum(h, _LEAST_CURVATURE * np.abs(self._g)), h.shape[1]
        self._origin, self.target_squares = origin, [null_deviance]
        every_row = np.tile(np.arange(self.n_rows, dtype=np.int32), len(F))
        basis = self.n_rows * np.arange(len(F) + 1), every_row, F.ravel()
        count = columns[0].size - 1
        self._parts: list[tuple[Arrays, slice]] = [
            (columns, slice(0, count)),
            (basis, slice(count, count + len(F))),
        ]
        self._diagonal = np.concatenate(
            [
                descent.column_squares(*arrays, w)
                for w in diagonal(self._h)
                for arrays, _ in self._parts
            ]
        )

    def _by_score(self, vector: np.ndarray) -> np.ndarray:
        return vector.reshape(len(self._h), -1)

    def scores(self, vector: np.ndarray) -> np.ndarray:
        out = np.zeros(self._h.shape)
        for own, scores in zip(self._by_score(vector), out, strict=True):
            for arrays, span in self._parts:
                descent.add_columns(*arrays, np.arange(own[span].size), own[span], scores)
        return out

    def _dots(self, weighted: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                descent.column_dots(*arrays, np.flatnonzero(wanted[span]), vector)
                for vector, wanted in zip(weighted, self._by_score(is_wanted), strict=True)
                for arrays, span in self._parts
            ]
        )

    def _residuals(self, beta: np.ndarray) -> np.ndarray:
        return -self._g - curved(self._h, self.scores(beta - self._origin))

    def diagonal(self, system: int) -> np.ndarray:
        return self._diagonal

    def gradient(self, system: int, beta: np.ndarray) -> tuple[np.ndarray, float]:
        weighted = self._residuals(beta)
        squares = float(np.einsum("kn,kn", weighted, weighted / (self._h + 1e-300)))
        return self._dots(weighted, np.ones(beta.size, bool)), squares

    def times(self, system: int, places: np.ndarray, vector: np.ndarray) -> np.ndarray:
        whole, is_wanted = np.zeros(self._origin.size), np.zeros(self._origin.size, bool)
        whole[places], is_wanted[places] = vector, True
        return self._dots(curved(self._h, self.scores(whole)), is_wanted)

    def sweep(
        self, system: int, l1: np.ndarray, l2: np.ndarray, positive: bool, iterates: np.ndarray
    ) -> None:
        residuals, shifts = self._residuals(iterates[0]), np.zeros(self.n_rows)
        shares = self._h / (self._h.sum(axis=0) + 1e-300) if len(self._h) > 1 else None
        for k in range(1, len(iterates)):
            iterates[k] = iterates[k - 1]
            for arrays, span in self._parts:
                own = (self._by_score(x)[:, span] for x in (self._diagonal, l1, l2, iterates[k]))
                descent.sweep_scores(*arrays, self._h, shares, residuals, shifts, *own)
