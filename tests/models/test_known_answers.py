"""Cases worked by hand, and published values."""

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from tests.reference import PUBLIC_DATA, Case, needs_public_data, text_like

X = np.array([[0.0], [1.0], [2.0]])
Y = np.array([1.0, 3.0, 5.0])
SOLVERS = ["cg", "direct", "rsvd", "auto"]
every_solver = pytest.mark.parametrize("solver", SOLVERS)

INPUTS = {
    "list": lambda folder: X.tolist(),
    "integers": lambda folder: X.astype(np.int8),
    "Fortran order": lambda folder: np.asfortranarray(X),
    "DataFrame": lambda folder: pd.DataFrame(X, columns=["x"]),
    "sparse DataFrame": lambda folder: pd.DataFrame.sparse.from_spmatrix(sp.csr_matrix(X)),
    "dense Dask": lambda folder: dask.array.from_array(X, chunks=2),
    "sparse Dask": lambda folder: dask.array.from_array(X, chunks=2).map_blocks(sp.csr_array),
    "Dataset": lambda folder: br.to_zarr(folder / "t.zarr", X),
    "path": lambda folder: (br.to_zarr(folder / "t.zarr", X), folder / "t.zarr")[1],
    "repeated entries": lambda folder: sp.coo_array(([1, 1, 1], ([1, 2, 2], [0, 0, 0])), (3, 1)),
    **{
        f"{name}_{kind}": lambda folder, name=name, kind=kind: getattr(sp, f"{name}_{kind}")(X)
        for name in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
        for kind in ("array", "matrix")
    },
}


@pytest.mark.parametrize("kind", INPUTS)
def test_every_kind_of_input(kind, tmp_path):
    data = INPUTS[kind](tmp_path)
    model = br.Ridge(2).fit(data, Y)
    assert (model.coef_[0], model.intercept_) == pytest.approx((1, 2))
    assert model.predict(data) == pytest.approx([2, 3, 4])


@every_solver
@pytest.mark.parametrize("empty_columns", [0, 5], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("change", "slope", "intercept"),
    [
        ({}, 1, 2),
        ({"y": Y + 1000}, 1, 1002),
        ({"sample_weight": [1, 1, 2]}, 22 / 19, 39 / 19),
        ({"factor": 0}, 2, 1),
        ({"factor": 3}, 0.5, 2.5),
        ({"standardize": True, "alpha": 3}, 1, 2),
        ({"X": X + 1.7e9}, 1, 2 - 1.7e9),
    ],
)
def test_three_points(change, slope, intercept, empty_columns, solver):
    data = sp.csr_array(np.pad(change.get("X", X), ((0, 0), (0, empty_columns))))
    model = br.Ridge(
        change.get("alpha", 2),
        standardize=change.get("standardize", False),
        penalty_factor=[change["factor"], *[1] * empty_columns] if "factor" in change else None,
        solver=solver,
    ).fit(data, change.get("y", Y), change.get("sample_weight"))
    assert model.coef_ == pytest.approx([slope, *[0] * empty_columns], rel=1e-10)
    assert model.intercept_ == pytest.approx(intercept, rel=1e-10)


@every_solver
def test_a_repeated_row_with_two_targets_at_alpha_zero(solver):
    model = br.Ridge(0, fit_intercept=False, solver=solver).fit([[1, 0, 0], [1, 0, 0]], [1, 3])
    assert model.coef_ == pytest.approx([2, 0, 0])


@every_solver
@pytest.mark.parametrize("empty_columns", [0, 5], ids=["tall", "wide"])
def test_one_large_column_does_not_fool_the_stop(solver, empty_columns):
    data = np.pad([[1e6, 0], [-1e6, 0], [0, 1], [0, -1]], ((0, 0), (0, empty_columns)))
    y = [1, -1, 1, -1]
    assert br.Ridge(2, solver=solver).fit(data, y).coef_[:2] == pytest.approx([1e-6, 0.5])
    path = br.ridge_path(data, y, [2, 6, 0], solver=solver)
    np.testing.assert_allclose(path.coefs[:, :2], [[1e-6, 0.5], [1e-6, 0.25], [1e-6, 1]], 1e-6)


