"""The pass behind exact leave-one-out on a tall matrix: each row's leverage and residual.

Row i of A is √wᵢ(D xᵢ − Cᵀfᵢ), with fᵢ its entries in the unpenalised basis, so for M = (G + αI)⁻¹
its leverage is wᵢ(fᵢ·fᵢ + xᵢᵀD M D xᵢ − 2fᵢᵀC M D xᵢ + fᵢᵀC M Cᵀfᵢ). Only sums leave a block.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bigridge.core.aligned import aligned_zeros
from bigridge.core.block import Block
from bigridge.kernels.quadratic import pack_triangle, quadratic_forms
from bigridge.operators import tiles
from bigridge.operators.primal import PrimalSystem

# 1 − Hᵢᵢ below this is rounding: the row is fitted exactly, and leaving it out predicts nothing.
NO_SLACK = 1e-9
LITTLE_SLACK = 1e-3
_VALUES_AT_ONCE = 2**17  # in each dense temporary of a block


class LeftOut(NamedTuple):
    """Sums over the rows, for each α."""

    errors: np.ndarray  # (alphas, targets): Σ w r²/(1 − Hᵢᵢ)²
    squares: np.ndarray  # (alphas, targets): Σ w r²
    slack: np.ndarray  # (alphas,): Σ (1 − Hᵢᵢ), over rows that have weight
    n_tight: np.ndarray  # (alphas,): rows whose 1 − Hᵢᵢ is below LITTLE_SLACK


def triangle_bytes(size: int, count: int) -> int:
    return 8 * sum(_widths(count)) * size * (size + 1) // 2


def _widths(count: int) -> list[int]:
    """Triangles are large, so the last tile is no wider than it has to be."""
    return [tiles.padded(span.stop - span.start) for span in tiles.spans(count)]


def left_out_sums(
    system: PrimalSystem,
    inverse_at: Callable[[int], np.ndarray],
    mixtures: np.ndarray,
    solutions: np.ndarray,
) -> LeftOut:
    """Each α's M is the mixture of a few inverses in its column of `mixtures`.

    `solutions` has the shape (alphas, targets, columns).
    """
    problem, design, blocks = system.problem, system.problem.design, system.blocks
    (n_alphas, n_targets, size), crossed = solutions.shape, system.crossed[0]
    scale = np.ones(size) if design.scale is None else design.scale
    triangles = [aligned_zeros((size * (size + 1) // 2, width)) for width in _widths(len(mixtures))]
    linear = np.empty((len(mixtures), *crossed.shape))
    for index in range(len(mixtures)):
        inverse = inverse_at(index)
        linear[index] = crossed @ inverse
        pack_triangle(inverse, scale, triangles[index // tiles.WIDEST], index % tiles.WIDEST)
        del inverse  # before the next is formed
    linear = np.tensordot(mixtures.T, linear, 1)  # C M, of shape (alphas, basis, columns)

    forms = _Forms(
        triangles,
        mixtures,
        tiles.pack(np.concatenate([solutions, linear], axis=1).reshape(-1, size) * scale),
        system.target_coordinates[0] - solutions @ crossed.T,
        linear @ crossed.T + np.eye(len(crossed)),
    )
    rows = map(blocks.sliced, (problem.basis, problem.targets, design.weights))
    sums = blocks.sum("leave-one-out", _add_left_out, (n_alphas, 2 * n_targets + 2), forms, *rows)
    return LeftOut(sums[:, :n_targets], sums[:, n_targets:-2], sums[:, -2], sums[:, -1])


class _Forms(NamedTuple):
    triangles: list[np.ndarray]  # of D M D
    mixtures: np.ndarray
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
        leverages = np.einsum("ra,nr->an", forms.mixtures, quadratic[:, : len(forms.mixtures)])
        linear = np.einsum("afg,gn->afn", forms.constants, f) - 2 * products[:, n_targets:]
        leverages += np.einsum("afn,fn->an", linear, f)

        residuals = y[:, rows] - products[:, :n_targets]
        residuals -= np.einsum("atf,fn->atn", forms.coordinates, f)
        squares, slack = w * residuals**2, 1 - w * leverages
        total[:, :n_targets] += left_out_errors(squares, slack)
        total[:, n_targets:-2] += squares.sum(axis=2)
        total[:, -2] += np.einsum("an,n->a", slack, w > 0)
        total[:, -1] += np.sum(slack < LITTLE_SLACK, axis=1)


def _quadratic_forms(block: Block, tile: np.ndarray) -> np.ndarray:
    out = np.empty((block.height, tile.shape[1]))
    quadratic_forms(*block.arrays, tile, out, tiles.width_of(tile))
    return out


def left_out_errors(squares: np.ndarray, slack: np.ndarray, least: float = NO_SLACK) -> np.ndarray:
    """Σ squares/slack², for squares (alphas, targets, rows) and slack (alphas, rows).

    A row that is fitted exactly makes its α's error infinite.
    """
    has_slack = slack > least
    factors = np.divide(1, slack**2, np.zeros_like(slack), where=has_slack)
    errors = np.einsum("atn,an->at", squares, factors)
    errors[~has_slack.all(axis=1)] = np.inf
    return errors
