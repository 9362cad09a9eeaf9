"""U = [X_H D_H, Fᵀ]: the heavy columns and the unpenalised basis, side by side.

This is the part of the matrix that a preconditioner treats exactly. Products with it read a copy of
the heavy columns, and not the matrix.
"""

from dataclasses import dataclass, field
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine import vec
from bigridge.engine.column_copy import ColumnCopy
from bigridge.engine.passes import Blocks, Sliced
from bigridge.engine.sources import Source, SparseSource
from bigridge.operators import products
from bigridge.operators.columns import fetch
from bigridge.operators.curvature import basis_gram, diagonal
from bigridge.operators.design import Design
from bigridge.operators.weights import spanned


@dataclass(frozen=True)
class HeavyColumns:
    F: np.ndarray
    blocks: Blocks | None = None  # the rows of X_H, unless it has no columns
    scale: np.ndarray = field(default_factory=lambda: np.empty(0))  # D_H

    @classmethod
    def of(cls, design: Design, count: int, resident_bytes: int) -> "HeavyColumns":
        """The heaviest `count` columns, which take one pass to copy."""
        if count == 0:
            return cls(design.unpenalised.basis)
        # In order of weight, the entries of their Gram matrix that are met most share cache lines.
        engine, columns = design.engine, design.columns.heavy[:count]
        copy: Source
        if engine.can_read(Axis.ROWS):
            nnz = int(design.columns.counts[columns].sum())
            copy = ColumnCopy(engine.source_along(Axis.ROWS), design.cut, columns, nnz)
        else:
            transposed = fetch(design.blocks(Axis.COLUMNS), columns, resident_bytes)
            copy = SparseSource(transposed.T.tocsr())
        blocks = engine.copy(copy, resident_bytes)
        return cls(design.unpenalised.basis, blocks, design.scale_at(columns))

    @property
    def size(self) -> int:
        return self.scale.size + len(self.F)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        values = spanned(coefficients[:, self.scale.size :], self.F)
        if self.blocks is not None:
            values += products.times(self.blocks, coefficients[:, : self.scale.size] * self.scale)
        return values

    def transpose_times(self, vectors: np.ndarray) -> np.ndarray:
        coordinates = vec.summed(partial(np.einsum, "sn,fn->sf"), vectors, self.F)
        if self.blocks is None:
            return coordinates
        return np.hstack([products.transpose_times(self.blocks, vectors) * self.scale, coordinates])

    def row_squares(self) -> np.ndarray | float:
        """Of X_H D_H."""
        if self.blocks is None:
            return 0.0
        return products.outer_diagonal(self.blocks, self.scale**2)

    def gram(self, h: np.ndarray) -> np.ndarray:
        """UᵀW U for the W of `curvature`, ordered by score and then by the columns of U."""
        if self.blocks is None:
            return vec.summed(basis_gram, self.F, h)
        if len(h) == 1:
            return self._weighted_gram(self.blocks, h[0])
        on_diagonal = vec.mapped(diagonal, h)
        totals = vec.mapped(lambda h: h.sum(axis=0) + 1e-300, h)
        gram = np.empty((len(h), self.size, len(h), self.size))
        for k, m in combinations_with_replacement(range(len(h)), 2):
            weights = on_diagonal[k] if k == m else vec.mapped(_coupling, h[k], h[m], totals)
            gram[k, :, m] = gram[m, :, k] = self._weighted_gram(self.blocks, weights)
        return gram.reshape(len(h) * self.size, -1)

    def _weighted_gram(self, blocks: Blocks, weights: np.ndarray) -> np.ndarray:
        [gram] = products.gram_matrices(blocks, Sliced(weights), None)
        gram *= self.scale
        gram *= self.scale[:, None]
        gram = np.pad(gram, (0, len(self.F)))
        for index, vector in enumerate(self.F, self.scale.size):
            weighted = vec.mapped(np.multiply, vector, weights[None])
            gram[index] = gram[:, index] = self.transpose_times(weighted)[0]
        return gram


def _coupling(one: np.ndarray, other: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return -one * other / totals
