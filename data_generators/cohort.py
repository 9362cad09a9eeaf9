"""A PLINK fileset of common variants in linkage, with a trait of known heritability.

Linkage is made as for `Genotypes`. But a .bed lies by variants, so this draws a haplotype block of
all people at a time, and so needs no memory for the matrix at any size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from data_generators.genotypes import HAPLOTYPE_LENGTH

N_CHROMOSOMES = 22
RAREST, COMMONEST = 0.05, 0.5
_LEVELS = 256  # of a random byte, which is four times as quick to draw as a float
_CODES = np.array([3, 2, 0, 1], np.uint8)  # in a .bed, for 0, 1 and 2 copies, and for a gap


def packed(copies: np.ndarray) -> bytes:
    """As a .bed has them, from an array of variants by people. 3 stands for a missing call."""
    codes = np.pad(_CODES[copies], ((0, 0), (0, -copies.shape[1] % 4))).view("<u4")
    return (codes | codes >> 6 | codes >> 12 | codes >> 18).astype(np.uint8).tobytes()


@dataclass(frozen=True)
class Cohort:
    """People by variants. Every variant has an effect, and all explain the same on average.

    Attributes:
        heritability: The share of the trait's variance, which is 1, that the variants explain.
        linkage: As in `Genotypes`.
    """

    rows: int
    columns: int
    heritability: float = 0.5
    linkage: float = 0.8
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.rows, self.columns) < 1:
            raise ValueError("rows and columns must be at least 1.")
        if not (0 <= self.heritability <= 1 and 0 <= self.linkage <= 1):
            raise ValueError("heritability and linkage must be from 0 to 1.")

    @cached_property
    def frequencies(self) -> np.ndarray:
        drawn = np.random.default_rng([self.seed, 0]).uniform(RAREST, COMMONEST, self.columns)
        return np.round(_LEVELS * drawn) / _LEVELS

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The effect of one copy of each variant's first allele."""
        variances = 2 * self.frequencies * (1 - self.frequencies)
        sizes = np.sqrt(self.heritability / self.columns / variances)
        return np.random.default_rng([self.seed, 1]).normal(0, sizes)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some variants, and each person's copies of their first alleles."""
        rng = np.random.default_rng([self.seed, 2])

        def draw(*shape: int) -> np.ndarray:
            return rng.integers(_LEVELS, size=(2, *shape, self.rows), dtype=np.uint8)

        for start in range(0, self.columns, HAPLOTYPE_LENGTH):
            span = slice(start, start + HAPLOTYPE_LENGTH)
            below = (_LEVELS * self.frequencies[span, None]).astype(np.uint8)
            is_linked = draw(len(below)) < round(_LEVELS * self.linkage)
            carries = (is_linked & (draw(1) < below)) | (~is_linked & (draw(len(below)) < below))
            yield span, carries.sum(axis=0, dtype=np.uint8)

    def write(self, path: str | Path, *, overwrite: bool = False) -> None:
        """The .bed at this path, and beside it the .bim and the .fam, which holds the trait."""
        if (bed := Path(path)).suffix != ".bed":
            raise ValueError(f"{path} must end in .bed.")
        bim, fam = bed.with_suffix(".bim"), bed.with_suffix(".fam")
        if not overwrite and any(file.exists() for file in (bed, bim, fam)):
            raise FileExistsError(
                f"A fileset is at {path} already. Pass --overwrite to replace it."
            )
        noise = np.sqrt(1 - self.heritability)
        trait = np.random.default_rng([self.seed, 3]).normal(0, noise, self.rows)
        trait -= 2 * self.frequencies @ self.coefficients
        with bed.open("wb") as binary:
            binary.write(b"\x6c\x1b\x01")
            for span, copies in self.blocks():
                binary.write(packed(copies))
                trait += np.einsum("v,vp->p", self.coefficients[span], copies)
        with bim.open("w") as file:
            for j in range(self.columns):
                chromosome = 1 + j * N_CHROMOSOMES // self.columns
                file.write(f"{chromosome}\tv{j + 1}\t0\t{1000 * (j + 1)}\tA\tG\n")
        with fam.open("w") as file:
            file.writelines(f"f{i} p{i} 0 0 0 {y:.6f}\n" for i, y in enumerate(trait, 1))
