"""BᵀW B in memory for every fold, from one pass. Products with it then take none.

A fold's matrix is that of all rows less that of the rows which it leaves out, so five folds cost
twice what one does. The matrices are dense, or sparse if most pairs of columns never meet.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.engine import vec
from bigridge.engine.passes import Blocks, Sliced, sliced
from bigridge.engine.plan import Span
from bigridge.operators import products, tiles


@dataclass(frozen=True)
class HeldGram:
    """It is formed on first use."""

    blocks: Callable[[], Blocks]
    weights: np.ndarray | None  # of the rows of B
    train: np.ndarray | None  # as in `Folds`
    sparse_bytes: int | None  # a bound on all the matrices, or None if they are dense

    @cached_property
    def _matrices(self) -> Any:
        """That of all rows, and then what each further fold lacks of it."""
        counts = None if self.train is None else vec.mapped(_left_out, self.train)
        if self.sparse_bytes is None:
            return products.gram_matrices(self.blocks(), sliced(self.weights), sliced(counts))
        assert counts is not None
        totals = [sp.csr_array((self.blocks().width,) * 2) for _ in range(len(counts))]
        lock = Lock()

        def add(span: Span, grams: list[sp.csr_array]) -> None:
            with lock:
                for fold, gram in enumerate(grams):
                    totals[fold] += gram

        arguments = sliced(self.weights), Sliced(counts)
        self.blocks().each("gram-matrix", _sparse_grams, add, self.sparse_bytes, *arguments)
        return [Block.from_scipy(total) for total in totals]

    def times(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        out = _times(self._matrices[0], vectors)
        for fold in np.setdiff1d(folds, 0):
            out[folds == fold] -= _times(self._matrices[fold], vectors[folds == fold])
        return out

    def dense(self, fold: int, among: np.ndarray | None = None) -> np.ndarray:
        gram = _among(self._matrices[0], among)
        if fold:
            gram -= _among(self._matrices[fold], among)
        return gram


def _left_out(train: np.ndarray) -> np.ndarray:
    counts = np.subtract(1, train, dtype=np.result_type(train, np.int8))
    counts[0] = 1
    return counts


def _sparse_grams(block: Block, weights: np.ndarray | None, counts: np.ndarray) -> list:
    matrix, grams = block.to_scipy().astype(float), []
    for times in counts:
        factors = times * (1.0 if weights is None else weights)
        rows = matrix[factors != 0]
        grams.append(rows.T.tocsr() @ (sp.diags_array(factors[factors != 0]) @ rows))
    return grams


def _times(matrix: np.ndarray | Block, vectors: np.ndarray) -> np.ndarray:
    if isinstance(matrix, Block):
        return tiles.gather_all(matrix, tiles.pack(vectors), len(vectors))
    return vectors @ matrix


def _among(matrix: np.ndarray | Block, among: np.ndarray | None) -> np.ndarray:
    positions = np.arange(matrix.height if isinstance(matrix, Block) else len(matrix))
    positions = positions if among is None else among
    if isinstance(matrix, Block):
        return matrix.to_scipy()[positions][:, positions].toarray()
    return matrix[np.ix_(positions, positions)]
