"""What a report says drives a prediction, against NumPy on the dense matrix."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import kernel_ridge, linear_model

import bigridge as br
from bigridge.report import effects, recommending
from tests.report.reading import as_shown, report_on, text_of

pytestmark = pytest.mark.usefixtures("folder")

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(60, 25)), rng.normal(size=(60, 2))


def houses(n=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "area": rng.normal(1500, 400, n),
            "age": rng.uniform(0, 0.05, n),
            "city": rng.choice(["Oslo", "Lyon", "Graz", ""], n, p=[0.6, 0.2, 0.1, 0.1]),
            "roof": ["clay", *["tile"] * (n - 1)],
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=n), "D"),
            "note": rng.choice(["sunny garden", "damp cellar", "sunny cellar"], n),
            "weight": rng.uniform(0.5, 2, n),
        }
    )
    table["price"] = 0.1 * table.area - 900 * table.age + 50 * (table.city == "Oslo")
    table["price"] += 200 * (table.roof == "clay") + 30 * table.note.str.contains("garden")
    table["price"] += 20 * (table.sold.dt.weekday == 0) + rng.normal(size=n)
    return table


def spread(values, weights):
    return np.sqrt(np.cov(values, aweights=weights, ddof=0))


def test_a_tables_columns_are_compared_whatever_their_units():
    (table := houses()).to_csv("houses.csv", index=False)
    roles = {"target": "price", "weight": "weight", "dates": "sold", "text": "note"}
    data = br.convert("houses.csv", "data", **roles)
    model = br.Ridge(0.1, standardize="numbers").fit(data)
    report, weights = report_on(model), table.weight
    terms = pd.DataFrame(data.to_scipy().toarray() * model.coef_, columns=data.column_ids)

    def size(prefix):
        return spread(terms.filter(regex=f"^{prefix}").sum(axis=1), weights)

    words = terms.filter(regex="^note:")
    expected = {
        "area": size("area"),
        "age": -size("age"),
        "city": size("city="),
        "roof": size("roof="),
        "sold": np.linalg.norm([size(f"sold:{part}") for part in ("days", "month", "weekday")]),
        "note": np.linalg.norm([spread(words[word], weights) for word in words]),
    }
    found = report.bars("Strongest columns")
    assert found == as_shown(expected)
    assert list(found) == sorted(expected, key=lambda name: -abs(expected[name]))
    coefficients = model.coefficients().coefficient
    assert (next(iter(found)), coefficients.drop("age").idxmax()) == ("area", "roof=clay")

    mean = np.average(terms.filter(regex="^city=").sum(axis=1), weights=weights)
    cities = {city: coefficients[f"city={city}"] - mean for city in ("Oslo", "Lyon", "Graz")}
    assert report.bars("Within “city”") == as_shown(cities)
    share = np.average(table.city == "Oslo", weights=weights)
    assert f"Oslo {share:.0%} of the weight" in text_of(report.panels["Within “city”"])
    assert next(iter(report.bars("Within “sold”"))) == "weekday=Mon"
    raising = report.bars("Words in “note” that raise it")
    assert raising["garden"] == as_shown(coefficients["note:garden"])


def test_each_target_has_its_strongest_columns_from_any_run(monkeypatch):
    monkeypatch.setattr(effects, "runs_of", partial(effects.runs_of, step=7))
    scaled = X * np.geomspace(0.01, 100, 25)
    report = report_on(br.Ridge(3).fit(scaled, Y))
    for target, sizes in enumerate(linear_model.Ridge(3).fit(scaled, Y).coef_ * scaled.std(axis=0)):
        expected = {f"column {j}": sizes[j] for j in np.argsort(-np.abs(sizes))[:15]}
        found = report.bars(f"Strongest columns, for target {target}")
        assert (found, list(found)) == (as_shown(expected), list(expected))


def test_a_model_from_a_path_knows_its_columns():
    model = br.enet_path(X, Y[:, 0], [0.1]).at_norm(0.3)
    sizes = model.coef_ * X.std(axis=0)
    expected = {f"column {j}": sizes[j] for j in np.flatnonzero(sizes)}
    assert report_on(model).bars("Strongest columns") == as_shown(expected)


def test_a_kernel_model_lists_the_rows_that_it_fits_worst():
    report = report_on(br.KernelRidge(2, fit_intercept=False).fit(X, Y))
    residuals = (Y - kernel_ridge.KernelRidge(2, kernel="rbf").fit(X, Y).predict(X))[:, 0]
    expected = {f"row {i}": residuals[i] / 2 for i in np.argsort(-np.abs(residuals))[:15]}
    assert report.bars("Rows with the most pull") == as_shown(expected)


def test_a_low_rank_fit_lists_its_components_columns():
    second = np.linalg.svd(X)[2][1]
    order = np.argsort(-np.abs(second))[:8]
    expected = {f"column {j}": second[j] * np.sign(second[order[0]]) for j in order}
    assert report_on(br.LowRank(3).fit(X)).bars("Component 2") == as_shown(expected)


def test_a_completion_is_split_into_its_parts():
    observed = np.random.default_rng(0).random((60, 25)) < 0.8
    ratings = sp.csr_array((Y @ X[:2] + X[2]) * observed)
    model = br.MatrixCompletion(3, alpha=2, count_power=0.5).fit(ratings)
    report, (i, j) = report_on(model), observed.nonzero()
    product = np.asarray(model.row_factors_, float) @ np.asarray(model.column_factors_).T
    parts = model.row_bias_[i], model.column_bias_[j], product[i, j]
    assert list(report.bars("The three parts").values()) == as_shown(np.std(parts, axis=1))
    best = model.column_bias_.argmax()
    assert next(iter(report.bars("Highest and lowest items"))) == str(best)
    weighted = np.outer(observed.sum(axis=1), observed.sum(axis=0)) ** 0.25 * product
    assert report.column("Spectrum") == as_shown(np.linalg.svd(weighted)[1][: model.rank_])


def test_clicks_list_the_popular_columns_and_their_like():
    model = br.ImplicitALS(3, alpha=1, confidence=2, tol=1e-3).fit(sp.csr_array((X > 0.5) * 1.0))
    report, counts, B = report_on(model), (X > 0.5).sum(axis=0), np.asarray(model.column_factors_)
    cosines = B @ B[counts.argmax()] / np.linalg.norm(B, axis=1)
    cosines[counts.argmax()] = -np.inf
    nearest = "{}, {} and {}".format(*np.argsort(-cosines * np.minimum(counts, 20))[:3])
    assert report.cells("Popular items")[str(counts.argmax())] == [str(counts.max()), nearest]
    values = np.linalg.svd(np.asarray(model.row_factors_) @ B.T)[1]
    assert report.column("Spectrum") == as_shown(values[:3])


@pytest.mark.parametrize("model", [br.LowRank(alpha=1e6), br.MatrixCompletion(2, alpha=1e6)])
def test_a_penalty_that_leaves_nothing(model):
    assert "No component survives" in text_of(report_on(model.fit(X)).root)


def test_rare_items_are_not_offered_as_alike(monkeypatch):
    monkeypatch.setattr(recommending, "_CANDIDATES", 4)
    model = br.ImplicitALS(3, alpha=1, confidence=2, tol=1e-3).fit(sp.csr_array((X > 0.5) * 1.0))
    counts = (X > 0.5).sum(axis=0)
    cells = report_on(model).cells("Popular items").values()
    alike = {int(item) for _, items in cells for item in re.findall(r"\d+", items)}
    assert 0 < len(alike) <= 4
    assert counts[list(alike)].min() >= np.sort(counts)[-4]
