"""Every kind of fit, stopped at a checkpoint and run again."""

import logging
import shutil
from dataclasses import replace
from unittest import mock

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.model_selection import KFold

import bigridge as br
from bigridge.core.progress import listening
from bigridge.engine.passes import Blocks
from bigridge.fitting.linear.plan import _Planner
from bigridge.store.checkpoints import CheckpointFolder
from tests.planning import preconditioned

pytestmark = pytest.mark.slow


def problem(rows, columns, targets=None):
    rng = np.random.default_rng(0)
    X = sp.random_array((rows, columns), density=0.1, rng=rng, format="lil")
    X[:, 0] = 1e3 + rng.normal(size=(rows, 1))  # centred as it is read
    return X.tocsr(), rng.normal(size=(rows, targets) if targets else rows)


WIDE, TALL = problem(60, 200), problem(200, 40, targets=2)
WITH_GAPS = np.where(np.eye(200, 2), np.nan, TALL[1])
FREE_FIRST = np.r_[0.0, 0.0, np.ones(198)]
RATINGS = sp.random_array((120, 80), density=0.3, rng=np.random.default_rng(1), format="csr")


def linear(kind, data, *arguments, **settings):
    def fit(**running):
        model = kind(*arguments, **settings, **running).fit(*data)
        tuning = [getattr(model, name, 0.0) for name in ("cv_errors_", "df_", "_traced_coefs_")]
        return [model.coef_, model.intercept_, *tuning], model.convergence_

    return fit


def path(data, **settings):
    def fit(**running):
        found = br.ridge_path(*data, [0.1, 1, 10], **settings, **running)
        return [found.coefs, found.intercepts], found.convergence

    return fit


def low_rank(**running):
    model = br.LowRank(3, alpha=0.1, **running).fit(WIDE[0][:, 1:])
    return [model.components_, model.singular_values_], model.convergence_


def completion(**running):
    model = br.MatrixCompletion(3, **running).fit(RATINGS)
    factors = [model.row_factors_, model.column_factors_, model.row_bias_]
    return [*factors, model.alpha_, model.history_.objective], model.convergence_


def implicit(**running):
    model = br.ImplicitALS(3, **running).fit(RATINGS)
    trials = model.trials_.drop(columns="counts").astype(float)
    return [model.row_factors_, model.column_factors_, trials], model.convergence_


def after_a_trial(**running):
    with mock.patch.object(_Planner, "with_trial", lambda _, plan, seconds: replace(plan, trial=4)):
        return linear(br.Ridge, TALL)(**running)


FITS = {
    "direct, after a trial": after_a_trial,
    "dual": linear(br.Ridge, WIDE, solver="cg", penalty_factor=FREE_FIRST),
    "primal": linear(br.Ridge, TALL, solver="cg", standardize=True),
    "dual, then primal": linear(br.Ridge, WIDE, 0.0, solver="cg"),
    "rsvd": path(problem(300, 500), rank=4),
    "truncated": pytest.param(
        path(WIDE, rank=4, refine=False), marks=pytest.mark.filterwarnings("ignore:The path")
    ),
    "shifted": path(TALL, solver="cg"),
    "dual folds": linear(br.RidgeCV, WIDE, cv=3, solver="cg", tol=1e-3),
    "primal folds": linear(br.RidgeCV, TALL, cv=3, solver="cg", tol=1e-3),
    "probes": linear(br.RidgeCV, TALL, cv="approximate_loo", solver="cg", tol=1e-3),
    "reml, with gaps": linear(br.RidgeCV, (TALL[0], WITH_GAPS), cv="reml", solver="cg"),
    "exact reml": linear(br.RidgeCV, WIDE, cv="reml"),
    "logistic": linear(br.LogisticRidge, (WIDE[0], WIDE[1] > 0), prior_mean=0.001),
    "poisson, by folds": linear(br.PoissonRidgeCV, (WIDE[0], np.abs(WIDE[1])), cv=2, tol=1e-2),
    "gamma": linear(br.TweedieRidge, (WIDE[0], np.exp(WIDE[1])), power=2),
    "several labels": linear(
        br.LogisticRidge, (WIDE[0], np.c_[WIDE[1] > 0, WIDE[1] > 1]), tol=1e-3
    ),
    "ridge classifier": linear(br.RidgeClassifier, (TALL[0], np.arange(200) % 3), solver="cg"),
    "low rank": low_rank,
    "completion": completion,
    "implicit": implicit,
}


@pytest.fixture(autouse=True)
def save_at_every_chance():
    with dask.config.set({"bigridge.checkpoint-interval": "0s"}):
        yield


def run_keeping_checkpoints(fit, tmp_path, monkeypatch, every):
    """The fit's result, and some of its checkpoints: a folder and the passes behind it."""
    save, offered, kept = CheckpointFolder.save, [], []

    def save_some(folder, entries, passes):
        offered.append(passes)
        if len(offered) % every == 0:
            save(folder, entries, passes)
            kept.append((shutil.move(folder.shared_url, tmp_path / str(len(kept))), passes))

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointFolder, "save", save_some)
        return fit(checkpoint=tmp_path / "first"), kept


