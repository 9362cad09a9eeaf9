"""The fit: against dense references, on awkward matrices, and wherever it runs."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import bigridge as br
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine import sources
from bigridge.engine.engine import Engine
from bigridge.fitting.recommending import workspace
from bigridge.fitting.recommending.completion import read_ratings
from bigridge.operators.ratings import Holdout
from tests.reference import PUBLIC_DATA, needs_public_data


def low_rank(shape=(60, 40), share=0.5, noise=0.3, seed=0):
    """Ratings of rank 3 with biases and NaN for unknown, and the truth without noise."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    truth += 3 + rng.normal(size=(shape[0], 1)) + rng.normal(size=shape[1])
    noisy = truth + noise * rng.normal(size=shape)
    return np.where(rng.random(shape) < share, noisy, np.nan), truth


def stored_entries(X):
    known = ~np.isnan(X)
    return sp.csr_array((X[known], known.nonzero()), X.shape)


def completed(model):
    product = model.row_factors_.astype(float) @ model.column_factors_.T
    return product + model.row_bias_[:, None] + model.column_bias_ + model.mean_


def objective(model, X):
    total = np.nansum((X - completed(model)) ** 2)
    for factors, biases, axis in (
        (model.row_factors_, model.row_bias_, 1),
        (model.column_factors_, model.column_bias_, 0),
    ):
        weights = np.sum(~np.isnan(X), axis) ** model.count_power_
        total += model.alpha_ * weights @ np.sum(factors**2, 1)
        total += (model.bias_alpha_ or 0) * biases @ biases
    return total


def assert_never_rises(model):
    values = model.history_.query("stage == 'final'").objective.to_numpy()
    assert np.all(np.diff(values) <= 1e-6 * values[0])


def soft_impute(X, alpha):
    """The least ‖X − M‖² + 2α‖M‖* over the known entries, and the rank of that M."""
    M = np.zeros(X.shape)
    for _ in range(600):
        U, d, Vt = np.linalg.svd(np.where(np.isnan(X), M, X), full_matrices=False)
        d = np.maximum(d - alpha, 0)
        M = U * d @ Vt
    return np.nansum((X - M) ** 2) + 2 * alpha * d.sum(), np.count_nonzero(d)


@pytest.mark.parametrize(("alpha", "rank"), [(2.0, 30), (5.0, 14), (25.0, 14), (1000.0, 14)])
def test_it_reaches_the_objective_and_the_rank_of_soft_impute(alpha, rank):
    X, _ = low_rank()
    model = br.MatrixCompletion(rank, alpha=alpha, count_power=0, fit_biases=False, tol=1e-7).fit(X)
    least, surviving = soft_impute(X, alpha)
    assert objective(model, X) == pytest.approx(least, rel=1e-5)
    assert model.rank_ == surviving
    assert model.mean_ == 0
    assert not model.row_bias_.any()
    assert not model.column_bias_.any()
    assert_never_rises(model)


@pytest.mark.parametrize("count_power", [0, 0.5, 1])
def test_the_fit_is_a_stationary_point_of_the_stated_objective(count_power):
    X, _ = low_rank()
    alpha = 3 / 25**count_power
    options = {"alpha": alpha, "count_power": count_power, "bias_alpha": 2}
    model = br.MatrixCompletion(5, tol=0, max_iter=150, **options).fit(X)
    assert model.mean_ == pytest.approx(np.nanmean(X))
    assert list(model.history_.sweep) == list(range(1, 151))
    assert model.history_.objective.iloc[-1] == pytest.approx(objective(model, X), rel=1e-5)
    assert_never_rises(model)

    residuals, known = np.nan_to_num(X - completed(model)), ~np.isnan(X)
    A, B = model.row_factors_, model.column_factors_
    for R, counts, own, other, biases in (
        (residuals, known.sum(1), A, B, model.row_bias_),
        (residuals.T, known.sum(0), B, A, model.column_bias_),
    ):
        penalties = alpha * counts[:, None] ** count_power
        np.testing.assert_allclose(R @ other, penalties * own, atol=5e-3)
        np.testing.assert_allclose(R.sum(1), 2 * biases, atol=5e-3)


def with_empty_lines():
    X, _ = low_rank((12, 9))
    X[3], X[:, 4] = np.nan, np.nan
    return X


@pytest.mark.parametrize("alpha", ["auto", 0, 0.1, 1e12])
@pytest.mark.parametrize(
    "X",
    [sp.eye_array(10), np.eye(10), with_empty_lines(), np.full((4, 5), 2.0), np.array([[7.0]])],
    ids=["ones", "identity", "empty lines", "constant", "one entry"],
)
def test_a_rank_above_the_size_gives_finite_factors_and_a_falling_objective(X, alpha):
    model = br.MatrixCompletion(15, alpha=alpha, tol=0, max_iter=30).fit(X)
    assert model.row_factors_.shape == (X.shape[0], 15)
    assert np.isfinite(completed(model)).all()
    assert_never_rises(model)


