"""Commands on models whose coefficients or factors stay in their store."""

import re
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import bigridge as br
from bigridge.core.errors import MemoryLimitError
from bigridge.report import effects, recommending
from bigridge.store.stored_array import StoredArray
from tests.cli.invoking import facts, run
from tests.report.reading import as_shown, report_on
from tests.splitting import BOTH, in_parts, streamed

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def never_converted():
    refuse = mock.Mock(side_effect=AssertionError("A stored array was read whole."))
    with streamed(), mock.patch.object(StoredArray, "__array__", refuse):
        yield


def assert_same_outputs(commands):
    def output_of(command):
        if command.startswith("evaluate"):
            return facts(command)
        name = "out.html" if command.startswith("report") else "out.csv"
        run(f"{command} --out {name} --overwrite")
        if name == "out.csv":
            return pd.read_csv(name)
        return re.sub(r"(?s)<svg.*?</svg>", "", Path(name).read_text("utf-8"))

    for command in commands:
        expected = output_of(command)
        with (
            never_converted(),
            mock.patch.object(effects, "_COLUMNS_AT_ONCE", 7),
            mock.patch.object(recommending, "_ROWS_AT_ONCE", 7),
        ):
            found = output_of(command)
        if isinstance(found, pd.DataFrame):
            pd.testing.assert_frame_equal(found, expected)
        else:
            assert found == (pytest.approx(expected) if isinstance(found, dict) else expected)


@pytest.mark.parametrize("flags", ["y --drop z --alpha 1", "y,z --alpha 1", "y --drop z"])
def test_ridge_gives_the_same_outputs(flags):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(90, 3)), columns=["x", "y", "z"])
    table["city"] = [f"c{k}" for k in rng.integers(20, size=90)]
    table["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=90), "D")
    table["note"] = [" ".join(f"w{k}" for k in row) for row in rng.integers(20, size=(90, 3))]
    table.to_csv("data.csv", index=False)
    run(f"fit data.csv --dates day --text note --out model --target {flags}")
    run("convert data.csv data --like model")
    commands = ["report model --data data", "evaluate model data", "predict model data"]
    assert_same_outputs([*commands, "coefficients model"])


@pytest.mark.parametrize("kind", ["ratings", "implicit"])
def test_factors_give_the_same_outputs(kind):
    X = sp.random_array((40, 30), density=0.4, rng=0, format="csr") * 5
    br.to_zarr("data", X[:, ::-1])
    model = br.MatrixCompletion if kind == "ratings" else br.ImplicitALS
    settings = {} if kind == "ratings" else {"confidence": 2}
    model(3, alpha=1, tol=0, max_iter=3, **settings).fit(X).save("model")
    commands = ["report model --data data", "evaluate model data", "recommend model"]
    assert_same_outputs(commands + ["predict model data"] * (kind == "ratings"))


def test_what_needs_every_coefficient_is_refused_under_a_limit_that_a_report_keeps_to():
    n_columns = 2_000_000
    X, y = sp.csr_array(([1.0, 2.0], ([0, 1], [0, 5])), (3, n_columns)), [0.0, 1.0, 3.0]
    br.Ridge().fit(X, y).save("model")
    model = br.load_model("model", memory_limit="440MB")
    assert isinstance(model.coef_, StoredArray)
    assert isinstance(model._facts_.spreads, StoredArray)
    with never_converted():
        for call in (model.coefficients, lambda: model.standard_errors(X, y, columns=[0])):
            with pytest.raises(MemoryLimitError, match="2,000,000 coefficients needs a memory"):
                call()
        assert set(report_on(model).bars("Strongest columns")) == {"column 0", "column 5"}
    table = model.set_params(memory_limit="1GB").coefficients()
    np.testing.assert_array_equal(table["coefficient"], model.coef_)


def test_the_report_on_a_fit_in_parts_compares_its_columns():
    X = np.random.default_rng(0).normal(size=(40, 3))
    with in_parts(BOTH), never_converted():
        report = report_on(br.Ridge(1e-3).fit(X, X @ [1, -3, 2]))
    effects = {f"column {k}": beta * X[:, k].std() for k, beta in enumerate([1, -3, 2])}
    assert report.bars("Strongest columns") == as_shown(effects)