def some_checkpoints(fit, tmp_path, monkeypatch, count=4):
    with mock.patch.object(CheckpointFolder, "save") as counted:
        fit(checkpoint=tmp_path / "counted")
    return run_keeping_checkpoints(fit, tmp_path, monkeypatch, max(1, counted.call_count // count))


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_resumed_fit_repeats_no_pass_and_gives_the_very_same_answer(fit, tmp_path, monkeypatch):
    (expected, whole), kept = some_checkpoints(fit, tmp_path, monkeypatch)
    assert len(kept) >= 4
    for folder, passes in kept:
        with dask.config.set({"bigridge.checkpoint-interval": "1h"}):
            found, resumed = fit(checkpoint=folder)
        assert (resumed.iterations, resumed.passes) == (whole.iterations, whole.passes - passes)
        # A factorisation is made again, and LAPACK need not give the same last digit twice.
        rounding = 1e-11 if fit is after_a_trial else 0
        for ours, theirs in zip([*found, resumed.error], [*expected, whole.error], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=rounding, atol=rounding)


@pytest.mark.parametrize("name", ["dual", "primal", "dual folds"])
def test_a_resumed_fit_takes_one_more_pass_to_build_its_preconditioner(name, tmp_path, monkeypatch):
    with preconditioned(8):
        (expected, whole), kept = some_checkpoints(FITS[name], tmp_path, monkeypatch)
        for folder, passes in kept:
            with dask.config.set({"bigridge.checkpoint-interval": "1h"}):
                found, resumed = FITS[name](checkpoint=folder)
            assert resumed.passes - (whole.passes - passes) in (0, 1)
            np.testing.assert_allclose(found[0], expected[0], atol=1e-9)


def test_classes_in_the_primal_take_two_more_passes_to_build_theirs(tmp_path, monkeypatch):
    fit = linear(br.LogisticRidgeCV, (TALL[0], np.arange(200) % 3), [1, 1], cv=2)
    (expected, whole), kept = some_checkpoints(fit, tmp_path, monkeypatch)
    for folder, passes in kept:
        with dask.config.set({"bigridge.checkpoint-interval": "1h"}):
            found, resumed = fit(checkpoint=folder)
        assert resumed.passes - (whole.passes - passes) in (0, 1, 2)
        np.testing.assert_allclose(found[0], expected[0], atol=1e-9)


@pytest.mark.parametrize("n_neighbors", [None, 10])
def test_ease_resumes_without_repeating_a_trial(n_neighbors, tmp_path, monkeypatch):
    def fit(**running):
        return br.EASE(n_neighbors=n_neighbors, **running).fit(RATINGS)

    whole, kept = run_keeping_checkpoints(fit, tmp_path, monkeypatch, every=3)
    assert len(kept) >= 3
    for folder, _ in kept:
        resumed = fit(checkpoint=folder)
        np.testing.assert_allclose(resumed.weights_.toarray(), whole.weights_.toarray(), atol=1e-6)
        pd.testing.assert_frame_equal(resumed.trials_, whole.trials_)
    assert resumed.convergence_.passes < whole.convergence_.passes


@pytest.mark.parametrize("name", ["dual", "rsvd", "primal folds", "logistic", "completion"])
def test_a_fit_that_began_on_threads_ends_on_a_cluster(name, tmp_path, monkeypatch, two_processes):
    (expected, whole), kept = some_checkpoints(FITS[name], tmp_path, monkeypatch, count=3)
    folder, passes = kept[1]
    with dask.config.set({"scheduler": two_processes, "bigridge.checkpoint-interval": "1h"}):
        found, resumed = FITS[name](checkpoint=folder)
    assert resumed.passes <= whole.passes - passes + 2
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize(("before", "after"), [(12_000, 10**9), (10**9, 12_000), (20_000, 12_000)])
def test_folds_resume_in_memory_that_cuts_other_batches(before, after, tmp_path, monkeypatch):
    fit = linear(br.RidgeCV, TALL, [3, 10, 30, 100], cv=3, solver="cg", tol=1e-8)
    monkeypatch.setattr(Blocks, "free_bytes", before)
    (expected, _), kept = some_checkpoints(fit, tmp_path, monkeypatch, count=4)
    monkeypatch.setattr(Blocks, "free_bytes", after)
    for folder, _ in kept:
        with dask.config.set({"bigridge.checkpoint-interval": "1h"}):
            found, _ = fit(checkpoint=folder)
        # Other batches stop at other points, and a search promises 1,000 times tol.
        np.testing.assert_allclose(found[2], expected[2], rtol=1e-5)


def test_a_finished_fit_is_not_made_again(tmp_path):
    with dask.config.set({"bigridge.checkpoint-interval": "1h"}):
        first, again = (FITS["primal folds"](checkpoint=tmp_path) for _ in range(2))
    assert again[1].passes == 0 < first[1].passes
    np.testing.assert_array_equal(again[0][0], first[0][0])


def test_the_svd_resumes(tmp_path):
    first, again = (br.randomized_svd(WIDE[0], 3, checkpoint=tmp_path)[1] for _ in range(2))
    np.testing.assert_array_equal(first, again)
    br.randomized_svd(WIDE[0], 3, center=True, checkpoint=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def changed(values):
    other = values.copy()
    (other.data if sp.issparse(other) else other)[3] += 1
    return other


X, y = WIDE
OTHER_JOBS = {
    "matrix": ((changed(X), y), {}),
    "targets": ((X, changed(y)), {}),
    "weights": ((X, y, changed(np.ones(60))), {}),
    "groups": ((X, y, None, np.arange(60) % 7), {}),
    "grid": (WIDE, {"alphas": [1.0, 20.0]}),
    "folds": (WIDE, {"cv": KFold(3, shuffle=True, random_state=1)}),
    "tol": (WIDE, {"tol": 1e-3}),
    "factors": (WIDE, {"penalty_factor": FREE_FIRST}),
}


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize(("data", "settings"), OTHER_JOBS.values(), ids=OTHER_JOBS)
def test_a_checkpoint_from_other_data_or_settings_is_not_used(data, settings, tmp_path, caplog):
    usual = {"alphas": [1.0, 10.0], "cv": 3}
    caplog.set_level(logging.INFO, "bigridge")
    with dask.config.set({"bigridge.checkpoint-interval": "1h"}):
        br.RidgeCV(**usual, checkpoint=tmp_path).fit(X, y)
        model = br.RidgeCV(**usual | settings, checkpoint=tmp_path).fit(*data)
    fresh = br.RidgeCV(**usual | settings).fit(*data)
    assert "from other data or settings, which is not used" in caplog.text
    assert model.convergence_ == fresh.convergence_
    np.testing.assert_array_equal(model.cv_errors_, fresh.cv_errors_)


def test_other_rows_of_one_store_are_another_job(tmp_path):
    data = br.to_zarr(tmp_path / "data", X, y)
    for rows in (slice(50), slice(10, 60)):
        model = br.Ridge(checkpoint=tmp_path / "saved").fit(data[rows], y[:50])
        np.testing.assert_allclose(model.coef_, br.Ridge().fit(X[rows], y[:50]).coef_, atol=1e-8)


def test_a_damaged_checkpoint_is_named_and_not_used(tmp_path, caplog):
    first = br.Ridge(checkpoint=tmp_path).fit(X, y)
    next(tmp_path.glob("*/*/0/c/0")).write_bytes(b"rubbish")
    again = br.Ridge(checkpoint=tmp_path).fit(X, y)
    assert "is not used" in caplog.text
    assert "damaged" in caplog.text
    assert again.convergence_ == first.convergence_


def test_a_checkpoint_that_was_never_finished_leaves_the_one_before(tmp_path, caplog):
    br.Ridge(checkpoint=tmp_path).fit(X, y)
    [last] = tmp_path.glob("*/*")
    (last.with_name("999") / "0").mkdir(parents=True)
    with caplog.at_level(logging.INFO, "bigridge"):
        assert br.Ridge(checkpoint=tmp_path).fit(X, y).convergence_.passes == 0
    assert f"Resuming from {last}" in caplog.text


def test_saving_takes_a_bounded_share_of_the_time(tmp_path, monkeypatch):
    clock, saves = [0.0], []

    def slow_save(folder, entries, passes):
        clock[0] += 30
        saves.append(passes)

    def slow_pass(event):
        clock[0] += 100

    monkeypatch.setattr("bigridge.models.resuming.monotonic", lambda: clock[0])
    monkeypatch.setattr(CheckpointFolder, "save", slow_save)
    with dask.config.set({"bigridge.checkpoint-interval": None}), listening(slow_pass):
        FITS["dual folds"](checkpoint=tmp_path)
    assert len(saves) >= 5
    assert 30 * (len(saves) - 2) <= 0.05 * clock[0]  # beside the first and the last


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"checkpoint": True}, "checkpoint must be a folder"),
        ({"random_state": None}, "random_state must be a whole number"),
    ],
)
def test_what_cannot_resume_is_refused(settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        br.Ridge(**{"checkpoint": tmp_path} | settings).fit(X, y)


def test_a_seed_of_any_size_will_do(tmp_path):
    fits = [br.Ridge(random_state=2**100, checkpoint=tmp_path).fit(X, y) for _ in range(2)]
    assert fits[1].convergence_.passes == 0 < fits[0].convergence_.passes


def test_a_model_with_a_checkpoint_is_saved_and_loaded(tmp_path):
    br.Ridge(checkpoint=tmp_path / "saved").fit(X, y).save(tmp_path / "model")
    assert br.load_model(tmp_path / "model").checkpoint is None
