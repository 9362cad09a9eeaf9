"""What a page says where the plain figure, name or setting would mislead."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import bigridge as br
from tests.cli.invoking import run
from tests.filesets import cohort, write_fileset, write_people
from tests.report.reading import as_shown, report_on, text_of

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:The best alpha"),
]


def test_a_dominant_class_does_not_lead_with_accuracy():
    rng = np.random.default_rng(0)
    is_rare = rng.random((2, 800)) < 0.06
    X, new = 1.5 * is_rare[..., None] + rng.normal(size=(2, 800, 1))
    labels, new_labels = np.where(is_rare, "denied", "granted")
    model = br.LogisticRidgeCV([1.0], cv=2).fit(X, labels)
    report, P = report_on(model, new, new_labels), model.predict_proba(new)
    auc = metrics.roc_auc_score(new_labels, P[:, 1])
    constant = metrics.log_loss(is_rare[1], np.full(800, is_rare[1].mean()))
    gain = 1 - metrics.log_loss(new_labels, P) / constant
    assert text_of(report.scores[1][1]) == f"AUC {auc:.3f}, log loss {gain:.0%} lower"
    recall = metrics.recall_score(new_labels, model.predict(new), pos_label="denied")
    assert f"mostly misses “denied”, and finds {recall:.0%} of" in text_of(report.scores[1])
    for page in (report, report_on(model)):
        assert page.first_screen.count("--class-weight balanced") == 1
        assert text_of(page.scores[0][1]).startswith("AUC")

    apart = X + 9 * is_rare[0, :, None]
    assert "misses" not in report_on(model.fit(apart, labels)).first_screen


def test_traits_have_their_own_names_and_counts_and_a_rare_variant_is_named():
    G, y = cohort(150)
    G[:, 7] = np.arange(150) == 100
    traits = np.c_[y + 4 * G[:, 7], y > 0]
    traits[:40, 0] = traits[30:60, 1] = np.nan
    write_people("traits.txt", traits, "FID IID height ill")
    data = br.open_plink(write_fileset("a", G, y), target_file="traits.txt")
    br.RidgeCV().fit(data).save("model")
    report = report_on(model := br.load_model("model"))
    assert model._facts_.is_rare[7]
    assert "v7" in report.bars("Strongest columns, for “height”")

    assert report.column("Heritability") == [110, 120]
    assert "from 110 to 120 of the rows" in report.first_screen
    assert "0/1 trait is on the observed scale" in text_of(report.panels["Heritability"])

    curve = report.panels["Choice of the penalty"]
    assert not any(words in text_of(curve) for words in ("RMSE", "target 0"))
    assert [text_of(x).partition(",")[0] for x in curve.iter("li")] == ["height", "ill"]
    assert [text_of(x) for x in curve.findall(".//thead/tr/th")] == ["α", "height", "ill"]
    expected = np.sqrt(model.cv_errors_[model.alphas_.argsort(), 1])
    assert [float(text_of(row[2])) for row in curve.findall(".//tbody/tr")] == as_shown(expected)

    settings = {text_of(x[0]): text_of(x[1]) for x in report.root.findall(".//dl/div")}
    assert (settings["alpha_per_target"], settings["max_iter"]) == ("yes", "default")


def test_a_withheld_name_says_why():
    X = pd.DataFrame({"x": np.arange(30.0), "ann lee": 1.0 * (np.arange(30) == 3)})
    report = report_on(br.Ridge().fit(X, X.sum(axis=1)))
    assert list(report.bars("Strongest columns")) == ["x", "column 1 (too rare to name)"]
    assert "fewer than 5 rows have is not named" in text_of(report.root)


def test_new_codes_are_counted_in_a_warning_as_in_the_report():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 12, 600)
    X, y = pd.DataFrame({"shop": 1000 + 7 * codes}), rng.normal(size=12)[codes]
    model, new = br.Ridge(features=br.Features()).fit(X, y), X[:20].copy()
    new.loc[:2, "shop"] = 1234567
    with pytest.warns(UserWarning, match='level .*: 3, such as "1234567" in column "shop"'):
        assert report_on(model, new, y[:20]).cells("New levels")["shop"][0] == "3"
    model.predict(X[:1])
    with pytest.warns(UserWarning, match='level .*: 1, such as "1234567"'):
        model.predict(new[:1])


def test_the_help_opens_with_every_kind_of_model():
    assert "classifiers and recommenders" in run("--help").stdout
