"""Lining up a matrix's columns with the training data's, and counting what is left out."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter

_BYTES_TO_MATCH_A_NAME = 160  # as a Python object, and in a hash table
_MOST_ABSENT = 0.5


def are_same(names: np.ndarray | None, others: np.ndarray) -> bool:
    return names is not None and np.array_equal(names.astype(TEXT), others.astype(TEXT))


def positions_among(
    like: Columns, names: np.ndarray | None, owner: str, budget: MemoryBudget
) -> np.ndarray | None:
    """Each name's column in `like`, or −1. None if they stay where they are."""
    if names is None or (known := like.names) is None or are_same(names, known):
        return None
    budget.require(_BYTES_TO_MATCH_A_NAME * (names.size + like.count), "Matching columns' names")
    positions = _index(known, "the training data").get_indexer(_index(names, owner))
    absent = np.delete(known, positions[positions >= 0])
    lacks = f"{owner} lacks {absent.size:,} of the training data's {like.count:,} columns"
    if absent.size > _MOST_ABSENT * like.count:
        others = "".join(f', and has others such as "{x}"' for x in names[positions < 0][:1])
        raise DataError(
            f'{lacks}, such as "{absent[0]}"{others}.\n'
            "Name the columns in the same way, or fit a model to those that both have."
        )
    if absent.size:
        warnings.warn(f"{lacks}, which are read as zeros.", stacklevel=1)
    return positions


def _index(names: np.ndarray, owner: str) -> pd.Index:
    index = pd.Index(names.astype(TEXT).astype(object))
    if not index.is_unique:
        raise DataError(
            f'Several columns of {owner} are named "{index[index.duplicated()][0]}", so they '
            "cannot be matched by name.\nMake the names unique."
        )
    return index


@dataclass
class Dropped:
    """Counts of what lay outside the training data's columns."""

    entries: int = 0
    columns: int = 0

    @classmethod
    def total(cls, parts: Collection["Dropped"]) -> "Dropped":
        return cls(sum(part.entries for part in parts), sum(part.columns for part in parts))

    def record(self, container: ContainerWriter, name: str) -> None:
        if self.entries:
            container.description.update(dropped_entries=self.entries, dropped_columns=self.columns)
        self.warn(name)

    def warn(self, name: str) -> None:
        entries, columns = self.entries, self.columns
        if entries:
            message = (
                f"{name}: dropped {entries:,} {'entry' if entries == 1 else 'entries'} in "
                f"{columns:,} {'column' if columns == 1 else 'columns'} that the training data "
                "does not have."
            )
            warnings.warn(message, stacklevel=1)
