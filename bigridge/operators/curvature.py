"""The Hessian W of a loss in the rows' scores, as weights for a Newton step.

W is given by h, of shape (scores, rows). With one score it is diag(h). With several, as for the
classes of a softmax, each row has the block diag(h) − h hᵀ/Σh, which ignores a shift of all scores.
That shift is then one more thing that P projects out.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.dense_block import AnyBlock, takes_dense
from bigridge.engine import vec
from bigridge.engine.passes import Sliced
from bigridge.kernels.residuals import curve
from bigridge.operators import products, tiles
from bigridge.operators.design import Design
from bigridge.operators.weights import Weights, spanned

_TINY = 1e-300
_RESOLUTION = 1e-12


def curved(h: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """W v. Both may have a leading axis of systems."""
    return h * (vectors if h.shape[-2] == 1 else vectors - _shifts(h, vectors))


def _shifts(h: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    means = np.einsum("...kn,...kn->...n", h, vectors) / (h.sum(axis=-2) + _TINY)
    return means[..., None, :]


def diagonal(h: np.ndarray) -> np.ndarray:
    if h.shape[-2] == 1:
        return h
    # The others are added up afresh, as taking the largest from the total would cancel them.
    totals = h.sum(axis=-2, keepdims=True)
    is_largest = 2 * h > totals
    others = np.where(is_largest, (h * ~is_largest).sum(axis=-2, keepdims=True), totals - h)
    return h * others / (totals + _TINY)


def effective_rows(h: np.ndarray) -> int:
    """How many equal weights would be as even as a score's are, on average."""
    largest = vec.extremes(h)[1] + _TINY

    def sums(h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = diagonal(h) / largest
        return weights.sum(axis=1), np.einsum("kn,kn->k", weights, weights)

    totals, squares = vec.summed(sums, h)
    return int(np.mean(totals**2 / (squares + _TINY)))


def basis_gram(F: np.ndarray, h: np.ndarray) -> np.ndarray:
    """F W Fᵀ, ordered by score and then by the rows of F."""
    count = len(h)
    blocks = np.einsum("fn,gn,kn->kfg", F, F, diagonal(h))
    gram = np.zeros((count, len(F), count, len(F)))
    if count > 1:
        coupling = (h / np.sqrt(h.sum(axis=0) + _TINY))[:, None] * F
        gram -= np.tensordot(coupling, coupling, (2, 2))
    gram[range(count), :, range(count)] = blocks
    return gram.reshape(count * len(F), count * len(F))


def basis_inverse(gram: np.ndarray) -> np.ndarray:
    """A rare class has little curvature, which must not be taken for rounding."""
    if gram.size == 1 and gram.item() > _TINY**0.5:
        return 1 / gram
    roots = np.sqrt(np.abs(gram.diagonal())) + _TINY**0.25
    scales = np.outer(roots, roots)
    return np.linalg.pinv(gram / scales, _RESOLUTION, hermitian=True) / scales


@dataclass(frozen=True)
class Curvature(Weights):
    """Each system has weights of its own, and so counts as a fold."""

    h: np.ndarray = field(kw_only=True)  # (systems, scores, rows)

    @property
    def n_folds(self) -> int:
        return len(self.h)

    @property
    def n_scores(self) -> int:
        return self.h.shape[1]

    @property
    def _is_plain(self) -> bool:
        return False

    def of(self, fold: int = 0, *, held_out: bool = False) -> np.ndarray:
        return self.h[fold].ravel()

    @cached_property
    def inverses(self) -> np.ndarray:
        return np.array([basis_inverse(basis_gram(self.F, h)) for h in self.h])

    def times(self, vector: np.ndarray, fold: int) -> np.ndarray:
        return curved(self.h[fold], vector.reshape(self.n_scores, -1)).ravel()

    def residualise(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        coordinates = super().residualise(values, folds)
        if self.n_scores > 1:
            for scores, fold in zip(values.reshape(-1, *self.h.shape[1:]), folds, strict=True):
                scores -= _shifts(self.h[fold], scores)
        return coordinates

    def project(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        if self.n_scores == 1:
            return super().project(vectors, folds)
        values = self.unweigh(vectors, folds)
        self.residualise(values, folds)
        return self.weigh(values, folds)

    def dividing_by(self, diagonal: np.ndarray, fold: int) -> Callable[[np.ndarray], np.ndarray]:
        if self.n_scores == 1:
            return super().dividing_by(diagonal, fold)
        shape = self.h.shape[1:]
        roots, diagonal = self._roots[fold].reshape(shape), diagonal.reshape(shape)
        totals = np.einsum("kn,kn->n", roots, roots / diagonal) + _TINY

        def divide(vector: np.ndarray) -> np.ndarray:
            vector = vector.reshape(shape)
            shifts = np.einsum("kn,kn->n", roots, vector / diagonal) / totals
            return ((vector - shifts * roots) / diagonal).ravel()

        return divide


def gradients_and_diagonals(
    design: Design, g: np.ndarray, h: np.ndarray, F: np.ndarray
) -> np.ndarray:
    """Bᵀg and the diagonal of BᵀW B for each system, in one pass, where B = [X D, Fᵀ]."""
    blocks, count, p = design.blocks(Axis.ROWS), g.shape[0] * g.shape[1], design.n_columns
    shape = 2, *tiles.tiled_shape(count, p + len(F))
    totals = blocks.sum("gradient", _add_gradients, shape, Sliced(g), Sliced(h), Sliced(F))
    out = np.stack([tiles.unpack(total, count) for total in totals])
    if (scale := design.columns.scale) is not None:
        out[..., :p] *= scale
        out[1, :, :p] *= scale
    return out.reshape(2, *g.shape[:2], -1)


@takes_dense
def _add_gradients(
    block: AnyBlock, totals: np.ndarray, g: np.ndarray, h: np.ndarray, F: np.ndarray
) -> None:
    _add_transposed(block, totals[0], g, F)
    _add_transposed(products.squared(block), totals[1], diagonal(h), F**2)


def _add_transposed(block: AnyBlock, total: np.ndarray, vectors: np.ndarray, F: np.ndarray) -> None:
    for tile, out in zip(tiles.pack(vectors.reshape(-1, block.height)), total, strict=True):
        tiles.scatter(block, tile, out)
        out[block.width :] += np.einsum("fn,nw->fw", F, tile)


def hessian_times(
    design: Design, F: Sliced, h: Sliced, vectors: np.ndarray, which: np.ndarray
) -> np.ndarray:
    """BᵀW B v in one pass, where B = [X D, Fᵀ] and each v takes its W from `h[which]`."""
    p, flat = design.n_columns, vectors.reshape(-1, vectors.shape[-1])
    arguments = tiles.pack(design.scaled(flat[:, :p])), vectors[..., p:].copy(), which, F, h
    shape = tiles.tiled_shape(*flat.shape)
    total = design.blocks(Axis.ROWS).sum("hessian-product", _add_product, shape, *arguments)
    out = tiles.unpack(total, len(flat))
    if design.columns.scale is not None:
        out[:, :p] *= design.columns.scale
    return out.reshape(vectors.shape)


@takes_dense
def _add_product(
    block: AnyBlock,
    total: np.ndarray,
    packed: np.ndarray,
    coordinates: np.ndarray,
    which: np.ndarray,
    F: np.ndarray,
    h: np.ndarray,
) -> None:
    if h.shape[1] == 1:  # The rows' weights can then be applied within the tiles.
        for tile, out, span in zip(packed, total, tiles.spans(len(which)), strict=True):
            scores = tiles.gather(block, tile)
            curve(scores, coordinates[span, 0], which[span], h[:, 0], F, out[block.width :])
            tiles.scatter(block, scores, out)
        return
    shape = *coordinates.shape[:2], block.height
    scores = tiles.gather_all(block, packed, shape[0] * shape[1]).reshape(shape)
    scores += spanned(coordinates, F)
    _add_transposed(block, total, curved(h[which], scores), F)
