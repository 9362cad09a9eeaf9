"""What a reader learns from a report in a browser, where a page could most easily mislead."""

import re
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline
from sklearn import metrics
from sklearn.model_selection import KFold, cross_val_predict

import bigridge as br
from tests.cli.invoking import run
from tests.report.browsing import PHONE, opened
from tests.report.reading import as_shown, number

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:The best alpha"),
    pytest.mark.filterwarnings("ignore:.*cells with a level"),
]

CELLS = """x => [x.querySelector("h3").innerText, [...x.querySelectorAll("tbody tr, .bars li")].map(
    line => [...line.querySelectorAll("th, td, .name, small, .value")].map(cell => cell.innerText)
)]"""
LONG = [f"sensor_reading_of_the_{side}_wing_in_the_second_quarter" for side in ("left", "right")]
HEBREW = ["אבג", "דהו"]


@pytest.fixture
def view(browser, tmp_path):
    """Opens the report on a model, or the one that has been written."""

    def viewed(model=None, *held_out):
        if model is not None:
            model.report("report.html", *held_out, overwrite=True)
        browser.get((tmp_path / "report.html").as_uri())
        page.each("details", "x => x.open = true")
        page.panels = dict(page.each("section .panel", CELLS))
        return page

    with opened(browser, "about:blank") as page:
        yield viewed


