"""A block with few zeros, which is multiplied by BLAS a panel at a time.

A panel is a few of the block's rows as a float64 array, small enough to stay in the processor's
cache while it is used twice. Only kernels that say so are given such a block. The engine makes an
ordinary one of it for all others.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from bigridge.core.block import Block

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_PANEL_VALUES = 2**17
_FEWEST_ROWS = 64  # With fewer, BLAS spends its time on the vectors and not on the panel.


class DenseBlock(ABC):
    """The matrix B of `Block`."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def rows(self, which: np.ndarray | slice) -> np.ndarray:
        """B[which], which must not be written to."""

    @property
    def height(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    def panels(self) -> Iterator[tuple[slice, np.ndarray]]:
        count = max(1, self.height // max(_FEWEST_ROWS, _PANEL_VALUES // max(1, self.width)))
        step = max(1, -(-self.height // count))
        for start in range(0, self.height, step):
            span = slice(start, min(start + step, self.height))
            yield span, self.rows(span).astype(np.float64, copy=False)

    def gather(self, tile: np.ndarray) -> np.ndarray:
        """B tile."""
        out = np.empty((self.height, tile.shape[1]))
        for span, panel in self.panels():
            np.matmul(panel, tile, out=out[span])
        return out

    def scatter(self, tile: np.ndarray, out: np.ndarray) -> None:
        """out += Bᵀ tile."""
        for span, panel in self.panels():
            out += panel.T @ tile[span]

    def squared(self) -> "DenseBlock":
        return ArrayBlock(np.square(self.rows(slice(None)), dtype=np.float64))

    def pick(self, rows: np.ndarray | slice) -> Block:
        return Block.from_dense(self.rows(rows))

    def as_block(self) -> Block:
        return self.pick(slice(None))

    def within(self, positions: np.ndarray) -> "DenseBlock":
        """B[:, positions]."""
        return ArrayBlock(self.rows(slice(None))[:, positions])


@dataclass(frozen=True)
class ArrayBlock(DenseBlock):
    array: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    def rows(self, which: np.ndarray | slice) -> np.ndarray:
        return self.array[which]


AnyBlock = Block | DenseBlock


def takes_dense(kernel: Kernel) -> Kernel:
    """Mark a kernel of a pass as one that can work on a `DenseBlock`."""
    kernel.__dict__["takes_dense"] = True
    return kernel


def as_taken_by(kernel: Callable[..., Any], block: AnyBlock) -> AnyBlock:
    if isinstance(block, DenseBlock) and not hasattr(kernel, "takes_dense"):
        return block.as_block()
    return block
