"""Leverages at any size, from random probes: for z of random signs, E[zᵢ((I − H)z)ᵢ] = 1 − Hᵢᵢ.

A probe is one more target, so it shares every pass of the path. Its noise comes from the
off-diagonal entries of H, and the leading singular vectors account for the largest of those; their
part is subtracted from each probe and added back exactly (a control variate, as in Hutch++).
Noise in 1 − Ĥᵢᵢ inflates 1/(1 − Ĥᵢᵢ)² by about 3·variance/(1 − Hᵢᵢ)², which is divided out.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bigridge.core.checkpoint import Work
from bigridge.engine import vec
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear.curve import Curve, gcv_errors
from bigridge.fitting.linear.forms import Dual, Primal
from bigridge.fitting.linear.path import Path, fit_path
from bigridge.fitting.linear.plan import OVERSAMPLES
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.solvers import solvers_for
from bigridge.fitting.linear.svd import Decomposition, leading_singular_vectors
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.fitting.linear.tune import Search
from bigridge.operators.leverage import LEAST_COMPLEMENT, left_out_errors
from bigridge.operators.tiles import WIDEST, padded

# Noise in the curve falls with the number of rows as well as of probes.
_MOST_PROBES, _LEAST_PROBES, _PROBED_VALUES = 63, 10, 300_000
_DECOMPOSITION = Settings(tol=1e-9, max_iter=4, rank=22)
_TOL = 1e-4  # far below the noise of the probes
_WINDOW = 2**14  # rows
_PURPOSE = "Probing the leverages (which folds can replace)"


@dataclass
class Probing:
    """The state from which `Probes` are made."""

    free_vectors: int | None = None  # the memory that they were planned for
    decomposition: Decomposition = field(default_factory=Decomposition)
    leading: np.ndarray | None = None  # left singular vectors
    singular_values: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass
class _Totals:
    path: Path
    sums: np.ndarray  # for each α and row: each target's w r², and those of samples and squares


def probes_for(problem: Problem, settings: Settings, state: Probing) -> Work["Probes"]:
    design, budget = problem.design, problem.design.engine.budget
    state.free_vectors = state.free_vectors or budget.free // (8 * design.n_rows)
    if state.leading is None and _can_decompose(state) and design.columns.penalised is None:
        decomposition = replace(_DECOMPOSITION, seed=_seeds(settings)[1])
        with budget.temporarily():
            found = yield from leading_singular_vectors(
                problem, OVERSAMPLES, decomposition, state.decomposition
            )
            state.leading, state.singular_values = found.left(), found.values
        state.decomposition = Decomposition()
    return Probes(problem, settings, state)


def _can_decompose(state: Probing) -> bool:
    return (state.free_vectors or 0) > 16 * _DECOMPOSITION.rank


def _seeds(settings: Settings) -> list[int]:
    """Of the signs and of the decomposition."""
    return np.random.default_rng(settings.seed).integers(2**32, size=2).tolist()


class Probes:
    """Fits of the targets and of as many probes as are useful and fit in memory."""

    def __init__(self, problem: Problem, settings: Settings, state: Probing) -> None:
        design, self._budget = problem.design, problem.design.engine.budget
        n, self._n_targets = design.n_rows, len(problem.y)
        self._settings = replace(settings, tol=max(settings.tol, _TOL))
        wanted = np.clip(_PROBED_VALUES // problem.weights.n_weighted, _LEAST_PROBES, _MOST_PROBES)
        filling_tiles = padded(int(wanted) + self._n_targets) - self._n_targets
        count = min(filling_tiles, max(_LEAST_PROBES, (state.free_vectors or 0) // 8))
        self._at_once = WIDEST if _can_decompose(state) else 1

        # Directions that are not penalised are singular vectors with an infinite value.
        self._known = problem.weights.F * np.sqrt(problem.weights.of())
        self.singular_values = state.singular_values
        if state.leading is not None:
            self._known = np.vstack([self._known, state.leading])
        temporaries = 8 * n * (3 + 3 * self._at_once)
        self._budget.hold(2 * self._known.nbytes + n * count + temporaries, _PURPOSE)
        self._budget.require(2 * 8 * n * (count + self._n_targets), _PURPOSE)
        self._signs = random_signs(problem, count, _seeds(settings)[0])
        self._problem = with_probes(problem, self._signs)
        self._bytes_an_alpha = 8 * n * (self._n_targets + 5)

    @property
    def at_once(self) -> int:
        """How many penalties' sums for each row take at most half the free memory."""
        return max(1, self._budget.free // (2 * self._bytes_an_alpha))

    def errors_at(self, generalised: bool, alphas: np.ndarray, search: Search) -> Work[Curve]:
        weights, count = self._problem.weights, len(self._signs)
        totals, outcome = yield from self._totals(alphas, search)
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
        return Curve(alphas, errors / weights.of().sum(), outcome, tol=self._settings.tol)

    def leverages(self, alphas: np.ndarray) -> Work[np.ndarray]:
        """Of shape (alphas, rows)."""
        totals, _ = yield from self._totals(alphas, Search())
        complements = totals[:, -2] / len(self._signs)
        return np.clip(1 - complements, 0, 1) * (self._problem.weights.of() > 0)

    def _totals(self, alphas: np.ndarray, search: Search) -> Work[tuple[np.ndarray, Outcome]]:
        with self._budget.temporarily() as budget:
            budget.hold(alphas.size * self._bytes_an_alpha, _PURPOSE)
            if search.in_hand is None:
                every = np.tile(alphas[:, None], len(self._problem.y))
                sums = np.zeros((alphas.size, self._n_targets + 2, self._signs.shape[1]))
                search.in_hand = _Totals(Path(Systems.every(every, self._settings.tol)), sums)
            state, solvers = search.in_hand, solvers_for(self._problem, self._settings)
            yield from fit_path(solvers, state.path, partial(self._add, state.sums, search.traced))
        return state.sums, state.path.outcome

    def _add(self, totals: np.ndarray, traced: list[Solutions], solutions: Solutions) -> None:
        form = (Primal if solutions.is_primal[0] else Dual)(self._problem)
        if len(first := solutions[solutions.systems.target == 0]):
            traced.append(first)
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


def trace_probes(problem: Problem) -> int:
    """How many probes of tr(H) ride along with a fit: as many as fill its tile, if they fit."""
    design = problem.design
    return int(np.clip(design.engine.budget.free // (16 * 8 * design.held_rows + 1), 1, WIDEST - 1))


def trace_systems(problem: Problem, alphas: np.ndarray, count: int) -> Systems:
    """For so many probes, as further targets. The standard error is at most √(2·df/probes).

    zᵀ(I − H)z is the least value of ridge's objective for the target z. A solve misses that by at
    most tol²·n, so it can be loose.
    """
    n, squared_norms = problem.weights.n_weighted, problem.design.columns.squared_norms
    most = min(np.sum(squared_norms / (squared_norms + (alphas.max() or 1e-300))), n)  # of df
    tol = float(np.clip(np.sqrt(1e-3 * most / n), 1e-8, 0.03))
    systems = Systems.every(np.tile(alphas[:, None], count), tol, certified=False)
    return replace(systems, target=systems.target + len(problem.y))


def probed_degrees_of_freedom(problem: Problem, found: list[Solutions]) -> np.ndarray:
    """tr(H) without the intercept, at each position, from the solutions of `trace_systems`."""
    positions = np.concatenate([some.systems.position for some in found])
    values = np.concatenate([some.losses + some.systems.alpha * some.norms**2 for some in found])
    traces = np.bincount(positions, values) / np.bincount(positions)
    df = problem.weights.n_weighted - traces - problem.design.fit_intercept
    return np.clip(df, 0, problem.design.n_columns)


def random_signs(problem: Problem, count: int, seed: int | None) -> Any:
    """±1, or 0 in a row without weight."""
    design, entropy = problem.design, np.random.SeedSequence(seed).entropy
    signs = vec.read_by(design.n_rows, partial(_signs, entropy, count, min(design.n_rows, _WINDOW)))
    whole_or_not = signs if design.is_in_parts else signs.read(slice(0, design.n_rows))
    return vec.mapped(lambda signs, w: signs * (w > 0), whole_or_not, problem.weights.of())


def _signs(entropy: Any, count: int, window: int, span: slice) -> np.ndarray:
    """Each window of rows has a seed of its own, so that any span can be drawn again."""
    first, skipped = divmod(span.start, window)
    seeds = ([entropy, number] for number in range(first, -(-span.stop // window)))
    bits = [
        np.random.default_rng(seed).integers(2, size=(count, window), dtype="i1") for seed in seeds
    ]
    return 2 * np.hstack(bits)[:, skipped : skipped + span.stop - span.start] - 1


def with_probes(problem: Problem, signs: Any) -> Problem:
    """Its further targets are those that weighting turns into the signs."""

    def joined(y: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        targets = np.concatenate([y, signs])
        targets[len(y) :] /= np.sqrt(np.where(weights > 0, weights, 1))
        return targets

    return problem.with_targets(vec.mapped(joined, problem.y, signs, problem.weights.of()))
