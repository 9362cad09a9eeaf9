"""The fit at the chosen penalty, with all that explains it riding along in the same passes."""

from dataclasses import dataclass, field, replace

import numpy as np

from bigridge.core.checkpoint import Work
from bigridge.core.errors import MemoryLimitError
from bigridge.engine import vec
from bigridge.fitting.iteration import Outcome, Settings
from bigridge.fitting.linear import probes
from bigridge.fitting.linear.fits import Fits, coefficients_of, held_out_scores, hold_solutions
from bigridge.fitting.linear.path import Path, fit_path
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.solvers import solvers_for
from bigridge.fitting.linear.systems import Solutions, one_by_one, those

TRACED_COLUMNS = 12
_SCORING_TOL = 3e-3


@dataclass(frozen=True)
class Extras:
    """What a search for α leaves, and what is still wanted of it."""

    best: list[Solutions] = field(default_factory=list)  # at the chosen α, perhaps in all folds
    traced: list[Solutions] = field(default_factory=list)  # the first score at each α
    scored_folds: tuple[int, ...] = ()  # whose held-out scores are wanted
    n_probes: int = 0  # of the degrees of freedom


@dataclass
class Final:
    coefficients: np.ndarray  # (scores, columns), about the prior mean
    intercepts: np.ndarray
    outcome: Outcome
    df: np.ndarray | None = None  # at each distinct α, rising
    # Of the first score: its columns of most effect, and their coefficients at each α, falling.
    traced_columns: np.ndarray | None = None
    traced_coefs: np.ndarray | None = None
    held_out: dict[int, np.ndarray] = field(default_factory=dict)  # η by fold, as (scores, rows)


def final_path(problem: Problem, alphas: np.ndarray, settings: Settings, extras: Extras) -> Path:
    """For one α for each target."""
    systems = problem.systems(alphas[None], settings.tol)
    known = {fold for some in extras.best for fold in some.systems.fold}
    if missing := [fold for fold in extras.scored_folds if fold not in known]:
        tol = settings.tol if problem.selection else max(settings.tol, _SCORING_TOL)
        systems = systems.joined(problem.systems(alphas[None], tol, missing, certified=False))
    if extras.n_probes:
        systems = systems.joined(probes.trace_systems(problem, np.unique(alphas), extras.n_probes))
    return Path(systems, those(extras.best, lambda of: of.split == 0))


def fit_final(problem: Problem, settings: Settings, path: Path, extras: Extras) -> Work[Final]:
    n_targets, solved = len(problem.y), problem
    with problem.design.engine.budget.temporarily():
        if n_probes := path.systems.target.max() + 1 - n_targets:
            signs = probes.random_signs(problem, n_probes, settings.seed)
            solved = probes.with_probes(problem, signs)
        hold_solutions(problem, len(path.systems))
        yield from fit_path(solvers_for(solved, settings), path)
    del solved
    if not path.is_solved[path.systems.is_certified].all():
        raise MemoryLimitError(path.shortfall)

    fits = Fits(problem, those(path.found, lambda of: of.is_certified), path.outcome)
    final = _with_coefficients(fits, extras.traced)
    if n_probes:
        probed = those(path.found, lambda of: of.target >= n_targets)
        final.df = probes.probed_degrees_of_freedom(problem, probed)
    scored = those(extras.best + path.found, lambda of: np.isin(of.fold, extras.scored_folds))
    by_fold: dict[int, dict[int, np.ndarray]] = {}
    for fold, target, eta in held_out_scores(problem, scored):
        by_fold.setdefault(fold, {})[target] = eta
    for fold, etas in by_fold.items():
        if len(etas) == n_targets:
            final.held_out[fold] = np.concatenate([etas[target] for target in range(n_targets)])
    return final


def _with_coefficients(fits: Fits, traced: list[Solutions]) -> Final:
    """In the dual, the traced columns take a pass of their own, which multiplies only by those."""
    problem, columns = fits.problem, fits.problem.design.columns
    coefficients = coefficients_of(problem, fits.solutions())
    [intercepts] = fits.intercepts(coefficients[None, :, columns.centred])
    final = Final(coefficients, intercepts, replace(fits.outcome))
    along = sorted(one_by_one(traced), key=lambda one: -one.systems.alpha[0])
    if along and columns.free.size < problem.design.n_columns:
        effects = coefficients[0] * columns.spreads
        effects[columns.free] = 0  # A search does not follow the columns that have no penalty.
        final.traced_columns = np.setdiff1d(largest_columns(effects), columns.free, True)
        final.traced_coefs = coefficients_of(problem, along, final.traced_columns)
    return final


def largest_columns(coefficients: np.ndarray) -> np.ndarray:
    """The positions of the largest coefficients, the largest first."""
    return vec.largest(np.abs(coefficients), TRACED_COLUMNS)


def degrees_of_freedom(
    problem: Problem, alphas: np.ndarray, settings: Settings
) -> Work[np.ndarray]:
    """Estimated in passes of their own, for a fit that is over."""
    count, found = probes.trace_probes(problem), []
    path = Path(probes.trace_systems(problem, alphas, count))
    settings = replace(settings, truncate=False, phase="Counting degrees of freedom")
    with problem.design.engine.budget.temporarily():
        probed = probes.with_probes(problem, probes.random_signs(problem, count, settings.seed))
        yield from fit_path(
            solvers_for(probed, settings),
            path,
            lambda some: found.append(replace(some, x=some.norms)),
        )
    return probes.probed_degrees_of_freedom(problem, found)