@pytest.mark.parametrize("count_power", [0, 1])
def test_empty_lines_have_no_factors_and_no_bias(count_power):
    model = br.MatrixCompletion(3, alpha=0.3, count_power=count_power).fit(with_empty_lines())
    assert not model.row_factors_[3].any()
    assert not model.column_factors_[4].any()
    assert completed(model)[3, 4] == model.mean_


def test_a_stored_zero_is_an_observation(tmp_path):
    br.to_zarr(tmp_path / "x.zarr", sp.csr_array(([0.0, 4.0], ([0, 0], [0, 1]))))
    model = br.MatrixCompletion().fit(tmp_path / "x.zarr")
    assert model.mean_ == 2
    assert model.recommend().empty


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1.7e9)])
def test_the_units_of_the_ratings_do_not_matter(scale, shift):
    X, _ = low_rank()
    expected = completed(br.MatrixCompletion(5).fit(X))
    moved = completed(br.MatrixCompletion(5).fit(X * scale + shift))
    np.testing.assert_allclose((moved - shift) / scale, expected, atol=0.02)


def test_every_kind_of_input_gives_the_same_fit(tmp_path):
    X, _ = low_rank()
    matrix, model = stored_entries(X), br.MatrixCompletion(5, alpha=2)
    entries = matrix.tocoo()
    frame = pd.DataFrame({"i": entries.row, "j": entries.col, "x": entries.data, "extra": "-"})
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    stored = br.to_zarr(tmp_path / "x.zarr", sp.vstack([matrix, matrix]))
    expected = completed(clone(model).fit(X))
    for given in (matrix, matrix.tocsc(), entries, frame[::-1], masked, stored[60:]):
        np.testing.assert_allclose(completed(clone(model).fit(given)), expected, atol=1e-4)


@pytest.mark.slow
def test_threads_and_a_cluster_agree(tmp_path, request):
    data = br.to_zarr(tmp_path / "x.zarr", stored_entries(low_rank((120, 50))[0]))
    model = br.MatrixCompletion(5, count_power=0.5)
    expected = clone(model).fit(data)
    client = request.getfixturevalue("cluster")
    with dask.config.set({"bigridge.block-size": "8kB"}):
        model.fit(data)
    assert "bigridge-half-sweep" in client.run_on_scheduler(
        lambda dask_scheduler: list(dask_scheduler.task_prefixes)
    )
    pd.testing.assert_frame_equal(model.history_, expected.history_, rtol=1e-6)
    np.testing.assert_allclose(completed(model), completed(expected), atol=1e-4)


def test_both_orientations_stay_resident_as_far_as_memory_allows(tmp_path, monkeypatch):
    data = br.to_zarr(tmp_path / "x.zarr", stored_entries(low_rank((200, 100))[0]))
    entries_read, read = [], sources._read_stored

    def counting(*arguments):
        block = read(*arguments)
        entries_read.append(block.indices.size)
        return block

    def readings(spare_bytes):
        """How many times ten passes each way read the matrix from its store."""
        entries_read.clear()
        budget = MemoryBudget("1GB")
        budget.hold(
            budget.free - spare_bytes - workspace.alternation(300, 1).total, "Something else"
        )
        ratings = read_ratings(Engine(data._source, budget), 1, Holdout(), True, Checkpoint())
        ratings.biases_alone(np.ones(16), sweeps=9)
        return sum(entries_read) / data.nnz

    monkeypatch.setattr(sources, "_read_stored", counting)
    with dask.config.set({"bigridge.block-size": "8kB"}):
        assert readings(10**6) == 2
        assert 11 <= readings(12 * data.nnz) < 14  # room for half of each


def test_rows_and_columns_hold_out_the_same_entries():
    # Each entry is a power of two, so a sum names its terms.
    X = sp.csr_array(2.0 ** np.arange(20).reshape(4, 5))
    engine, seen = Engine(sources.SparseSource(X), MemoryBudget()), set()
    for seed in range(20):
        ratings = read_ratings(engine, 1, Holdout(0.3, seed), False, Checkpoint())
        squares = []
        for axis in Axis:
            zeros = np.zeros((X.shape[axis.other], 16), np.float32)
            solve = ratings.passes[axis].solve_biases
            squares.append(solve(zeros, None, np.full(16, 1e30), 0.0, ratings.holdout)[1][0])
        assert squares[0] == pytest.approx(squares[1], rel=1e-6)
        assert ratings.counts[Axis.ROWS].sum() == ratings.n_trained
        seen.add(squares[0])
    assert len(seen) > 15


