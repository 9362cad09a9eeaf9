"""Ridge in the primal: (AᵀA + αI)γ = Aᵀy, and β = Dγ.

Vectors have one entry a column, and passes read blocks of rows. With F the unpenalised basis and
W a fold's weights, AᵀA = D(XᵀWX − Cᵀ(F W Fᵀ)⁺C)D, where C = F W X takes one pass to find.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.operators import products, tiles
from bigridge.operators.problem import Check, Lanes, Problem, dots

_NEGLIGIBLE_ALPHA = 1e-3  # over the typical eigenvalue of a wide matrix


class PrimalSystem:
    """See `System` for what each method promises."""

    is_primal = True

    def __init__(self, problem: Problem) -> None:
        self.problem, self._design = problem, problem.design
        self.size = self._design.n_columns
        self.blocks = blocks = self._design.engine.along(Axis.ROWS)
        folds = problem.folds
        self._weights = blocks.sliced(self._design.weights)
        self._train = blocks.sliced(None if folds is None else folds.train)
        self._test = blocks.sliced(None if folds is None else folds.test)
        self._basis, self._targets = blocks.sliced(problem.basis), blocks.sliced(problem.targets)
        self._dense: tuple[list[int], np.ndarray] | None = None
        self.nbytes = 8 * self.size * (1 + problem.n_folds * len(problem.basis))

    def _scaled(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self._design.scale is None else vectors * self._design.scale

    def _misfit_sums(
        self,
        vectors: np.ndarray,
        coordinates: np.ndarray,
        folds: np.ndarray,
        targets: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For r = y − X D v − Fᵀθ, in one pass: D XᵀW r, F W r, and `Check.squares`."""
        p, count = self.size, len(vectors)
        packed = tiles.pack(self._scaled(vectors)) if vectors.any() else None
        shape = tiles.tiled_shape(count, p + coordinates.shape[1] + 1)
        lanes = (packed, coordinates, folds, targets)
        rows = (self._basis, self._targets, self._weights, self._train, self._test)
        sums = tiles.unpack(
            self.blocks.sum("residual", _add_misfit_sums, shape, *lanes, *rows), count
        )
        return self._scaled(sums[:, :p]), sums[:, p:-1], sums[:, -1]

    @property
    def crossed(self) -> np.ndarray:
        """C D for each fold, of shape (folds, dimension of the basis, columns)."""
        return self.problem.once("crossed", self._find_crossed)

    def _find_crossed(self) -> np.ndarray:
        n_folds, dimension = self.problem.n_folds, len(self.problem.basis)
        crossed = np.empty((n_folds * dimension, self.size))
        folds, members = np.indices((n_folds, dimension)).reshape(2, -1)
        # A wide problem's solver may have reserved room for one vector only.
        batch = 1 if products.pass_bytes(self.blocks, len(folds)) > 2**24 else max(1, len(folds))
        for start in range(0, len(folds), batch):
            own = slice(start, start + batch)
            zeros, minus_one = np.zeros_like(crossed[own]), -np.eye(dimension)[members[own]]
            crossed[own] = self._misfit_sums(zeros, minus_one, folds[own], None)[0]
        return crossed.reshape(n_folds, dimension, self.size)

    def _coordinates(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Each fold's fit of X D v by the unpenalised basis."""
        pairs = zip(vectors, folds, strict=True)
        inverses, crossed = self.problem.inverses, self.crossed
        return np.array([inverses[k] @ np.einsum("fp,p->f", crossed[k], v) for v, k in pairs])

    def _subtract_crossed(
        self, out: np.ndarray, coordinates: np.ndarray, folds: np.ndarray
    ) -> None:
        for lane, fold in enumerate(folds):
            out[lane] -= np.einsum("f,fp->p", coordinates[lane], self.crossed[fold])

    def multiply(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        coordinates = self._coordinates(vectors, folds)
        if self._train is None:
            product = products.gram_times(self.blocks, self._scaled(vectors), self._weights)
        else:
            packed = tiles.pack(self._scaled(vectors))
            arguments = (packed, folds, self._weights, self._train)
            total = self.blocks.sum("fold-product", _add_fold_product, packed.shape, *arguments)
            product = tiles.unpack(total, len(vectors))
        product = self._scaled(product)
        self._subtract_crossed(product, coordinates, folds)
        return product

    @cached_property
    def target_coordinates(self) -> np.ndarray:
        """Each fold's fit of each target by the unpenalised basis."""
        problem = self.problem
        out = np.empty((problem.n_folds, len(problem.targets), len(problem.basis)))
        for fold in range(problem.n_folds):
            weights = problem.weights(fold)
            for target, y in enumerate(problem.targets):
                out[fold, target] = problem.coordinates(y if weights is None else weights * y, fold)
        return out

    def check(self, solutions: np.ndarray, lanes: Lanes) -> Check:
        # The gradient comes from the rows' own residuals, not from b − Gx: that is what lets
        # refinement recover the digits that squaring the matrix loses.
        coordinates = self.target_coordinates[lanes.fold, lanes.target]
        coordinates -= self._coordinates(solutions, lanes.fold)
        gradients, leftover, squares = self._misfit_sums(
            solutions, coordinates, lanes.fold, lanes.target
        )
        rounding = np.einsum("lfg,lg->lf", self.problem.inverses[lanes.fold], leftover)
        self._subtract_crossed(gradients, rounding, lanes.fold)
        penalised = (
            solutions if self._design.penalised is None else solutions * self._design.penalised
        )
        residuals = gradients - lanes.alpha[:, None] * penalised
        return Check(
            residuals, coordinates + rounding, np.sqrt(dots(penalised, penalised)), squares.copy()
        )

    def penalty(self, lanes: Lanes) -> np.ndarray:
        penalised = self._design.penalised
        return lanes.alpha[:, None] * (1.0 if penalised is None else penalised)

    def bound_factors(self, lanes: Lanes) -> np.ndarray:
        has_bound = (lanes.alpha > 0) & (self._design.penalised is None)
        return np.divide(1, np.sqrt(lanes.alpha), np.full(len(lanes), np.inf), where=has_bound)

    def diagonal(self, lanes: Lanes) -> np.ndarray:
        diagonal = self._design.magnitudes + self.penalty(lanes)
        diagonal[diagonal == 0] = 1
        return diagonal

    @cached_property
    def _least_divisor(self) -> float:
        # A wide matrix has the eigenvalue α at least p − n times over. Scaling all columns would
        # scatter that cluster, so only the largest are brought down.
        n, p = self._design.n_weighted, self.size
        rank = p - 1 - n // 10
        return float(np.partition(self._design.magnitudes, rank)[rank]) if p > n else 0.0

    def precondition(self, residuals: np.ndarray, diagonal: np.ndarray, lanes: Lanes) -> np.ndarray:
        scaled = residuals / np.maximum(diagonal, self._least_divisor)
        # Only the plain iteration stays in the row space. Without a penalty to speak of, nothing
        # would bring the solution back to it, where the least norm is.
        plain = (
            lanes.alpha
            <= _NEGLIGIBLE_ALPHA * self._design.typical_eigenvalue * self._design.is_wide
        )
        scaled[plain] = residuals[plain]
        return scaled

    @property
    def is_formed(self) -> bool:
        return self._dense is not None

    def dense(self, folds: np.ndarray) -> Iterator[np.ndarray]:
        if self._dense is None or not set(folds) <= set(self._dense[0]):
            self._dense, crossed = None, self.crossed
            train = None if self.problem.folds is None else self.problem.folds.train[folds]
            counts = self.blocks.sliced(train)
            grams = products.gram_matrices(self.blocks, self._weights, counts, len(folds))
            for gram, fold in zip(grams, folds, strict=True):
                if self._design.scale is not None:
                    gram *= np.outer(self._design.scale, self._design.scale)
                gram -= crossed[fold].T @ self.problem.inverses[fold] @ crossed[fold]
            self._dense = list(folds), grams
        known, grams = self._dense
        return (grams[known.index(fold)] for fold in folds)

    def dense_bytes(self, n_folds: int) -> int:
        return 8 * self.size**2 * n_folds * self.blocks.sums_held

    def fitted(self, vectors: np.ndarray, purpose: str) -> np.ndarray:
        """A v for each v, over all rows."""
        values = products.multiply(self._design.engine, self._scaled(vectors), Axis.ROWS, purpose)
        return self.problem.project_rows(values)

    def row_residuals(self, solutions: np.ndarray, lanes: Lanes) -> np.ndarray:
        residuals = self.problem.project_rows(self.problem.targets[lanes.target])
        residuals -= self.fitted(solutions, "Computing residuals")
        return residuals

    def some_coefficients(self, solutions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        scale = self._design.scale
        return solutions[:, columns] * (1.0 if scale is None else scale[columns])

    def coefficients(self, solutions: np.ndarray, purpose: str) -> np.ndarray:
        self._dense = None
        if self._design.scale is not None:
            solutions *= self._design.scale
        return solutions


def _tile_weights(
    weights: np.ndarray | None, counts: np.ndarray | None, folds: np.ndarray
) -> np.ndarray | float:
    """Each row's weight in each lane, to be broadcast against (rows, lanes)."""
    own = 1.0 if weights is None else weights[:, None]
    return own if counts is None else own * counts[folds].T


def _add_fold_product(
    block: Block,
    total: np.ndarray,
    packed: np.ndarray,
    folds: np.ndarray,
    weights: np.ndarray | None,
    train: np.ndarray,
) -> None:
    for tile, out, span in zip(packed, total, tiles.spans(len(folds)), strict=True):
        fitted = tiles.gather(block, tile)
        fitted[:, : len(folds[span])] *= _tile_weights(weights, train, folds[span])
        tiles.scatter(block, fitted, out)


def _add_misfit_sums(
    block: Block,
    total: np.ndarray,
    packed: np.ndarray | None,
    coordinates: np.ndarray,
    folds: np.ndarray,
    targets: np.ndarray | None,
    basis: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    train: np.ndarray | None,
    test: np.ndarray | None,
) -> None:
    for index, (out, span) in enumerate(zip(total, tiles.spans(len(folds)), strict=True)):
        if packed is None:
            tile = np.zeros((block.height, out.shape[1]))
        else:
            tile = tiles.gather(block, packed[index])
        count = len(folds[span])
        misfits = tile[:, :count]
        misfits += np.einsum("fn,lf->nl", basis, coordinates[span])
        np.subtract(0.0 if targets is None else y[targets[span]].T, misfits, out=misfits)
        scored = misfits * _tile_weights(weights, test, folds[span])
        out[-1, :count] += np.einsum("nl,nl->l", scored, misfits)
        misfits *= _tile_weights(weights, train, folds[span])
        out[block.width : -1, :count] += np.einsum("fn,nl->fl", basis, misfits)
        tiles.scatter(block, tile, out)
