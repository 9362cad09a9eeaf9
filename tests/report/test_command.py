"""Reports as the command writes them, read back with the standard library's HTML parser."""

import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge

import bigridge as br
from bigridge.cli.main import main

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 25))
Y = X @ rng.normal(size=(25, 2)) + 2 * rng.normal(size=(60, 2))
y = Y[:, 0]
ALPHAS = [1000, 0.001, 3]


class Document(HTMLParser):
    """The tags, the attributes, and each section's text in pieces."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.sections = [], [], {}
        self._pieces = self.top = []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        if text.strip() and self.tags[-1] == "h2":
            self._pieces = self.sections[text] = []
        elif text.strip():
            self._pieces.append(text)

    def table(self, title, last_heading, width):
        pieces = self.sections[title]
        start = len(pieces) - pieces[::-1].index(last_heading)
        cells = [piece.replace("−", "-").replace(",", "") for piece in pieces[start:]]
        return np.reshape(cells, (-1, width))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(arguments="model.zarr --out report.html", code=0):
    result = CliRunner().invoke(main, f"report {arguments}", catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def report_on(model):
    model.save("model.zarr")
    run()
    return Document("report.html")


def after(label, pieces):
    return pieces[pieces.index(label) + 1]


def test_a_tuned_model_has_every_part_and_the_right_coefficients():
    page = report_on(br.RidgeCV(ALPHAS, cv="loo").fit(X, y))
    assert page.tags.count("svg") == 3
    assert after("penalty α", page.top) == "3"
    assert after("cv", page.sections["Settings"]) == "loo"
    assert not re.search("approximate|did not converge|edge of the grid", " ".join(page.top))

    expected = Ridge(3).fit(X, y).coef_
    largest = np.argsort(-np.abs(expected))
    table = page.table("Largest coefficients", "coefficient", 2).astype(float)
    np.testing.assert_allclose(table, np.c_[largest, expected[largest]][:20], rtol=1e-4)
    assert page.sections["Path of the largest coefficients"][-12:] == list(map(str, largest[:12]))


def test_names_stay_text_and_nothing_is_fetched():
    names = ["<script>alert(1)</script>", '"><img src=x>', "</svg>{{ 7*7 }}", "$_{", "_a", "价格"]
    table = pd.DataFrame(X[:, :7], columns=[*names, "a\nb\u202e"])
    page = report_on(br.RidgeCV(ALPHAS).fit(table, X[:, :7].sum(axis=1) + y / 3))
    for title in ("Largest coefficients", "Path of the largest coefficients"):
        assert {*names, r"a\nb\u202e"} <= set(page.sections[title])
    assert not {"script", "img", "link"} & set(page.tags)
    ids = [value for name, value in page.attributes if name == "id"]
    links = {value for name, value in page.attributes if name.endswith(("href", "src"))}
    assert len(ids) == len(set(ids))
    assert links <= {f"#{name}" for name in ids}


def test_a_plain_fit_that_stopped_short_says_so():
    with pytest.warns(ConvergenceWarning):
        page = report_on(br.Ridge(solver="cg", max_iter=2).fit(X, y))
    assert "This fit did not converge" in " ".join(page.top)
    assert list(page.sections) == ["Largest coefficients", "Convergence", "Settings"]


@pytest.mark.parametrize("cv", ["gcv", "approximate_loo"])
def test_approximate_errors_and_the_edge_of_the_grid_are_pointed_out(cv):
    with pytest.warns(UserWarning, match="edge"):
        model = br.RidgeCV([1e3, 1e4], cv=cv, alpha_per_target=True).fit(X, Y)
    page = report_on(model)
    assert re.search("errors are approximate.* 1000, is at the edge", " ".join(page.top))
    table = page.table("Largest coefficients", "target 1", 3).astype(float)
    expected = Ridge(1e3).fit(X, Y).coef_[:, table[:, 0].astype(int)]
    np.testing.assert_allclose(table[:, 1:], expected.T, rtol=1e-3)


def test_low_rank_shows_the_shrunken_singular_values():
    page = report_on(br.LowRank(5, alpha=2).fit(X))
    values = page.table("Spectrum", "singular value", 2)[:, 1].astype(float)
    np.testing.assert_allclose(values, np.linalg.svd(X, compute_uv=False)[:5] - 2, rtol=1e-4)


@pytest.mark.parametrize("alpha", ["auto", 2.0])
def test_completion_shows_its_sweeps_and_its_low_rank_part(alpha):
    observed = np.random.default_rng(0).random((60, 25)) < 0.8
    model = br.MatrixCompletion(3, alpha=alpha).fit(sp.csr_array(Y @ X[:2] * observed))
    page = report_on(model)
    assert ("Choice of the penalties" in page.sections) == (alpha == "auto")
    assert after("rank", page.top) == str(model.rank_)
    objectives = page.table("Objective", "stage", 4)[:, 1].astype(float)
    np.testing.assert_allclose(objectives, model.history_["objective"], rtol=1e-4)
    product = model.row_factors_.astype(float) @ model.column_factors_.T
    values = page.table("Spectrum", "singular value", 2)[:, 1].astype(float)
    np.testing.assert_allclose(values, np.linalg.svd(product)[1][: model.rank_], rtol=1e-4)


@pytest.mark.parametrize("model", [br.LowRank(alpha=1e6), br.MatrixCompletion(2, alpha=1e6)])
def test_a_penalty_that_leaves_nothing(model):
    assert "No component survives" in report_on(model.fit(X)).sections["Spectrum"][0]


@pytest.mark.slow
def test_the_same_report_is_kept_and_another_needs_overwrite():
    br.LowRank(3).fit(X).save("model.zarr")
    with matplotlib.rc_context({"lines.linewidth": 9}):
        run()
    again = [sys.executable, "-m", "bigridge", "report", "model.zarr", "--out", "report.html"]
    assert json.loads(subprocess.check_output([*again, "--json"]))["reused"]

    br.Ridge().fit(X, y).save("model.zarr", overwrite=True)
    assert "--overwrite" in run(code=2)
    run("model.zarr --out report.html --overwrite")
    assert "Largest coefficients" in Document("report.html").sections


def test_bad_paths_are_refused():
    br.to_zarr("data.zarr", X, y)
    assert "a model is needed" in run("data.zarr --out report.html", code=2)
    assert "no store" in run("absent.zarr --out report.html", code=2)
    assert "would change the input" in run("data.zarr --out data.zarr/zarr.json --overwrite", 2)
    assert not Path("report.html").exists()
