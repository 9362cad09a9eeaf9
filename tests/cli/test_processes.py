"""What only a real process shows: imports, pipes and signals."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

REVIEWS = Path(__file__).resolve().parents[3] / "shared/data/movie-reviews/reviews.svm"
BIGRIDGE = [sys.executable, "-m", "bigridge"]


@pytest.mark.parametrize("words", [[], ["fit"]], ids=["bigridge", "fit"])
def test_help_imports_no_numerical_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "bigridge", *words, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert " ".join(["Usage: bigridge", *words]) in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"dask", "duckdb", "numba", "numpy", "pyarrow", "sklearn", "zarr"}


def test_a_small_fit_imports_only_what_it_uses(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{j % 7},{j % 5}\n" for j in range(30)))
    words = [
        "-X",
        "importtime",
        "-m",
        "bigridge",
        "fit",
        "rows.csv",
        "--target",
        "y",
        "--out",
        "model",
    ]
    result = subprocess.run(
        [sys.executable, *words], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "bigridge.fitting.linear.solvers" in imported
    others = {"bigridge.report.page", "bigridge.fitting.kernel", "bigridge.models.recommender"}
    assert not imported & {"distributed", "duckdb", "matplotlib", "sklearn.metrics", *others}


@pytest.mark.skipif(not REVIEWS.exists(), reason="the public data is absent")
def test_one_command_tunes_a_model_on_movie_reviews(tmp_path):
    command = [*BIGRIDGE, "fit", REVIEWS, "--out", tmp_path / "model.zarr", "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["converged"]
    assert 3 <= result["alpha"] <= 10  # where leave-one-out is best


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_signal_leaves_no_temporary_files(stop, tmp_path):
    settings = {"DASK_TEMPORARY_DIRECTORY": str(tmp_path), "DASK_BIGRIDGE__BLOCK_SIZE": "800"}
    with subprocess.Popen(
        [*BIGRIDGE, "convert", "/dev/stdin", tmp_path / "a.zarr"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | settings,
    ) as process:
        # The pipe stays open, so the conversion cannot end before the signal comes.
        process.stdin.write("1 1:1\n" * 1000)
        process.stdin.flush()
        assert "Reading" in process.stderr.readline()
        assert list(tmp_path.iterdir())
        process.send_signal(stop)
        assert process.wait(60) == 1
        assert process.stderr.read().splitlines()[-1] == "Error: Interrupted."
    assert not list(tmp_path.iterdir())
