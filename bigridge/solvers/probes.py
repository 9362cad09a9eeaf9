"""Leverages at any size, from random probes: for z of random signs, E[zᵢ((I − H)z)ᵢ] = 1 − Hᵢᵢ.

A probe is one more target, so it shares every pass of the path. Its noise comes from the
off-diagonal entries of H, and the leading singular vectors account for the largest of those; their
part is subtracted from each probe and added back exactly (a control variate, as in Hutch++).
Noise in 1 − Ĥᵢᵢ inflates 1/(1 − Ĥᵢᵢ)² by about 3·variance/(1 − Hᵢᵢ)², which is divided out.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bigridge.core.checkpoint import remembered
from bigridge.operators.design import Design
from bigridge.operators.leverage import NO_SLACK, left_out_errors
from bigridge.operators.problem import Problem, System
from bigridge.operators.tiles import WIDEST, padded
from bigridge.solvers.refinement import Solutions
from bigridge.solvers.ridge import Settings, solve
from bigridge.solvers.svd import leading_singular_vectors
from bigridge.solvers.tuning import Curve, gcv_errors

# Noise in the curve falls with the number of rows as well as of probes.
_MOST_PROBES, _LEAST_PROBES, _PROBED_VALUES = 63, 10, 300_000
_RANK, _DECOMPOSITION_STEPS = 22, 4
_TOL = 1e-4  # far below the noise of the probes
_UNRESOLVED_SLACK = 10 * _TOL
_PURPOSE = "Probing the leverages (which folds can replace)"


class Probes:
    """Fits of the targets and of as many probes as are useful and fit in memory."""

    def __init__(self, design: Design, y: np.ndarray, settings: Settings) -> None:
        n, y = design.n_rows, y.reshape(design.n_rows, -1)
        self._design, self._n_targets = design, y.shape[1]
        self.tol = max(settings.tol, _TOL)
        self._settings = replace(settings, tol=self.tol, precondition=False)
        wanted = int(np.clip(_PROBED_VALUES // design.n_weighted, _LEAST_PROBES, _MOST_PROBES))
        vectors = remembered("room", lambda: design.budget.free // (8 * n))
        filling_tiles = padded(wanted + self._n_targets) - self._n_targets
        self._count = count = min(filling_tiles, max(_LEAST_PROBES, vectors // 8))
        is_roomy = vectors > 16 * _RANK
        self._at_once = WIDEST if is_roomy else 1

        roots = np.ones(n) if design.weights is None else np.sqrt(design.weights)
        self._has_weight = roots > 0
        signs_seed, svd_seed = np.random.default_rng(settings.subspace.seed).integers(2**32, size=2)

        # Directions that are not penalised are singular vectors with an infinite value.
        self._known, self.singular_values = design.unpenalised.basis * roots, np.empty(0)
        if is_roomy and design.penalised is None:
            self._known, self.singular_values = remembered(
                "known", lambda: _with_leading(self._known, design, int(svd_seed))
            )
        temporaries = 8 * n * (3 + 3 * self._at_once)
        design.budget.hold(self._known.nbytes + n * count + temporaries, _PURPOSE)
        design.budget.require(2 * 8 * n * (count + self._n_targets), _PURPOSE)
        self._signs = _random_signs(design, count, int(signs_seed))
        self._problem = Problem(design, _as_targets(design, self._signs, y))

    def curve(self, alphas: np.ndarray, *, generalised: bool) -> Curve:
        """In runs of penalties whose sums for each row take at most half the free memory."""
        size = max(1, self._design.budget.free // (2 * self._bytes_per_alpha()))
        runs = np.array_split(alphas, remembered("runs", lambda: -(-alphas.size // size)))
        return Curve.joined(
            [remembered("curve", partial(self._measure, run, generalised)) for run in runs]
        )

    def _bytes_per_alpha(self) -> int:
        return 8 * self._design.n_rows * (self._n_targets + 5)

    def _measure(self, alphas: np.ndarray, generalised: bool) -> Curve:
        design, n_targets = self._design, self._n_targets
        every = np.repeat(alphas[:, None], n_targets + self._count, axis=1)
        # For each α and row: each target's w r², and the sums of the samples and of their squares.
        totals = np.zeros((alphas.size, n_targets + 2, design.n_rows))
        with design.budget.temporarily() as budget:
            budget.hold(alphas.size * self._bytes_per_alpha(), _PURPOSE)
            solved = solve(self._problem, every, self._settings, totals, self._add)
        totals = solved.totals
        squares, sums, sums_of_squares = totals[:, :-2], totals[:, -2], totals[:, -1]

        slack = sums / self._count  # the mean of the samples of 1 − Hᵢᵢ
        mean_slack = slack @ self._has_weight / design.n_weighted
        if generalised:
            errors = gcv_errors(squares.sum(axis=2), mean_slack)
        else:
            variances = np.maximum(sums_of_squares - sums * slack, 0) / max(1, self._count - 1)
            corrected = np.sqrt(slack**2 + 3 * variances / self._count)
            unpenalised = self._known[: len(design.unpenalised.basis)]
            has_slack = 1 - np.sum(unpenalised**2, axis=0) > NO_SLACK
            errors = left_out_errors(squares, np.where(self._has_weight, has_slack * corrected, 1))
        # Where the fit all but interpolates, the solver's own error would decide the ratio.
        errors[mean_slack < _UNRESOLVED_SLACK] = np.inf
        return Curve(alphas, errors / design.total_weight, solved.error, solved.iterations)

    def _add(self, totals: np.ndarray, system: System, found: Solutions) -> None:
        for start in range(0, len(found), self._at_once):
            span = slice(start, start + self._at_once)
            some = found.lanes[span]
            for lane, residual in enumerate(system.row_residuals(found.vectors[span], some)):
                own, target = totals[some.position[lane]], some.target[lane]
                if target < self._n_targets:
                    own[target] = residual**2
                else:
                    sample = self._sample(target - self._n_targets, residual, some.alpha[lane])
                    own[-2] += sample
                    own[-1] += sample**2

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
    """tr(H) without the intercept, with a standard error of at most √(2·df/probes).

    zᵀ(I − H)z is the least value of ridge's objective for the target z. A solve misses that by at
    most tol²·n, so it can be loose.
    """
    n = design.n_weighted
    room = remembered("room", lambda: design.budget.free // (16 * 8 * design.n_rows))
    count = int(np.clip(room, 1, WIDEST))
    # The columns' lengths bound df from above.
    most = min(np.sum(design.magnitudes / (design.magnitudes + (alphas.max() or 1e-300))), n)
    tol = float(np.clip(np.sqrt(1e-3 * most / n), 1e-8, 0.03))
    loose = replace(settings, tol=tol, phase="Counting degrees of freedom")

    def add(slack: np.ndarray, system: System, found: Solutions) -> None:
        objectives = found.squares + found.lanes.alpha * found.norms**2
        np.add.at(slack, found.lanes.position, objectives / count)

    def probe() -> np.ndarray:
        signs = _random_signs(design, count, settings.subspace.seed)
        problem = Problem(design, _as_targets(design, signs, np.empty((design.n_rows, 0))))
        every = np.tile(alphas[:, None], count)
        return solve(problem, every, loose, np.zeros(alphas.size), add).totals

    with design.budget.temporarily():
        slack = remembered("slack", probe)
    return np.maximum(n - slack - design.fit_intercept, 0)


def _with_leading(known: np.ndarray, design: Design, seed: int) -> tuple[np.ndarray, np.ndarray]:
    found = leading_singular_vectors(design, _RANK, max_iter=_DECOMPOSITION_STEPS, seed=seed)
    return np.vstack([known, found.left()]), found.values


def _random_signs(design: Design, count: int, seed: int | None) -> np.ndarray:
    """±1, or 0 in a row without weight."""
    signs = 2 * np.random.default_rng(seed).integers(2, size=(count, design.n_rows), dtype="i1") - 1
    return signs if design.weights is None else signs * (design.weights > 0)


def _as_targets(design: Design, signs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns of y, then the targets that weighting turns into the signs."""
    targets = np.concatenate([y.T, signs])
    if design.weights is not None:
        targets[y.shape[1] :] /= np.sqrt(np.where(design.weights > 0, design.weights, 1))
    return targets.T
