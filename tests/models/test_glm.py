"""Logistic and Poisson ridge against scikit-learn, and against a dense Newton's method."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import log_softmax, softmax, xlogy
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

import bigridge as br
from tests.planning import preconditioned
from tests.reference import text_like
from workflows.benchmarks import workloads

KINDS = ["two classes", "three classes", "counts"]


def targets(kind, signal):
    z = (signal - signal.mean()) / signal.std()
    if kind == "counts":
        return np.random.default_rng(0).poisson(np.exp(z.clip(-3, 3)))
    return np.digitize(z, [0.4] if kind == "two classes" else [-0.5, 0.4])


def estimator(kind, *arguments, tuned=False, **options):
    kinds = (br.PoissonRidge, br.PoissonRidgeCV), (br.LogisticRidge, br.LogisticRidgeCV)
    return kinds[kind != "counts"][tuned](*arguments, **options)


class Dense:
    """The objective over [b, β] for each score, and its minimum."""

    def __init__(self, kind, X, y, alpha, w=1.0, factors=1.0, offset=0.0, prior=0.0):
        self.kind, self.y, self.offset = kind, y, offset
        self.A, self.w = np.c_[np.ones(len(y)), X.toarray()], np.broadcast_to(w, len(y))
        self.shape = 3 if kind == "three classes" else 1, self.A.shape[1]
        self.penalty = np.r_[0, alpha * np.broadcast_to(factors, X.shape[1])]
        self.prior = np.c_[
            np.zeros(self.shape[0]), np.broadcast_to(prior, (self.shape[0], X.shape[1]))
        ]

    def scores(self, B):
        eta = self.A @ B.T + np.reshape(
            self.offset, (-1, 1) if np.ndim(self.offset) < 2 else (-1, self.shape[0])
        )
        return np.c_[0 * eta, eta] if self.kind == "two classes" else eta

    def value(self, B):
        eta, y = self.scores(B), self.y
        if self.kind == "counts":
            losses = xlogy(y, y) - y * eta[:, 0] - y + np.exp(eta[:, 0])
        else:
            losses = -log_softmax(eta, axis=1)[range(len(y)), y]
        return 2 * self.w @ losses + np.sum(self.penalty * (B - self.prior) ** 2)

    def best(self):
        B, (K, p) = np.zeros(self.shape), self.shape
        for _ in range(40):
            if self.kind == "counts":
                mu = np.exp(self.scores(B))
                g, W = mu - self.y[:, None], mu[:, :, None]
            else:
                P = softmax(self.scores(B), axis=1)
                g, P = (P - np.eye(P.shape[1])[self.y])[:, -K:], P[:, -K:]
                W = P[:, :, None] * (np.eye(K) - P[:, None])
            H = np.block(
                [[self.A.T * (self.w * W[:, k, m]) @ self.A for m in range(K)] for k in range(K)]
            )
            H += np.diag(np.tile(self.penalty, K) + 1e-9)
            gradient = g.T * self.w @ self.A + self.penalty * (B - self.prior)
            step = np.linalg.solve(H, -gradient.ravel()).reshape(K, p)
            while self.value(B + step) > self.value(B) * (1 + 1e-12):
                step /= 2
            B += step
        B[:, 0] -= B[:, 0].mean() * (K > 1)
        return B


def parameters(model):
    return np.c_[np.ravel(model.intercept_), np.atleast_2d(model.coef_)]


@pytest.fixture(params=[(90, 150), (200, 30)], ids=["wide", "tall"])
def data(request):
    return text_like(*request.param, per_row=8)


@pytest.fixture(params=[0, 16], ids=["diagonal", "heavy"])
def n_heavy(request):
    with preconditioned(request.param):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_raw_counts_match_scikit_learn(kind):
    X, signal = workloads.counts(3000)
    y = targets(kind, signal)
    model = estimator(kind, tol=1e-9).fit(X, y)
    if kind == "counts":
        # Its L-BFGS stalls short of the minimum from zero, so it is asked to improve on ours.
        peer = PoissonRegressor(alpha=1 / len(y), tol=1e-9, warm_start=True)
        peer.coef_, peer.intercept_ = model.coef_.copy(), model.intercept_
        assert peer.fit(X, y).n_iter_ == 0
        np.testing.assert_allclose(model.predict(X), peer.predict(X))
    else:
        peer = LogisticRegression(solver="newton-cg", tol=1e-12).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    assert model.coef_.shape == peer.coef_.shape
    np.testing.assert_allclose(parameters(model), parameters(peer), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_every_option_at_once(kind, data, n_heavy):
    X, signal = data
    rng, (n, p), y = np.random.default_rng(0), X.shape, targets(kind, signal)
    X = sp.hstack([50 + rng.normal(size=(n, 1)), rng.normal(size=(n, 1)), X[:, 2:]], "csr")
    w, factors = rng.integers(0, 3, n) * 1.5, np.r_[1, 0, rng.uniform(0.5, 2, p - 2)]
    scores = 3 if kind == "three classes" else 1
    offset, prior = rng.normal(size=(n, scores)), rng.normal(0, 0.01, (scores, p))
    prior[:, 1] = 0
    model = estimator(kind, 0.5, penalty_factor=factors, prior_mean=prior, tol=1e-10)
    model.fit(X, y, w, offset=offset)
    dense = Dense(kind, X, y, 0.5, w, factors, offset, prior)
    best = dense.best()
    best[:, 2] -= best[:, 2].mean() * (scores > 1)
    np.testing.assert_allclose(parameters(model), best, atol=1e-6)
    if kind == "counts":
        expected, found = np.exp(dense.scores(best))[:, 0], model.predict(X, offset=offset)
    else:
        expected, found = softmax(dense.scores(best), axis=1), model.predict_proba(X, offset=offset)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_standardizing_makes_units_irrelevant(kind, data):
    X, y = data[0], targets(kind, data[1])
    units = 10.0 ** np.random.default_rng(0).uniform(-6, 6, X.shape[1])
    model = estimator(kind, 30, standardize=True, tol=1e-10).fit(X @ sp.diags_array(units), y)
    variances = X.toarray().var(axis=0)
    best = Dense(kind, X, y, 30, factors=np.where(variances > 0, variances, 1)).best()
    np.testing.assert_allclose(parameters(model) * np.r_[1, units], best, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_timestamp_beside_small_columns(kind, data):
    X, y = data[0], targets(kind, data[1])
    seconds = np.random.default_rng(0).normal(size=(len(y), 1)) + 0.5 * (y > 0)[:, None]
    model = estimator(kind).fit(sp.hstack([1.7e9 + 1e7 * seconds, X], "csr"), y)
    factors = np.r_[1e-14, np.ones(X.shape[1])]
    best = Dense(kind, sp.hstack([seconds, X]), y, 1, factors=factors).best()
    np.testing.assert_allclose(parameters(model)[:, 2:], best[:, 2:], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_no_penalty_and_no_intercept(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = targets(kind, X[:, 0] + rng.normal(size=300))
    model = estimator(kind, 0, fit_intercept=False, tol=1e-9).fit(X, y)
    options = {"fit_intercept": False, "tol": 1e-12, "max_iter": 1000}
    peer = (
        PoissonRegressor(alpha=0, **options)
        if kind == "counts"
        else LogisticRegression(C=1e15, **options)
    )
    np.testing.assert_allclose(model.coef_, peer.fit(X, y).coef_, atol=1e-6)
    assert not np.any(model.intercept_)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.filterwarnings("ignore:The best alpha")
def test_a_number_of_folds_is_stratified_or_follows_groups(kind, grouped):
    X, signal = text_like(200, 30, per_row=8)
    y = targets(kind, signal)
    w, groups = 1.0 + np.arange(len(y)) % 3, np.arange(len(y)) % 7 if grouped else None
    model, total = estimator(kind, [3], cv=3, tuned=True, tol=1e-10).fit(X, y, w, groups), 0
    folds = GroupKFold if grouped else KFold if kind == "counts" else StratifiedKFold
    for train, test in folds(3).split(X, y, groups):
        refit = estimator(kind, 3, tol=1e-8).fit(X[train], y[train], w[train])
        if kind == "counts":
            mean = mean_poisson_deviance(y[test], refit.predict(X[test]), sample_weight=w[test])
        else:
            mean = 2 * log_loss(y[test], refit.predict_proba(X[test]), sample_weight=w[test])
        total += mean * w[test].sum()
    np.testing.assert_allclose(model.cv_errors_, total / w.sum(), rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_default_grid_passes_the_best_penalty(data, scale):
    model = br.LogisticRidgeCV().fit(scale * data[0], targets("two classes", data[1]))
    assert model.alphas_[0] < model.alpha_ < model.alphas_[-1]
    assert (np.diff(model.alphas_) > 0).all()


def test_noise_alone_gets_a_strong_penalty():
    X, y = np.tile([[1.0], [1], [-1], [-1]], (10, 1)), np.tile([0, 1], 20)
    assert np.abs(br.LogisticRidgeCV(cv="auto").fit(X, y).coef_).max() < 1e-3


def test_the_worked_case_with_an_offset():
    model = br.PoissonRidge().fit(np.zeros((2, 1)), [2, 6], offset=np.log([1, 3]))
    assert model.intercept_ == pytest.approx(np.log(2))
    assert model.convergence_.converged


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0, 2: 0.5}])
def test_class_weights(data, class_weight, tmp_path):
    X, y = data[0], targets("three classes", data[1])
    br.LogisticRidge(class_weight=class_weight, tol=1e-9).fit(X, y).save(tmp_path / "m")
    model = br.load_model(tmp_path / "m")
    peer = LogisticRegression(class_weight=class_weight, solver="newton-cg", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    assert model.class_weight == class_weight


@pytest.mark.parametrize("classes", [[-1, 1], [False, True], ["nein", "sí"], ["a", "b", "c"]])
def test_labels_are_kept_through_stores_and_saved_models(classes, tmp_path):
    y = classes * 3
    stored = br.to_zarr(tmp_path / "d", np.tile(np.eye(len(classes)), (3, 1)), y)
    br.LogisticRidge().fit(stored[:]).save(tmp_path / "m")
    model = br.load_model(tmp_path / "m")
    assert list(map(repr, model.predict(stored).tolist())) == list(map(repr, y))
    assert model.score(stored) == 1


@pytest.mark.parametrize("alpha", [1e-12, 0])
@pytest.mark.parametrize("shape", [(40, 2), (12, 30)])
@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_separable_data_has_a_finite_answer(alpha, shape, edges):
    X = np.random.default_rng(0).normal(size=shape)
    model = br.LogisticRidge(alpha).fit(X, y := np.digitize(X[:, 0], edges))
    assert np.isfinite(parameters(model)).all()
    assert model.predict_proba(X)[range(len(y)), y].min() > 0.999
    np.testing.assert_allclose(model.predict_proba(1e200 * X[:, :]).sum(axis=1), 1)


@pytest.mark.parametrize("others", [[0], [0, 1]])
@pytest.mark.filterwarnings("ignore:The (least populated class|best alpha)")
def test_a_class_with_one_row(data, others):
    y = np.resize(others, data[0].shape[0])
    y[0] = 9
    model = br.LogisticRidgeCV().fit(data[0], y)
    assert np.isfinite(model.cv_errors_).all()
    assert model.predict_proba(data[0])[:, -1].sum() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("kind", ["two classes", "counts"])
@pytest.mark.filterwarnings("ignore:The offset ranges over")
def test_huge_scores(kind, data):
    X, y = data[0], targets(kind, data[1])
    plain, shifted = (estimator(kind).fit(X, y, offset=shift) for shift in (0, 2000))
    np.testing.assert_allclose(shifted.coef_, plain.coef_, atol=1e-4)
    assert shifted.intercept_ == pytest.approx(plain.intercept_ - 2000)
    assert np.isfinite(plain.predict(X, offset=1e6)).all()
    wild = estimator(kind).fit(X, y, offset=30 * np.sin(np.arange(len(y))))
    assert wild.convergence_.converged


def test_a_weak_penalty_on_raw_counts():
    X, signal = workloads.counts(1000)
    assert br.PoissonRidge(1e-3).fit(X, targets("counts", signal)).convergence_.passes < 1000


def test_huge_counts(data):
    y = 1e9 * targets("counts", data[1])
    model = br.PoissonRidge(1e9).fit(data[0], y)
    np.testing.assert_allclose(
        model.coef_, br.PoissonRidge().fit(data[0], y / 1e9).coef_, atol=1e-4
    )


def test_a_fit_that_stops_short_says_so(data):
    with pytest.warns(ConvergenceWarning, match="max_iter=1 Newton steps"):
        model = br.LogisticRidge(max_iter=1).fit(data[0], targets("two classes", data[1]))
    assert not model.convergence_.converged


@pytest.mark.slow
def test_on_workers(data, cluster):
    X, y = data[0], targets("three classes", data[1])
    model = br.LogisticRidge(tol=1e-8).fit(X, y)
    np.testing.assert_allclose(parameters(model), Dense("three classes", X, y, 1).best(), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (br.LogisticRidge(), ["a", "a", "a"], {}, 'only one class, "a"'),
        (br.LogisticRidge(), [0, 1, 1], {"sample_weight": [0, 1, 1]}, "one class with any weight"),
        (br.LogisticRidge(), [0.5, 1, 2], {}, "continuous"),
        (br.LogisticRidge(), ["a", None, "b"], {}, "position 1: the value is missing"),
        (br.LogisticRidge(), [0, 1, 2], {"offset": [1, 2, 3]}, "column for each class"),
        (br.LogisticRidge(class_weight={"1": 2}), [0, 1, 1], {}, "class_weight has '1'"),
        (br.LogisticRidge(prior_mean=[1, 2]), [0, 1, 1], {}, "prior_mean must"),
        (br.PoissonRidge(), [1, -2, 3], {}, "row 1: -2 is negative"),
        (br.PoissonRidge(), [0, 0, 0], {}, "Every count is zero"),
        (br.PoissonRidge(), [1, 2, 3], {"offset": [0, -np.inf, 0]}, "offset, row 1"),
        (br.PoissonRidge(fit_intercept=False), [1, 2, 3], {"offset": 1000}, "give an exposure"),
        (br.Ridge(), ["a", "b", "a"], {}, "--model logistic"),
    ],
)
def test_refusals(model, y, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3), y, **options)


def test_scores_and_standard_errors_take_the_offset_as_a_store_gives_it(tmp_path):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(50, 3)), rng.normal(size=50)
    y = (offset + rng.normal(size=50) > 0) * 1.0
    store = br.to_zarr(tmp_path / "data", X, y, offset=offset)
    for model in (br.LogisticRidge(), br.PoissonRidge(), ridge := br.Ridge()):
        assert model.fit(store).score(X, y, offset=offset) == pytest.approx(model.score(store))
        assert model.score(X, y, offset=0) != pytest.approx(model.score(store))
    found = ridge.standard_errors(X, y, offset=offset).sampling
    np.testing.assert_allclose(found, ridge.standard_errors(store).sampling)


def test_stored_labels_that_rounding_may_have_merged_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text(f"x,y\n1,{2**53}\n2,{2**53 + 1}\n3,7\n")
    with pytest.raises(br.DataError, match="too long to be told apart"):
        br.LogisticRidge().fit(br.convert(tmp_path / "t.csv", tmp_path / "a", target="y"))
    data = br.convert(tmp_path / "t.csv", tmp_path / "b", target="y", categorical="y")
    assert br.LogisticRidge().fit(data).classes_.size == 3
