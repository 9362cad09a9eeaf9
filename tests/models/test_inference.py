"""Offsets, prior means, standard errors and leverages, against dense formulas."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigridge as br
from bigridge.fitting.linear.inference import Inverse
from tests.reference import text_like

T = np.array([[0.0], [1], [2]]), np.array([1.0, 3, 5])


def test_the_worked_cases():
    prior, shifted = br.Ridge(2, prior_mean=1).fit(*T), br.Ridge(2).fit(*T, offset=[0, 1, 2])
    np.testing.assert_allclose([*prior.coef_, prior.intercept_], [1.5, 1.5])
    np.testing.assert_allclose([*shifted.coef_, shifted.intercept_], [0.5, 1.5])
    np.testing.assert_allclose(shifted.predict(T[0], offset=[0, 1, 2]), [1.5, 3, 4.5])
    table = br.Ridge(2).fit(*T).standard_errors(T[0], noise=1)
    assert list(table) == ["column", "coefficient", "posterior", "sampling", "exact"]
    np.testing.assert_allclose(table.to_numpy(float), [[0, 1, 0.5, 0.125**0.5, 1]])
    np.testing.assert_allclose(br.Ridge(2).fit(*T).leverages(T[0]), [7 / 12, 1 / 3, 7 / 12])


class Case:
    """Weights with zeros, penalty factors, and a column with a huge mean."""

    def __init__(self, shape, n_free=2, fit_intercept=True):
        (n, p), rng = shape, np.random.default_rng(0)
        X, self.y = text_like(n, p, per_row=8)
        dense = rng.normal(size=(n, n_free + 1)) + np.r_[100 * fit_intercept, np.ones(n_free)]
        self.X = sp.hstack([dense, X[:, n_free + 1 :]], "csr")
        self.w, factors = rng.integers(0, 4, n) / 2, rng.uniform(0.5, 2, p)
        factors[1 : 1 + n_free] = 0
        self.model = br.Ridge(3, penalty_factor=factors, fit_intercept=fit_intercept, tol=1e-10)
        self.model.fit(self.X, self.y, self.w)

        A = self.X.toarray()
        A = np.sqrt(self.w)[:, None] * (A - fit_intercept * np.average(A, 0, self.w))
        S = np.linalg.inv(A.T @ A + 3 * np.diag(factors))
        self.leverages = np.diag(A @ S @ A.T) + fit_intercept * self.w / self.w.sum()
        residuals = self.y - self.model.predict(self.X)
        squares = self.w @ residuals**2
        self.groups = rng.integers(0, 40, n)
        gradients = np.eye(40)[self.groups].T @ (A * (np.sqrt(self.w) * residuals)[:, None])
        self.clustered = np.sqrt(np.diag(S @ gradients.T @ gradients @ S).clip(0))
        self.noise = np.sqrt(squares / (np.count_nonzero(self.w) - self.leverages.sum()))
        self.errors = self.noise * np.sqrt([np.diag(S), np.diag(S @ A.T @ A @ S).clip(0)]).T

    def table(self, **options):
        return self.model.standard_errors(self.X, self.y, sample_weight=self.w, **options)


shapes = pytest.mark.parametrize("shape", [(150, 260), (400, 90)], ids=["wide", "tall"])


@pytest.fixture
def too_large(monkeypatch):
    monkeypatch.setattr(Inverse, "if_it_fits", lambda problem, alpha: None)


@shapes
@pytest.mark.parametrize(
    ("n_free", "fit_intercept"), [(0, True), (2, True), (0, False), (70, True)]
)
def test_all_are_exact_where_the_short_dimension_fits(shape, n_free, fit_intercept):
    case = Case(shape, n_free, fit_intercept)
    table = case.table()
    np.testing.assert_allclose(table[["posterior", "sampling"]], case.errors, rtol=1e-7, atol=1e-7)
    assert table.exact.all()
    clustered = case.table(groups=case.groups)
    np.testing.assert_allclose(clustered.sampling, case.clustered, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(clustered.posterior, table.posterior)
    found = case.model.leverages(case.X, sample_weight=case.w)
    np.testing.assert_allclose(found, case.leverages, atol=1e-9)


@shapes
def test_columns_that_are_asked_for_are_exact_at_any_size(shape, too_large):
    case, columns = Case(shape), [40, 0, 2, 7]
    table = case.table(columns=columns, noise=case.noise)
    assert (table.column.tolist(), table.exact.all()) == (columns, True)
    np.testing.assert_allclose(table[["posterior", "sampling"]], case.errors[columns], 1e-7, 1e-9)
    clustered = case.table(columns=columns, noise=1, groups=case.groups).sampling
    np.testing.assert_allclose(clustered, case.clustered[columns], 1e-7, 1e-9)
    np.testing.assert_array_equal(table.coefficient, case.model.coef_[columns])


@shapes
def test_otherwise_they_are_estimates_and_say_so(shape, too_large):
    case = Case(shape)
    table = case.table()
    assert table.exact.tolist() == [False, True, True] + [False] * (shape[1] - 3)
    varies = case.errors[:, 1] > 1e-6
    ratios = table[["posterior", "sampling"]].to_numpy()[varies] / case.errors[varies]
    assert np.abs(ratios.mean(axis=0) - 1).max() < 0.06
    assert np.abs(ratios - 1).max() < 0.4
    ratios = case.table(groups=case.groups).sampling[varies] / case.clustered[varies]
    assert abs(ratios.mean() - 1) < 0.06
    assert np.abs(ratios - 1).max() < 0.4
    with pytest.warns(UserWarning, match="estimates"):
        found = case.model.leverages(case.X, sample_weight=case.w)
    assert np.abs(found - case.leverages).mean() < 0.03


@pytest.mark.parametrize(
    ("n_rows", "n_idle", "alpha"), [(200_000, 0, 1e-3), (400, 500, 2e-5)], ids=["tall", "wide"]
)
@pytest.mark.parametrize("inverts", [True, False])
def test_the_levels_of_categories_keep_their_digits(n_rows, n_idle, alpha, inverts, request):
    if not inverts:
        request.getfixturevalue("too_large")
    rng = np.random.default_rng(0)
    levels = np.hstack([np.eye(k)[rng.integers(0, k, n_rows)] for k in (5, 8)])
    X = sp.hstack([levels, sp.csr_array((n_rows, n_idle))], "csr")
    _, d, Vt = np.linalg.svd(levels - levels.mean(axis=0), full_matrices=False)
    expected = np.linalg.norm(Vt[:-2].T * (d / (d**2 + alpha))[:-2], axis=1)
    model = br.Ridge(alpha).fit(X, rng.normal(size=n_rows))
    table = model.standard_errors(X, columns=range(13), noise=1)
    # Iterating sums entries of 1/α over all the rows before they cancel, which costs a digit.
    np.testing.assert_allclose(table.sampling, expected, rtol=1e-6 if inverts else 1e-5)
    assert table.exact.all()


@pytest.mark.parametrize("has_checksums", [True, False], ids=["0.3.0", "0.2.0"])
def test_other_data_than_the_fit_had_is_refused(has_checksums):
    X, y, w, offset = np.random.default_rng(0).uniform(size=(4, 50))
    X, model = X[:, None], br.Ridge().fit(X[:, None], y, w, offset=offset)
    if not has_checksums:
        model._facts_ = replace(model._facts_, weights_checksum=None, offset_checksum=None)
    same = {"X": X, "y": y, "sample_weight": w, "offset": offset}
    model.standard_errors(**same | {"X": sp.csr_array(X, dtype=np.float32)})
    for changed, cause in [
        ({name: values[:40] for name, values in same.items()}, "40 rows"),
        ({"X": 2 * X}, "columns' values"),
        ({"y": -y}, "targets differ"),
        ({"sample_weight": None}, "had weights"),
        ({"sample_weight": w[::-1]}, "weights,? differ"),
        ({"offset": None}, "had an offset"),
        *[({"offset": -offset}, "offset differs")] * has_checksums,
    ]:
        with pytest.raises(br.DataError, match=cause):
            model.standard_errors(**same | changed)
    for rows, weights in ((X, None), (X[:40], w[:40]), (2 * X, w)):
        with pytest.raises(br.DataError, match="not the training data"):
            model.leverages(rows, sample_weight=weights)


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_the_groups_of_the_fit_are_used_or_asked_for(tmp_path):
    (X, y), groups = text_like(60, 20, per_row=5), np.arange(60) // 3
    model = br.RidgeCV([1]).fit(X, y, groups=groups)
    with pytest.raises(br.DataError, match="groups="):
        model.standard_errors(X, y)
    expected = model.standard_errors(X, y, groups=groups)
    for field in ("groups", "row_ids"):
        data = br.to_zarr(tmp_path / field, X, y, **{field: groups})
        pd.testing.assert_frame_equal(model.standard_errors(data), expected)


def test_least_squares_has_the_textbook_errors_and_columns_have_names():
    rng = np.random.default_rng(0)
    frame, y = (
        pd.DataFrame(rng.normal(size=(30, 2)) * [1, 1e8], columns=["a", "b"]),
        rng.normal(size=30),
    )
    slope, covariance = np.polyfit(frame.b / 1e8, y, 1, cov=True)
    table = br.Ridge(0).fit(frame[["b"]], y).standard_errors(frame, y, columns="b")
    expected = np.array([slope[0], *[covariance[0, 0] ** 0.5] * 2]) / 1e8
    np.testing.assert_allclose(table.iloc[0, 1:4].to_numpy(float), expected)
    twice = frame.assign(b=frame.a)
    with pytest.raises(br.DataError, match="dependent"):
        br.Ridge(0).fit(twice, y).standard_errors(twice, y)
    with pytest.raises(ValueError, match='columns has "c"'):
        br.Ridge().fit(frame, y).standard_errors(frame, y, columns=["a", "c"])


def test_each_target_has_its_penalty_prior_mean_and_errors():
    X, y = text_like(60, 20, per_row=5)
    Y, offset, prior = np.c_[y, -2 * y], np.arange(60.0), np.outer([1, 2], np.arange(20))
    both = br.Ridge([1, 5], prior_mean=prior, tol=1e-10).fit(X, Y, offset=offset)
    table = both.standard_errors(X, Y, offset=offset)
    for k, alpha in enumerate([1, 5]):
        rest = Y[:, k] - offset - X @ prior[k]
        alone = br.Ridge(alpha, tol=1e-10).fit(X, rest)
        np.testing.assert_allclose(both.coef_[k], alone.coef_ + prior[k])
        np.testing.assert_allclose(
            table[table.target == k].sampling, alone.standard_errors(X, rest).sampling
        )
        np.testing.assert_allclose(both.leverages(X)[:, k], alone.leverages(X))


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_a_store_brings_its_offset_to_tuning_and_to_predictions(tmp_path):
    X, y = text_like(60, 20, per_row=5)
    offset = np.sin(np.arange(60))
    data = br.to_zarr(tmp_path / "d", X, y + offset, offset=offset)
    br.RidgeCV([1, 10], prior_mean=0.5).fit(data).save(tmp_path / "m")
    model, plain = (
        br.load_model(tmp_path / "m"),
        br.RidgeCV([1, 10]).fit(X, y - 0.5 * X.sum(axis=1)),
    )
    np.testing.assert_allclose(model.cv_errors_, plain.cv_errors_)
    expected = plain.predict(X) + 0.5 * X.sum(axis=1) + offset
    np.testing.assert_allclose(model.predict(data[10:]), expected[10:])
    np.testing.assert_allclose(model.leverages(data).sum(), model.df_ + 1)
    np.testing.assert_allclose(br.Lasso(0.01).fit(data).coef_, br.Lasso(0.01).fit(X, y).coef_)
    with pytest.raises(br.DataError, match="has an offset"):
        br.KernelRidge().fit(data)