def shops(n, seed=0):
    """Only the area, the city and one word matter. Four rows have a name, and a word, to hide."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "area": rng.uniform(0, 6, n),
            "noise, or not": rng.normal(size=n),
            "city": rng.choice(["Oslo", "Lyon", "Graz", "Bern"], n),
            "colour": rng.choice(["red", "green"], n),
            "note": rng.choice(["a sunny garden", "a damp cellar"], n),
        }
    )
    table.loc[:3, ["city", "note"]] = "Secretville", "a sunny garden with treasure"
    table.loc[4:8, "city"] = "Fivetown"
    price = 3 * np.sin(table.area) + table.city.map({"Oslo": 4, "Fivetown": 30}).fillna(0)
    return table, price + 90 * (table.index < 4) + 2 * table.note.str.contains("sunny")


def test_many_classes_say_what_is_mistaken_for_what(view):
    rng, sizes = np.random.default_rng(0), [3, 10, 15, 20, 25, 30, 35, 62]
    codes = rng.permutation(np.repeat(range(8), sizes))
    labels = np.array(["ann lee", *"bcdefgh"])[codes]
    X, new = 2 * np.eye(8)[codes] + rng.normal(size=(2, 200, 8))
    model = br.RidgeClassifierCV([1.0], cv=KFold(2)).fit(X, labels)
    folded = cross_val_predict(br.RidgeClassifier(), X, labels, cv=KFold(2))
    for held_out, predicted in [((), folded), ((new, labels), model.predict(new))]:
        page = view(model, *held_out)
        assert page.texts(".score .headline")[-1] == f"{np.mean(predicted == labels):.0%} right"
        names = (np.where(x == "ann lee", "rare class 1", x) for x in (labels, predicted))
        wrong = Counter(pair for pair in zip(*names, strict=True) if pair[0] != pair[1])
        listed = {(a, b): int(n) for a, b, n, _ in page.panels["What is mistaken for what"]}
        assert listed.items() <= wrong.items()
        assert list(listed.values()) == [n for _, n in wrong.most_common(12)]
        assert "ann lee" not in page.browser.page_source
    opened_up = [x for x in page.texts("section h3") if x.startswith("Strongest")]
    assert opened_up == [f"Strongest columns, for “{name}”" for name in "hgfedc"]
    weighted = br.RidgeClassifier(class_weight={"ann lee": 3}).fit(X, labels)
    source = view(weighted).browser.page_source
    assert "given for 1 of the classes" in source
    assert "ann lee" not in source


def test_a_lasso_names_what_it_dropped_and_draws_only_what_it_selected(view):
    table, price = shops(200)
    model = br.LassoCV([0.3], cv=2, features=br.Features(text="note")).fit(table, price)
    page, coefficients = view(model), model.coefficients().coefficient
    selected = coefficients.index[coefficients != 0]
    dropped = [name for name in table if not selected.str.startswith(name).any()]
    assert dropped[:2] == ["noise, or not", "colour"]
    kept = f"keeps {5 - len(dropped)} of 5 columns, through {selected.size} of"
    assert kept in page.text(".setting")
    assert page.text("p.words").startswith("“noise, or not” and “colour”")
    cities = {name[5:] for name in selected if name.startswith("city=")}
    *drawn, (rest, count, _) = page.panels["Within “city”"]
    assert "Secretville" in cities
    assert {name for name, *_ in drawn} == cities - {"Secretville"}
    assert (rest, count.split()[0]) == ("not selected", str(6 - len(cities)))
    assert "Secretville" not in page.browser.page_source


def test_a_table_shows_its_curves_and_new_levels_but_nothing_that_few_rows_have(view):
    table, price = shops(200)
    new, new_price = shops(60, seed=1)
    new.loc[10:19, "city"], new.loc[20:23, "city"] = "Riga, north", "Hiddenburg"
    table.assign(price=price).to_csv("train.csv", index=False)
    new.assign(price=new_price).to_csv("test.csv", index=False)
    run("fit train.csv --target price --text note --splines all --alphas 0.1,1 --cv 2 --out model")
    run("report model --data test.csv --out report.html")
    page = view()
    assert page.panels["New levels"] == [["city", "14", "23.3%", "Riga, north"]]
    assert "Fivetown" in page.text("main")
    assert "sunny" in page.text("main")
    assert not any(x in page.browser.page_source for x in ("Secretville", "treasure", "Hiddenburg"))

    model = br.load_model("model")
    knots, heights = np.transpose([list(map(number, x)) for x in page.panels["Along “area”"]])
    assert knots == pytest.approx(np.quantile(table.area, np.linspace(0, 1, 6)), abs=0.15)
    coefficients = model.coefficients().coefficient.filter(like="area:")
    curve = BSpline(np.pad(knots, 3, "edge"), coefficients, 3)
    assert heights == pytest.approx(curve(knots) - curve(table.area).mean(), abs=0.02)
    figures = page.each(".gallery figure:has(svg)", "x => x.ariaLabel")
    assert figures == ["Along “area”", "Along “noise, or not”"]
    page.resize(PHONE)
    assert page.each("html", "x => x.scrollWidth <= innerWidth") == [True]

    assert view(model, new, new_price).panels["New levels"] == page.panels["New levels"]


def test_training_rows_in_any_order_are_not_called_held_out(view):
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(120, 90)), rng.choice(["yes", "no"], 120)
    model = br.RidgeClassifier(1e-3).fit(X[:80], labels[:80])
    for rows, words in [
        (rng.permutation(80), "looks like the training data"),
        (np.arange(100, 60, -1), "About 48% of the rows"),
    ]:
        page = view(model, X[rows], labels[rows])
        assert page.text(".trust .headline") == "With care"
        assert words in page.text(".trust")
        assert "has not been scored on held-out data" in page.text(".trust")
        assert "(not held out)" in page.text(".score h2")


def noise_as_ratings():
    """Two users have rated a film that is to stay private."""
    rng = np.random.default_rng(0)
    users, films = np.nonzero(rng.random((40, 30)) < np.linspace(0.9, 0.3, 30))
    log = pd.DataFrame({"user": [f"u{i}" for i in users], "film": [f"f{j}" for j in films]})
    log = pd.concat([log, pd.DataFrame({"user": ["u1", "u2"], "film": "Private"})])
    return log.assign(stars=rng.integers(1, 6, len(log)) + 20 * (log.film == "Private"))


OVERFITTED = [br.MatrixCompletion(8, alpha=0.1, tol=0.05), br.EASE(0.1)]


@pytest.mark.parametrize("model", OVERFITTED, ids=["ratings", "clicks"])
def test_some_of_a_recommenders_training_entries_are_not_called_held_out(view, model):
    log = noise_as_ratings().sample(frac=1, random_state=0)
    model.fit(log[:600])
    for given, words in [
        (log[100:300], "looks like the training data"),
        (log[450:650], "About 75% of the"),
    ]:
        with warnings.catch_warnings(action="ignore"):
            page = view(model, given)
        assert page.text(".trust .headline") == "With care"
        assert words in page.text(".trust")
        assert "(not held out)" in page.text(".score h2")
    assert "not held out" not in view(model, log[600:]).text(".answers")


@pytest.mark.parametrize("model", OVERFITTED, ids=["ratings", "clicks"])
def test_a_recommender_shows_some_users_lists_but_no_rare_item(view, model):
    log = noise_as_ratings()
    page, popularity = view(model.fit(log)), log.film.value_counts()
    assert len(page.panels["Some users’ lists"]) == 5
    for user, count, *texts in page.panels["Some users’ lists"]:
        has, offered = (re.findall(r"f\d+", text) for text in texts)
        theirs, best = log.film[log.user == user], model.recommend(user, 5)["column"].tolist()
        assert int(count) == len(theirs)
        assert {*has} <= {*theirs}
        assert popularity[has].tolist() == popularity[theirs].nlargest(5).tolist()
        assert offered == [film for film in best if film != "Private"]
        assert ("1 rare item" in texts[1]) == ("Private" in best)
    assert "Private" not in page.browser.page_source


def test_class_weights_give_one_verdict_with_data_and_without(view):
    rng = np.random.default_rng(0)
    labels, new_labels = rng.random((2, 600)) < 0.04
    X, new = (2 * x[:, None] + rng.normal(size=(600, 1)) for x in (labels, new_labels))
    model = br.LogisticRidgeCV([1.0], cv=2, class_weight="balanced").fit(X, labels)
    assert view(model).text(".trust .headline") == "Yes"
    page, P = view(model, new, new_labels), model.predict_proba(new)
    assert page.text(".trust .headline") == "Yes"
    assert all("scored with the fit’s class weights" in x for x in page.texts(".score"))
    weights = 1 / np.bincount(new_labels)[1 * new_labels]
    loss = metrics.log_loss(new_labels, P, sample_weight=weights)
    _, *found = map(number, page.texts(".score .value"))
    assert found == as_shown([np.log(2), loss, np.log(2)])
    _, plain, constant = page.panels["Scores"][0]
    assert number(constant) < number(plain) == pytest.approx(metrics.log_loss(new_labels, P), 1e-3)


def test_names_are_told_apart_and_do_not_run_together(view):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(["a", "b"], (40, 2)), columns=LONG)
    headings = view(br.Ridge().fit(table, (table == "a").sum(axis=1))).texts("section h3")
    within = [x for x in headings if x.startswith("Within")]
    assert sorted("left" if "_left_" in x else "right" * ("_right_" in x) for x in within) == [
        "left",
        "right",
    ]

    targets = pd.DataFrame(rng.normal(size=(40, 3)), columns=[*HEBREW, "cost, net"])
    page = view(br.Ridge().fit(rng.normal(size=(40, 1)), targets))
    assert page.text("h1") == "Predicting “{}”, “{}” and “cost, net”".format(*HEBREW)
    lefts = page.each("h1 bdi", "x => x.getBoundingClientRect().left")
    assert lefts == sorted(lefts)
