"""G = AᵀA = D XᵀW X D − Cᵀ(F W Fᵀ)⁺C, where W = S² and C = F W X D.

Vectors have one entry a column, and passes read blocks of rows. For an intercept, C is a multiple
of the column means. The pass that finds the right-hand sides finds C too, so new weights cost no
extra pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.dense_block import AnyBlock, takes_dense
from bigridge.engine import vec
from bigridge.engine.exchange import Across
from bigridge.engine.passes import Sliced, sliced
from bigridge.kernels import residuals
from bigridge.operators import products, tiles
from bigridge.operators.design import Design
from bigridge.operators.held_gram import HeldGram
from bigridge.operators.weights import Weights

_NO_TARGET = -1


class Misfits(NamedTuple):
    """Sums over the rows of r = y − X D v − Fᵀθ, for the θ that is best."""

    gradients: np.ndarray  # D XᵀW r
    coordinates: np.ndarray  # θ
    squares: np.ndarray  # Σ w r², over the rows that the fold is scored on


def rows_of_C_at_once(size: int) -> int:
    """How many of them a pass finds: all that are likely, unless vectors are long."""
    return max(1, 2**18 // max(1, size))


@dataclass(frozen=True)
class PrimalGram:
    design: Design
    weights: Weights
    known_C: dict[int, np.ndarray] = field(default_factory=dict)  # by fold, as it is found
    held: HeldGram | None = None  # of X itself

    @cached_property
    def _sliced(self) -> tuple[Sliced | None, ...]:
        """The rows' weights, their counts in training and held-out sets, and F."""
        weights, folds = self.weights, self.weights.folds
        counts = (None, None) if folds is None else (folds.train, folds.test)
        return tuple(map(sliced, (weights.rows, *counts, weights.F)))

    def C(self, fold: int) -> np.ndarray:
        if len(self.weights.F) == 0:
            return self.design.engine.zeros(Axis.COLUMNS, 0)
        if fold not in self.known_C:
            nothing = np.zeros((1, len(self.weights.F)))
            self._sums_at_zero(nothing, np.array([fold]), None, np.array([_NO_TARGET]))
        return self.known_C[fold]

    def _coordinates(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Of each fold's fit of X D v by F."""
        inverses, pairs = self.weights.inverses, zip(vectors, folds, strict=True)
        return np.array([inverses[k] @ np.einsum("fp,p->f", self.C(k), v) for v, k in pairs])

    def _subtract_C(self, out: np.ndarray, coordinates: np.ndarray, folds: np.ndarray) -> None:
        for vector, fit, fold in zip(out, coordinates, folds, strict=True):
            vector -= np.einsum("f,fp->p", fit, self.C(fold))

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        blocks, (weights, train, _, _) = self.design.blocks(Axis.ROWS), self._sliced
        coordinates = self._coordinates(vectors, folds)
        if self.held is not None:
            product = self.held.times(self.design.scaled(vectors), folds)
        elif train is None or not folds.any():
            product = products.gram_times(blocks, self.design.scaled(vectors), weights)
        else:
            arguments = tiles.across(self.design.scaled(vectors)), folds, weights, train
            totals = tiles.totals(len(vectors))
            product = blocks.sum_across("fold-product", _add_fold_product, totals, *arguments)
        product = self.design.scaled(product)
        self._subtract_C(product, coordinates, folds)
        return product

    def dense(self, folds: np.ndarray, among: np.ndarray | None = None) -> Sequence[np.ndarray]:
        """G for each of some folds, or its block `among` some columns, in one pass."""
        blocks, all_folds = self.design.blocks(Axis.ROWS), self.weights.folds
        if self.held is not None:
            grams: Any = [self.held.dense(fold, among) for fold in folds]
        else:
            counts = sliced(None if all_folds is None else all_folds.train[folds])
            grams = products.gram_matrices(blocks, self._sliced[0], counts, among)
        columns = np.arange(blocks.width) if among is None else among
        scale = self.design.scale_at(columns)
        for gram, fold in zip(grams, folds, strict=True):
            gram *= scale
            gram *= scale[:, None]
            C = self.C(fold)[:, columns]
            gram -= C.T @ self.weights.inverses[fold] @ C
        return grams

    def misfits(
        self,
        vectors: np.ndarray | None,
        folds: np.ndarray,
        y: Sliced,
        targets: np.ndarray,
        y_coordinates: np.ndarray,
    ) -> Misfits:
        """For each v, or for zero, and its row of y, whose fit by F is given. It takes one pass.

        The gradient comes from the rows' residuals, not from b − G v. That is what lets refinement
        recover the digits that squaring the matrix loses.
        """
        if vectors is None:
            coordinates = y_coordinates
            sums = self._sums_at_zero(coordinates, folds, y, targets)
        else:
            coordinates = y_coordinates - self._coordinates(vectors, folds)
            packed = tiles.across(self.design.scaled(vectors))
            sums = self._sums(packed, coordinates, folds, y, targets)
        p = self.design.n_columns
        gradients, others = vec.contiguous(self.design.scaled(sums[:, :p])), vec.whole(sums[:, p:])
        # θ was found before the pass, so F W r shows its rounding error, which is now removed.
        rounding = np.einsum("sfg,sg->sf", self.weights.inverses[folds], others[:, :-1])
        self._subtract_C(gradients, rounding, folds)
        return Misfits(gradients, coordinates + rounding, others[:, -1].copy())

    def _sums_at_zero(
        self, coordinates: np.ndarray, folds: np.ndarray, y: Sliced | None, targets: np.ndarray
    ) -> np.ndarray:
        """With no target and θ = −eᵢ, r is a row of F. So C rides along as further residuals."""
        count, dimension, p = len(folds), len(self.weights.F), self.design.n_columns
        missing = np.setdiff1d(folds, list(self.known_C))
        coordinates = np.vstack([coordinates, *[-np.eye(dimension)] * missing.size])
        folds = np.concatenate([folds, np.repeat(missing, dimension)])
        targets = np.concatenate([targets, np.full(missing.size * dimension, _NO_TARGET)])
        step = count + rows_of_C_at_once(self.design.engine.held(Axis.COLUMNS))
        spans = (slice(start, start + step) for start in range(0, len(folds), step))
        sums = np.vstack([self._sums(None, coordinates[k], folds[k], y, targets[k]) for k in spans])
        found = self.design.scaled(sums[count:, :p].copy()).reshape(missing.size, dimension, p)
        self.known_C.update(zip(missing.tolist(), found, strict=True))
        return sums[:count]

    def _sums(
        self,
        packed: Across | None,
        coordinates: np.ndarray,
        folds: np.ndarray,
        y: Sliced | None,
        targets: np.ndarray,
    ) -> np.ndarray:
        """XᵀW r, F W r and the squares, side by side in one row for each r."""
        blocks = self.design.blocks(Axis.ROWS)
        totals = tiles.totals(len(folds), extra=len(self.weights.F) + 1)
        arguments = (packed, coordinates, folds, y, targets, *self._sliced)
        return blocks.sum_across("residual", _add_sums, totals, *arguments)


@takes_dense
def _add_fold_product(
    block: AnyBlock,
    total: np.ndarray,
    packed: np.ndarray,
    folds: np.ndarray,
    weights: np.ndarray | None,
    train: np.ndarray,
) -> None:
    for tile, out, span in zip(packed, total, tiles.spans(len(folds)), strict=True):
        fitted = tiles.gather(block, tile)
        residuals.weigh(fitted, folds[span], weights, train)
        tiles.scatter(block, fitted, out)


@takes_dense
def _add_sums(
    block: AnyBlock,
    total: np.ndarray,
    packed: np.ndarray | None,
    coordinates: np.ndarray,
    folds: np.ndarray,
    y: np.ndarray | None,
    targets: np.ndarray,
    weights: np.ndarray | None,
    train: np.ndarray | None,
    test: np.ndarray | None,
    F: np.ndarray,
) -> None:
    for index, (out, span) in enumerate(zip(total, tiles.spans(len(folds)), strict=True)):
        if packed is None:
            tile = np.zeros((block.height, out.shape[1]))
        else:
            tile = tiles.gather(block, packed[index])
        systems, sums = (coordinates[span], folds[span], targets[span]), out[block.width :]
        residuals.weighted_residuals(tile, *systems, y, weights, train, test, F, sums)
        tiles.scatter(block, tile, out)
