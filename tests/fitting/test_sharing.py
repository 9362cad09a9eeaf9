"""What solves cost in passes, and what they do when memory is short."""

import re
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import bigridge as br
from bigridge.fitting.linear import inner
from bigridge.fitting.linear.costs import Costs
from tests.planning import only_the_simplest_plan
from tests.reference import dense_ridge, text_like

ALPHAS = np.logspace(-1, 3, 20)
shapes = pytest.mark.parametrize("shape", [(400, 3000), (3000, 400)], ids=["wide", "tall"])
pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")


def passes(X, y, alphas):
    """Of one Krylov space. The smallest α is given twice, so that even one penalty is a path."""
    with only_the_simplest_plan():
        return br.ridge_path(X, y, np.r_[alphas, alphas[0]], solver="cg").convergence.passes


@shapes
def test_twenty_penalties_cost_little_more_than_the_smallest(shape):
    X, y = text_like(*shape, per_row=20)
    alone = passes(X, y, ALPHAS[:1])
    assert 30 < alone <= passes(X, y, ALPHAS) <= alone + 5


@shapes
def test_targets_share_passes(shape):
    X, y = text_like(*shape, per_row=20)
    several = np.column_stack([y, y[::-1], np.roll(y, 7)])
    assert passes(X, several, ALPHAS) <= max(passes(X, one, ALPHAS) for one in several.T) + 5


@shapes
def test_folds_and_penalties_share_passes(shape):
    X, y = text_like(*shape, per_row=20)
    model = br.RidgeCV(ALPHAS, cv=5, solver="cg").fit(X, y)
    final = br.Ridge(model.alpha_, solver="cg").fit(X, y).convergence_.passes
    assert model.convergence_.passes - final <= 1.3 * passes(X, y, ALPHAS[:1])


@shapes
def test_a_single_penalty_gains_from_its_preconditioner(shape):
    X, y = text_like(*shape, per_row=20)
    weights = np.random.default_rng(0).lognormal(0, 1.5, len(y))
    with only_the_simplest_plan():
        plain = br.ridge_path(X, y, [1, 1], sample_weight=weights, solver="cg").convergence.passes
    assert br.Ridge(1, solver="cg").fit(X, y, weights).convergence_.passes < 0.6 * plain


def test_auto_is_direct_only_where_the_short_dimension_is_small():
    assert br.Ridge().fit(*text_like(5000, 100, per_row=10)).solver_ == "direct"
    assert br.Ridge().fit(*text_like(100, 5000, per_row=10)).solver_ == "direct"
    assert br.Ridge().fit(*text_like(6000, 7000, per_row=10)).solver_ == "cg"


@pytest.mark.parametrize(("alpha", "solver"), [(1.0, "cg"), (1e-5, "direct")])
def test_auto_tries_iterating_before_a_costly_direct_solve(alpha, solver, monkeypatch):
    monkeypatch.setattr(Costs, "direct", lambda costs, systems: 20 * costs.one_pass(1))
    X, y = text_like(4000, 1100, per_row=30)
    if solver == "direct":  # nearly equal columns, which the preconditioner cannot tell apart
        X = X @ (sp.eye_array(1100) + sp.eye_array(1100, k=1))
    with mock.patch.object(inner, "iterate", wraps=inner.iterate) as trial:
        model = br.Ridge(alpha).fit(X, y)
    assert (trial.called, model.solver_, model.convergence_.converged) == (True, solver, True)
    assert model.convergence_.passes < 60
    np.testing.assert_allclose(model.coef_, dense_ridge(X, y, alpha)[0], atol=1e-4)


def at_least_limit(fit):
    """Follow the refusals up to the smallest limit that they allow."""
    limit = "1MB"
    for _ in range(6):
        try:
            return fit(limit)
        except MemoryError as error:
            limit = re.search(r"at least (\d+MB)", str(error))[1]
    raise AssertionError("The amounts that the refusals name never suffice.")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(30_000, 40_000), (40_000, 30_000)], ids=["wide", "tall"])
def test_short_of_memory_the_same_answers_take_more_passes(shape):
    X, y = text_like(*shape, per_row=3)
    alphas = np.logspace(2, 4, 40)

    def path(limit):
        return br.ridge_path(X, y, alphas, memory_limit=limit)

    roomy, tight = path("4GB"), at_least_limit(path)
    assert tight.convergence.passes > roomy.convergence.passes
    gap = X @ (tight.coef(100) - roomy.coef(100))
    assert gap.std() <= 2e-6 * y.std()
    np.testing.assert_allclose(tight.norms, roomy.norms, rtol=1e-5)

    def tuned(limit):
        return br.RidgeCV(alphas[::3], memory_limit=limit).fit(X, y)

    roomy, tight = tuned("4GB"), at_least_limit(tuned)
    assert tight.convergence_.passes > roomy.convergence_.passes
    # A penalty that is losing is known only to a tenth of its distance from the best.
    errors = roomy.cv_errors_
    allowed = np.maximum(2e-3 * errors, (errors - errors.min()) / 10)
    assert np.all(np.abs(tight.cv_errors_ - errors) <= allowed)


def test_diagnostics_fit_in_the_memory_that_folds_do():
    X, y = text_like(400_000, 30, per_row=1)
    assert br.RidgeCV([1], cv=2, memory_limit="460MB").fit(X, y).df_ == pytest.approx(30, abs=0.1)
    with mock.patch.object(Costs, "decomposing_is_cheap", return_value=False):
        estimate = br.RidgeCV([1], cv=2, memory_limit="460MB").fit(X, y).df_
    assert estimate == pytest.approx(30, abs=3 * np.sqrt(2 * 30))


def test_a_direct_solve_that_cannot_fit_names_the_amount_and_the_alternative():
    with pytest.raises(MemoryError, match=r'"cg".* at least \d+MB'):
        br.Ridge(solver="direct", memory_limit="1GB").fit(*text_like(9000, 9000, per_row=3))
