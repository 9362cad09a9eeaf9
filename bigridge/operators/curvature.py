"""The Hessian W of a loss in the rows' scores, and products with XᵀW X.

W is given by h, of shape (scores, rows). With one score it is diag(h). With several, as for the
classes of a softmax, each row has the block diag(h) − h hᵀ/Σh, which ignores a shift of all scores.
"""

from itertools import combinations_with_replacement

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.engine.passes import Sliced
from bigridge.operators import tiles
from bigridge.operators.design import Design
from bigridge.operators.heavy import HeavyColumns

_TINY = 1e-300
_RESOLUTION = 1e-12


def curved(h: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """W v. Both may have a leading axis of systems."""
    if h.shape[-2] == 1:
        return h * vectors
    means = np.einsum("...kn,...kn->...n", h, vectors) / (h.sum(axis=-2) + _TINY)
    return h * (vectors - means[..., None, :])


def diagonal(h: np.ndarray) -> np.ndarray:
    if h.shape[-2] == 1:
        return h
    # The others are added up afresh, as taking the largest from the total would cancel them.
    totals = h.sum(axis=-2, keepdims=True)
    is_largest = 2 * h > totals
    others = np.where(is_largest, (h * ~is_largest).sum(axis=-2, keepdims=True), totals - h)
    return h * others / (totals + _TINY)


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


def heavy_gram(heavy: HeavyColumns, h: np.ndarray) -> np.ndarray:
    """UᵀW U, ordered by score and then by the columns of U. It sweeps for each pair of scores."""
    if heavy.blocks is None:
        return basis_gram(heavy.weights.F, h)
    if len(h) == 1:
        return heavy.gram(h[0], 0)
    size, on_diagonal = heavy.scale.size + len(heavy.weights.F), diagonal(h)
    gram, totals = np.empty((len(h), size, len(h), size)), h.sum(axis=0) + _TINY
    for k, m in combinations_with_replacement(range(len(h)), 2):
        weights = on_diagonal[k] if k == m else -h[k] * h[m] / totals
        gram[k, :, m] = gram[m, :, k] = heavy.gram(weights, 0)
    return gram.reshape(len(h) * size, -1)


class BasisFit:
    """Least squares on the unpenalised basis F, weighted by W."""

    def __init__(self, F: np.ndarray, h: np.ndarray) -> None:
        self._F, self._h = F, h
        gram = basis_gram(F, h)
        # A rare class has little curvature, which must not be taken for rounding.
        roots = np.sqrt(np.abs(gram.diagonal())) + _TINY**0.25
        scales = np.outer(roots, roots)
        self._inverse = np.linalg.pinv(gram / scales, _RESOLUTION, hermitian=True) / scales

    def solve(self, weighted: np.ndarray) -> np.ndarray:
        """(F W Fᵀ)⁺F r, of shape (scores, basis)."""
        sums = np.einsum("fn,kn->kf", self._F, weighted)
        return (self._inverse @ sums.ravel()).reshape(sums.shape)

    def coordinates(self, scores: np.ndarray) -> np.ndarray:
        return self.solve(curved(self._h, scores))


def spanned(coordinates: np.ndarray, F: np.ndarray) -> np.ndarray:
    """Fᵀθ, by einsum, as BLAS threads would go on spinning during the next pass."""
    return np.einsum("...f,fn->...n", coordinates, F)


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


def _add_product(
    block: Block,
    total: np.ndarray,
    packed: np.ndarray,
    coordinates: np.ndarray,
    which: np.ndarray,
    F: np.ndarray,
    h: np.ndarray,
) -> None:
    shape = *coordinates.shape[:2], block.height
    scores = tiles.gather_all(block, packed, shape[0] * shape[1]).reshape(shape)
    scores += spanned(coordinates, F)
    weighted = curved(h[which], scores).reshape(-1, block.height)
    for tile, out in zip(tiles.pack(weighted), total, strict=True):
        tiles.scatter(block, tile, out)
        out[block.width :] += np.einsum("fn,nw->fw", F, tile)
