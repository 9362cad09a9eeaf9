"""G = A Aᵀ = P S K S P, where K = X D² Xᵀ.

Vectors have one entry a row, and passes read blocks of columns. Weights and folds act on the
vectors, so the pass itself is the same for all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigridge.operators.weights import Weights


@dataclass(frozen=True)
class DualGram:
    times_K: Callable[[np.ndarray], np.ndarray]
    weights: Weights

    def multipliers(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """S P u, the multiples of the rows of X D² that add up to β."""
        return self.weights.weigh(self.weights.project(vectors, folds), folds)

    def scores(self, multipliers: np.ndarray) -> np.ndarray:
        """K a, in one pass."""
        each_score = multipliers.reshape(-1, self.weights.F.shape[1])
        return self.times_K(each_score).reshape(multipliers.shape)

    def predictions(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """K S P u less its unpenalised fit, on all rows, in one pass."""
        predictions = self.scores(self.multipliers(vectors, folds))
        self.weights.residualise(predictions, folds)
        return predictions

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.weights.weigh(self.predictions(vectors, folds), folds)

    def dense(self, K: np.ndarray, fold: int) -> np.ndarray:
        roots, inverse = np.sqrt(self.weights.of(fold)), self.weights.inverses[fold]
        basis, gram = self.weights.F * roots, roots[:, None] * K
        gram *= roots
        gram -= basis.T @ (inverse @ (basis @ gram))
        gram -= (gram @ basis.T) @ inverse @ basis
        return gram
