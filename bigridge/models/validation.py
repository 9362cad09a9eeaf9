"""From a model's `alpha`, or its `alphas` and `cv`, to the penalty of its final fit."""

import warnings
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bigridge.core.checkpoint import Checkpoint, State
from bigridge.core.errors import DataError
from bigridge.engine import vec
from bigridge.fitting.iteration import Settings
from bigridge.fitting.linear.baselines import constant_errors
from bigridge.fitting.linear.curve import Curve, Grid
from bigridge.fitting.linear.final import Extras
from bigridge.fitting.linear.grids import grid_for
from bigridge.fitting.linear.leave_one_out import exact_errors_at
from bigridge.fitting.linear.measuring import Measures
from bigridge.fitting.linear.needs import Outline
from bigridge.fitting.linear.plan import holding_gram
from bigridge.fitting.linear.probes import Probing, probes_for, trace_probes
from bigridge.fitting.linear.problem import Problem, Regression, make_problem
from bigridge.fitting.linear.reml import Reml, restricted_likelihoods
from bigridge.fitting.linear.solvers import solvers_for
from bigridge.fitting.linear.spectrum import Spectrum, find_spectrum
from bigridge.fitting.linear.starting import Start, solutions_at
from bigridge.fitting.linear.tune import ErrorsAt, Folding, Search, tune
from bigridge.fitting.linear.variance_components import Estimate
from bigridge.models import options
from bigridge.models.gaps import check_folds
from bigridge.models.heritability import curve_of, estimates_of
from bigridge.models.job import Job, depth_of_caller
from bigridge.models.splits import (
    DrawnFolds,
    count_folds,
    follows_positions,
    latest_fifth,
    make_folds,
    times_to_follow,
)
from bigridge.operators.weights import Folds

_BY_ROW = ("loo", "approximate_loo", "gcv")
_STRUCTURE = {"groups", "row_ids", "time"}  # the fields that folds may follow
_UNEVEN = 20  # times: columns that differ so much in size are also tried scaled
_WORTH_SCALING = 1e-3  # of the held-out error


class Tuning(NamedTuple):
    method: str  # "kfold", "reml", or one that leaves out rows
    grid: Grid
    search: Search
    curve: Curve
    spectrum: Spectrum | None
    singular_values: np.ndarray | None  # all of them, or the leading ones, if they were found
    estimates: list[Estimate] | None = None  # REML's, for each target


class Choice(NamedTuple):
    regression: Regression
    problem: Problem
    alphas: np.ndarray  # one for each target
    extras: Extras
    tuning: Tuning | None = None


def _problem(job: Job, regression: Regression, checkpoint: Checkpoint) -> Problem:
    all_measures: dict[object, Measures] = checkpoint.keep("measures", dict)
    measures = all_measures.setdefault(regression.options.standardize, Measures())
    problem = make_problem(job.engine, regression, measures)
    checkpoint.offer()
    return problem


def given_penalty(
    job: Job,
    regression: Regression,
    alphas: np.ndarray,
    start: Start | None,
    checkpoint: Checkpoint,
) -> Choice:
    regression = regression.placed(job.engine)
    problem = _problem(job, regression, checkpoint)
    return Choice(regression, problem, alphas, Extras(solutions_at(problem, start)))


