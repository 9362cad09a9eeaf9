"""Leverages at any size, from random probes: for z of random signs, E[zᵢ((I − H)z)ᵢ] = 1 − Hᵢᵢ.

A probe is one more target, so it shares every pass of the path. Its noise comes from the
off-diagonal entries of H, and the leading singular vectors account for the largest of those; their
part is subtracted from each probe and added back exactly (a control variate, as in Hutch++).
Noise in 1 − Ĥᵢᵢ inflates 1/(1 − Ĥᵢᵢ)² by about 3·variance/(1 − Hᵢᵢ)², which is divided out.
"""

from dataclasses import replace

import numpy as np

from bigridge.operators.design import Design
from bigridge.operators.leverage import left_out_errors
from bigridge.operators.problem import Lanes, Problem
from bigridge.operators.tiles import WIDEST, padded, spans
from bigridge.solvers.ridge import Settings, solve
from bigridge.solvers.svd import leading_singular_vectors
from bigridge.solvers.tuning import Curve, gcv_errors

# Noise in the curve falls with the number of rows as well as of probes.
_MOST_PROBES, _LEAST_PROBES, _PROBED_VALUES = 63, 10, 300_000
_RANK, _DECOMPOSITION_STEPS = 22, 4
_TOL = 1e-4  # far below the noise of the probes
_UNRESOLVED_SLACK = 10 * _TOL


