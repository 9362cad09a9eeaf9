"""Systems, which share passes: one for each fold, target and penalty. And their solutions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

_GROUP_RATIO = 10 * (1 + 1e-9)
_LONGEST_REACH = 1.5  # of a line beyond two points, over their distance


@dataclass
class PerSystem:
    """A record of arrays that have one entry a system, and are indexed together."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(values[which] for values in vars(self).values()))

    def where(self, mask: np.ndarray) -> Self:
        """With no copy if that is all of them."""
        return self if mask.all() else self[mask]


@dataclass
class Systems(PerSystem):
    position: np.ndarray  # in the caller's list of penalties
    split: np.ndarray  # of cross-validation, or 0 for the fit itself
    fold: np.ndarray  # whose weights it has. That is its split, unless targets have gaps.
    target: np.ndarray
    alpha: np.ndarray
    tol: np.ndarray
    is_certified: np.ndarray  # whether the user is told its error, which must then be a bound
    index: np.ndarray  # among all those of the path

    @classmethod
    def every(
        cls, alphas: np.ndarray, tol: float, folds: Sequence[int] = (0,), *, certified: bool = True
    ) -> "Systems":
        """For penalties of shape (positions, targets)."""
        place, target, position = np.indices((len(folds), *alphas.T.shape)).reshape(3, -1)
        fold, alpha, count = np.array(folds, int)[place], alphas[position, target], place.size
        tols, flags = np.full(count, float(tol)), np.full(count, certified)
        return cls(position, fold, fold, target, alpha, tols, flags, np.arange(count))

    def joined(self, other: "Systems") -> "Systems":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        both = Systems(*map(np.concatenate, pairs))
        return replace(both, index=np.arange(len(both)))

    @property
    def n_folds(self) -> int:
        return len(set(self.fold.tolist()))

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


@dataclass
class Solutions(PerSystem):
    """A loss with several scores has them one after another in each row of an array."""

    systems: Systems
    is_primal: np.ndarray  # the same for all
    x: Any  # γ or u, as in `forms`. Under an ℓ1 penalty, γ is a sparse array.
    coordinates: np.ndarray  # θ, of the fit's unpenalised part, in the basis F
    scores: Any  # Aγ, as (systems, scores, rows), or nothing where that is not kept
    norms: np.ndarray  # √(Σ cβ²), or Σ c|β| under an ℓ1 penalty
    losses: np.ndarray  # on the fold's held-out rows
    errors: np.ndarray  # as `tol` measures them

    @classmethod
    def guessed(cls, systems: Systems, is_primal: bool, x: Any, n_coordinates: int) -> "Solutions":
        """Of which only x is known."""
        count = len(systems)
        unknown = np.zeros((count, n_coordinates)), np.empty((count, 0))
        return cls(systems, np.full(count, is_primal), x, *unknown, *np.full((3, count), np.inf))


def those(found: list[Solutions], mask: Callable[[Systems], np.ndarray]) -> list[Solutions]:
    return [kept for some in found if len(kept := some.where(mask(some.systems)))]


def one_by_one(found: list[Solutions]) -> list[Solutions]:
    return [some[k : k + 1] for some in found for k in range(len(some))]


def nearest(starts: list[Solutions], systems: Systems, is_primal: bool) -> list[Solutions | None]:
    """For each system, a start from those of its form, fold and target."""
    candidates: dict[tuple[int, int], list[Solutions]] = {}
    for one in one_by_one([some for some in starts if some.is_primal[0] == is_primal]):
        candidates.setdefault((one.systems.fold[0], one.systems.target[0]), []).append(one)
    keys = zip(systems.fold, systems.target, strict=True)
    return [
        _start_for(alpha, candidates.get(key, []))
        for key, alpha in zip(keys, systems.alpha, strict=True)
    ]


def _start_for(alpha: float, candidates: list[Solutions]) -> Solutions | None:
    """The nearest in α. Past two that have their scores, a path goes on as a line in log α."""
    near = sorted(candidates, key=lambda one: abs(one.systems.alpha[0] - alpha))[:2]
    alphas = [one.systems.alpha[0] for one in near]
    if len(near) < 2 or not (near[0].scores.size and 0 < alpha < alphas[0] < alphas[1]):
        return near[0] if near else None
    reach = min(np.log(alphas[0] / alpha) / np.log(alphas[1] / alphas[0]), _LONGEST_REACH)
    pairs = {
        name: (getattr(near[0], name), getattr(near[1], name))
        for name in ("x", "coordinates", "scores")
    }
    return replace(
        near[0], **{name: last + reach * (last - before) for name, (last, before) in pairs.items()}
    )
