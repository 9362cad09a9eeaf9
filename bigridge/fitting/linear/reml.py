"""Choosing ridge's α by restricted maximum likelihood, with no folds.

The likelihood needs K's eigenvalues, and y's components along them. A small G is decomposed. For a
large one, a single Lanczos run on the targets and some probes gives both as quadrature rules, and
its basis gives the fit at the chosen α too. The primal's G has K's eigenvalues but for zeros.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigridge.core import progress
from bigridge.core.checkpoint import Work
from bigridge.core.errors import DataError
from bigridge.fitting.iteration import Iterations, Outcome, Settings, iterate
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.costs import Costs
from bigridge.fitting.linear.forms import Dual, Form, Primal, short_form
from bigridge.fitting.linear.newton import MARGIN
from bigridge.fitting.linear.objective import TINY, y_norms
from bigridge.fitting.linear.plan import describe, in_runs
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.spectrum import Spectrum, decompose
from bigridge.fitting.linear.systems import Solutions, Systems
from bigridge.fitting.linear.variance_components import Eigenvalues, Likelihood
from bigridge.fitting.plan import Plan
from bigridge.fitting.workspace import Workspace, floats
from bigridge.linalg.quadrature import Recurrences, Rule
from bigridge.linalg.vectors import EPSILON
from bigridge.operators import products

_ALWAYS_DECOMPOSED = 2000  # unknowns, which take a second or two
# The noise of 7 probes is about a quarter of the sampling error, and so adds 3% to the whole.
_FEW_PROBES, _MORE_PROBES, _LARGE = 7, 15, 5000
_MOST_KEPT = 60  # vectors of a target's basis. A solve that needs more does better preconditioned.
_FEWEST_STEPS = 3
# A rule's error is about the square of the residual. With this times m^-¼ for the residual, that is
# a thousandth of 1/√m, which is the order of the sampling error.
_ROUGH = 0.03
# How far α may go from K's scale. In the dual, a smaller one would lose the residual's digits.
_HIGHEST, _LOWEST_IN_DUAL, _LOWEST_IN_PRIMAL = 1e6, 1e-6, 1e-10


class Space(NamedTuple):
    """What a fold's unpenalised columns leave."""

    n_rows: int
    m: int
    trace: float  # of K


@dataclass
class _Batch:
    systems: Systems
    recurrences: Recurrences  # the targets', and then the probes of each fold
    folds: np.ndarray  # of each of those
    squares: np.ndarray  # ‖y‖²
    iterations: Iterations
    shifts: np.ndarray  # the latest choice of α for each recurrence, and its goal there
    goals: np.ndarray
    next_look: int = _FEWEST_STEPS


@dataclass
class Reml:
    """The state of `restricted_likelihoods`."""

    spaces: dict[int, Space] = field(default_factory=dict)  # by fold
    likelihoods: dict[int, Likelihood] = field(default_factory=dict)  # by target
    alphas: dict[int, float] = field(default_factory=dict)
    guesses: list[Solutions] = field(default_factory=list)  # at those
    outcome: Outcome = field(default_factory=Outcome)
    in_hand: _Batch | None = None

    @property
    def tol(self) -> float:
        """What the outcome should meet."""
        return _ROUGH * min(space.m for space in self.spaces.values()) ** -0.25


def restricted_likelihoods(
    problem: Problem, among: np.ndarray | None, settings: Settings, state: Reml
) -> Work[None]:
    """Of every target, with its best α `among` some or of all."""
    form, systems = short_form(problem), problem.systems(np.ones((1, len(problem.y))), settings.tol)
    systems = systems[np.argsort(systems.fold, kind="stable")]
    solutions_bytes = floats(len(systems), form.size)
    problem.design.engine.budget.hold(solutions_bytes, "Keeping the solutions")
    state.spaces = state.spaces or _spaces(form, systems)
    while len(left := systems[~np.isin(systems.target, list(state.alphas))]):
        if state.in_hand is None and _is_worth_decomposing(form, left, settings):
            yield from _by_decomposing(form, left, among, state)
        else:
            yield from _by_lanczos(form, left, among, settings, state)


