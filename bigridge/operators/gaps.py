"""Targets that are known in different rows. Each set of rows is fitted as a fold of its own.

So targets with gaps share their passes, as the folds of a search do.
"""

from dataclasses import dataclass

import numpy as np

from bigridge.operators.weights import Folds


@dataclass(frozen=True)
class Gaps:
    is_known: np.ndarray  # (patterns, rows)
    pattern_of: np.ndarray  # each target's

    @classmethod
    def of(cls, is_known: np.ndarray) -> "Gaps":
        """From a mask of shape (targets, rows)."""
        numbers: dict[bytes, int] = {}
        pattern_of = [numbers.setdefault(mask.tobytes(), len(numbers)) for mask in is_known]
        return cls(is_known[np.unique(pattern_of, return_index=True)[1]], np.array(pattern_of))

    def within(self, splits: Folds | None) -> Folds:
        """Each split once for each pattern. Fold 0 still has all rows, and no target uses it."""
        both = (np.ones((1, 1), np.uint8),) * 2 if splits is None else (splits.train, splits.test)
        train, test = ([own for counts in x for own in counts * self.is_known] for x in both)
        return Folds.of(train, test)

    def folds_of(self, splits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Their places in what `within` gives."""
        return 1 + splits * len(self.is_known) + self.pattern_of[targets]
