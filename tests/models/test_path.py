import numpy as np
import pytest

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
