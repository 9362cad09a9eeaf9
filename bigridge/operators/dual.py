"""G = A Aᵀ = P S K S P, where K = X D² Xᵀ.

Vectors have one entry a row, and passes read blocks of columns. Weights and folds act on the
vectors, so the pass itself is the same for all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigridge.core.block import Axis
from bigridge.operators import products
from bigridge.operators.design import Design
from bigridge.operators.weights import Weights


@dataclass(frozen=True)
class DualGram:
    times_K: Callable[[np.ndarray], np.ndarray]
    weights: Weights

    @classmethod
    def of(cls, design: Design, weights: Weights) -> "DualGram":
        return cls(partial(_times_K, design), weights)

    def multipliers(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """S P u, the multiples of the rows of X D² that add up to β."""
        return self.weights.weigh(self.weights.project(vectors, folds), folds)

    def predictions(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """K S P u less its unpenalised fit, on all rows, in one pass."""
        predictions = self.times_K(self.multipliers(vectors, folds))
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


def _times_K(design: Design, vectors: np.ndarray) -> np.ndarray:
    """Blocks of columns hold B = Xᵀ, so K = Bᵀ D² B."""
    return products.gram_times(design.blocks(Axis.COLUMNS), vectors, design.squared_scale)