def _spaces(form: Form, systems: Systems) -> dict[int, Space]:
    """tr K is that of S X D² Xᵀ S less its part along F. It takes a pass, or two with gaps."""
    design, weights, folds = form.problem.design, form.problem.weights, np.unique(systems.fold)
    count = max(1, folds.size * len(weights.F))
    form.blocks.reserve(workspace.products(form, count).total, "REML")
    rows = np.stack([weights.of(fold) for fold in folds])
    if form.problem.gaps is None:
        traces = np.array([design.columns.squared_norms.sum()])
    elif isinstance(form, Dual):
        traces = rows @ form.row_squares()
    else:
        squared_scale = design.scale_at(np.arange(form.size)) ** 2
        traces = rows @ products.outer_diagonal(form.blocks, squared_scale)
    if isinstance(form, Primal):
        along = np.array([form.gram.C(fold) @ form.gram.C(fold).T for fold in folds])
    else:
        assert isinstance(form, Dual)
        weighted = rows[:, None] * weights.F
        along = (form.gram.scores(weighted) if weighted.size else weighted) @ weighted.mT
    inverses = weights.inverses[folds]
    traces -= np.einsum("kfg,kgf->k", inverses, along)
    ranks = np.einsum("kfg,kgf->k", inverses, weights.grams[folds]).round().astype(int)
    n_rows = weights.summed(lambda w, F: np.count_nonzero(w, axis=1))[folds]
    if (least := np.min(n_rows - ranks)) < 2:
        raise DataError(
            "REML needs 2 rows more than the intercept and the unpenalised columns, and a target "
            f"has {least} more."
        )
    spaces = map(Space, n_rows.tolist(), (n_rows - ranks).tolist(), traces.clip(0).tolist())
    return dict(zip(folds.tolist(), spaces, strict=True))


def _likelihood(
    form: Form, space: Space, eigenvalues: Eigenvalues, of_b: Rule, squares: float
) -> Likelihood:
    """From the rules of G and of the form's right-hand side b, and from ‖y‖²."""
    if form.is_primal:  # b = Aᵀy has √λ times y's components, and the rest of y is at λ = 0.
        nodes, masses = (values[of_b.nodes > 0] for values in of_b)
        rest = max(squares - np.sum(masses / nodes), EPSILON * squares)
        of_b = Rule(nodes, masses / nodes).with_zero(rest)
    rule = eigenvalues.rule
    eigenvalues = replace(eigenvalues, rule=rule.with_zero(space.m - rule.masses.sum()))
    t = space.trace / space.n_rows
    low, high = sorted([t or 1.0, form.problem.typical_alpha])
    bounds = low * (_LOWEST_IN_PRIMAL if form.is_primal else _LOWEST_IN_DUAL), high * _HIGHEST
    return Likelihood(eigenvalues, of_b, space.m, t, bounds)


def _keep(form: Form, systems: Systems, x: list[np.ndarray], state: Reml) -> None:
    systems = replace(systems, alpha=np.array([state.alphas[t] for t in systems.target]))
    dimension = len(form.problem.weights.F)
    state.guesses.append(Solutions.guessed(systems, form.is_primal, np.array(x), dimension))


def _is_worth_decomposing(form: Form, systems: Systems, settings: Settings) -> bool:
    """The primal's Gram matrix can save many passes over a long X. The dual's saves few."""
    if settings.solver != "auto":
        return settings.solver == "direct"
    is_quick = form.size <= _ALWAYS_DECOMPOSED
    is_quick = is_quick or (form.is_primal and Costs(form).decomposing_is_cheap())
    return is_quick and workspace.direct(form, systems).total <= form.blocks.free_bytes


