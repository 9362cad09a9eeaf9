"""The pass behind exact leave-one-out on a tall matrix: each row's leverage and residual.

Row i of A is √wᵢ(D xᵢ − Cᵀfᵢ), with fᵢ its entries in the unpenalised basis, so for M = (G + αI)⁻¹
its leverage is wᵢ(fᵢ·fᵢ + xᵢᵀD M D xᵢ − 2fᵢᵀC M D xᵢ + fᵢᵀC M Cᵀfᵢ). Only sums leave a block.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bigridge.core.aligned import aligned_zeros
from bigridge.core.block import Axis, Block
from bigridge.engine.passes import Blocks, sliced
from bigridge.kernels.quadratic import pack_triangle, quadratic_forms
from bigridge.operators import tiles
from bigridge.operators.primal import PrimalGram

# 1 − Hᵢᵢ below this is rounding: the row is fitted exactly, and leaving it out predicts nothing.
LEAST_COMPLEMENT = 1e-9
_VALUES_AT_ONCE = 2**17  # in each dense temporary of a block


class LeftOut(NamedTuple):
    """Sums over the rows, for each α."""

    errors: np.ndarray  # (alphas, targets): Σ w r²/(1 − Hᵢᵢ)²
    squares: np.ndarray  # (alphas, targets): Σ w r²
    complements: np.ndarray  # (alphas,): Σ (1 − Hᵢᵢ), over rows that have weight
    sensitivities: np.ndarray  # (alphas,): Σ w r²/(1 − Hᵢᵢ)³, by which an error in Hᵢᵢ counts


def triangle_bytes(size: int, count: int) -> int:
    return 8 * sum(_widths(count)) * size * (size + 1) // 2


def _widths(count: int) -> list[int]:
    """Triangles are large, so the last tile is no wider than it has to be."""
    return [tiles.padded(span.stop - span.start) for span in tiles.spans(count)]


def left_out_sums(
    gram: PrimalGram,
    inverses: Iterable[np.ndarray],
    interpolation: np.ndarray,
    solutions: np.ndarray,
    y: np.ndarray,
    y_coordinates: np.ndarray,
) -> LeftOut:
    """Each α's M is the combination of a few `inverses` in its column of `interpolation`.

    `solutions` has the shape (alphas, targets, columns). `y_coordinates` are y's fits by F.
    """
    (n_alphas, n_targets, size), C = solutions.shape, gram.C(0)
    scale, count = gram.design.scale_at(np.arange(size)), len(interpolation)
    triangles = [aligned_zeros((size * (size + 1) // 2, width)) for width in _widths(count)]
    CM, remaining = np.empty((count, *C.shape)), iter(inverses)
    for index in range(count):
        inverse = next(remaining)
        CM[index] = C @ inverse
        pack_triangle(inverse, scale, triangles[index // tiles.WIDEST], index % tiles.WIDEST)
        del inverse  # before the next is formed
    CM = np.tensordot(interpolation.T, CM, 1)  # (alphas, basis, columns)

    forms = _Forms(
        triangles,
        interpolation,
        tiles.pack(np.concatenate([solutions, CM], axis=1).reshape(-1, size) * scale),
        y_coordinates - solutions @ C.T,
        CM @ C.T + np.eye(len(C)),
    )
    blocks = gram.design.blocks(Axis.ROWS)
    rows = map(sliced, (gram.weights.F, y, gram.weights.rows))
    sums = blocks.sum("leave-one-out", _add_left_out, (n_alphas, 2 * n_targets + 2), forms, *rows)
    return LeftOut(sums[:, :n_targets], sums[:, n_targets:-2], sums[:, -2], sums[:, -1])


class _Forms(NamedTuple):
    triangles: list[np.ndarray]  # of D M D
    interpolation: np.ndarray
    vectors: np.ndarray  # for each α: each target's β, then the rows of C M D
    coordinates: np.ndarray  # (alphas, targets, basis): the fits' unpenalised parts
    constants: np.ndarray  # (alphas, basis, basis): I + C M Cᵀ


def _add_left_out(
    block: Block,
    total: np.ndarray,
    forms: _Forms,
    basis: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
) -> None:
    n_alphas, n_targets, dimension = forms.coordinates.shape
    count = n_alphas * (n_targets + dimension)
    step = max(1, _VALUES_AT_ONCE // count)
    for start in range(0, block.height, step):
        rows = slice(start, start + step)
        part, f = block._replace(indptr=block.indptr[start : start + step + 1]), basis[:, rows]
        w = np.ones(part.height) if weights is None else weights[rows]
        products = tiles.gather_all(part, forms.vectors, count).reshape(n_alphas, -1, part.height)

        quadratic = np.hstack([_quadratic_forms(part, tile) for tile in forms.triangles])
        quadratic = quadratic[:, : len(forms.interpolation)]
        leverages = np.einsum("ra,nr->an", forms.interpolation, quadratic)
        linear = np.einsum("afg,gn->afn", forms.constants, f) - 2 * products[:, n_targets:]
        leverages += np.einsum("afn,fn->an", linear, f)

        residuals = y[:, rows] - products[:, :n_targets]
        residuals -= np.einsum("atf,fn->atn", forms.coordinates, f)
        squares, complements = w * residuals**2, 1 - w * leverages
        divisors = np.maximum(complements, LEAST_COMPLEMENT)[:, None]
        total[:, :n_targets] += left_out_errors(squares, complements)
        total[:, n_targets:-2] += squares.sum(axis=2)
        total[:, -2] += np.einsum("an,n->a", complements, w > 0)
        total[:, -1] += left_out_errors(squares / divisors, complements).sum(axis=1)


def quadratic_forms_of(blocks: Blocks, matrices: list[np.ndarray], scale: np.ndarray) -> np.ndarray:
    """(D b)ᵀM (D b) for each of a few matrices M and each row b of the blocks, in one pass."""
    size = blocks.width
    tile = aligned_zeros((size * (size + 1) // 2, tiles.padded(len(matrices))))
    for position, matrix in enumerate(matrices):
        pack_triangle(matrix, scale, tile, position)
    out = np.empty((tile.shape[1], blocks.height))
    return blocks.collect("quadratic-forms", _transposed_forms, out, tile)[: len(matrices)]


def _transposed_forms(block: Block, tile: np.ndarray) -> np.ndarray:
    return _quadratic_forms(block, tile).T


def _quadratic_forms(block: Block, tile: np.ndarray) -> np.ndarray:
    out = np.empty((block.height, tile.shape[1]))
    quadratic_forms(*block.arrays, tile, out, tiles.width_of(tile))
    return out


def left_out_errors(
    squares: np.ndarray, complements: np.ndarray, least: float = LEAST_COMPLEMENT
) -> np.ndarray:
    """Σ squares/(1 − Hᵢᵢ)², for squares (alphas, targets, rows) and 1 − Hᵢᵢ (alphas, rows).

    A row that is fitted exactly makes its α's error infinite.
    """
    is_resolved = complements > least
    factors = np.divide(1, complements**2, np.zeros_like(complements), where=is_resolved)
    errors = np.einsum("atn,an->at", squares, factors)
    errors[~is_resolved.all(axis=1)] = np.inf
    return errors
