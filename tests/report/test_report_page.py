"""Each kind of report in a browser, with names that would do harm if they were not text."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bigridge as br
from tests.report.browsing import DESKTOP, PHONE, opened

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:The best alpha"),
]

SCRIPT = "<script>alert(1)</script>"
NUMBERS = [SCRIPT, '"><img src=//127.0.0.1:9/x>', "</svg>{{ 7*7 }}", r"$\frac{$", "W" * 300]
LEVELS = ["</title><b>价格", "a\nb\u202e", "W" * 90]
TARGET, FILE = "</title><h1>{0}", "<i onclick=x>&amp;.csv"

STICKS_OUT = """x => (
    x.getBoundingClientRect().right > innerWidth || x.scrollWidth > (x.clientWidth || 1e9) + 1
) && x.outerHTML.slice(0, 100)"""
LABEL_SIZE = "x => parseFloat(getComputedStyle(x).fontSize) * x.ownerSVGElement.getScreenCTM().a"
HARMFUL = "script, img, link, b, u, [onclick], body style:not(svg *)"


def table(target, n=90):
    """Training and held-out rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, len(NUMBERS))), columns=NUMBERS)
    frame["<style>*{display:none}"] = np.array(LEVELS)[codes := rng.integers(3, size=n)]
    frame[TARGET] = target(frame[NUMBERS].sum(axis=1) + codes + rng.normal(size=n))
    frame.to_csv(FILE, index=False)
    data = br.convert(FILE, "<u>.zarr", target=[TARGET])
    return data[:60], data[60:]


def entries():
    rng = np.random.default_rng(0)
    rows, columns = np.nonzero(rng.random((60, 30)) < np.linspace(0.9, 0.2, 30))
    ids = np.array([*NUMBERS, *LEVELS, *map(str, range(22))], object)
    ratings = 3 + 2 * (columns == 0) + np.cos(rows) * np.cos(columns)
    frame = pd.DataFrame({"<b>user": rows, SCRIPT: ids[columns], TARGET: ratings})
    return frame[frame.index % 5 > 0], frame[::5]


def numbers():
    return table(lambda y: 1e6 * y)


def labels():
    return table(lambda y: np.array(LEVELS)[np.digitize(y, [0, 2])])


def counts():
    return table(lambda y: np.floor(np.exp(y / 3)))


def along_a_path(data):
    return br.ridge_path(data, alphas=[1.0]).at_norm(1e6)


KINDS = {
    "ridge": (br.RidgeCV(standardize="numbers").fit, numbers, "Predicted against actual"),
    "path": (along_a_path, numbers, "Predicted against actual"),
    "lasso": (br.LassoCV([1e3, 1e4, 1e6], cv=2).fit, numbers, "Predicted against actual"),
    "elastic net": (br.ElasticNet(0.1).fit, numbers, "Predicted against actual"),
    "logistic": (br.LogisticRidgeCV([0.1, 1], cv=2).fit, labels, "Calibration"),
    "poisson": (br.PoissonRidgeCV([0.1, 1], cv=2).fit, counts, "Calibration"),
    "kernel": (br.KernelRidge().fit, numbers, "Predicted against actual"),
    "dropout": (br.DropoutRidge().fit, numbers, "Predicted against actual"),
    "low rank": (br.LowRank(5).fit, numbers, "Spectrum"),
    "completion": (br.MatrixCompletion(2).fit, entries, "Predicted against actual"),
    "implicit": (br.ImplicitALS(2).fit, entries, "Recall by k"),
    "ease": (br.EASE().fit, entries, "Recall by k"),
}
LIKE_RIDGE = ("path", "lasso", "elastic net", "dropout")


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind in LIKE_RIDGE)) for kind in KINDS]
)
def test_a_report_is_inert_and_fits_any_screen(kind, browser):
    fit, make_data, plot = KINDS[kind]
    train, test = make_data()
    fit(train).save("model")
    br.load_model("model").report("report.html", test)

    with opened(browser, Path("report.html").resolve().as_uri()) as page:
        assert browser.execute_script(f"return document.querySelector('{HARMFUL}')") is None
        assert len(page.texts("h1")) == 1
        text = page.text("main")
        assert SCRIPT in text or kind == "kernel"
        assert SCRIPT in browser.title or TARGET in browser.title or kind == "low rank"
        assert "<u>.zarr" in text or make_data is entries
        assert not {*"\u202e\u2068\u2069"} & {*browser.page_source}
        assert page.each(f"[role=img][aria-label='{plot}'] svg", "x => x.clientWidth > 200") == [1]
        assert page.texts("section h2")[-1] == "How it was fitted"
        ids = browser.execute_script("return [...document.querySelectorAll('[id]')].map(x => x.id)")
        assert len(ids) == len(set(ids))

        page.each("details", "x => x.open = true")
        for size in (DESKTOP, PHONE):
            page.resize(size)
            assert list(filter(None, page.each("body *:not(svg *)", STICKS_OUT))) == []
            assert min(page.each("svg text", LABEL_SIZE)) >= 10


def test_the_first_screen_answers_the_four_questions(browser):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(50, 2)), columns=["area", "age"])
    br.RidgeCV().fit(X, (X.area + rng.normal(size=50)).rename("price")).report("report.html")
    with opened(browser, Path("report.html").resolve().as_uri()) as page:
        for size in (DESKTOP, PHONE):
            page.resize(size)
            in_view = "x => x.getBoundingClientRect().bottom <= innerHeight ? x.innerText : ''"
            text = " ".join(page.each("h1, p, li", in_view))
            for words in ("Predicting price", "Always the mean", "least held-out", "converged."):
                assert words in text
