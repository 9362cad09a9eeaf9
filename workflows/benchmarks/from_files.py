"""What a new user times: tuning from a table, predicting one row, and a tiny command."""

import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bigridge as br
from workflows.benchmarks import workloads
from workflows.benchmarks.measuring import Figure, agreement, speedup, timed
from workflows.benchmarks.peers import TOL

TARGET = "arr_delay"
PEER_ALPHAS = np.logspace(-2, 4, 13)  # bigridge's default grid has over twice as many


def flights(folder: Path, n_rows: int = 100_000) -> Iterator[Figure]:
    table, train, test = workloads.flights(n_rows), folder / "train.csv.gz", folder / "test.csv.gz"
    table[n_rows // 10 :].to_csv(train, index=False)
    table[: n_rows // 10].to_csv(test, index=False)
    yield from tune_from(train, test, folder)


def tune_from(train: Path, test: Path, folder: Path) -> Iterator[Figure]:
    """Files with the columns of nycflights13. The models differ, so their scores are compared."""

    def tune() -> br.RidgeCV:
        store = folder / "train.zarr"
        br.convert(
            train, store, target=TARGET, missing="mean", categorical="time_hour", overwrite=True
        )
        return br.RidgeCV().fit(store)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*rows skipped for having no target")
        tune()
        ours, model = timed(tune, 3)
    theirs, pipeline = timed(partial(_peer, train))
    yield speedup("Tuning from a table", ours, theirs, target=3)
    score = model.score(br.convert(test, folder / "test.zarr", like=model))
    yield agreement("shortfall in test R²", pipeline.score(*_read(test)) - score, allowed=0.002)


def _read(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(path).dropna(subset=TARGET)
    return table, table.pop(TARGET)


def _peer(path: Path) -> Pipeline:
    """It encodes the table once, and not again for each fold."""
    table, y = _read(path)
    numbers = (
        make_pipeline(SimpleImputer(), StandardScaler()),
        table.select_dtypes("number").columns,
    )
    encoder = make_column_transformer(numbers, remainder=OneHotEncoder(handle_unknown="ignore"))
    folds = KFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(Ridge(solver="lsqr", tol=TOL), {"alpha": PEER_ALPHAS}, cv=folds, n_jobs=2)
    return make_pipeline(encoder, search).fit(table, y)


def one_row(folder: Path, n_rows: int = 20_000, repeats: int = 200) -> Iterator[Figure]:
    """Both models have the same features, so their predictions are compared."""
    table = workloads.flights(n_rows).dropna().drop(columns="time_hour")
    y, numbers = table.pop(TARGET), list(table.select_dtypes("number"))
    features = br.Features(numbers=numbers, categorical=list(table.columns.drop(numbers)))
    model = br.Ridge(tol=1e-10, features=features).fit(table, y)
    encoder = make_column_transformer((StandardScaler(), numbers), remainder=OneHotEncoder())
    peer = make_pipeline(encoder, Ridge(solver="sparse_cg", tol=1e-12)).fit(table, y)

    rows = [table[j : j + 1] for j in range(repeats)]
    turns = [[timed(partial(x.predict, row)) for x in (model, peer)] for row in rows]
    ours, theirs = 1000 * np.median([[seconds for seconds, _ in turn] for turn in turns], axis=0)
    measured = f"{theirs / ours:.1f}× ({ours:.2f} ms, scikit-learn {theirs:.2f} ms)"
    yield Figure("Predicting one row", measured, "≥ 10×", theirs >= 10 * ours)
    largest = max(abs(a - b).item() for (_, a), (_, b) in turns)
    yield agreement("largest difference", largest / y.std(), allowed=1e-6)


def start_up(folder: Path, repeats: int = 9) -> Iterator[Figure]:
    workloads.flights(100).to_csv(folder / "rows.csv", index=False)
    fit = f"-m bigridge fit rows.csv --target {TARGET} --missing mean --out model.zarr --overwrite"

    def python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)

    commands = partial(python, *fit.split()), partial(python, "-c", "import sklearn.linear_model")
    # They take turns, so that a busy moment slows both. The first turn compiles the kernels.
    turns = [[timed(command)[0] for command in commands] for _ in range(1 + repeats)]
    ours, theirs = np.median(turns[1:], axis=0)
    measured = f"{ours / theirs:.2f}× ({ours:.2f} s, the import {theirs:.2f} s)"
    yield Figure("A tiny command's time", measured, "≤ 1.3×", ours <= 1.3 * theirs)