class Validation:
    """Construction checks the options and makes no pass. `choose` does the work.

    `labels` are the rows' classes, for a classifier.
    """

    def __init__(
        self,
        job: Job,
        regression: Regression,
        groups: object,
        settings: Settings,
        labels: np.ndarray | None,
    ) -> None:
        self._job, self.regression, self.labels = job, regression, labels
        self._settings = replace(settings, phase="Cross-validating")
        parameters, self._groups = job.parameters, job.groups(groups)
        self.alphas, self._cv = options.grid(parameters.get("alphas")), parameters.get("cv", "auto")
        per_target = options.flag(parameters.get("alpha_per_target", False), "alpha_per_target")
        self.per_target = per_target and regression.y.ndim == 2
        if vec.summed(np.count_nonzero, regression.row_weights) < 2:
            raise DataError("Cross-validation needs 2 rows with weight, and there is 1 sample.")
        self._is_ridge = regression.loss is None and regression.selection is None
        self._method = self._checked_method()
        if self._method == "reml":  # Each target has variances of its own.
            self.per_target |= regression.n_targets > 1
            projecting = regression.options._replace(must_project=True)
            self.regression = regression._replace(options=projecting)
        self._latest = None if regression.gaps else latest_fifth(job.data, regression.weights)
        job.inputs["latest"], self.has_latest = self._latest, self._latest is not None
        if self._method == "kfold":
            job.inputs["folds"] = self.folds.train, self.folds.test
            if regression.gaps:
                check_folds(regression.gaps, self.folds, regression.weights)

    @staticmethod
    def foreseen(job: Job, regression: Regression, groups: object, is_classifier: bool) -> Outline:
        """What the job's plan needs to know, before anything is read for the search."""
        cv = job.parameters.get("cv", "auto")
        name = cv if isinstance(cv, str) else ""
        has_structure = (
            groups is not None or regression.gaps or job.data._readers.keys() & _STRUCTURE
        )
        is_by_position = len(job.data) > vec.LONG and (name in _BY_ROW or follows_positions(cv))
        may_be_reml = name == "reml" or (name == "auto" and regression.options.are_genotypes)
        return Outline(
            n_folds=0 if name == "reml" else count_folds(cv),
            has_lists=bool(has_structure) or not (is_by_position or name == "reml"),
            has_probes=name in ("approximate_loo", "gcv"),
            is_scored=is_classifier or regression.loss is not None or "time" in job.data._readers,
            needs_spectrum=name == "loo" or may_be_reml,
        )

    def _checked_method(self) -> str:
        """Until `choose` has run, that may be "auto"."""
        cv, groups = self._cv, self._groups
        if not (isinstance(cv, str) and self._is_ridge):
            return "kfold"
        if cv not in (*_BY_ROW, "reml", "auto"):
            raise ValueError(
                f"cv must be one of auto, {', '.join(_BY_ROW)}, reml, a number of folds, a "
                f"splitter or a list of splits, not {cv!r}.\n"
                "Saving keeps only a splitter's description."
            )
        are_independent = groups is None and times_to_follow(self._job.data, groups) is None
        is_for_reml = self.regression.options.are_genotypes and self.labels is None
        if cv == "reml" or (cv == "auto" and are_independent and is_for_reml):
            return "reml"
        if cv == "auto" and (self.regression.gaps or not are_independent):
            return "kfold"
        if self.regression.gaps:
            raise DataError(
                f'cv="{cv}" needs the same rows for every target, and their gaps differ.\n'
                'Use a number of folds, or cv="reml".'
            )
        if groups is not None:
            warnings.warn(
                f'cv="{cv}" leaves out rows, not groups, and may flatter the model. Folds keep '
                "groups together.",
                stacklevel=depth_of_caller(),
            )
        return cv

    @cached_property
    def folds(self) -> DrawnFolds:
        cv = self._cv if self._method == "kfold" else "auto"
        return make_folds(
            cv, self._job, self.regression, self._groups, self._settings.seed, self.labels
        )

    def choose(self, start: Start | None, checkpoint: Checkpoint) -> Choice:
        """If the grid and the scaling are both left to it, it may try scaled columns too."""
        self.regression = self.regression.placed(self._job.engine)
        choice = self._choose_for(self.regression, start, checkpoint)
        linear, parameters = self.regression.options, self._job.parameters
        is_free = self.alphas is None and str(parameters.get("standardize")) == "auto"
        if not is_free or linear.standardize or linear.penalty_factor is not None:
            return choice
        scaled = self.regression._replace(options=linear._replace(standardize="numbers"))
        if not self._may_gain(choice, scaled, checkpoint):
            return choice
        other = self._choose_for(scaled, start, checkpoint)
        return other if self._least(other) < (1 - _WORTH_SCALING) * self._least(choice) else choice

    def _may_gain(self, choice: Choice, scaled: Regression, checkpoint: Checkpoint) -> bool:
        """Whether the scaled columns are worth a search of their own."""
        return choice.problem.design.columns.unevenness > _UNEVEN

    @staticmethod
    def _saved_search(regression: Regression, checkpoint: Checkpoint) -> Checkpoint:
        state: State = checkpoint.keep(f"search {regression.options.standardize}", dict)
        return Checkpoint(state, checkpoint.offer)

    def _least(self, choice: Choice) -> float:
        assert choice.tuning is not None
        return float(choice.tuning.curve.criteria(self.per_target).min(axis=0).mean())

    def _choose_for(
        self, regression: Regression, start: Start | None, checkpoint: Checkpoint
    ) -> Choice:
        problem = _problem(self._job, regression, checkpoint)
        saved = self._saved_search(regression, checkpoint)
        if self._method == "reml":
            return self._by_reml(regression, problem, saved)
        tuning, spectrum = None, None
        if self._method != "kfold":
            spectrum = find_spectrum(problem, is_required=self._method == "loo")
            tuning = self._by_rows(problem, spectrum, saved)
        # A regression's held-out scores follow from its curve. Others need each row's score.
        is_scored = (self.labels is not None or regression.loss is not None) and not regression.gaps
        folds = self.folds if tuning is None or is_scored else None
        n_folds = 0 if folds is None else len(folds.train) - 1
        if folds is not None and vec.is_in_parts(folds.train):
            nbytes = 2 * len(folds.train) * problem.design.held_rows
            self._job.budget.hold(nbytes, f"Keeping {n_folds:,} folds")
        problem = problem.with_folds(self._with_latest(folds))
        if tuning is None:
            problem = holding_gram(problem, self._settings)
            if problem.held_gram and not (spectrum or problem.gaps):
                spectrum = find_spectrum(problem.with_folds(None), is_required=False)
            tuning = self._by_folds(problem, n_folds, start, saved)
            values = None if spectrum is None else spectrum.singular_values
            tuning = tuning._replace(spectrum=spectrum, singular_values=values)

        curve = tuning.curve
        alphas = np.broadcast_to(curve.alphas[curve.best(self.per_target)], regression.n_targets)
        best, traced = tuning.search.best or solutions_at(problem, start), tuning.search.traced
        if spectrum is not None:
            traced = [spectrum.guesses(curve.alphas[:, None])]
            if self._settings.solver in ("auto", "direct"):
                best = [spectrum.guesses(alphas[None])]
        scored = (*range(1, 1 + n_folds * is_scored), *[n_folds + 1] * (self._latest is not None))
        n_probes = trace_probes(problem) if self._is_ridge and not (spectrum or problem.gaps) else 0
        return Choice(regression, problem, alphas, Extras(best, traced, scored, n_probes), tuning)

    def _by_reml(self, regression: Regression, problem: Problem, checkpoint: Checkpoint) -> Choice:
        found, settings = checkpoint.keep("reml", Reml), replace(self._settings, phase="REML")
        checkpoint.follow(restricted_likelihoods(problem, self.alphas, settings, found))
        (grid, curve), estimates = curve_of(found, self.alphas), estimates_of(found, problem)
        tuning = Tuning("reml", grid, Search(), curve, None, None, estimates)
        alphas = np.array([estimate.alpha for estimate in estimates])
        extras = Extras(found.guesses, scored_folds=(1,) * self.has_latest)
        if self.has_latest:
            problem = problem.with_folds(self._with_latest(None))
        return Choice(regression, problem, alphas, extras, tuning)

    def _tune(
        self, method: str, errors_at: ErrorsAt, grid: Grid, search: Search, checkpoint: Checkpoint
    ) -> Tuning:
        search = checkpoint.keep(method, lambda: search)
        curve = checkpoint.follow(tune(errors_at, grid, self.per_target, search))
        if search.shortfall:  # A run with more memory should get further.
            del checkpoint.state[method]
        return Tuning(method, grid, search, curve, None, None)

    def _by_folds(
        self, problem: Problem, n_folds: int, start: Start | None, checkpoint: Checkpoint
    ) -> Tuning:
        near = start and start.alpha
        grid = checkpoint.keep("grid", grid_for, problem, self.alphas, n_folds, near)
        solvers = solvers_for(problem, self._settings)
        folding = Folding(
            problem, solvers, n_folds, self.per_target, self._settings, self.alphas is None
        )
        # Only the fit on all rows begins at the start, which has seen what the folds hold out.
        search = Search(weakest=solutions_at(problem, start) if folding.is_warm else [])
        return self._tune("kfold", folding, grid, search, checkpoint)

    def _by_rows(
        self, problem: Problem, spectrum: Spectrum | None, checkpoint: Checkpoint
    ) -> Tuning | None:
        """For "auto", None unless there is a spectrum and it can judge every α."""
        method = "loo" if self._method == "auto" else self._method
        if method == "loo" and spectrum is None:
            return None
        grid, generalised = grid_for(problem, self.alphas), method == "gcv"
        values = None if spectrum is None else spectrum.singular_values
        errors_at: ErrorsAt
        with problem.design.engine.budget.temporarily():
            if spectrum is not None and method != "approximate_loo":
                errors_at = partial(exact_errors_at, spectrum, generalised)
            else:
                state = checkpoint.keep("probes", Probing)
                probes = checkpoint.follow(probes_for(problem, self._settings, state))
                errors_at = partial(probes.errors_at, generalised)
                grid = checkpoint.keep("rounds", lambda: grid._replace(at_once=probes.at_once))
                values = probes.singular_values if values is None else values
            tuning = self._tune(method, errors_at, grid, Search(), checkpoint)
        curve = tuning.curve
        allowed = max(curve.tol, self._settings.tol)
        is_sound = np.isfinite(curve.errors).all() and curve.outcome.error <= allowed
        if self._method == "auto" and not is_sound:
            return None
        _flag_unjudged(curve, method)
        return tuning._replace(spectrum=spectrum, singular_values=values)

    def constant_errors(self, method: str) -> np.ndarray:
        return constant_errors(self.regression, self.folds if method == "kfold" else None)

    def _with_latest(self, folds: Folds | None) -> Folds | None:
        """The fold that holds out the latest rows comes last."""
        if self._latest is None:
            return folds
        train, test = (
            ([], []) if folds is None else map(vec.whole, (folds.train[1:], folds.test[1:]))
        )
        return Folds.of([*train, self._latest[0]], [*test, self._latest[1]])


def _flag_unjudged(curve: Curve, method: str) -> None:
    unjudged = curve.alphas[np.isinf(curve.errors).any(axis=1)]
    if unjudged.size:
        message = (
            f'cv="{method}" cannot judge alpha up to {unjudged.max():g}, where rows are '
            "fitted almost exactly.\nA number of folds can."
        )
        if unjudged.size == curve.alphas.size:
            raise DataError(message)
        warnings.warn(message, stacklevel=depth_of_caller())
