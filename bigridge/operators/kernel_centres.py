"""Passes over C, the kernel between all rows and a few centres. Each computes C once, by tiles."""

from itertools import islice

import numpy as np

from bigridge.core.block import Block
from bigridge.engine.passes import Sliced, sliced
from bigridge.kernels.pairs import Entries
from bigridge.linalg.vectors import dots
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.kernel_tiles import KernelFunction, Panel, tile_rows
from bigridge.operators.weights import Folds, Weights

SKETCH_TILES = 8  # the height of a task's sketch, enough for BLAS to run at full speed
_STRIP = 256


class CentreColumns:
    def __init__(self, matrix: KernelMatrix, centres: Entries, weights: Weights) -> None:
        self._blocks, self._function, self._weights = matrix.blocks, matrix.function, weights
        block = Block(*centres, self._blocks.width)
        self._centres, self.count = self._function.panel(block), block.height
        ones = np.ones((1, matrix.size), np.uint8)
        folds = weights.folds or Folds(ones, ones)
        self._by_row = Sliced(weights.of()), Sliced(folds.train), Sliced(folds.test)

    def means(self) -> np.ndarray:
        """Of each column, under each fold's weights."""
        folds = np.arange(self._weights.n_folds)
        zeros, totals = np.zeros((folds.size, self.count)), map(self._weights.of, range(folds.size))
        sums, _ = self.misfits(zeros, zeros, folds, y_means=-1.0)
        return sums / np.array([[weights.sum()] for weights in totals])

    def misfits(
        self,
        coefficients: np.ndarray,
        means: np.ndarray,
        folds: np.ndarray,
        y: Sliced | None = None,
        targets: np.ndarray | None = None,
        y_means: np.ndarray | float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each system, C̄ᵀW r and the held-out Σ w r², where r = y − its mean − C̄a.

        C̄ is C less the system's `means`. Without y, that is zero.
        """
        total = self._blocks.sum(
            "centre-product",
            _add_misfit_product,
            (len(coefficients), self.count + 2),
            *(self._function, self._centres, coefficients, dots(coefficients, means) - y_means),
            *(*self._by_row, folds, y, targets),
        )
        return total[:, :-2] - total[:, -2:-1] * means, total[:, -1]

    def sketched_gram(
        self, transform: np.ndarray, means: np.ndarray, multipliers: np.ndarray, merged: int
    ) -> np.ndarray:
        """The lower triangle of BᵀB, where a row of B adds up `merged` multiples of C̄Tᵀ's rows."""
        return self._blocks.sum(
            "centre-sketch",
            _add_sketched_gram,
            (len(transform), len(transform)),
            *(self._function, self._centres, transform, means),
            *(sliced(multipliers), merged),
        )


def _add_misfit_product(
    block: Block,
    total: np.ndarray,
    function: KernelFunction,
    centres: Panel,
    coefficients: np.ndarray,
    constants: np.ndarray,
    weights: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    folds: np.ndarray,
    y: np.ndarray | None,
    targets: np.ndarray | None,
) -> None:
    for rows, tile in function.tiles(block, centres):
        misfits = constants[:, None] - coefficients @ tile.T
        if y is not None:
            misfits += y[targets, rows]
            total[:, -1] += (misfits**2 * test[folds, rows]) @ weights[rows]
        misfits *= weights[rows]
        misfits *= train[folds, rows]
        total[:, :-2] += misfits @ tile
        total[:, -2] += misfits.sum(axis=1)


def _add_sketched_gram(
    block: Block,
    total: np.ndarray,
    function: KernelFunction,
    centres: Panel,
    transform: np.ndarray,
    means: np.ndarray,
    multipliers: np.ndarray,
    merged: int,
) -> None:
    height, tiles = tile_rows(means.size), function.tiles(block, centres)
    for start in range(0, block.height, SKETCH_TILES * height * merged):
        sketch = np.zeros((min(SKETCH_TILES * height, block.height - start), means.size))
        for index, (rows, tile) in enumerate(islice(tiles, SKETCH_TILES * merged)):
            tile -= means
            tile *= multipliers[rows, None]
            sketch[index % SKETCH_TILES * height :][: len(tile)] += tile
        features = sketch @ transform.T
        # By strips, which skips the upper triangle and needs no second square.
        for first in range(0, len(total), _STRIP):
            strip = slice(first, first + _STRIP)
            total[strip, : strip.stop] += features[:, strip].T @ features[:, : strip.stop]