def test_the_best_alpha_at_the_edge_of_a_users_grid():
    with pytest.warns(UserWarning, match="10, is at the edge of the grid"):
        model = br.RidgeCV([0.1, 1, 10]).fit([[1], [-1], [1], [-1]], [1, 1, -1, -1])
    assert model.alpha_ == 10


def test_three_folds_of_three_points_are_leave_one_out():
    assert br.RidgeCV([2], cv=3).fit(X, Y).cv_errors_ == pytest.approx([3.84])


@every_solver
def test_a_constant_target(solver):
    model = br.Ridge(solver=solver).fit(X, [0.1] * 3)
    assert (model.coef_[0], model.intercept_) == (0, pytest.approx(0.1))
    assert model.convergence_.error == 0


@every_solver
@pytest.mark.parametrize("shape", [(150, 600), (600, 150)], ids=["wide", "tall"])
def test_text_with_a_timestamp_column(solver, shape):
    words, y = text_like(*shape, per_row=20)
    seconds = 1.7e9 + 3e7 * np.random.default_rng(1).random(len(y))
    y = y + (seconds - 1.7e9) / 1e7
    data = sp.hstack([words, seconds[:, None]], format="csr")
    model = br.Ridge(3, solver=solver).fit(data, y)
    # The same problem in units that a dense solver can handle.
    factors = np.r_[np.ones(shape[1]), 1e-14]
    scaled = sp.hstack([words, (seconds[:, None] - 1.7e9) / 1e7], format="csr")
    case = Case(scaled, y, None, {"fit_intercept": True, "penalty_factor": factors})
    coef, intercept = case.exact(3)
    gap = model.predict(data) - (scaled @ coef + intercept)
    assert np.linalg.norm(gap) <= 1e-6 * np.linalg.norm(y - y.mean())


def test_a_direction_too_slight_for_the_gram_matrix_is_not_called_converged():
    rng = np.random.default_rng(0)
    common, slight = rng.standard_normal((2, 200))
    with pytest.warns(ConvergenceWarning, match="rounding"):
        model = br.Ridge(0, solver="direct").fit(np.c_[common, common + 1e-9 * slight], slight)
    assert not model.convergence_.converged


@needs_public_data
@every_solver
@pytest.mark.parametrize("name", ["Longley", "Norris", "NoInt1"])
def test_nist_certified_values(name, solver):
    lines = (PUBLIC_DATA / "nist" / f"{name}.dat").read_text().splitlines()
    rows = [line.split() for line in lines[:60]]
    certified = [float(row[1]) for row in rows if len(row) == 3 and row[0][0] == "B"]
    table = np.loadtxt(lines[60:])
    has_intercept = name != "NoInt1"
    model = br.Ridge(0, fit_intercept=has_intercept, solver=solver).fit(table[:, 1:], table[:, 0])
    found = [model.intercept_] * has_intercept + list(model.coef_)
    assert found == pytest.approx(certified, rel=1e-9, abs=0)


@needs_public_data
@pytest.mark.parametrize(("tol", "intercept_slack"), [(1e-6, 1e-6), (1e-9, 5e-9)])
def test_movie_reviews(tol, intercept_slack, tmp_path):
    words, y = load_svmlight_file(str(PUBLIC_DATA / "movie-reviews" / "reviews.svm"))
    data = br.to_zarr(tmp_path / "reviews.zarr", words, y)
    held_out = np.arange(len(data)) % 10 == 0
    model = br.Ridge(10, tol=tol).fit(data[~held_out])
    assert model.score(data[held_out]) == pytest.approx(0.451135, abs=5e-7)
    assert model.intercept_ == pytest.approx(-0.10588184, abs=intercept_slack)
    assert np.linalg.norm(model.coef_) == pytest.approx(21.99408569, abs=max(2e-8, tol))
