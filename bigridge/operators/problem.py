"""A family of ridge problems on one design: each fold, for each target, at any penalty."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Protocol, Self

import numpy as np

from bigridge.core.checkpoint import record, remembered
from bigridge.core.limits import check_scale
from bigridge.engine.passes import Blocks
from bigridge.operators.design import Design


@dataclass
class PerLane:
    """A record of arrays that have one entry a lane, and are indexed together."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, lanes: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[lanes] for field in fields(self)))

    def __setitem__(self, lanes: Any, other: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[lanes] = getattr(other, field.name)


@record
@dataclass
class Lanes(PerLane):
    """Problems that share passes. Each is one lane of the vectors that a pass carries."""

    position: np.ndarray  # in the caller's list of penalties
    fold: np.ndarray
    target: np.ndarray
    alpha: np.ndarray

    @classmethod
    def every(cls, alphas: np.ndarray, n_folds: int) -> "Lanes":
        """All folds, for penalties of shape (positions, targets)."""
        fold, target, position = np.indices((n_folds, *alphas.T.shape)).reshape(3, -1)
        return cls(position, fold, target, alphas[position, target])

    @property
    def keys(self) -> np.ndarray:
        """A number that tells each lane from the others of its problem."""
        return np.ravel_multi_index((self.fold, self.target, self.position), (2**20,) * 3)

    def without(self, keys: np.ndarray) -> "Lanes":
        return self[~np.isin(self.keys, keys)]

    def distinct_sides(self) -> tuple["Lanes", np.ndarray]:
        """A lane for each right-hand side, and which of those each lane has."""
        key = self.fold * (self.target.max() + 1) + self.target
        _, first, owner = np.unique(key, return_index=True, return_inverse=True)
        return self[first], owner


@record
@dataclass
class Check(PerLane):
    """What one fresh pass says about each lane's solution."""

    residuals: np.ndarray  # b − (G + αI)x
    coordinates: np.ndarray  # of the fit's unpenalised part, in the design's basis
    norms: np.ndarray  # √(Σ cβ²)
    squares: np.ndarray  # Σ w r² over the fold's held-out rows or, without folds, over all


@dataclass(frozen=True)
class Folds:
    """How many times each row counts in each fold's training and held-out sets."""

    train: np.ndarray  # (folds, rows), small integers
    test: np.ndarray


class Problem:
    """The targets, centred, and each fold's weights and projection."""

    def __init__(self, design: Design, y: np.ndarray, folds: Folds | None = None) -> None:
        self.design, self.folds = design, folds
        self.n_folds = 1 if folds is None else len(folds.train)
        self.basis = design.unpenalised.basis
        self._found: dict[str, np.ndarray] = remembered("problem", dict)
        design.budget.hold(y.nbytes, "Centring the targets")
        design.budget.require(8 * design.n_rows * (2 + len(self.basis)), "Weighting the rows")
        self.targets = np.array(y.T, order="C", ndmin=2)  # (targets, rows)
        self.target_means = np.zeros(len(self.targets))
        for target in self.targets:
            check_scale(max(-target.min(), target.max()), "y")
        # The second round removes the first one's rounding, so a constant target becomes zero.
        for _ in range(2 * design.fit_intercept):
            means = np.array([np.average(row, weights=design.weights) for row in self.targets])
            self.targets -= means[:, None]
            self.target_means += means

        self.norms = np.empty((self.n_folds, len(self.targets)))  # the ‖y‖ that `tol` multiplies
        self.inverses = np.empty((self.n_folds, len(self.basis), len(self.basis)))
        for fold in range(self.n_folds):
            weights = self.weights(fold)
            weights = np.ones(design.n_rows) if weights is None else weights
            self.norms[fold] = np.sqrt(np.einsum("tn,tn,n->t", self.targets, self.targets, weights))
            self.inverses[fold] = self._generalised_inverse((self.basis * weights) @ self.basis.T)

    def _generalised_inverse(self, gram: np.ndarray) -> np.ndarray:
        # The basis is orthonormal over all rows, so a tiny eigenvalue is a direction that the fold
        # does not see. As in a refit, the columns then get the least coefficients that will do.
        values, vectors = np.linalg.eigh(gram)
        seen, unseen = vectors[:, values > 1e-11], vectors[:, values <= 1e-11]
        inverse = (seen / values[values > 1e-11]) @ seen.T
        to_columns = self.design.unpenalised.to_coefficients[:, 1:].T
        return inverse - unseen @ np.linalg.pinv(to_columns @ unseen) @ to_columns @ inverse

    def once(self, name: str, find: Callable[[], np.ndarray]) -> np.ndarray:
        """An array that takes a pass, and that every solve of this problem can share."""
        if name not in self._found:
            self._found[name] = find()
        return self._found[name]

    def weights(self, fold: int, *, held_out: bool = False) -> np.ndarray | None:
        weights = self.design.weights
        if self.folds is None:
            return weights
        counts = (self.folds.test if held_out else self.folds.train)[fold]
        return counts * (1.0 if weights is None else weights)

    def held_out_weight(self) -> float:
        weights = (self.weights(fold, held_out=True) for fold in range(self.n_folds))
        return float(sum(own.sum() for own in weights if own is not None))

    def coordinates(self, weighted_values: np.ndarray, fold: int) -> np.ndarray:
        """The fold's least-squares fit of some values by the unpenalised basis."""
        return self.inverses[fold] @ np.einsum("fn,n->f", self.basis, weighted_values)

    def project_rows(self, values: np.ndarray) -> np.ndarray:
        """P S v for each v, in place, over all rows."""
        weights = self.design.weights
        roots = None if weights is None else np.sqrt(weights)
        for own in values:
            own -= self.combination(self.coordinates(own if weights is None else weights * own, 0))
            if roots is not None:
                own *= roots
        return values

    def combination(self, coordinates: np.ndarray) -> np.ndarray:
        return np.einsum("f,fn->n", coordinates, self.basis)


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Row by row. Not by BLAS, whose threads would go on spinning during the next pass."""
    return np.einsum("lm,lm->l", a, b)


class Equations(Protocol):
    """(G + αI)x = b, as an iteration sees it. Arrays of vectors have one row a lane."""

    problem: Problem
    size: int
    is_primal: bool

    def check(self, solutions: np.ndarray, lanes: Lanes) -> Check:
        """Residuals computed afresh, in one pass."""

    def multiply(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """G v, in one pass."""

    def penalty(self, lanes: Lanes) -> np.ndarray:
        """The diagonal that α adds to G, to be broadcast against vectors."""

    def bound_factors(self, lanes: Lanes) -> np.ndarray:
        """What turns a residual's norm into a bound on the fitted values' error, or infinity."""

    def diagonal(self, lanes: Lanes) -> np.ndarray:
        """About the diagonal of G + αI, and positive."""

    def precondition(self, residuals: np.ndarray, diagonal: np.ndarray, lanes: Lanes) -> np.ndarray:
        """About (G + αI)⁻¹r, without a pass."""


class System(Equations, Protocol):
    """Ridge's equations, in the primal or the dual."""

    blocks: Blocks
    nbytes: int  # of the system's own arrays

    @property
    def is_formed(self) -> bool:
        """Whether `dense` has its matrices at hand."""

    def dense(self, folds: np.ndarray) -> Iterator[np.ndarray]:
        """G for each of some distinct folds, for at most one pass."""

    def dense_bytes(self, n_folds: int) -> int:
        """The memory that `dense` takes."""

    def some_coefficients(self, solutions: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`coefficients` at a few columns, without the memory for the rest."""

    def row_residuals(self, solutions: np.ndarray, lanes: Lanes) -> np.ndarray:
        """S(y − ŷ), for solutions on all rows."""

    def coefficients(self, solutions: np.ndarray, purpose: str) -> np.ndarray:
        """β for solutions on all rows, which it may overwrite. Projected columns get zeros."""
