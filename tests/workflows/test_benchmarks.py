"""The benchmarks at a small size. Their answers and their checks are tested, never their times."""

import shutil
from functools import partial

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.linear_model import Ridge

import bigridge
from data_generators import Ratings, Text
from workflows.benchmarks import __main__ as benchmarks
from workflows.benchmarks import clicks, from_files, residuals, scale, speed, split, workloads
from workflows.benchmarks.measuring import in_fresh_process

SMALL = {
    "matrices": {
        "wide": partial(workloads.text, 300, 3000, 20),
        "tall": partial(workloads.text, 900, 60, 8),
        "counts": partial(workloads.counts, 300),
        "small": partial(workloads.text, 100, 200, 8),
        "codes": partial(workloads.codes, 1500),
        "tiny": partial(workloads.text, 50, 100, 8),
    },
    "sizes": [scale.Size(Text(400, 4000, dtype="float32"))],
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    def invoke(*parts, **sizes):
        monkeypatch.setattr(benchmarks, "measure", partial(benchmarks.measure, **SMALL | sizes))
        result = CliRunner().invoke(
            benchmarks.main, [*parts, "--repeats=1", f"--folder={tmp_path}"]
        )
        assert not any(tmp_path.iterdir())
        return result

    return invoke


@pytest.mark.slow
def test_every_regression_part_runs_and_the_answers_agree(run):
    result = run("fit", "scipy", "small", "path", "convert", "svd", "folds", "loo", "tune", "scale")
    assert result.exit_code == 0, result.output
    assert "scikit-learn" in result.output
    verdicts = [line for line in result.output.splitlines() if " target " in line]
    assert len(verdicts) == 25
    assert [line.split()[-1] for line in verdicts if line.startswith(" ")] == ["met"] * 11


@pytest.mark.slow
def test_the_logistic_parts_run_and_the_answers_agree(run):
    result = run("logistic", "tuned-logistic", "logistic-scale")
    assert (result.exit_code, result.output.count(" target ")) == (0, 9), result.output


@pytest.mark.parametrize(("tol", "n_out"), [(1e-3, 0), (1e-13, 15)])
def test_each_setting_of_the_peer_is_held_to_tol(run, monkeypatch, tol, n_out):
    monkeypatch.setattr(speed, "TOL", tol)
    lines = [line for line in run("peers").output.splitlines() if "distance" in line]
    assert (len(lines), sum(line.endswith("out") for line in lines)) == (15, n_out)


def test_raw_counts_give_the_peers_answer(run):
    result = run("counts")
    assert (result.exit_code, result.output.count("  distance ")) == (0, 1), result.output


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_parts_that_start_from_files_run_and_the_scores_agree(tmp_path):
    _, score = from_files.flights(tmp_path, n_rows=5_000)
    assert score.met, score
    _, difference = from_files.one_row(tmp_path, n_rows=500, repeats=3)
    assert difference.met
    [start] = from_files.start_up(tmp_path, repeats=1)
    assert "the import" in start.measured


def test_the_passes_that_are_timed_are_right(run):
    result = run("stream", "bandwidth")
    assert (result.exit_code, result.output.count("  error ")) == (0, 3), result.output


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R with glmnet is not installed")
def test_glmnet_is_given_the_same_problem(run):
    result = run("glmnet")
    assert (result.exit_code, result.output.count("excess objective")) == (0, 2), result.output


def test_a_wrong_answer_fails_the_run(run, monkeypatch):
    right = bigridge.Ridge
    monkeypatch.setattr(bigridge, "Ridge", lambda alpha, tol: right(1.001 * alpha, tol=tol))
    result = run("fit")
    assert (result.exit_code, "WRONG" in result.output) == (1, True)
    assert "20 penalties" not in result.output


def test_too_little_disk_is_found_before_anything_runs(run):
    result = run(sizes=[scale.Size(Text(2**31 - 1, 2**30, per_row=10**6))])
    assert (result.exit_code, "GB of disk" in result.output) == (1, True)
    assert "One fit" not in result.output


def test_the_residual_check_tells_an_exact_fit_from_a_wrong_one(tmp_path, monkeypatch):
    monkeypatch.setattr(residuals, "_CHECKED_AT_ONCE", 700)
    X, y = workloads.text(100, 400, 20)
    bigridge.to_zarr(tmp_path / "data.zarr", X, y)
    exact = Ridge(2.0, solver="svd").fit(X.toarray(), y)
    found = residuals.relative_residuals(
        tmp_path / "data.zarr",
        np.array([2, 2.02, 2]),
        np.tile(exact.coef_, (3, 1)),
        exact.intercept_ + np.array([0, 0, 0.01]),
    )
    assert found[0] < 1e-12
    assert (found[1:] > residuals.ALLOWED_RESIDUAL).all()


def test_peak_memory_is_the_childs_own():
    ballast = np.ones(600_000_000, np.uint8)
    peak = in_fresh_process(partial(np.ones, 200_000_000, np.uint8)).peak_bytes
    assert 200_000_000 < peak < ballast.nbytes


@pytest.mark.slow
def test_the_clicks_at_scale_beat_popularity(tmp_path):
    _, *figures = clicks.at_scale(tmp_path, n_rows=12_000, n_columns=400, per_row=20)
    assert [figure.met for figure in figures] == [True] * 4, figures


@pytest.mark.slow
def test_the_split_parts_run_and_the_answers_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(split, "WORKER_COUNTS", (2,))
    lines = [
        *split.factors(tmp_path, Ratings(60_000, 500, 300_000), 450 * 10**6),
        *split.vectors(tmp_path, (split.Shape(200, 5_000_000, 20),), 600 * 10**6),
        *split.cost_on_workers(tmp_path, split.Shape(2000, 2500, 3), 20_000),
    ]
    answers = [line for line in lines if getattr(line, "is_answer", False)]
    assert [answer.met for answer in answers] == [True] * 4, "\n".join(map(str, lines))
