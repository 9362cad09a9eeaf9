"""KernelRidge against scikit-learn, and against dense solves where that has no such model."""

import dask
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import sklearn.kernel_ridge
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import bigridge as br
from bigridge import KernelRidge
from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.sources import DenseSource
from bigridge.operators.kernel_matrix import KernelMatrix, fine_blocks, measure_rows
from tests.reference import cases, text_like

KERNELS = ["rbf", "polynomial", "linear"]
SMALL_BLOCKS = {"bigridge.block-size": "500kB"}


def gram(model, X, Z):
    X, Z = (np.asarray(M.toarray() if sp.issparse(M) else M, float) for M in (X, Z))
    gamma = model.gamma or 1 / X.shape[1]
    if model.kernel == "rbf":
        return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))
    return X @ Z.T if model.kernel == "linear" else (gamma * X @ Z.T + model.coef0) ** model.degree


def dense_predictions(model, X, y, weights, new):
    """From the stationary point's bordered system: K a + b + αa/w = y, and Σa = 0."""
    w = np.ones(len(y)) if weights is None else weights
    X, y, w = X[w > 0], y[w > 0], w[w > 0]
    system = gram(model, X, X) + np.diag(model.alpha / w)
    if not model.fit_intercept:
        return gram(model, new, X) @ np.linalg.solve(system, y)
    ones = np.ones((len(y), 1))
    sides = np.concatenate([y, 0 * y[:1]])
    found = np.linalg.solve(np.block([[system, ones], [ones.T, 0]]), sides)
    return gram(model, new, X) @ found[:-1] + found[-1]


def dense_predictions_on_centres(model, X, y, weights, new):
    """By least squares on the centres' columns, over rows that add the penalty."""
    centres = X[np.flatnonzero(model.dual_coef_.reshape(len(y), -1).any(axis=1))]
    roots = np.sqrt(np.ones(len(y)) if weights is None else weights)[:, None]
    penalty = model.alpha**0.5 * scipy.linalg.cholesky(gram(model, centres, centres))

    def columns(rows):
        return np.column_stack([gram(model, rows, centres), [model.fit_intercept] * rows.shape[0]])

    stacked = np.vstack([roots * columns(X), np.pad(penalty, ((0, 0), (0, 1)))])
    sides = np.pad(roots * y.reshape(len(y), -1), ((0, len(penalty)), (0, 0)))
    return (columns(new) @ np.linalg.lstsq(stacked, sides)[0]).reshape(-1, *y.shape[1:])


def waves(n, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, 3 + np.sin(2 * X[:, 0]) + X[:, -1] ** 2 + 0.3 * rng.standard_normal(n)


def mixed(n):
    """A few full columns beside many sparse ones."""
    (words, score), (numbers, y) = text_like(n, 400, per_row=6), waves(n)
    return sp.hstack([words[:, :200], numbers, words[:, 200:]], format="csr"), y + score / 5


@pytest.mark.slow
@pytest.mark.filterwarnings("default")
@parametrize_with_checks([KernelRidge(tol=1e-11), KernelRidge(n_centers=300, tol=1e-10)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("kernel", "make"), [("rbf", waves), ("rbf", mixed), ("polynomial", mixed), ("linear", waves)]
)
def test_it_matches_scikit_learn_over_many_blocks(kernel, make):
    X, y = make(1400)
    rng = np.random.default_rng(1)
    y, weights = np.column_stack([y, rng.random(1400)])[:1300], rng.lognormal(size=1300)
    shared = {"alpha": np.array([0.05, 3]), "kernel": kernel, "gamma": 0.1, "degree": 2}
    peer = sklearn.kernel_ridge.KernelRidge(**shared).fit(X[:1300], y, weights)
    with dask.config.set(SMALL_BLOCKS):
        model = KernelRidge(**shared, fit_intercept=False, tol=1e-10).fit(X[:1300], y, weights)
        np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-6)
    np.testing.assert_allclose(model.dual_coef_, peer.dual_coef_, atol=1e-5)
    assert not model.intercept_.any()


@settings(max_examples=40)
@given(cases(), st.sampled_from(KERNELS), st.sampled_from([1e-2, 1e-5]), st.booleans())
def test_the_error_bounds_the_distance_from_the_dense_fit(case, kernel, tol, on_centres):
    X, y, weights = case.X, case.y, case.weights
    if kernel != "rbf":
        X = X / max(abs(X).max(), 1)
    model = KernelRidge(0.3, kernel=kernel, fit_intercept=case.options["fit_intercept"], tol=tol)
    model.set_params(n_centers=len(y) if on_centres else None).fit(X, y, weights)
    w = np.ones(len(y)) if weights is None else weights
    gaps = model.predict(X) - dense_predictions(model, X, y, weights, X)
    centred = y - np.average(y, axis=0, weights=w) * model.fit_intercept
    assert np.sqrt((w @ gaps**2) / (w @ centred**2)).max() <= model.convergence_.error + 1e-8
    assert model.convergence_.error <= tol


@pytest.mark.parametrize(
    ("kernel", "fit_intercept"), [("rbf", True), ("polynomial", True), ("linear", False)]
)
def test_centres_give_the_least_squares_fit_in_their_span(kernel, fit_intercept):
    X, y = mixed(10_000)  # enough for the sketch to merge rows
    weights = np.random.default_rng(1).lognormal(size=10_000) * (np.arange(10_000) % 7 > 0)
    y = np.column_stack([y, -(y**2)])
    model = KernelRidge(0.01, kernel=kernel, gamma=0.1, n_centers=60, fit_intercept=fit_intercept)
    model.set_params(tol=1e-9).fit(X, y, weights)
    expected = dense_predictions_on_centres(model, X, y, weights, X)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)
    assert np.count_nonzero(weights[model.dual_coef_.any(axis=1)]) == 60
    assert model.convergence_.iterations < 25


