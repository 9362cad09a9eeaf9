"""Counts of minor alleles (0, 1 or 2), mostly rare, with linkage between neighbouring variants.

Each chromosome copy has a hidden uniform number at each variant, and carries the minor allele
where that is below the allele's frequency. Along a haplotype block it keeps the block's number
with chance `linkage`, which correlates neighbours and leaves every frequency as it is.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from data_generators.linear import BLOCK_NONZEROS, LinearData

HAPLOTYPE_LENGTH = 20  # variants
RAREST, COMMONEST = 0.001, 0.5
_CELLS_AT_ONCE = 4 * BLOCK_NONZEROS  # about a seventh of the cells are nonzero


@dataclass(frozen=True)
class Genotypes(LinearData):
    """People by variants.

    Attributes:
        linkage: From 0, for independent variants, to 1, for the most correlation within a
            haplotype block that the frequencies allow.
    """

    linkage: float = 0.8

    bytes_per_column = 32  # a coefficient and a frequency, and the draws for a very long row

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.linkage <= 1:
            raise ValueError(f"linkage must be from 0 to 1, not {self.linkage}.")

    @cached_property
    def frequencies(self) -> np.ndarray:
        """Each minor allele's frequency f, drawn with the density 1/f of neutral variants."""
        uniform = self._rng("columns").random(self.columns, np.float32)
        return RAREST * (COMMONEST / RAREST) ** uniform

    @property
    def _block_rows(self) -> int:
        return max(1, _CELLS_AT_ONCE // self.columns)

    def _draw_rows(self, rng: np.random.Generator, count: int) -> sp.csr_array:
        return sp.csr_array(self._draw_copy(rng, count) + self._draw_copy(rng, count))

    def _draw_copy(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Where one copy of each person's chromosome has the minor allele."""
        of_block = rng.random((count, -(-self.columns // HAPLOTYPE_LENGTH)), np.float32)
        linked = np.repeat(of_block, HAPLOTYPE_LENGTH, axis=1)[:, : self.columns] < self.frequencies
        # One number settles both whether a variant is unlinked and, if it is, its allele.
        own = rng.random((count, self.columns), np.float32)
        unlinked = 1 - self.linkage
        return ((own < unlinked * self.frequencies) | ((own >= unlinked) & linked)).view(np.int8)