class Probes:
    """Fits of some targets and of `count` probes, with `rank` singular vectors known."""

    def __init__(
        self, design: Design, y: np.ndarray, count: int, rank: int, settings: Settings
    ) -> None:
        self._design, self._settings, self._count = design, settings, count
        n, self._n_targets = design.n_rows, y.shape[1]
        roots = np.ones(n) if design.weights is None else np.sqrt(design.weights)
        self._has_weight = roots > 0
        signs_seed, svd_seed = np.random.default_rng(settings.subspace.seed).integers(2**32, size=2)

        # Directions that are not penalised are singular vectors with an infinite value.
        self._known, self.singular_values = design.unpenalised.basis * roots, np.empty(0)
        if rank and design.penalised is None:
            found = leading_singular_vectors(
                design, rank, max_iter=_DECOMPOSITION_STEPS, seed=int(svd_seed)
            )
            self._known, self.singular_values = np.vstack([self._known, found.left()]), found.values
        design.budget.hold(self._known.nbytes + n * (count + 8 * (4 + 3 * WIDEST)), "Probing")

        design.budget.require(3 * 8 * n * (count + self._n_targets), "Probing")
        self._signs = np.random.default_rng(signs_seed).integers(2, size=(count, n), dtype=np.int8)
        self._signs = (2 * self._signs - 1) * self._has_weight
        targets = np.vstack([y.T, self._signs / np.where(self._has_weight, roots, 1)])
        self._problem = Problem(design, targets.T)

    @classmethod
    def for_curves(cls, design: Design, y: np.ndarray, settings: Settings) -> "Probes":
        y = y.reshape(design.n_rows, -1)
        wanted = np.clip(_PROBED_VALUES // design.n_weighted, _LEAST_PROBES, _MOST_PROBES)
        vectors = design.budget.free // (8 * design.n_rows)
        count = min(padded(int(wanted) + y.shape[1]) - y.shape[1], max(_LEAST_PROBES, vectors // 8))
        rank = _RANK if vectors > 16 * _RANK else 0
        settings = replace(settings, tol=max(settings.tol, _TOL), precondition=False)
        return cls(design, y, count, rank, settings)

    @property
    def tol(self) -> float:
        return self._settings.tol

    def curve(self, alphas: np.ndarray, *, generalised: bool) -> Curve:
        design, errors, worst, iterations = self._design, [], 0.0, 0
        most_slack = self._has_weight * (
            1 - np.sum(self._known[: len(design.unpenalised.basis)] ** 2, axis=0)
        )
        for some in self._groups(alphas):
            squares, slack, variances, error, used = self._measure(some)
            worst, iterations = max(worst, error), max(iterations, used)
            mean_slack = slack @ self._has_weight / design.n_weighted
            if generalised:
                errors.append(gcv_errors(squares.sum(axis=2), mean_slack))
            else:
                corrected = np.sqrt(slack**2 + 3 * variances / self._count)
                errors.append(left_out_errors(squares, corrected, most_slack))
            # Where the fit all but interpolates, the solver's own error would decide the ratio.
            errors[-1][mean_slack < _UNRESOLVED_SLACK] = np.inf
        return Curve(alphas, np.concatenate(errors) / design.total_weight, worst, iterations)

    def degrees_of_freedom(self, alphas: np.ndarray) -> np.ndarray:
        design = self._design
        slack = [self._measure(some)[1] @ self._has_weight for some in self._groups(alphas)]
        return np.maximum(design.n_weighted - np.concatenate(slack) - design.fit_intercept, 0)

    def _bytes_per_alpha(self) -> int:
        return 8 * self._design.n_rows * (self._n_targets + 5)

    def _groups(self, alphas: np.ndarray) -> list[np.ndarray]:
        """Runs of penalties whose sums for each row take at most half the free memory."""
        size = max(1, self._design.budget.free // (2 * self._bytes_per_alpha()))
        return np.array_split(alphas, -(-alphas.size // size))

    def _measure(self, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, int]:
        """For each α and row: the targets' squared residuals, and the mean and variance of the
        samples of 1 − Hᵢᵢ. Then the solver's largest error and number of iterations."""
        n, n_targets = self._design.n_rows, self._n_targets
        squares = np.empty((alphas.size, n_targets, n))
        sums, sums_of_squares = np.zeros((2, alphas.size, n))
        worst, iterations = 0.0, 0
        lanes = Lanes.every(np.repeat(alphas[:, None], n_targets + self._count, axis=1), 1)
        with self._design.budget.temporarily() as budget:
            budget.hold(alphas.size * self._bytes_per_alpha(), "Probing")
            for system, _, used, found in solve(self._problem, lanes, self._settings):
                worst, iterations = float(found.errors.max(initial=worst)), max(iterations, used)
                for span in spans(len(found)):
                    some = found.lanes[span]
                    residuals = system.row_residuals(found.vectors[span], some)
                    for position, target, residual in zip(
                        some.position, some.target, residuals, strict=True
                    ):
                        if target < n_targets:
                            squares[position, target] = residual**2
                        else:
                            sample = self._sample(target - n_targets, residual, alphas[position])
                            sums[position] += sample
                            sums_of_squares[position] += sample**2
                del found  # before the next batch needs its memory
        means = sums / self._count
        variances = np.maximum(sums_of_squares - sums * means, 0) / max(1, self._count - 1)
        return squares, means, variances, worst, iterations

    def _sample(self, probe: int, residual: np.ndarray, alpha: float) -> np.ndarray:
        """One probe's estimate of each 1 − Hᵢᵢ, given (I − H)z."""
        signs, known = self._signs[probe].astype(float), self._known
        shrinkage = np.zeros(len(known))
        shrinkage[len(known) - self.singular_values.size :] = alpha / (
            self.singular_values**2 + alpha
        )
        # I − H is about `level`·I on what the known vectors leave, which adds no noise.
        parts = known @ signs
        rest = signs @ signs - parts @ parts
        level = (signs @ residual - shrinkage @ parts**2) / rest if rest > 1e-6 else 1.0
        excess = shrinkage - np.clip(level, 0, 1)
        noisy = signs * (residual - (excess * parts) @ known)
        return noisy + np.einsum("k,kn,kn->n", excess, known, known)


def estimate_degrees_of_freedom(
    design: Design, alphas: np.ndarray, settings: Settings
) -> np.ndarray:
    """tr(H) without the intercept, with a standard error of at most √(2·df/probes)."""
    count = int(np.clip(design.budget.free // (16 * 8 * design.n_rows), 1, WIDEST))
    # zᵀHz errs by the square of the solver's error, so a loose solve will do. The columns' lengths
    # give an upper bound on df to set that by.
    largest = max(alphas.max(), 1e-300)
    most = min(np.sum(design.magnitudes / (design.magnitudes + largest)), design.n_weighted)
    tol = float(np.clip(np.sqrt(1e-3 * most / design.n_weighted), 1e-8, 0.03))
    with design.budget.temporarily():
        loose = replace(settings, tol=tol, phase="Counting degrees of freedom")
        return Probes(design, np.empty((design.n_rows, 0)), count, 0, loose).degrees_of_freedom(
            alphas
        )
