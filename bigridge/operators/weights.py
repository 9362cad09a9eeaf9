"""The rows' weights in each fold, and what follows from them: S and P, as in `design`.

Methods take vectors with an entry for each row, and the fold that each belongs to. Nothing here
takes a pass. Products go through einsum, as BLAS threads would go on spinning during the next one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigridge.operators.design import Unpenalised


@dataclass(frozen=True)
class Folds:
    """How many times each row counts in each fold's training and held-out sets."""

    train: np.ndarray  # (folds, rows), small integers
    test: np.ndarray


@dataclass(frozen=True)
class Weights:
    """Without folds there is one, numbered 0, which trains on all rows and is scored on them."""

    unpenalised: Unpenalised
    rows: np.ndarray | None  # None for ones
    folds: Folds | None = None

    @property
    def F(self) -> np.ndarray:
        return self.unpenalised.basis

    @property
    def n_folds(self) -> int:
        return 1 if self.folds is None else len(self.folds.train)

    @cached_property
    def n_weighted(self) -> int:
        return self.F.shape[1] if self.rows is None else int(np.count_nonzero(self.rows))

    def of(self, fold: int = 0, *, held_out: bool = False) -> np.ndarray:
        weights = np.ones(self.F.shape[1]) if self.rows is None else self.rows
        if self.folds is None:
            return weights
        return weights * (self.folds.test if held_out else self.folds.train)[fold]

    def held_out_total(self) -> float:
        return sum(float(self.of(fold, held_out=True).sum()) for fold in range(self.n_folds))

    @cached_property
    def _roots(self) -> list[np.ndarray]:
        return [np.sqrt(self.of(fold)) for fold in range(self.n_folds)]

    @cached_property
    def inverses(self) -> np.ndarray:
        """(F W Fᵀ)⁺ for each fold."""
        grams = (np.einsum("fn,gn,n->fg", self.F, self.F, self.of(k)) for k in range(self.n_folds))
        return np.array(list(map(self._generalised_inverse, grams)))

    def _generalised_inverse(self, gram: np.ndarray) -> np.ndarray:
        # F is orthonormal over all rows, so a tiny eigenvalue is a direction that the fold does
        # not see. As in a refit, the columns then get the least coefficients that will do.
        values, vectors = np.linalg.eigh(gram)
        is_seen = values > 1e-11 * values.max(initial=0)
        seen, unseen = vectors[:, is_seen], vectors[:, ~is_seen]
        inverse = (seen / values[is_seen]) @ seen.T
        if is_seen.all():
            return inverse
        to_columns = self.unpenalised.to_coefficients[:, 1:].T
        return inverse - unseen @ np.linalg.pinv(to_columns @ unseen) @ to_columns @ inverse

    def _weighted(self, vector: np.ndarray, fold: int) -> np.ndarray:
        is_plain = self.rows is None and self.folds is None
        return vector if is_plain else self._roots[fold] * vector

    def _coordinates(self, vector: np.ndarray, fold: int) -> np.ndarray:
        """Of the least-squares fit of a weighted vector by S Fᵀ."""
        return self.inverses[fold] @ np.einsum("fn,n->f", self.F, self._weighted(vector, fold))

    def weigh(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """S v, in place."""
        if self.rows is not None or self.folds is not None:
            for vector, fold in zip(vectors, folds, strict=True):
                vector *= self._roots[fold]
        return vectors

    def project(self, vectors: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """P v."""
        out = np.empty_like(vectors)
        for vector, fold, projected in zip(vectors, folds, out, strict=True):
            fitted = np.einsum("f,fn->n", self._coordinates(vector, fold), self.F)
            np.subtract(vector, self._weighted(fitted, fold), out=projected)
        return out

    def residualise(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Subtract the fold's fit by F from all rows, in place, and return its coordinates."""
        coordinates = np.empty((len(values), len(self.F)))
        for vector, fold, fit in zip(values, folds, coordinates, strict=True):
            fit[:] = self._coordinates(self._weighted(vector, fold), fold)
            vector -= np.einsum("f,fn->n", fit, self.F)
        return coordinates

    def project_rows(self, values: np.ndarray) -> np.ndarray:
        """P S v in fold 0, in place."""
        folds = np.zeros(len(values), int)
        self.residualise(values, folds)
        return self.weigh(values, folds)

    @cached_property
    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each fold's held-out rows and their weights, padded with weightless ones."""
        found = [np.flatnonzero(self.of(fold, held_out=True)) for fold in range(self.n_folds)]
        rows = np.zeros((self.n_folds, max(map(len, found))), np.intp)
        weights = np.zeros(rows.shape)
        for fold, some in enumerate(found):
            rows[fold, : some.size] = some
            weights[fold, : some.size] = self.of(fold, held_out=True)[some]
        return rows, weights

    @property
    def held_out_size(self) -> int:
        return self._held_out[0].shape[1]

    def held_out_part(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        rows = self._held_out[0]
        return np.stack([vector[rows[fold]] for vector, fold in zip(values, folds, strict=True)])

    def held_out_squares(self, parts: Iterable[np.ndarray], folds: np.ndarray) -> np.ndarray:
        """Σ w r², given the `held_out_part` of each r."""
        weights, pairs = self._held_out[1], zip(parts, folds, strict=True)
        return np.array([np.einsum("m,m,m", r, r, weights[fold]) for r, fold in pairs])
