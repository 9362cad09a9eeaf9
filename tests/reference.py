"""Dense answers that share no code with bigridge, and seeded problems to ask them of."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from hypothesis import strategies as st

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason=f"no {PUBLIC_DATA}")


def penalties(X, weights, standardize=False, penalty_factor=None):
    """Each column's c, and whether it takes part at all."""
    factors = np.ones(X.shape[1]) if penalty_factor is None else np.array(penalty_factor, float)
    if not standardize:
        return factors, np.ones(X.shape[1], bool)
    centred = X - np.average(X, axis=0, weights=weights)
    varies = np.ptp(X[weights > 0], axis=0) > 0
    return factors * np.average(centred**2, axis=0, weights=weights), varies


def dense_ridge(X, y, alpha, weights=None, *, fit_intercept=True, scales_from=None, **options):
    """(β, b) by singular values. Among equally good fits, that of least Σ cβ²."""
    X = np.asarray(X.toarray() if sp.issparse(X) else X, float)
    weights = np.ones(len(X)) if weights is None else weights
    factors, used = penalties(X, weights if scales_from is None else scales_from, **options)
    roots, Y = np.sqrt(weights)[:, None], y.reshape(len(X), -1)
    x_means = np.average(X, axis=0, weights=weights) * fit_intercept
    y_means = np.average(Y, axis=0, weights=weights) * fit_intercept
    A, B = roots * (X - x_means), roots * (Y - y_means)
    noise = 1e-11 * max(np.linalg.norm(roots * X), 1e-300)

    free, penalised = used & (factors == 0), used & (factors > 0)
    inverse = scipy.linalg.pinv(A[:, free], atol=noise) if free.any() else np.empty((0, len(X)))
    scaled = A[:, penalised] / np.sqrt(factors[penalised])
    U, d, Vt = np.linalg.svd(scaled - A[:, free] @ (inverse @ scaled), full_matrices=False)
    kept = d > noise
    shrunk = (d[kept] / (d[kept] ** 2 + alpha))[:, None] * (U[:, kept].T @ B)
    beta = np.zeros((X.shape[1], Y.shape[1]))
    beta[penalised] = Vt[kept].T @ shrunk / np.sqrt(factors[penalised])[:, None]
    beta[free] = inverse @ (B - A @ beta)
    intercept = y_means - x_means @ beta
    return (beta[:, 0], intercept[0]) if y.ndim == 1 else (beta.T, intercept)


@dataclass
class Case:
    X: sp.csr_array = field(repr=False)
    y: np.ndarray = field(repr=False)
    weights: np.ndarray | None = field(repr=False)
    options: dict

    def exact(self, alpha):
        return dense_ridge(self.X, self.y, alpha, self.weights, **self.options)

    def error(self, coef, intercept, alpha):
        """The quantity that `tol` bounds, at its largest over the targets."""
        exact_coef, exact_intercept = self.exact(alpha)
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        gaps = self.X @ (coef - exact_coef).T + (intercept - exact_intercept)
        centre = np.average(self.y, axis=0, weights=weights) * self.options["fit_intercept"]
        return np.max(np.sqrt((weights @ gaps**2) / (weights @ (self.y - centre) ** 2)))


def refitted_errors(case, alphas, splits):
    weights = np.ones(len(case.y)) if case.weights is None else case.weights
    sums, total = np.zeros((len(alphas), *case.y.shape[1:])), 0
    for train, test in splits:
        own = weights * np.bincount(train, minlength=len(weights))
        for index, alpha in enumerate(alphas):
            coef, intercept = dense_ridge(
                case.X, case.y, alpha, own, scales_from=weights, **case.options
            )
            sums[index] += weights[test] @ (case.y[test] - case.X[test] @ coef.T - intercept) ** 2
        total += weights[test].sum()
    return sums / total


def make_case(
    seed,
    shape,
    *,
    dtype=np.float64,
    targets=None,
    weights=None,
    factors=None,
    quirks=(),
    fit_intercept=True,
    standardize=False,
):
    rng = np.random.default_rng(seed)
    n, p = shape
    X = rng.standard_normal(shape) * (rng.random(shape) < rng.uniform(0.1, 0.9, p))
    column = rng.permutation(max(p, 5)) % p
    if "offset" in quirks:
        X[:, column[0]] = 300 + rng.standard_normal(n)
    if "constant" in quirks:
        X[:, column[1]] = 0.1
    if "empty" in quirks:
        X[:, column[2]] = X[rng.integers(n)] = 0
    if "repeats" in quirks:
        X[:, column[3]], X[0] = X[:, column[4]], X[-1]
    X = X.astype(dtype)

    y = 5 + rng.standard_normal(n if targets is None else (n, targets))
    y += (X @ rng.standard_normal(p) / 3).reshape(n, *[1] * (y.ndim - 1))
    w = None if weights is None else rng.lognormal(size=n)
    if weights == "zeros":
        w[2:][rng.random(n - 2) < 0.3] = 0
    c = None if factors is None else rng.lognormal(size=p)
    if factors == "zeros":
        c[rng.choice(p, min(p, 3), replace=False)] = 0
    options = {"fit_intercept": fit_intercept, "standardize": standardize, "penalty_factor": c}
    return Case(sp.csr_array(X), y, w, options)


def cases(least_rows=2):
    return st.builds(
        make_case,
        seed=st.integers(0, 2**16),
        shape=st.tuples(st.integers(least_rows, 40), st.integers(1, 60)),
        dtype=st.sampled_from([np.float64, np.float32]),
        targets=st.sampled_from([None, None, 2, 3, 9]),
        weights=st.sampled_from([None, "positive", "zeros"]),
        factors=st.sampled_from([None, "positive", "zeros"]),
        quirks=st.sets(st.sampled_from(["offset", "constant", "empty", "repeats"])),
        fit_intercept=st.booleans(),
        standardize=st.booleans(),
    )


def text_like(n, p, per_row, seed=0):
    """Counts over a skewed vocabulary, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(n), rng.poisson(per_row, n) + 1)
    frequencies = 1 / (np.arange(p) + 5)
    columns = rng.choice(p, rows.size, p=frequencies / frequencies.sum())
    X = sp.csr_array((np.ones(rows.size), (rows, columns)), shape=(n, p))
    signal = X @ rng.standard_normal(p)
    return X, 3 + signal + signal.std() * rng.standard_normal(n)
