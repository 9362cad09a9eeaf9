"""Passes over C, the kernel between all rows and a few centres. Each computes C once, by tiles."""

from itertools import islice

import numpy as np

from bigridge.core.block import Block
from bigridge.engine.passes import sliced
from bigridge.kernels.pairs import Entries
from bigridge.operators.kernel_matrix import KernelMatrix
from bigridge.operators.kernel_tiles import KernelFunction, Panel, tile_rows

SKETCH_TILES = 8  # the height of a task's sketch, enough for BLAS to run at full speed
_STRIP = 256


class CentreColumns:
    def __init__(self, matrix: KernelMatrix, centres: Entries, weights: np.ndarray) -> None:
        self._blocks, self._function = matrix.blocks, matrix.function
        block = Block(*centres, self._blocks.width)
        self._centres, self.count = self._function.panel(block), block.height
        self._weights, self._total_weight = sliced(weights), weights.sum()

    def means(self) -> np.ndarray:
        """Of each column, weighted."""
        zeros, ones = np.zeros((1, self.count)), np.ones((1, self._blocks.height))
        return self.times_misfits(zeros, zeros[0], ones)[0] / self._total_weight

    def times_misfits(
        self, coefficients: np.ndarray, means: np.ndarray, targets: np.ndarray | None
    ) -> np.ndarray:
        """C̄ᵀW(y − C̄a) for each a and y, where C̄ = C − means. Without targets, y is zero."""
        total = self._blocks.sum(
            "centre-product",
            _add_misfit_product,
            (len(coefficients), self.count + 1),
            *(self._function, self._centres, coefficients, coefficients @ means),
            *(self._weights, sliced(targets)),
        )
        return total[:, :-1] - total[:, -1:] * means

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
    mean_fits: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray | None,
) -> None:
    for rows, tile in function.tiles(block, centres):
        misfits = mean_fits[:, None] - coefficients @ tile.T
        if targets is not None:
            misfits += targets[:, rows]
        misfits *= weights[rows]
        total[:, :-1] += misfits @ tile
        total[:, -1] += misfits.sum(axis=1)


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
