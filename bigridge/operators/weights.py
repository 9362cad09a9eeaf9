"""The rows' weights in each fold, and what follows from them: S and P, as in `design`.

Methods take vectors with an entry for each row, and the fold that each belongs to. Nothing here
takes a pass. Products go through einsum, as BLAS threads would go on spinning during the next one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigridge.engine import vec
from bigridge.operators.design import Unpenalised

_UNSEEN = 1e-11  # an eigenvalue of F W Fᵀ, over the largest


@dataclass(frozen=True)
class Folds:
    """How many times each row counts in each fold's training and held-out sets.

    Fold 0 is the fit itself. It trains on all rows, and is scored on them.
    """

    train: Any  # (folds, rows), small integers, as an array or a `Vec`
    test: Any

    @classmethod
    def of(cls, train: list[np.ndarray], test: list[np.ndarray]) -> "Folds":
        """From the counts of the folds that hold rows out."""
        ones = np.ones(train[0].size, np.uint8)
        return cls(np.stack([ones, *train]), np.stack([ones, *test]))


def spanned(coordinates: np.ndarray, F: np.ndarray) -> np.ndarray:
    """Fᵀθ."""
    return np.einsum("...f,fn->...n", coordinates, F)


@dataclass(frozen=True)
class Weights:
    """Without folds there is only fold 0."""

    unpenalised: Unpenalised
    rows: Any  # an array, a `Vec`, or None for ones
    folds: Folds | None = None

    @property
    def F(self) -> np.ndarray:
        return self.unpenalised.basis

    @property
    def n_folds(self) -> int:
        return 1 if self.folds is None else len(self.folds.train)

    @property
    def n_scores(self) -> int:
        """A vector holds so many scores of all rows, one after another."""
        return 1

    @cached_property
    def n_weighted(self) -> int:
        if self.rows is None:
            return self.F.shape[1]
        return int(vec.summed(np.count_nonzero, self.rows))

    def of(self, fold: int = 0, *, held_out: bool = False) -> Any:
        weights = self.rows
        if weights is None:
            weights = vec.full(self.F.shape[1:], 1.0, in_parts=vec.is_in_parts(self.F))
        if self.folds is None:
            return weights
        return vec.mapped(np.multiply, weights, self._counts(held_out)[fold])

    def _counts(self, held_out: bool) -> Any:
        return self.folds and (self.folds.test if held_out else self.folds.train)

    def summed(self, function: Callable[..., Any], *others: Any, held_out: bool = False) -> Any:
        """Over the rows, of a function of all folds' weights, of F and of any other vectors."""

        def of_part(rows: Any, counts: Any, F: np.ndarray, *more: Any) -> Any:
            weights = np.ones((1, F.shape[1])) if rows is None else rows[None]
            return function(weights if counts is None else weights * counts, F, *more)

        return vec.summed(of_part, self.rows, self._counts(held_out), self.F, *others)

    @cached_property
    def totals(self) -> np.ndarray:
        """Of each fold's weights for training."""
        return self.summed(lambda w, F: w.sum(axis=1))

    @cached_property
    def held_out_totals(self) -> np.ndarray:
        return self.summed(lambda w, F: w.sum(axis=1), held_out=True)

    @property
    def _is_plain(self) -> bool:
        return self.rows is None and self.folds is None

    @cached_property
    def _roots(self) -> list[np.ndarray]:
        return [vec.settled(np.sqrt(self.of(fold))) for fold in range(self.n_folds)]

    @cached_property
    def grams(self) -> np.ndarray:
        """F W Fᵀ for each fold."""
        return self.summed(lambda w, F: np.einsum("fn,gn,kn->kfg", F, F, w))

    @cached_property
    def inverses(self) -> np.ndarray:
        """(F W Fᵀ)⁺ for each fold."""
        return np.array(list(map(self._inverse, self.grams)))

    def _inverse(self, gram: np.ndarray) -> np.ndarray:
        # F is orthonormal over all rows, so a tiny eigenvalue is a direction that the fold does
        # not see. As in a refit, the columns then get the least coefficients that will do.
        values, vectors = np.linalg.eigh(gram)
        is_seen = values > _UNSEEN * values.max(initial=0)
        seen, unseen = vectors[:, is_seen], vectors[:, ~is_seen]
        inverse = (seen / values[is_seen]) @ seen.T
        if is_seen.all():
            return inverse
        to_columns = self.unpenalised.to_coefficients[:, 1:].T
        return inverse - unseen @ np.linalg.pinv(to_columns @ unseen) @ to_columns @ inverse

    def _rooted(self, vector: np.ndarray, fold: int) -> np.ndarray:
        return vector if self._is_plain else self._roots[fold] * vector

    def times(self, vector: np.ndarray, fold: int) -> np.ndarray:
        """W v."""
        return self._rooted(self._rooted(vector, fold), fold)

    def coordinates(self, weighted: np.ndarray, fold: int) -> np.ndarray:
        """Given W v, those of the least-squares fit of v by F."""
        sums = np.einsum("fn,kn->kf", self.F, weighted.reshape(self.n_scores, -1))
        return self.inverses[fold] @ sums.ravel()

    def span(self, coordinates: np.ndarray) -> np.ndarray:
        """Fᵀθ."""
        return spanned(coordinates.reshape(self.n_scores, -1), self.F).ravel()

    def weigh(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """S v, in place."""
        if not self._is_plain:
            for vector, fold in zip(vectors, folds, strict=True):
                vector *= self._roots[fold]
        return vectors

    def unweigh(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """S⁺v."""
        out = np.zeros_like(vectors)
        for vector, fold, divided in zip(vectors, folds, out, strict=True):
            np.divide(vector, self._roots[fold], out=divided, where=self._roots[fold] > 0)
        return out

    def project(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """P v."""
        out = np.empty_like(vectors)
        for vector, fold, projected in zip(vectors, folds, out, strict=True):
            fitted = self.span(self.coordinates(self._rooted(vector, fold), fold))
            np.subtract(vector, self._rooted(fitted, fold), out=projected)
        return out

    def residualise(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Subtract the fold's fit by F from all rows, in place, and return its coordinates."""
        coordinates = np.empty((len(values), self.n_scores * len(self.F)))
        for vector, fold, fit in zip(values, folds, coordinates, strict=True):
            fit[:] = self.coordinates(self.times(vector, fold), fold)
            vector -= self.span(fit)
        return coordinates

    def project_rows(self, values: np.ndarray) -> np.ndarray:
        """P S v in fold 0, in place."""
        folds = np.zeros(len(values), int)
        self.residualise(values, folds)
        return self.weigh(values, folds)

    def dividing_by(self, diagonal: np.ndarray, fold: int) -> Callable[[np.ndarray], np.ndarray]:
        """The inverse of a diagonal matrix, among the vectors that S can give."""
        return lambda vector: vector / diagonal

    @cached_property
    def _held_out(self) -> list[tuple[np.ndarray | slice, np.ndarray]]:
        """Each fold's held-out rows and their weights. In parts, the others have no weight."""
        weights = [self.of(fold, held_out=True) for fold in range(self.n_folds)]
        if vec.is_in_parts(self.F):
            return [(slice(None), w) for w in weights]
        rows: list[np.ndarray | slice] = [slice(None), *map(np.flatnonzero, weights[1:])]
        return [(some, w[some]) for some, w in zip(rows, weights, strict=True)]

    def held_out_size(self, fold: int) -> int:
        return self._held_out[fold][1].size

    def held_out_part(self, values: np.ndarray, fold: int) -> np.ndarray:
        """A copy, even if that is all of the rows."""
        rows = self._held_out[fold][0]
        return values.copy() if isinstance(rows, slice) else values[..., rows]

    def held_out_squares(self, part: np.ndarray, fold: int) -> float:
        """Σ w r², given the `held_out_part` of r."""
        return float(np.einsum("m,m,m", part, part, self._held_out[fold][1]))