def _by_decomposing(form: Form, left: Systems, among: np.ndarray | None, state: Reml) -> Work[None]:
    plan = Plan(describe(form), "REML, by eigendecomposition", workspace.direct(form, left))
    plan.begin(form.blocks, 'Exact REML (which solver="cg" can replace)')
    progress.report("Decomposing", None)
    found, gram_of = form.evaluate(None, left), form.dense(np.unique(left.fold))
    for fold in np.unique(left.fold).tolist():
        is_own = left.fold == fold
        spectrum = Spectrum(form, *decompose(form, gram_of(fold), found.residuals[is_own]))
        penalties = np.maximum(spectrum.penalties, EPSILON * spectrum.penalties.max(initial=0))
        nodes = spectrum.values / penalties
        eigenvalues = Eigenvalues(Rule(nodes, 1.0 * (nodes > 0)), [])
        targets = left.target[is_own].tolist()
        for target, b, squares in zip(
            targets, spectrum.components, found.losses[is_own], strict=True
        ):
            of_b = Rule(nodes, b**2 / penalties)
            likelihood = _likelihood(form, state.spaces[fold], eigenvalues, of_b, squares)
            state.likelihoods[target], state.alphas[target] = likelihood, likelihood.best(among)
        alphas = np.array([state.alphas[target] for target in targets])
        state.outcome.include(Outcome(spectrum.rounding(alphas)))
        _keep(form, left[is_own], list(spectrum.solutions(alphas[None])[0]), state)
        del spectrum
        yield


def _by_lanczos(
    form: Form, left: Systems, among: np.ndarray | None, settings: Settings, state: Reml
) -> Work[None]:
    """For as many of the targets as fit in memory."""
    batch = state.in_hand = state.in_hand or _begin(form, left, settings, state)
    recurrences, count = batch.recurrences, len(batch.systems)
    needed = _workspace(form, batch.folds.size, recurrences.basis.size)
    Plan(describe(form), "REML, by Lanczos quadrature", needed).begin(form.blocks, "REML")
    yield from iterate(_distances(form, batch, among, state), batch.iterations)

    likelihoods = _look(form, batch, among, state)
    for k, target in enumerate(batch.systems.target.tolist()):
        state.likelihoods[target] = likelihoods[k]
        state.alphas[target] = likelihoods[k].best(among)
    _keep(form, batch.systems, list(map(recurrences.solution, range(count), batch.shifts)), state)
    goals = _rough_goals(form, batch, likelihoods, state)
    error = state.tol * np.max(recurrences.residuals(batch.shifts) / goals)
    rounding = max(map(_rounding, likelihoods, batch.shifts))
    cause = "rounding" if rounding > error else batch.iterations.cause
    state.outcome.include(Outcome(max(error, rounding), batch.iterations.used, "cg", cause))
    state.in_hand = None
    yield


def _rounding(likelihood: Likelihood, alpha: float) -> float:
    """Nodes are accurate only relative to the largest."""
    nodes = np.concatenate([rule.nodes for rule in likelihood.eigenvalues.probes])
    return EPSILON * nodes.max() / (nodes.min() + alpha)


def _workspace(form: Form, n_vectors: int, basis_size: int) -> Workspace:
    lanczos = floats(2, n_vectors, form.size)
    return Workspace(workspace.products(form, n_vectors), lanczos=lanczos, basis=floats(basis_size))


