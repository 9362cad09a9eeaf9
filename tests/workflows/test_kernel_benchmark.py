import pytest

import bigridge as br
from workflows.benchmarks import kernel


@pytest.mark.slow
def test_a_small_run_meets_every_target(tmp_path):
    figures = list(kernel.on_centres(tmp_path, rows=2000, centres=50))
    assert [figure.met for figure in figures] == [True] * 3


@pytest.mark.parametrize(
    ("n_centers", "check"), [(None, kernel.exact_error), (30, kernel.error_on_centres)]
)
def test_the_checks_tell_a_right_fit_from_a_wrong_one(n_centers, check):
    X, y = kernel.surface(300)

    def error(alpha, shift=0):
        model = br.KernelRidge(alpha, gamma=kernel.GAMMA, n_centers=n_centers, tol=1e-10).fit(X, y)
        return check(X, y, model.dual_coef_, model.intercept_ + shift)

    assert error(kernel.ALPHA) < 1e-9
    assert min(error(1.001 * kernel.ALPHA), error(kernel.ALPHA, 1e-4)) > kernel.TOL
