"""Linear systems that share passes: one for each fold, target and penalty."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_GROUP_RATIO = 10 * (1 + 1e-9)


@dataclass
class PerSystem:
    """A record of arrays that have one entry a system, and are indexed together."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(values[which] for values in vars(self).values()))

    def __setitem__(self, which: Any, other: Self) -> None:
        for name, values in vars(self).items():
            values[which] = getattr(other, name)


@dataclass
class Systems(PerSystem):
    position: np.ndarray  # in the caller's list of penalties
    fold: np.ndarray
    target: np.ndarray
    alpha: np.ndarray
    index: np.ndarray  # among all those of the solve

    @classmethod
    def every(cls, alphas: np.ndarray, n_folds: int = 1) -> "Systems":
        """All folds, for penalties of shape (positions, targets)."""
        fold, target, position = np.indices((n_folds, *alphas.T.shape)).reshape(3, -1)
        return cls(position, fold, target, alphas[position, target], np.arange(fold.size))

    @property
    def n_folds(self) -> int:
        return len(set(self.fold.tolist()))

    def digest(self) -> str:
        """A name for this batch in a checkpoint."""
        return hashlib.sha256(self.index.tobytes()).hexdigest()[:16]

    def distinct_rhs(self) -> tuple["Systems", np.ndarray]:
        """The first system with each right-hand side, and which of those each system has."""
        key = self.fold * (self.target.max() + 1) + self.target
        _, first, rhs_of = np.unique(key, return_index=True, return_inverse=True)
        return self[first], rhs_of

    def anchors(self) -> np.ndarray:
        """For each system, the α of its preconditioner.

        One that is built for a nearby α does almost as well, so penalties within a factor of ten
        share the one at their geometric middle.
        """
        anchors, left = np.empty(len(self)), np.sort(self.alpha)
        while left.size:
            is_near = left <= _GROUP_RATIO * left[0]
            group, left = left[is_near], left[~is_near]
            anchors[self.alpha >= group[0]] = group[0] ** 0.5 * group[-1] ** 0.5
        return anchors

    def preconditioners(self) -> list[tuple[int, float]]:
        """The fold and the α of each system's."""
        return list(zip(self.fold.tolist(), self.anchors().tolist(), strict=True))
