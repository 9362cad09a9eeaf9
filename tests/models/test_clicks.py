"""The models of clicks, against dense solves."""

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigridge as br
from workflows.benchmarks.workloads import clicks

_rng = np.random.default_rng(0)
COUNTS = _rng.integers(1, 4, (60, 25)) * (_rng.random((60, 25)) < 0.25)
COUNTS[7], COUNTS[:, 3] = 0, 0
X = sp.csr_array(COUNTS)


def weighted_ridge(counts, fixed, alpha, confidence):
    """The exact factors of each row, given those of the columns."""
    fixed, penalty = fixed.astype(float), alpha * np.eye(fixed.shape[1])
    weighted = [fixed.T * (1 + confidence * row) for row in counts]
    pairs = zip(weighted, counts, strict=True)
    return np.array([np.linalg.solve(W @ fixed + penalty, W @ (row > 0)) for W, row in pairs])


def dense_ease(counts, alpha, chosen):
    B = np.zeros((counts.shape[1],) * 2)
    for j in range(len(B)):
        A = counts[:, chosen(j)]
        B[chosen(j), j] = np.linalg.solve(A.T @ A + alpha * np.eye(A.shape[1]), A.T @ counts[:, j])
    return B


@pytest.mark.parametrize(("rank", "alpha", "confidence"), [(4, 2, 5), (1, 0.5, 0), (17, 6, 2)])
def test_each_side_of_als_solves_its_dense_weighted_ridge(rank, alpha, confidence):
    model = br.ImplicitALS(rank, alpha=alpha, confidence=confidence, tol=0, max_iter=400).fit(X)
    A, B = model.row_factors_, model.column_factors_
    np.testing.assert_allclose(A, weighted_ridge(COUNTS, B, alpha, confidence), atol=1e-3)
    np.testing.assert_allclose(B, weighted_ridge(COUNTS.T, A, alpha, confidence), atol=1e-3)
    loss = np.sum((1 + confidence * COUNTS) * ((COUNTS > 0) - A @ B.T) ** 2)
    objectives = model.history_.objective.to_numpy()
    assert objectives[-1] == pytest.approx(loss + alpha * (np.sum(A**2) + np.sum(B**2)), rel=1e-5)
    assert np.all(np.diff(objectives) <= 1e-5 * objectives[1:])


def test_als_without_confidence_shrinks_the_singular_values():
    U, s, Vt = np.linalg.svd(COUNTS > 0, full_matrices=False)
    model = br.ImplicitALS(25, alpha=3, confidence=0, tol=0, max_iter=300).fit(X)
    expected = U * (s - 3).clip(0) @ Vt
    np.testing.assert_allclose(model.row_factors_ @ model.column_factors_.T, expected, atol=2e-3)


def test_a_new_row_gets_the_scores_of_its_dense_solve():
    model = br.ImplicitALS(4, alpha=2, confidence=5).fit(X[10:])
    B = model.column_factors_
    table = model.recommend(history=X[:5], k=3)
    scores = weighted_ridge(COUNTS[:5], B, 2, 5) @ B.T
    np.testing.assert_allclose(table.score, scores[table.row, table.column], atol=1e-4)


def test_the_worked_case_of_ease():
    model = br.EASE(1).fit(np.array([[1, 1], [1, 0], [0, 1]]))
    np.testing.assert_allclose(model.weights_.toarray(), [[0, 1 / 3], [1 / 3, 0]], atol=1e-7)


@pytest.mark.parametrize("n_neighbors", ["auto", None, 24, 1000])
def test_exact_ease_is_a_ridge_for_each_column(n_neighbors):
    model = br.EASE(3, n_neighbors=n_neighbors).fit(X)
    expected = dense_ease(COUNTS, 3, lambda j: np.arange(25) != j)
    np.testing.assert_allclose(model.weights_.toarray(), expected, atol=1e-6)
    assert model.n_neighbors_ is None


@pytest.mark.parametrize("n_neighbors", [1, 6, 23])
def test_ease_on_neighbours_is_a_ridge_on_the_closest_columns(n_neighbors):
    counts = COUNTS * np.random.default_rng(1).uniform(1, 2, COUNTS.shape)  # so that none tie
    G = counts.T @ counts
    closeness = G / np.sqrt(G.diagonal() + 3)[:, None] * (1 - np.eye(25))

    def closest(j):
        order = np.argsort(-closeness[:, j])[:n_neighbors]
        return order[closeness[order, j] > 0]

    model = br.EASE(3, n_neighbors=n_neighbors).fit(counts)
    np.testing.assert_allclose(model.weights_.toarray(), dense_ease(counts, 3, closest), atol=1e-5)


