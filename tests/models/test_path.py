import numpy as np
import pytest
from matplotlib.figure import Figure

import bigridge as br
from tests.reference import dense_ridge, text_like

shapes = pytest.mark.parametrize("shape", [(40, 90), (90, 40)], ids=["wide", "tall"])


@shapes
def test_an_alpha_on_or_off_the_grid(shape):
    X, y = text_like(*shape, per_row=8)
    path = br.ridge_path(X, y, [10, 0.5, 10], solver="cg", tol=1e-9)
    assert list(path.alphas) == [10, 0.5, 10]
    for alpha in (0.5, 3, 0):
        np.testing.assert_allclose(path.coef(alpha), dense_ridge(X, y, alpha)[0], atol=1e-6)
    with pytest.raises(ValueError, match="not negative"):
        path.coef(-1)


@shapes
@pytest.mark.parametrize("n_targets", [1, 3])
def test_predictions_have_one_row_an_alpha(shape, n_targets):
    X, y = text_like(*shape, per_row=8)
    y = y if n_targets == 1 else np.column_stack([y, y**2, -y])
    path = br.ridge_path(X, y, tol=1e-9)
    exact = (dense_ridge(X, y, alpha) for alpha in path.alphas)
    expected = [X[:7] @ coef.T + intercept for coef, intercept in exact]
    np.testing.assert_allclose(path.predict(X[:7]), expected, atol=1e-6)


def test_the_default_grid_follows_the_datas_scale():
    X, y = text_like(40, 90, per_row=8)
    np.testing.assert_allclose(br.ridge_path(100 * X, y).alphas, 1e4 * br.ridge_path(X, y).alphas)


@shapes
@pytest.mark.parametrize("share", [1e-4, 0.5, 0.999])
def test_at_norm_solves_the_constraint_form(shape, share):
    X, y = text_like(*shape, per_row=8)
    radius = share * np.linalg.norm(dense_ridge(X, y, 0)[0])
    model = br.ridge_path(X, y, [3, 30], solver="cg", tol=1e-9).at_norm(radius)
    assert np.linalg.norm(model.coef_) == pytest.approx(radius, rel=1e-7)
    coef, intercept = dense_ridge(X, y, model.alpha)
    np.testing.assert_allclose(model.predict(X), X @ coef + intercept, atol=1e-6)


def test_at_norm_is_least_squares_for_a_target_that_is_within_the_norm():
    X, y = text_like(90, 10, per_row=4)
    radius = 2 * np.linalg.norm(dense_ridge(X, y, 0)[0])
    path = br.ridge_path(X, np.column_stack([y, 10 * y]))
    model = path.at_norm(radius)
    assert model.alpha[0] == 0 < model.alpha[1]
    assert np.linalg.norm(model.coef_, axis=1) == pytest.approx([radius / 2, radius])
    with pytest.raises(ValueError, match="above 0"):
        path.at_norm(0)


@shapes
def test_plot_draws_the_largest_coefficients_by_name(shape, tmp_path):
    X, y = text_like(*shape, per_row=8)
    names = [f"word {j}" for j in range(shape[1])]
    path = br.ridge_path(br.to_zarr(tmp_path / "x.zarr", X, y, column_ids=names), alphas=[1, 9, 81])
    ax = path.plot(Figure().subplots())
    largest = np.abs(path.coefs[0]).argmax()
    assert ax.get_legend().get_texts()[0].get_text() == names[largest]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), path.coefs[:, largest])


@pytest.mark.parametrize("is_dense", [False, True])
def test_a_path_notices_that_its_matrix_was_changed(is_dense):
    X, y = text_like(12, 30, per_row=8)
    X = X.toarray() if is_dense else X
    path = br.ridge_path(X, y, [1])
    X *= 2
    with pytest.raises(br.DataError, match="X was changed"):
        path.coef(1)


def test_intercepts_take_one_pass_however_many_alphas():
    words, y = text_like(40, 90, per_row=8)
    X = np.c_[words.toarray(), 100 + np.arange(40) % 3]
    path = br.ridge_path(X, y)
    expected = [dense_ridge(X, y, alpha)[1] for alpha in path.alphas]
    np.testing.assert_allclose(path.intercepts, expected, rtol=1e-6)
    assert path._job.engine.passes == path.convergence.passes + 1


def test_a_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="max_iter") as caught:
        br.ridge_path(*text_like(40, 90, per_row=8), solver="cg", max_iter=1)
    assert caught[0].filename == __file__
