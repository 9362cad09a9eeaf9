"""Bad input, stopping short, and the smaller parts of the interface."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from tests.reference import Case, dense_ridge, text_like

X, Y = text_like(80, 200, per_row=10)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"alpha": -1}, "alpha must be finite and not negative, but has the value -1"),
        ({"alpha": np.nan}, "alpha must be finite"),
        ({"alpha": "1"}, "alpha must be a number"),
        ({"alpha": [1, 2]}, "alpha has 2 values, but y has 1 targets"),
        ({"penalty_factor": [1, 2]}, "penalty_factor has 2 values, but X has 200 columns"),
        ({"penalty_factor": -np.ones(200)}, "penalty_factor must be finite and not negative"),
        ({"solver": "lsqr"}, "solver must be one of"),
        ({"tol": -1}, "tol must be at least 0"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"fit_intercept": "no"}, "fit_intercept must be True or False"),
        ({"memory_limit": "lots"}, "memory_limit must be a number of bytes"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        br.Ridge(**parameters).fit(X, Y)


def with_value(array, place, value):
    changed = np.array(array)
    changed[place] = value
    return changed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((sp.csr_array(with_value(X.toarray(), (3, 7), np.nan)), Y), "row 3, column 7: .* NaN"),
        ((with_value(X.toarray(), (3, 7), -np.inf), Y), "row 3, column 7: .* infinite"),
        ((with_value(X.toarray(), (3, 7), 1e200), Y), "column 7: the values are too large"),
        ((X, with_value(Y, 5, np.inf)), "y, row 5: .* infinite"),
        ((X, with_value(Y, 5, 1e200)), "y: the values are too large"),
        ((X, 1e-170 * Y), "y: the values are too small"),
        ((1e-90 * X, Y), "the values are too small"),
        ((X, Y, np.full(80, 1e-200)), "sample_weight: the values are too small"),
        ((X, Y[1:]), "y has 79 values, but X has 80 rows"),
        ((X, None), "target y is None"),
        ((X, Y, with_value(np.ones(80), 2, -1)), "sample_weight, row 2: -1.0 is negative"),
        ((X, Y, np.zeros(80)), "Every sample_weight is zero"),
    ],
)
def test_bad_data(arguments, message):
    with pytest.raises(br.DataError, match=message):
        br.Ridge().fit(*arguments)


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_stopping_short_warns_and_still_bounds_the_error(alpha):
    with pytest.warns(ConvergenceWarning, match="max_iter=3 iterations. Raise max_iter"):
        model = br.Ridge(alpha, solver="cg", max_iter=3).fit(X, Y)
    record = model.convergence_
    assert (record.converged, record.iterations) == (False, 3)
    error = Case(X, Y, None, {"fit_intercept": True}).error(model.coef_, model.intercept_, alpha)
    assert 1e-6 < error <= record.error


@pytest.mark.parametrize("solver", ["cg", "direct"])
def test_a_tol_beyond_floating_point_ends_with_a_warning(solver):
    with pytest.warns(ConvergenceWarning, match="rounding"):
        model = br.Ridge(solver=solver, tol=0).fit(X, Y)
    np.testing.assert_allclose(model.coef_, dense_ridge(X, Y, 1)[0], atol=1e-11)


@pytest.mark.parametrize("solver", ["cg", "direct"])
def test_an_alpha_for_each_target(solver):
    model = br.Ridge([5, 0, 0.1], solver=solver, tol=1e-9).fit(X, np.column_stack([Y, Y, -Y]))
    expected = [dense_ridge(X, y, alpha)[0] for y, alpha in ((Y, 5), (Y, 0), (-Y, 0.1))]
    np.testing.assert_allclose(model.coef_, expected, atol=1e-6)


def test_a_negligible_alpha_on_a_wide_matrix_keeps_the_least_norm():
    wide = np.random.default_rng(0).standard_normal((40, 400)) * np.geomspace(1, 1000, 400)
    exact = dense_ridge(wide, Y[:40], 1e-3)[0]
    coef = br.Ridge(1e-3, solver="cg").fit(wide, Y[:40]).coef_
    assert np.linalg.norm(coef - exact) < 1e-6 * np.linalg.norm(exact)


def test_columns_keep_their_names_and_are_found_by_them():
    frame = pd.DataFrame({"age": [0.0, 1, 2], "größe": [1.0, 1, 1]})
    model = br.Ridge(2).fit(frame, [1, 3, 5])
    assert model.coefficients()["coefficient"].to_dict() == pytest.approx({"age": 1, "größe": 0})
    assert list(model.feature_names_in_) == ["age", "größe"]
    assert model.predict(frame[["größe", "age"]]) == pytest.approx([2, 3, 4])
    with pytest.raises(br.DataError, match='no columns named "größe"'):
        model.predict(frame.set_axis(["age", "size"], axis=1))


def test_fitting_changes_neither_its_input_nor_its_store(tmp_path):
    data = br.to_zarr(tmp_path / "x.zarr", X, Y)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    matrix, y, weights, factors = X.copy(), Y.copy(), np.full(80, 2.0), np.full(200, 3.0)
    for source in (data, matrix):
        br.Ridge(standardize=True, penalty_factor=factors).fit(source, y, weights)
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert ((matrix != X).nnz, set(y - Y), set(weights), set(factors)) == (0, {0}, {2}, {3})


def test_verbose_writes_progress_to_standard_error(capsys):
    br.Ridge(solver="cg").fit(X, Y)
    assert capsys.readouterr() == ("", "")
    br.Ridge(solver="cg", verbose=True).fit(X, Y)
    assert "Fitting" in capsys.readouterr().err