def test_centres_that_add_nothing_are_dropped():
    X, y = waves(500)
    model = KernelRidge(kernel="linear", n_centers=50, tol=1e-10).fit(X, y)
    assert np.count_nonzero(model.dual_coef_) == 4
    np.testing.assert_allclose(model.predict(X), br.Ridge().fit(X, y).predict(X), atol=1e-8)


def test_the_preconditioner_makes_short_work_of_a_small_penalty():
    X, y = waves(1200)
    model = KernelRidge(1e-4, gamma=0.5).fit(X, y)
    expected = dense_predictions(model, X, y, None, X)
    assert np.linalg.norm(model.predict(X) - expected) <= 1e-6 * np.linalg.norm(y - y.mean())
    assert model.convergence_.iterations < 100


@pytest.mark.parametrize("n_centers", [None, 2])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_intercept_is_not_penalised(kernel, n_centers):
    model = KernelRidge(2, kernel=kernel, n_centers=n_centers)
    assert model.fit([[0], [1], [2]], [100, 100, 100]).predict([[50]]) == [100]
    assert model.fit(np.zeros((3, 2)), [1, 3, 5]).predict([[0, 0]]) == pytest.approx([3])


@pytest.mark.parametrize("share", [1.0, 0.5, 0.1])
@pytest.mark.parametrize("n_centers", [None, 40])
def test_distances_keep_their_digits_on_a_timestamp_column(share, n_centers):
    X, y = waves(400)
    X[:, 0] = (1.7e9 + X[:, 0]) * (np.random.default_rng(1).random(400) < share)
    model = KernelRidge(0.1, gamma=0.5, n_centers=n_centers, tol=1e-10).fit(X[:300], y[:300])
    reference = dense_predictions_on_centres if n_centers else dense_predictions
    expected = reference(model, X[:300], y[:300], None, X)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-7)


def test_a_kernel_that_rounding_has_flattened_does_not_pass_for_converged():
    with pytest.warns(ConvergenceWarning, match="standardize=True"):
        model = KernelRidge(2, kernel="linear").fit(1.7e9 + np.arange(3.0)[:, None], [1, 3, 5])
    assert not model.convergence_.converged


def test_stopping_short_warns_and_bounds_the_error():
    X, y = waves(1000, 8)
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = KernelRidge(0.1, max_iter=3).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        gap = np.linalg.norm(model.predict(X) - dense_predictions(model, X, y, None, X))
    assert 1e-6 < gap / np.linalg.norm(y - y.mean()) <= model.convergence_.error


@pytest.mark.parametrize("n_centers", [None, 30])
def test_every_kind_of_input_gives_the_same_fit(tmp_path, n_centers):
    X, y = mixed(600)
    order = np.random.default_rng(0).permutation(600)
    reversed_columns = np.arange(X.shape[1])[::-1]
    unsorted = X[:, reversed_columns].sorted_indices()[:, reversed_columns]
    assert not unsorted.has_sorted_indices
    shuffled = br.to_zarr(tmp_path / "X.zarr", X[np.argsort(order)])[order]
    model = KernelRidge(gamma=0.1, n_centers=n_centers, tol=1e-10)
    expected = model.fit(X, y).predict(X)
    with dask.config.set(SMALL_BLOCKS):
        for rows in (unsorted, X.tocsc(), shuffled):
            np.testing.assert_allclose(model.fit(rows, y).predict(rows), expected, atol=1e-8)
    assert model.predict(shuffled[:0]).shape == (0,)


