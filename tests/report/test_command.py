"""The command `report` and the method of that name: what they read, write and refuse."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import anndata
import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import bigridge as br
from tests.cli.invoking import facts, run
from tests.release.fixtures import ARCHIVES
from tests.report.reading import Report, as_shown, bars_of, report_on

pytestmark = pytest.mark.usefixtures("folder")

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 5))
y = X @ rng.normal(size=5) + rng.normal(size=60)
REPORT = "report model --out report.html"


def test_data_is_read_as_evaluate_reads_it():
    table = pd.DataFrame({"area": X[:, 0], "city": np.where(X[:, 1] > 0, "Oslo", "Lyon")})
    table = table.assign(w=1 + np.arange(60) % 3, price=y)
    table[:40].to_csv("train.csv", index=False)
    table[40:].iloc[:, ::-1].to_csv("test.txt", index=False, sep=";", decimal=",")
    run("fit train.csv --target price --weight w --alpha 1 --out model")
    reading = "test.txt --format csv --separator ; --decimal ,"
    scores = facts(f"evaluate model {reading}")
    run(f"{REPORT} --data {reading}")
    report = Report()
    assert report.title == "Predicting price"
    assert "40 weighted rows of train.csv, with 2 columns" in report.first_screen
    assert report.table("Scores")["RMSE"] == as_shown([scores["rmse"], scores["constant_rmse"]])
    assert list(report.sections) == [
        "What drives the prediction",
        "Scores on test.txt",
        "How it was fitted",
    ]
    assert "training data" not in report.first_screen

    run(f"{REPORT} --data ./train.csv --overwrite")
    assert "looks like the training data" in Report().first_screen
    assert "has not been scored on held-out data" in Report().first_screen


@pytest.mark.parametrize("kind", ["ratings", "ease"])
def test_entries_are_read_as_evaluate_reads_them(kind):
    entries = pd.DataFrame(np.argwhere(X > -0.5), columns=["user", "film"])
    entries["stars"] = (3 + X[X > -0.5]).round()
    entries[entries.index % 4 > 0].to_csv("train.csv", index=False)
    entries[::4].to_csv("test.csv", index=False)
    run(f"complete train.csv --model {kind} --alpha 2 --out model")
    scores = facts("evaluate model test.csv" + " --top 20" * (kind == "ease"))
    run(f"{REPORT} --data test.csv")
    keys = ["rmse", "constant_rmse"] if kind == "ratings" else ["recall", "popular_recall"]
    [card] = Report().scores
    assert list(bars_of(card).values()) == as_shown([scores[key] for key in keys])
    assert "training data" not in Report().first_screen
    if kind == "ratings":
        assert Report().title == "Predicting stars from user and film"
        run(f"{REPORT} --data train.csv --overwrite")
        assert "looks like the training data" in Report().first_screen


def test_the_method_and_the_command_write_the_same_file():
    br.to_zarr("test.zarr", X[40:], y[40:])
    model = br.Ridge().fit(X[:40], y[:40])
    model.save("model")
    model.report("report.html", "test.zarr")
    assert facts(f"{REPORT} --data test.zarr --memory-limit 1GB")["reused"]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        model.report("report.html")
    with pytest.raises(FileExistsError, match="not a plain file"):
        model.report("model", overwrite=True)


def test_a_target_in_anndata_is_named():
    obs = pd.DataFrame({"age": y}, index=pd.Index(map(str, range(60)), dtype=object))
    anndata.AnnData(X, obs).write_h5ad("cells.h5ad")
    run("fit cells.h5ad --target age --alpha 1 --out model")
    run(REPORT)
    assert Report().title == "Predicting age"


def test_a_target_that_replaces_the_tables_does_not_take_its_name():
    pd.DataFrame({"area": X[:, 0], "price": y}).to_csv("train.csv", index=False)
    data = br.convert("train.csv", "data", target="price")
    for given, title in [(None, "Predicting price"), (X[:, 0], "Predicting a number")]:
        for model in (br.Ridge().fit(data, given), br.ridge_path(data, given, [1.0]).at_norm(0.01)):
            assert report_on(model).title == title


@pytest.mark.slow
def test_every_model_of_0_1_0_says_what_is_unknown():
    with tarfile.open(ARCHIVES / "0.1.0.tar.xz") as tar:
        models = json.load(tar.extractfile(tar.next()))["models"]
        tar.extractall(filter="data")
    for name, stored in models.items():
        command = ["report", f"models/{name}", "--out", "report.html", "--overwrite"]
        run(command)
        assert "unknown, as the model has no such record" in Report().first_screen
        run([*command, "--data", f"datasets/{stored['data']}"])
        assert list(bars_of(Report().scores[-1])) == ["This model", "Always the mean"]


def test_rows_of_the_same_shape_are_not_taken_for_the_training_data():
    model = br.Ridge().fit(X[:30], y[:30])
    assert "training data" not in report_on(model, X[30:], y[30:]).first_screen
    assert "training data" in report_on(model, X[:30], y[:30]).first_screen


@pytest.mark.slow
def test_the_same_report_is_kept_and_another_needs_overwrite():
    br.RidgeCV().fit(X[:40], y[:40]).save("model")
    br.to_zarr("test.zarr", X[40:], y[40:])
    with matplotlib.rc_context({"lines.linewidth": 9}):
        run(command := f"{REPORT} --data test.zarr")
    again = [sys.executable, "-m", "bigridge", *command.split(), "--json"]
    assert json.loads(subprocess.check_output(again))["reused"]

    br.LowRank(3).fit(X).save("model", overwrite=True)
    assert "--overwrite" in run(REPORT, 2).output
    run(f"{REPORT} --overwrite")
    assert "Component 1" in Report().panels


def test_bad_input_is_refused():
    br.to_zarr("data.zarr", X, y)
    br.to_zarr("no-targets.zarr", X)
    model = br.Ridge().fit(X, y)
    model.save("model")
    Path("test.svm").write_text("1 1:1\n")
    for arguments, message in {
        "data.zarr --out report.html": "a model is needed",
        "absent.zarr --out report.html": "no store",
        "model --out model/zarr.json --overwrite": "would change the input",
        "model --data test.svm --out test.svm --overwrite": "would change the input",
        "model --data no-targets.zarr --out report.html": "has no targets",
        "model --target y --out report.html": "--target says how to read --data",
    }.items():
        assert message in run(f"report {arguments}", 2).output
    for data, message in [((X,), "Pass them as y"), ((None, y), "without X"), ((X, y[1:]), "59")]:
        with pytest.raises(ValueError, match=message):
            model.report("report.html", *data)
    with pytest.raises(NotFittedError):
        br.Ridge().report("report.html")
    assert not Path("report.html").exists()
