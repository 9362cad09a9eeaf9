"""The scores and the verdict on a report's page, against scikit-learn and NumPy."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import kernel_ridge, linear_model, metrics
from sklearn.calibration import calibration_curve
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict

import bigridge as br
from bigridge.fitting.recommending import als_tuning
from bigridge.report.sample import BYTES_A_ROW, MOST_KEPT, Sample
from tests.cli.invoking import run
from tests.report.reading import Report, as_shown, bars_of, report_on, text_of

pytestmark = pytest.mark.usefixtures("folder")

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(60, 4)), rng.normal(size=(200, 4))
y, NEW_Y = (A @ [1, -0.5, 0, 0.2] + 0.7 * rng.normal(size=len(A)) for A in (X, NEW))
FOLDS = KFold(4)


def pair(card):
    return list(bars_of(card).values())


def test_a_regression():
    report = report_on(br.RidgeCV([1000, 0.001, 1], cv="loo").fit(X, y), NEW, NEW_Y)
    peer = linear_model.Ridge(1)
    held_out = [cross_val_predict(x, X, y, cv=LeaveOneOut()) for x in (peer, DummyRegressor())]
    errors = [metrics.root_mean_squared_error(y, predicted) for predicted in held_out]
    assert pair(report.scores[0]) == as_shown(errors)
    assert f"R² {1 - (errors[0] / errors[1]) ** 2:.3f}" in text_of(report.scores[0])
    assert "α = 1 It had the least held-out error of 3 penalties" in text_of(report.setting)
    assert report.table("Choice of the penalty")["1"] == as_shown(errors[:1])
    assert report.verdict == "Yes"

    predicted = peer.fit(X, y).predict(NEW)
    rmse = metrics.root_mean_squared_error(NEW_Y, predicted)
    assert pair(report.scores[1]) == as_shown([rmse, NEW_Y.std()])
    assert f"R² {metrics.r2_score(NEW_Y, predicted):.3f}" in text_of(report.scores[1])
    means = np.c_[predicted, NEW_Y][predicted.argsort()].reshape(10, 20, 2).mean(axis=1)
    np.testing.assert_allclose(list(report.table("Calibration").values()), means, atol=1e-3)


@pytest.mark.parametrize("names", [["07", "1"], [False, True], [3, 5, 9]], ids=str)
def test_a_classifier(names):
    edges = [0] if len(names) == 2 else [-0.5, 0.5]
    labels, new = (np.array(names)[np.digitize(values, edges)] for values in (y, NEW_Y))
    report = report_on(br.LogisticRidgeCV([1.0], cv=FOLDS).fit(X, labels), NEW, new)
    peer = linear_model.LogisticRegression(tol=1e-10)
    held_out = cross_val_predict(peer, X, labels, cv=FOLDS, method="predict_proba")
    constant = DummyClassifier().fit(X, labels).predict_proba(X)
    losses = [metrics.log_loss(labels, P) for P in (held_out, constant)]
    assert pair(report.scores[0]) == as_shown(losses)

    P, predicted = peer.fit(X, labels).predict_proba(NEW), peer.predict(NEW)
    expected = [
        metrics.log_loss(new, P),
        metrics.accuracy_score(new, predicted),
        metrics.roc_auc_score(new, P if len(names) > 2 else P[:, 1], multi_class="ovr"),
    ]
    assert report.column("Scores") == as_shown(expected)
    assert f"{expected[1]:.0%} right" in text_of(report.scores[1])
    precision, recall, _, rows = metrics.precision_recall_fscore_support(new, predicted)
    found = [report.table("By class")[str(name)] for name in names]
    np.testing.assert_allclose(found, np.c_[rows, recall, precision], rtol=1e-3)
    event = (new == names[1], P[:, 1]) if len(names) == 2 else (new == predicted, P.max(axis=1))
    curve = np.transpose(calibration_curve(*event, n_bins=10, strategy="quantile")[::-1])
    np.testing.assert_allclose(list(report.table("Calibration").values()), curve, atol=1e-3)


def test_counts():
    counts, new = np.floor(np.exp(y / 2)), np.floor(np.exp(NEW_Y / 2))
    report = report_on(br.PoissonRidgeCV([45.0], cv=FOLDS).fit(X, counts), NEW, new)
    peer = linear_model.PoissonRegressor(alpha=1, tol=1e-10)
    held_out = cross_val_predict(peer, X, counts, cv=FOLDS), np.full(counts.size, counts.mean())
    deviances = [metrics.mean_poisson_deviance(counts, means) for means in held_out]
    assert pair(report.scores[0]) == as_shown(deviances)
    means = peer.set_params(alpha=45 / 60).fit(X, counts).predict(NEW)
    assert f"D² is {metrics.d2_tweedie_score(new, means, power=1):.3f}" in text_of(report.scores[1])


def test_a_kernel_whose_penalty_the_command_chose():
    br.to_zarr("data", X, y)
    run("fit data --model kernel --no-intercept --alphas 1e-5,0.3,100 --cv 2 --out model")
    run("report model --out report.html")
    folds = KFold(2, shuffle=True, random_state=0)
    peers = kernel_ridge.KernelRidge(0.3, kernel="rbf"), DummyRegressor()
    errors = [
        metrics.root_mean_squared_error(y, cross_val_predict(x, X, y, cv=folds)) for x in peers
    ]
    assert pair(Report().scores[0]) == as_shown(errors)
    assert "exp(−0.25 ‖x − z‖²)" in Report().first_screen


def test_a_kernel_on_large_numbers_says_to_scale_them():
    model = br.KernelRidge(0.1)
    unscaled = report_on(model.fit(1000 * X, y), 1000 * NEW, NEW_Y)
    assert "Try standardize=True" in text_of(unscaled.trust)
    scaled = report_on(model.set_params(standardize=True).fit(1000 * X, y), 1000 * NEW, NEW_Y)
    assert scaled.verdict == "Yes"
    assert "standardize" not in text_of(scaled.trust)


def test_a_low_rank_fit():
    report = report_on(model := br.LowRank(2, alpha=3).fit(X))
    U, d, Vt = np.linalg.svd(X, full_matrices=False)
    left = np.sum((X - U[:, :2] * (d[:2] - 3) @ Vt[:2]) ** 2) / np.sum(X**2)
    assert f"keeps {1 - left:.0%} of the sum of squares" in report.first_screen
    assert report.column("Spectrum") == as_shown(d[:2] - 3)
    rmse = metrics.root_mean_squared_error(NEW.ravel(), (NEW @ Vt[:2].T @ Vt[:2]).ravel())
    assert pair(report_on(model, NEW).scores[0]) == as_shown([rmse, NEW.std()])


def test_ratings(monkeypatch):
    errors, trial = [], als_tuning.Trial
    monkeypatch.setattr(als_tuning, "Trial", lambda *x: errors.append(-x[1]) or trial(*x))
    ratings, draws = 3 + X @ NEW[:30].T, np.random.default_rng(0).random((60, 30))
    model = br.MatrixCompletion(4).fit(np.where(draws < 0.7, ratings, np.nan))
    report = report_on(model, np.where(draws < 0.7, np.nan, ratings))
    assert pair(report.scores[0]) == as_shown([min(errors), ratings[draws < 0.7].std()])
    assert f"in {len(errors)} trials" in text_of(report.setting)
    predicted, actual = model.predict(*np.nonzero(draws >= 0.7)), ratings[draws >= 0.7]
    rmse = metrics.root_mean_squared_error(actual, predicted)
    assert pair(report.scores[1]) == as_shown([rmse, actual.std()])


def test_recall_by_k():
    draws = np.random.default_rng(0).random((50, 70)) / np.linspace(0.6, 0.1, 70)
    train, test = draws < 0.7, (draws >= 0.7) & (draws < 1)
    model = br.EASE(5).fit(sp.csr_array(train, dtype=float))
    table = report_on(model, sp.csr_array(test, dtype=float)).table("Scores")
    scored = test.any(axis=1)
    for position, scores in enumerate([train @ model.weights_.toarray(), train.sum(axis=0)]):
        order = np.argsort(np.where(train, np.inf, -scores), kind="stable")
        hits = np.take_along_axis(test, order, axis=1)[scored]
        for k, row in table.items():
            recall = np.mean(hits[:, : int(k)].sum(axis=1) / hits.sum(axis=1))
            ndcg = metrics.ndcg_score(hits, np.broadcast_to(-np.arange(70), hits.shape), k=int(k))
            assert row[position::2] == as_shown([recall, ndcg])


@pytest.mark.parametrize(
    ("model", "way"),
    [
        (br.Ridge(3), "leave out --alpha, or use RidgeCV"),
        (br.Lasso(0.1), "use LassoCV"),
        (br.DropoutRidge(0.2), "ridge at α = 0.25"),
        (br.KernelRidge(n_centers=7), "confined to 7 centres"),
    ],
)
def test_a_given_penalty_has_no_score_and_says_how_to_get_one(model, way):
    report = report_on(model.fit(X, y))
    assert "No held-out score" in report.first_screen
    assert "--data TEST" in report.first_screen
    assert way in report.first_screen
    assert report.verdict == "With care"


def test_a_fit_that_stopped_short_or_learnt_nothing_is_not_trusted():
    with pytest.warns(ConvergenceWarning):
        report = report_on(br.Ridge(solver="cg", max_iter=1).fit(X, y), NEW, NEW_Y)
    assert (report.verdict, "did not converge" in report.first_screen) == ("No", True)
    report = report_on(br.Ridge().fit(X, -y), NEW, NEW_Y)
    assert (report.verdict, "no better than the baseline" in report.first_screen) == ("No", True)


@pytest.mark.parametrize("cv", ["gcv", "approximate_loo"])
def test_approximate_errors_and_the_edge_of_the_grid_are_pointed_out(cv):
    targets = pd.DataFrame({"price": y, "cost": -2 * y})
    with pytest.warns(UserWarning, match="edge"):
        report = report_on(br.RidgeCV([1e2, 1e4], cv=cv, alpha_per_target=True).fit(X, targets))
    assert (report.title, report.verdict) == ("Predicting price and cost", "With care")
    assert "errors are approximate" in text_of(report.trust)
    assert "100, is at the edge" in text_of(report.trust)


def test_a_model_without_facts_says_what_is_unknown():
    model = br.RidgeCV([1.0]).fit(X, y)
    del model._facts_
    report = report_on(model)
    assert list(bars_of(report.scores[0])) == ["This model"]
    assert "name and length are unknown" in report.first_screen
    assert "Whether it beats a baseline is unknown" in report.first_screen
    assert "spread is unknown" in text_of(report.sections["What drives the prediction"])
    assert sorted(report.bars("Largest coefficients").values()) == as_shown(sorted(model.coef_))


def test_a_constant_target_and_a_single_row():
    report = report_on(br.RidgeCV([1.0]).fit(X, np.ones(60)), NEW[:1], [1.0])
    assert (report.verdict, "RMSE 0" in report.first_screen) == ("No", True)
    assert "No column has an effect" in text_of(report.root)


def test_predictions_that_nearly_overflow():
    model = br.PoissonRidge().fit(X, np.floor(np.exp(y / 2)))
    assert report_on(model, 1e4 * NEW, np.arange(200)).verdict == "No"


def test_large_data_gives_a_small_file():
    rows = sp.csr_array(np.random.default_rng(0).normal(size=(150_000, 1)))
    model = br.Ridge().fit(X[:, :1], y)
    report = report_on(model, rows, rows.data)
    assert Path("report.html").stat().st_size < 200_000
    assert "From 1,000 of the rows" in text_of(report.panels["Predicted against actual"])
    assert "From 100,000 of the rows" in text_of(report.panels["Calibration"])


def test_a_sample_is_even_and_bounded_whatever_the_batches():
    def sample_of(count, step):
        sample = Sample()
        for start in range(0, count, step):
            positions = np.arange(start, start + step, dtype=float)
            sample.add(positions, positions, np.ones(step))
        return sample

    tracemalloc.start()
    sample = sample_of(2_000_000, 100_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < BYTES_A_ROW * MOST_KEPT
    np.testing.assert_allclose(sample.calibration()[0], np.arange(0.1, 2, 0.2) * 1e6, atol=1e4)
    np.testing.assert_array_equal(*(sample_of(200_000, n).points(999) for n in (40_000, 200_000)))