@pytest.mark.parametrize("n_centers", [None, 30])
@pytest.mark.parametrize("make", [waves, lambda n: text_like(n, 5000, per_row=2)])
def test_a_saved_model_carries_its_rows(tmp_path, make, n_centers):
    X, y = make(200)
    data = br.to_zarr(tmp_path / "X.zarr", X, y)
    model = KernelRidge(gamma=0.3, n_centers=n_centers).fit(data)
    expected, score = model.predict(X), model.score(data)
    model.save(tmp_path / "model.zarr")
    br.to_zarr(tmp_path / "X.zarr", X * 2, overwrite=True)
    br.load_model(tmp_path / "model.zarr").save(tmp_path / "again.zarr")
    loaded = br.load_model(tmp_path / "again.zarr")
    np.testing.assert_allclose(loaded.predict(X), expected, atol=1e-12)
    assert loaded.score(X, y) == pytest.approx(score)


@pytest.mark.parametrize(("columns", "memory_limit"), [(4, None), (4000, "450MB")])
def test_changing_the_training_array_does_not_change_the_model(columns, memory_limit):
    X, y = waves(280, columns)
    model, new = KernelRidge(memory_limit=memory_limit).fit(X, y), X[:5].copy()
    expected = dense_predictions(model, X, y, None, new)
    X[:] = 0
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("n_centers", [None, 40])
def test_on_a_cluster(tmp_path, cluster, n_centers):
    X, y = mixed(1030)
    data = br.to_zarr(tmp_path / "X.zarr", X, y)
    model = KernelRidge(30, gamma=0.02, n_centers=n_centers, tol=1e-9)
    predictions = model.fit(data).predict(data)
    reference = dense_predictions_on_centres if n_centers else dense_predictions
    np.testing.assert_allclose(predictions, reference(model, X, y, None, X), atol=1e-7)


def test_the_product_survives_a_new_cut_as_when_workers_join():
    (X, y), budget = waves(1500), MemoryBudget()
    model = KernelRidge(gamma=1)
    blocks, function = (
        Engine(DenseSource(X), budget).along(Axis.ROWS, fine_blocks),
        model._checked_kernel(),
    )
    matrix = KernelMatrix(blocks, function, *measure_rows(blocks, function))
    budget.block_bytes = 200_000
    matrix.blocks._assign()
    np.testing.assert_allclose(matrix.times(y[None])[0], gram(model, X, X) @ y)


@pytest.mark.parametrize(
    ("n_centers", "phase", "events"),
    [(None, "Preconditioning", 3), (None, "Fitting", 3), (20, "Fitting", 3)],
)
def test_an_interrupted_fit_carries_on(tmp_path, n_centers, phase, events):
    X, y = waves(20_000 if n_centers else 300, 8)
    model = KernelRidge(n_centers=n_centers, tol=1e-10)
    expected, passes = model.fit(X, y).dual_coef_, model.convergence_.passes
    seen = []

    def interrupt(event):
        seen.append(event.phase)
        if seen.count(phase) == events:
            raise KeyboardInterrupt

    with (
        dask.config.set({"bigridge.checkpoint-interval": "0s"}),
        progress.listening(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.set_params(checkpoint=tmp_path).fit(X, y)
    np.testing.assert_allclose(model.fit(X, y).dual_coef_, expected, atol=1e-10)
    assert model.convergence_.passes <= passes - (events + 3)
    assert model.fit(X, y).convergence_.passes == 0


def test_too_many_centres_for_the_limit_are_refused():
    with pytest.raises(MemoryError, match=r"5,000 centres needs a memory limit of at least \d+MB"):
        KernelRidge(n_centers=5000, memory_limit="500MB").fit(*waves(6000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "alpha must be above 0"),
        ({"alpha": [1, 2]}, "alpha has 2 values"),
        ({"kernel": "sigmoid"}, "kernel must be one of"),
        ({"gamma": -1}, "gamma must be finite"),
        ({"gamma": [1, 2]}, "gamma must be a single number"),
        ({"degree": 2.5}, "degree must be a whole number"),
        ({"coef0": -1}, "coef0 must be finite"),
        ({"n_centers": 0}, "n_centers must be a whole number"),
        ({"kernel": "poly", "degree": 2000}, "The kernel at row .* too large"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KernelRidge(**options).fit(*waves(10))
