"""Tiles of a kernel matrix: its values between two panels, or short runs, of rows.

Inner products over well-filled columns go through BLAS, and the rest through a sparse merge, so
dense rows, sparse rows and mixtures all take the one path.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Block
from bigridge.kernels import pairs
from bigridge.kernels.transpose import has_sorted_indices

PANEL_ROWS = 512  # a square tile then stays in the processor's cache
_LEAST_PANEL_ROWS = 64
WELL_FILLED = 0.25  # the fraction of a column from which it is worth holding dense


class Panel(NamedTuple):
    """Some consecutive rows of a block, laid out for products."""

    span: slice  # of the block
    stored: pairs.Entries  # as the block has them, but scaled
    dense: np.ndarray  # (rows, full columns), shifted
    sparse: pairs.Entries  # (column, row, value), in order of column
    squares: np.ndarray  # of the rows' lengths, after the shift


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """k(x, z) of columns that may be scaled and centred, and the layout of its panels."""

    name: str  # "linear", "polynomial" or "rbf"
    gamma: float
    degree: int
    coef0: float
    full: np.ndarray  # the columns that are held dense, in rising order
    shifts: np.ndarray  # subtracted from those, once they are scaled
    scales: np.ndarray | None = None  # by which the columns are multiplied

    @property
    def nbytes(self) -> int:
        return 0 if self.scales is None else self.scales.nbytes

    def suited_to(self, sample: Block) -> "KernelFunction":
        """The same function, laid out for rows like these."""
        columns, counts = np.unique(sample.indices, return_counts=True)
        full = np.union1d(self.full, columns[counts > WELL_FILLED * sample.height])
        shifts = np.zeros(full.size)
        if self.name != "rbf":
            shifts[np.searchsorted(full, self.full)] = self.shifts
            return replace(self, full=full, shifts=shifts)
        laid_out = replace(self, full=full, shifts=shifts)
        # Distances do not depend on the origin, and from one among the rows they seldom cancel.
        return replace(laid_out, shifts=np.median(laid_out.panel(sample).dense, axis=0))

    def panels(self, block: Block, height: int = PANEL_ROWS) -> Iterator[Panel]:
        if not has_sorted_indices(block.indptr, block.indices):
            block = Block.from_scipy(block.to_scipy().sorted_indices())
        if self.scales is not None:
            block = block._replace(values=block.values * self.scales[block.indices])
        for start in range(0, block.height, height):
            span = slice(start, min(start + height, block.height))
            stored = block.indptr[start : span.stop + 1], block.indices, block.values
            dense, (columns, rows, values), squares = pairs.split_rows(
                stored, self.full, self.shifts
            )
            order = np.argsort(columns)
            yield Panel(span, stored, dense, (columns[order], rows[order], values[order]), squares)

    def panel(self, block: Block) -> Panel:
        """A whole block as one panel."""
        return next(self.panels(block, block.height))

    def panel_bytes(self, n_rows: int, block_bytes: int) -> int:
        """The most that a block's panels take, with a sorted and a scaled copy of it."""
        return 8 * n_rows * (self.full.size + 1) + (3 + (self.scales is not None)) * block_bytes

    def tile(self, left: Panel, right: Panel, out: np.ndarray | None = None) -> np.ndarray:
        tile = np.matmul(left.dense, right.dense.T, out=out)
        pairs.add_products(left.sparse, right.sparse, tile)
        if self.name == "rbf":
            pairs.to_exponents(
                tile, self.gamma, left.stored, left.squares, right.stored, right.squares
            )
            np.exp(tile, out=tile)
        elif self.name == "polynomial":
            pairs.to_polynomial(tile, self.gamma, self.coef0, self.degree)
        return tile

    def tiles(self, block: Block, right: Panel) -> Iterator[tuple[slice, np.ndarray]]:
        """The values between a block's rows and all of `right`. Each tile overwrites the last."""
        width = len(right.dense)
        buffer = np.empty((min(tile_rows(width), block.height), width))
        for panel in self.panels(block, len(buffer)):
            yield panel.span, self.tile(panel, right, buffer[: len(panel.dense)])

    def diagonal(self, squares: np.ndarray) -> np.ndarray:
        """k(x, x), given ‖x‖²."""
        values = np.ones_like(squares) if self.name == "rbf" else squares.copy()
        if self.name == "polynomial":
            pairs.to_polynomial(values[None], self.gamma, self.coef0, self.degree)
        return values


def tile_rows(width: int) -> int:
    return max(_LEAST_PANEL_ROWS, PANEL_ROWS**2 // max(width, PANEL_ROWS))
