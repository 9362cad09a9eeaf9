"""U = S [X_H D_H, Fᵀ]: the heavy columns and the unpenalised basis, side by side.

This is the part of the dual that its preconditioner treats exactly. Products with it sweep over a
copy of the heavy columns, and do not read the matrix.
"""

from dataclasses import dataclass, field

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine.column_copy import ColumnCopy
from bigridge.engine.passes import Blocks, Sliced
from bigridge.engine.sources import Source, SparseSource
from bigridge.operators import products
from bigridge.operators.columns import fetch
from bigridge.operators.design import Design
from bigridge.operators.weights import Weights


@dataclass(frozen=True)
class HeavyColumns:
    weights: Weights
    blocks: Blocks | None = None  # the rows of X_H, unless it has no columns
    scale: np.ndarray = field(default_factory=lambda: np.empty(0))  # D_H

    @classmethod
    def of(
        cls, design: Design, weights: Weights, count: int, resident_bytes: int
    ) -> "HeavyColumns":
        """The heaviest `count` columns, which take one pass to copy."""
        # In order of weight, the entries of their Gram matrix that are met most share cache lines.
        engine, columns = design.engine, design.columns.heavy[:count]
        copy: Source
        if engine.can_read(Axis.ROWS):
            nnz = int(design.columns.heavy_counts[:count].sum())
            copy = ColumnCopy(engine.source_along(Axis.ROWS), design.cut, columns, nnz)
        else:
            transposed = fetch(design.blocks(Axis.COLUMNS), columns, resident_bytes)
            copy = SparseSource(transposed.T.tocsr())
        return cls(weights, engine.copy(copy, resident_bytes), design.scale_at(columns))

    def times(self, coefficients: np.ndarray, folds: np.ndarray) -> np.ndarray:
        heavy, coordinates = coefficients[:, : self.scale.size], coefficients[:, self.scale.size :]
        values = np.einsum("sf,fn->sn", coordinates, self.weights.F)
        if self.blocks is not None:
            values += products.times(self.blocks, heavy * self.scale)
        return self.weights.weigh(values, folds)

    def transpose_times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """It overwrites the vectors."""
        self.weights.weigh(vectors, folds)
        coordinates = np.einsum("sn,fn->sf", vectors, self.weights.F)
        if self.blocks is None:
            return coordinates
        return np.hstack([products.transpose_times(self.blocks, vectors) * self.scale, coordinates])

    def row_squares(self) -> np.ndarray | float:
        """Of X_H D_H."""
        if self.blocks is None:
            return 0.0
        return products.outer_diagonal(self.blocks, self.scale**2)

    def gram(self, row_weights: np.ndarray, fold: int) -> np.ndarray:
        """Uᵀ diag(row_weights) U."""
        F, folds = self.weights.F, np.array([fold])
        gram = np.zeros((len(F), len(F)))
        if self.blocks is not None:
            both = Sliced(row_weights * self.weights.of(fold))
            [gram] = products.gram_matrices(self.blocks, both, None)
            gram *= self.scale
            gram *= self.scale[:, None]
            gram = np.pad(gram, (0, len(F)))
        for index, vector in enumerate(F, self.scale.size):
            weighted = self.weights.weigh(vector * row_weights[None], folds)
            gram[index] = gram[:, index] = self.transpose_times(weighted, folds)[0]
        return gram