def test_exact_ease_on_too_many_columns_is_refused_with_its_size():
    wide = sp.eye_array(3, 200_000, format="csr")
    with pytest.raises(MemoryError, match="320 GB"):
        br.EASE(n_neighbors=None, memory_limit="1GB").fit(wide)
    assert br.EASE(1, memory_limit="2GB").fit(wide).n_neighbors_ == 200


@pytest.mark.parametrize("model", [br.ImplicitALS(16), br.EASE(), br.EASE(n_neighbors=30)], ids=str)
def test_the_defaults_beat_popularity_with_the_best_of_their_trials(model):
    everything = clicks(800, 300, 15).tocoo()
    frame = pd.DataFrame({"user": everything.row, "item": everything.col})
    held_out = frame.sample(frac=0.2, random_state=0)
    scores = model.fit(frame.drop(held_out.index)).evaluate(held_out)
    assert scores["recall"] > 1.3 * scores["popular_recall"]
    assert len(model.trials_) >= 3
    best = model.trials_.query("kept").iloc[-1]
    assert model.alpha_ == best.alpha
    assert best.recall > 0.9 * model.trials_.recall.max()


def test_als_says_when_it_stops_early_and_does_so_only_if_left_to_choose():
    data = clicks(400, 100, 10)
    model = br.ImplicitALS(8, tol=1e-9).fit(data)
    best = model.trials_.query("kept").iloc[-1]
    assert (model.stopped_early_, model.n_iter_) == (True, best.sweeps)
    assert model.convergence_.error > 1e-9
    for given in ({"max_iter": 500}, {"alpha": 5}):
        model = br.ImplicitALS(8, tol=1e-4, **given).fit(data)
        assert (model.stopped_early_, model.convergence_.error <= 1e-4) == (False, True)


MODELS = [br.ImplicitALS(4, alpha=2, confidence=5), br.EASE(3), br.EASE(3, n_neighbors=5)]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_workers_give_what_threads_give(model, two_processes):
    expected = model.fit(X).recommend(k=2)
    with dask.config.set(scheduler=two_processes):
        pd.testing.assert_frame_equal(model.fit(X).recommend(k=2), expected, atol=1e-3)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_repeated_pairs_add_up_in_frames_and_files(model, tmp_path):
    rows, columns = COUNTS.nonzero()
    pairs = pd.DataFrame({"user": rows, "item": columns})
    repeated = pairs.loc[pairs.index.repeat(X.data)]
    halves = pd.concat([pairs.assign(count=X.data / 2)] * 2)
    expected = model.fit(pairs.assign(count=X.data)).recommend(k=2)
    repeated.to_csv(tmp_path / "pairs.csv", index=False)
    halves.to_csv(tmp_path / "halves.csv", index=False)
    stores = (
        br.convert(tmp_path / "pairs.csv", tmp_path / "a"),
        br.convert(tmp_path / "halves.csv", tmp_path / "b", format="clicks"),
    )
    for given in (repeated, halves, *stores):
        pd.testing.assert_frame_equal(model.fit(given).recommend(k=2), expected, atol=1e-4)


@pytest.mark.parametrize("kind", [br.ImplicitALS, br.EASE])
@pytest.mark.parametrize(("bad", "cause"), [(-1, "negative"), (np.inf, "inf|finite")])
def test_a_bad_count_is_refused(kind, bad, cause):
    frame = pd.DataFrame({"user": [0, 0, 1], "item": [0, 0, 1], "count": [2, bad, 1]})
    for given in (frame, sp.csr_array([[1.0, bad], [2, 0]])):
        with pytest.raises(br.DataError, match=cause):
            kind().fit(given)


def test_the_ratings_model_sends_pairs_to_the_others(tmp_path):
    (tmp_path / "pairs.csv").write_text("1,2\n2,2\n2,3\n")
    store = br.convert(tmp_path / "pairs.csv", tmp_path / "pairs")
    for given in (pd.DataFrame({"user": [1, 2], "item": [2, 2]}), store):
        with pytest.raises(br.DataError, match="--model implicit"):
            br.MatrixCompletion().fit(given)


@pytest.mark.parametrize("kind", [br.ImplicitALS, br.EASE])
@pytest.mark.parametrize("counts", [[[1]], [[1, 0], [0, 1]], [[1, 1, 0]], np.ones((3, 3))], ids=str)
def test_the_smallest_inputs_give_finite_scores(kind, counts):
    table = (model := kind().fit(np.array(counts))).recommend()
    assert model.convergence_.converged
    assert len(table) == np.sum(np.array(counts) == 0)
    assert np.isfinite(table.score).all()
