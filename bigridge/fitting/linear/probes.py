"""Leverages at any size, from random probes: for z of random signs, E[zᵢ((I − H)z)ᵢ] = 1 − Hᵢᵢ.

A probe is one more target, so it shares every pass of the path. Its noise comes from the
off-diagonal entries of H, and the leading singular vectors account for the largest of those; their
part is subtracted from each probe and added back exactly (a control variate, as in Hutch++).
Noise in 1 − Ĥᵢᵢ inflates 1/(1 − Ĥᵢᵢ)² by about 3·variance/(1 − Hᵢᵢ)², which is divided out.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from bigridge.core.checkpoint import Checkpoint
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.curve import Curve, gcv_errors
from bigridge.fitting.linear.forms import Form
from bigridge.fitting.linear.plan import OVERSAMPLES
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.refinement import Solutions
from bigridge.fitting.linear.ridge import solve
from bigridge.fitting.linear.svd import leading_singular_vectors
from bigridge.operators.leverage import LEAST_COMPLEMENT, left_out_errors
from bigridge.operators.tiles import WIDEST, padded

# Noise in the curve falls with the number of rows as well as of probes.
_MOST_PROBES, _LEAST_PROBES, _PROBED_VALUES = 63, 10, 300_000
_DECOMPOSITION = Settings(tol=1e-9, max_iter=4, rank=22)
_TOL = 1e-4  # far below the noise of the probes
_PURPOSE = "Probing the leverages (which folds can replace)"


class Probes:
    """Fits of the targets and of as many probes as are useful and fit in memory."""

    def __init__(self, problem: Problem, settings: Settings, checkpoint: Checkpoint) -> None:
        design, self._budget = problem.design, problem.design.engine.budget
        n, self._n_targets, self.tol = design.n_rows, len(problem.y), max(settings.tol, _TOL)
        self._settings = replace(settings, tol=self.tol)
        wanted = np.clip(_PROBED_VALUES // problem.weights.n_weighted, _LEAST_PROBES, _MOST_PROBES)
        free_vectors = checkpoint.keep("free vectors", lambda: self._budget.free // (8 * n))
        filling_tiles = padded(int(wanted) + self._n_targets) - self._n_targets
        count = min(filling_tiles, max(_LEAST_PROBES, free_vectors // 8))
        can_decompose = free_vectors > 16 * _DECOMPOSITION.rank
        self._at_once = WIDEST if can_decompose else 1
        signs_seed, svd_seed = np.random.default_rng(settings.seed).integers(2**32, size=2)

        # Directions that are not penalised are singular vectors with an infinite value.
        self._known = problem.weights.F * np.sqrt(problem.weights.of())
        self.singular_values = np.empty(0)
        if can_decompose and design.columns.penalised is None:
            decomposition = replace(_DECOMPOSITION, seed=int(svd_seed))
            self._known, self.singular_values = checkpoint.run(
                "known", _with_leading, self._known, problem, decomposition
            )
        temporaries = 8 * n * (3 + 3 * self._at_once)
        self._budget.hold(self._known.nbytes + n * count + temporaries, _PURPOSE)
        self._budget.require(2 * 8 * n * (count + self._n_targets), _PURPOSE)
        self._signs = random_signs(problem, count, int(signs_seed))
        self._problem = with_probes(problem, problem.y, self._signs)
        self._bytes_an_alpha = 8 * n * (self._n_targets + 5)

    def curve(self, generalised: bool, alphas: np.ndarray, checkpoint: Checkpoint) -> Curve:
        """In runs of penalties whose sums for each row take at most half the free memory."""
        size = max(1, self._budget.free // (2 * self._bytes_an_alpha))
        runs = np.array_split(alphas, checkpoint.keep("runs", lambda: -(-alphas.size // size)))
        curves = (
            checkpoint.run(f"run {k}", self._measure, run, generalised)
            for k, run in enumerate(runs)
        )
        return reduce(Curve.joined, curves)

    def _measure(self, alphas: np.ndarray, generalised: bool, checkpoint: Checkpoint) -> Curve:
        weights, count = self._problem.weights, len(self._signs)
        totals, outcome = self._totals(alphas, checkpoint)
        squares, sums, sums_of_squares = totals[:, :-2], totals[:, -2], totals[:, -1]

        complements, has_weight = sums / count, weights.of() > 0  # estimates of 1 − Hᵢᵢ
        mean_complements = complements @ has_weight / weights.n_weighted
        if generalised:
            errors = gcv_errors(squares.sum(axis=2), mean_complements)
        else:
            variances = np.maximum(sums_of_squares - sums * complements, 0) / max(1, count - 1)
            corrected = np.sqrt(complements**2 + 3 * variances / count)
            corrected *= 1 - np.sum(self._known[: len(weights.F)] ** 2, axis=0) > LEAST_COMPLEMENT
            errors = left_out_errors(squares, np.where(has_weight, corrected, 1))
        # Where the fit all but interpolates, the solver's own error would decide the ratio.
        errors[mean_complements < 10 * _TOL] = np.inf
        return Curve(alphas, errors / weights.of().sum(), outcome)

    def leverages(self, alphas: np.ndarray) -> np.ndarray:
        """Of shape (alphas, rows)."""
        complements = self._totals(alphas, Checkpoint())[0][:, -2] / len(self._signs)
        return np.clip(1 - complements, 0, 1) * (self._problem.weights.of() > 0)

    def _totals(self, alphas: np.ndarray, checkpoint: Checkpoint) -> tuple[np.ndarray, Outcome]:
        every = np.repeat(alphas[:, None], len(self._problem.y), axis=1)
        outcome, shape = checkpoint.keep("outcome", Outcome), (alphas.size, self._n_targets + 2)
        with self._budget.temporarily() as budget:
            budget.hold(alphas.size * self._bytes_an_alpha, _PURPOSE)
            # For each α and row: each target's w r², and the sums of samples and of their squares.
            totals = checkpoint.keep("totals", np.zeros, (*shape, self._signs.shape[1]))
            for solved in solve(self._problem, every, self._settings, checkpoint):
                self._add(totals, solved.form, solved.solutions)
                outcome.include(solved.outcome)
        return totals, outcome

    def _add(self, totals: np.ndarray, form: Form, solutions: Solutions) -> None:
        for start in range(0, len(solutions), self._at_once):
            some = solutions[start : start + self._at_once]
            for k, residual in enumerate(form.row_residuals(some.x, some.systems)):
                sums, target = totals[some.systems.position[k]], some.systems.target[k]
                if target < self._n_targets:
                    sums[target] = residual**2
                else:
                    sample = self._sample(target - self._n_targets, residual, some.systems.alpha[k])
                    sums[-2] += sample
                    sums[-1] += sample**2

    def _sample(self, probe: int, residual: np.ndarray, alpha: float) -> np.ndarray:
        """One probe's estimate of each 1 − Hᵢᵢ, given (I − H)z."""
        signs, known = self._signs[probe].astype(float), self._known
        shrinkage = alpha / (self.singular_values**2 + alpha)
        shrinkage = np.pad(shrinkage, (len(known) - shrinkage.size, 0))
        # I − H is about `level`·I on what the known vectors leave, which adds no noise.
        components = known @ signs
        rest = signs @ signs - components @ components
        level = (signs @ residual - shrinkage @ components**2) / rest if rest > 1e-6 else 1.0
        excess = shrinkage - np.clip(level, 0, 1)
        noisy = signs * (residual - (excess * components) @ known)
        return noisy + np.einsum("k,kn,kn->n", excess, known, known)