@pytest.mark.parametrize("noise", [0.3, 2.0])
def test_auto_does_about_as_well_as_the_best_penalty_in_hindsight(noise):
    X, truth = low_rank((300, 200), share=0.2, noise=noise)

    def error(model):
        return np.sqrt(np.mean((completed(model) - truth)[np.isnan(X)] ** 2) + noise**2)

    model = br.MatrixCompletion(10).fit(X)
    grid = noise * np.geomspace(3, 24, 7)
    assert error(model) < 1.02 * min(error(br.MatrixCompletion(10, alpha=a).fit(X)) for a in grid)
    history = model.history_
    assert list(history) == ["sweep", "objective", "validation_rmse", "stage"]
    assert len(history) <= 60
    assert history.validation_rmse.isna().equals(history.stage == "final")
    assert history.validation_rmse.min() == pytest.approx(error(model), rel=0.1)
    assert history.objective.iloc[-1] == pytest.approx(objective(model, X), rel=1e-4)


def test_what_is_given_is_not_tuned():
    X, _ = low_rank()
    model = br.MatrixCompletion(5, count_power=0.25, bias_alpha=7).fit(X)
    assert (model.count_power_, model.bias_alpha_) == (0.25, 7)
    model = br.MatrixCompletion(5, alpha=2).fit(X)
    assert (model.alpha_, model.count_power_, model.bias_alpha_) == (2, 0, 5)
    assert set(model.history_.stage) == {"final"}
    assert model.convergence_.passes == 3 + 2 * model.n_iter_


@needs_public_data
def test_defaults_match_tuned_cmfrec_on_movietweetings():
    lines = (PUBLIC_DATA / "movietweetings" / "ratings.dat").read_text().splitlines()
    table = pd.DataFrame([line.split("::") for line in lines]).astype({2: float})
    test = table[::10]
    model = br.MatrixCompletion().fit(table.drop(test.index))
    with pytest.warns(UserWarning, match="unseen id"):
        errors = model.predict(test[0], test[1]) - test[2]
    assert np.sqrt(np.mean(errors**2)) <= 1.526
    scores = model.evaluate(test)
    assert scores["recall"] > 1.05 * scores["popular_recall"]


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2 sweeps"):
        model = br.MatrixCompletion(5, alpha=1, max_iter=2).fit(low_rank()[0])
    assert not model.convergence_.converged


def test_factors_that_cannot_fit_are_in_parts(capsys):
    X = sp.eye_array(100_000, 50, format="csr")
    model = br.MatrixCompletion(30, alpha=1, tol=0, max_iter=1, memory_limit="440MB")
    model.set_params(verbose=True).fit(X)
    assert "kept in parts" in capsys.readouterr().err
    assert isinstance(model.row_factors_, np.ndarray)  # They fit once the work is done.
    np.testing.assert_allclose(model.predict([3, 99_999], [3, 0]), 1)


def test_ids_that_cannot_fit_are_refused_with_an_amount_that_is_enough():
    X = sp.eye_array(700_000, 5, format="csr")
    model = br.MatrixCompletion(1, alpha=1, tol=0, max_iter=1, memory_limit="440MB")
    with pytest.raises(MemoryError, match=r"ids of a 700,000 × 5 matrix needs") as refusal:
        model.fit(X)
    model.set_params(memory_limit=str(refusal.value).split("at least ")[1].split(",")[0]).fit(X)


@pytest.mark.parametrize(
    "option",
    [
        {"rank": 0},
        {"rank": 2.5},
        {"alpha": -1},
        {"alpha": "best"},
        {"count_power": 2},
        {"bias_alpha": np.nan},
        {"fit_biases": "no"},
        {"tol": -1},
        {"max_iter": 0},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must be"):
        br.MatrixCompletion(**option).fit(np.eye(3))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (
            pd.DataFrame({"u": [1, 2], "i": 1, "r": ["4", "n/a"]}),
            'row 1: "n/a" in column "r" is not',
        ),
        (pd.DataFrame({"u": ["a", None], "i": 1, "r": 4}), 'row 1: the id in column "u" is empty'),
        (pd.DataFrame({"u": [1]}), "two columns of ids"),
        (np.array([[1, np.inf]]), "row 0, column 1: the value is infinite"),
        (np.full((2, 2), np.nan), "holds no ratings"),
        (np.ones(3), "table of numbers"),
        (np.array([[1e30, -1e30]]), "too much for float32"),
    ],
)
def test_bad_data_is_named(X, message):
    with pytest.raises(br.DataError, match=message):
        br.MatrixCompletion().fit(X)