def _begin(form: Form, left: Systems, settings: Settings, state: Reml) -> _Batch:
    def needed(n_probes: int, systems: Systems) -> int:
        return _workspace(form, len(systems) + n_probes * systems.n_folds, 0).total

    free, weights = form.blocks.free_bytes, form.problem.weights
    n_probes = _FEW_PROBES if form.size > _LARGE else _MORE_PROBES
    systems = in_runs(left, partial(needed, n_probes), 3 * free // 4)[0]
    form.blocks.reserve(needed(n_probes, systems), "REML")
    capacity = (free - needed(n_probes, systems)) // floats(2, len(systems), form.size)

    found, folds = form.evaluate(None, systems), np.unique(systems.fold).repeat(n_probes)
    signs = np.random.default_rng(settings.seed).choice([-1.0, 1.0], (n_probes, form.size))
    probes = np.tile(signs, (systems.n_folds, 1))
    if not form.is_primal:
        probes = weights.project(probes * [weights.of(fold) > 0 for fold in folds], folds)
    b, folds = np.vstack([found.residuals, probes]), np.append(systems.fold, folds)
    recurrences = Recurrences.starting(b, len(systems), min(capacity, _MOST_KEPT))
    iterations = Iterations.of_cg(settings)
    return _Batch(systems, recurrences, folds, found.losses, iterations, *np.ones((2, len(b))))


def _distances(form: Form, batch: _Batch, among: np.ndarray | None, state: Reml) -> Iterator[float]:
    """Each recurrence goes on until it is good enough at the α that they all now choose."""
    recurrences = batch.recurrences
    while True:
        steps = recurrences.steps.max()
        distances = recurrences.residuals(batch.shifts) / batch.goals
        if steps < _FEWEST_STEPS:
            distances[:] = 1 / max(batch.iterations.tol, EPSILON)
        elif steps >= batch.next_look or distances.max() <= 1:
            _look(form, batch, among, state)
            batch.next_look = steps + 1 + steps // 4  # A look takes longer as the rules grow.
            distances = recurrences.residuals(batch.shifts) / batch.goals
        yield distances.max()
        active = np.flatnonzero(distances > 1)
        recurrences.step(active, partial(form.times, folds=batch.folds[active]))


def _look(form: Form, batch: _Batch, among: np.ndarray | None, state: Reml) -> list[Likelihood]:
    """Choose each target's α from the rules as they stand, and set the goals for that."""
    recurrences, count, likelihoods = batch.recurrences, len(batch.systems), []
    is_probe = np.arange(batch.folds.size) >= count
    for fold in np.unique(batch.folds).tolist():
        space, is_own = state.spaces[fold], batch.folds == fold
        rules = [recurrences.rule(k) for k in np.flatnonzero(is_own & is_probe).tolist()]
        size = form.size if form.is_primal else space.m
        eigenvalues = Eigenvalues.probed(rules, size, space.trace)
        for k in np.flatnonzero(is_own & ~is_probe).tolist():
            likelihood = _likelihood(
                form, space, eigenvalues, recurrences.rule(k), batch.squares[k]
            )
            batch.shifts[k] = max(likelihood.best(among), likelihood.bounds[0])
            likelihoods.append(likelihood)
        batch.shifts[is_own & is_probe] = batch.shifts[is_own & ~is_probe].min()

    # While its basis is kept, a target goes on to `tol`, which leaves the final fit nothing to do.
    systems, batch.goals = batch.systems, _rough_goals(form, batch, likelihoods, state)
    allowed = MARGIN * np.maximum(systems.tol, EPSILON) * y_norms(form.problem, systems)
    exact = np.minimum(allowed / form.bound_factors(batch.shifts[:count]), batch.goals[:count])
    has_room = recurrences.steps[:count] < recurrences.basis.shape[1]
    batch.goals[:count][has_room] = exact[has_room]
    return likelihoods


def _rough_goals(
    form: Form, batch: _Batch, likelihoods: list[Likelihood], state: Reml
) -> np.ndarray:
    """For the residuals. A target's is relative to the root of the least that the loss can be."""
    sizes, alphas = batch.recurrences.lengths.copy(), batch.shifts[: len(likelihoods)]
    least = [one.m * one.variance(alpha) for one, alpha in zip(likelihoods, alphas, strict=True)]
    sizes[: alphas.size] = np.sqrt(least) / form.bound_factors(alphas)
    return np.maximum(state.tol * sizes, TINY)