def probed_trace(
    problem: Problem, alphas: np.ndarray, settings: Settings, checkpoint: Checkpoint
) -> np.ndarray:
    """tr(I − H), with a standard error of at most √(2·df/probes).

    zᵀ(I − H)z is the least value of ridge's objective for the target z. A solve misses that by at
    most tol²·n, so it can be loose.
    """
    design, budget, n = problem.design, problem.design.engine.budget, problem.weights.n_weighted
    count = checkpoint.keep("probes", np.clip, budget.free // (16 * 8 * design.n_rows), 1, WIDEST)
    squared_norms = design.columns.squared_norms  # which bound df from above
    most = min(np.sum(squared_norms / (squared_norms + (alphas.max() or 1e-300))), n)
    tol = float(np.clip(np.sqrt(1e-3 * most / n), 1e-8, 0.03))
    loose = replace(settings, tol=tol, truncate=False, phase="Counting degrees of freedom")
    traces = checkpoint.keep("traces", np.zeros, alphas.size)
    with budget.temporarily():
        probed = with_probes(problem, problem.y[:0], random_signs(problem, count, settings.seed))
        for _, found, _ in solve(probed, np.tile(alphas[:, None], count), loose, checkpoint):
            objectives = found.squares + found.systems.alpha * found.norms**2
            np.add.at(traces, found.systems.position, objectives / count)
    return traces


def _with_leading(
    known: np.ndarray, problem: Problem, settings: Settings, checkpoint: Checkpoint
) -> tuple[np.ndarray, np.ndarray]:
    with problem.design.engine.budget.temporarily():
        found = leading_singular_vectors(problem, OVERSAMPLES, settings, checkpoint)
        return np.vstack([known, found.left()]), found.values


def random_signs(problem: Problem, count: int, seed: int | None) -> np.ndarray:
    """±1, or 0 in a row without weight."""
    shape = count, problem.design.n_rows
    signs = 2 * np.random.default_rng(seed).integers(2, size=shape, dtype="i1") - 1
    return signs * (problem.weights.of() > 0)


def with_probes(problem: Problem, y: np.ndarray, signs: np.ndarray) -> Problem:
    """Its targets are the rows of y, and then those that weighting turns into the signs."""
    targets, weights = np.concatenate([y, signs]), problem.weights.of()
    targets[len(y) :] /= np.sqrt(np.where(weights > 0, weights, 1))
    return Problem.of(problem.design, targets.T, problem.weights.rows)
