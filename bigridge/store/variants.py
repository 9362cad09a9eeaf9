"""What is known of columns that are genotypes, so that another fileset can be lined up."""

from dataclasses import dataclass

import numpy as np

from bigridge.core.errors import DataError
from bigridge.store.container import Container, ContainerWriter


@dataclass(frozen=True, eq=False)
class Variants:
    """They are the first columns. Any others are covariates."""

    alleles: np.ndarray  # (variants, 2): the one whose copies are counted, and the other
    traits: list[str]  # the names of the targets that came with them
    means: np.ndarray | None = None  # which stand for missing values, in all columns, once known

    def __len__(self) -> int:
        return len(self.alleles)

    @classmethod
    def of_store(cls, container: Container) -> "Variants | None":
        if "alleles" not in container.manifest:
            return None
        alleles, means = container.read("alleles").reshape(-1, 2), container.read("column_means")
        return cls(alleles, container.description["traits"], means)

    def check_same(self, trained: "Variants", name: str, advice: str) -> None:
        if not np.array_equal(self.alleles, trained.alleles):
            raise DataError(f"{name} counts other alleles than the training data did.\n{advice}")

    def write(self, container: ContainerWriter) -> None:
        assert self.means is not None
        container.description["traits"] = self.traits
        container.add_array("alleles", self.alleles.ravel())
        container.add_array("column_means", self.means)
