"""`complete` for clicks, `recommend`, `similar` and `evaluate --top`."""

from pathlib import Path

import pandas as pd
import pytest

import bigridge as br
from tests.cli.invoking import facts, run
from workflows.benchmarks.workloads import clicks

pytestmark = pytest.mark.slow

_entries = clicks(120, 40, 8).tocoo()
PAIRS = pd.DataFrame({"user": [f"u{i}" for i in _entries.row], "item": _entries.col})
TEST = PAIRS[::5]
TRAIN = PAIRS.drop(TEST.index)
FLAGS = {"implicit": "--rank 4 --alpha 3 --confidence 2", "ease": "--alpha 9 --n-neighbors 12"}
IN_PYTHON = {
    "implicit": br.ImplicitALS(4, alpha=3, confidence=2),
    "ease": br.EASE(9, n_neighbors=12),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    TEST[["item", "user"]].to_csv("test.csv", index=False)


def fitted(kind):
    run(f"complete train.csv --model {kind} {FLAGS[kind]} --out model")
    return IN_PYTHON[kind].fit(TRAIN)


def written(command):
    run(f"{command} --out out.csv --overwrite")
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("kind", FLAGS)
def test_the_commands_give_what_python_gives(kind):
    model = fitted(kind)
    for command, expected in {
        "recommend model --top 3": model.recommend(k=3),
        "recommend model --rows u7,u1 --columns 1,2,3": model.recommend(
            ["u7", "u1"], columns=[1, 2, 3]
        ),
        "recommend model --keep-seen": model.recommend(keep_seen=True),
        "recommend model --history test.csv": model.recommend(history=TEST),
        "similar model --top 2": model.similar(model.column_ids_, 2),
        "similar model --columns 4": model.similar([4]),
    }.items():
        pd.testing.assert_frame_equal(written(command), expected, check_dtype=False, atol=1e-4)
    scores = facts("evaluate model test.csv --top 5")
    assert scores == pytest.approx(
        {"rows": TEST.user.nunique(), "top": 5} | model.evaluate(TEST, 5)
    )
    assert run("evaluate model test.csv").stdout.count("(popularity: ") == 6  # with a new user
    assert facts("evaluate model test.csv --top 9,5")["ndcg@5"] == scores["ndcg"]
    with pytest.warns(UserWarning, match="unseen"):
        expected = model.predict(TEST.user, TEST["item"])
    assert written("predict model test.csv").score.tolist() == pytest.approx(expected, abs=1e-4)
    assert facts("info model")["alpha"] == model.alpha_


@pytest.mark.parametrize(
    "content",
    ["u7\nu1\n", "\ufeffUser\r\nu7\r\n\r\nu1", '"u7"\n"u1"\n', "city,user\nOslo,u7\nRome,u1\n"],
)
def test_ids_come_from_a_file_however_it_is_saved(content):
    fitted("ease")
    Path("ids.csv").write_text(content, newline="")
    assert written("recommend model --rows-file ids.csv --top 1").row.tolist() == ["u7", "u1"]


@pytest.mark.parametrize(
    "content",
    ["dee,tea\neve,jam\n", "u,i,time\ndee,tea,1365029107\neve,jam,7\n", "i,u\ndee,tea\neve,jam\n"],
)
def test_a_history_is_read_as_the_training_pairs_were(content):
    Path("words.csv").write_text("user,item,\nann,tea,\nann,jam,\n")
    Path("history.csv").write_text(content)
    run("complete words.csv --model ease --alpha 1 --out model")
    table = written("recommend model --history history.csv")
    assert table.to_numpy()[:, :3].tolist() == [["dee", "jam", 0.5], ["eve", "tea", 0.5]]


@pytest.mark.filterwarnings("ignore:.*unseen")
def test_one_unknown_id_fails_no_batch():
    fitted("ease")
    Path("later.csv").write_text("user,item\nu7,3\nnobody,4\nu1,NA\n")
    assert len(written("predict model later.csv")) == 3
    assert facts("evaluate model later.csv")["new_rows"] == 1
    assert set(written("recommend model --history later.csv").row) == {"u7", "nobody", "u1"}
    assert set(written("recommend model --rows u7,nobody --columns 3,x").row) >= {"nobody"}
    assert set(written("similar model --columns 4,x").column) == {4}


def test_exported_weights_give_the_scores():
    model = fitted("ease")
    weights = written("coefficients model").pivot(index="column", columns="for_column").weight
    expected = pd.DataFrame(model.weights_.toarray(), model.column_ids_, model.column_ids_)
    expected = expected.loc[weights.index, weights.columns]
    assert weights.fillna(0).to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-6)


@pytest.mark.parametrize("flags", [f"--model implicit {FLAGS['implicit']}", "--alpha 2 --rank 2"])
def test_exported_factors_give_the_scores(flags):
    TRAIN.assign(stars=1 + TRAIN.index % 5).to_csv("stars.csv", index=False)
    run(f"complete stars.csv {flags} --out model")
    run("coefficients model --out factors.parquet")
    table = pd.read_parquet("factors.parquet").set_index(["term", "id"])
    a, b = table.loc["row", "u7"], table.loc["column", "3"]
    score = a.filter(like="factor") @ b.filter(like="factor")
    if "bias" in table:
        score += a.bias + b.bias + table.bias["mean"].item()
    assert score == pytest.approx(br.load_model("model").predict("u7", 3)[0], abs=1e-5)


def test_errors_are_split_between_known_and_new_rows():
    Path("stars.csv").write_text("user,film,stars\na,x,3\nb,y,3\n")
    Path("later.csv").write_text("user,film,stars\na,y,4\nb,new,2\nc,x,1\n")
    run("complete stars.csv --alpha 2 --rank 1 --out model")
    scores = facts("evaluate model later.csv")
    assert [scores[x] for x in ("known_rated", "known_rmse", "new_rmse")] == [2, 1, 2]


def test_a_model_of_ratings_is_scored_by_ranking_if_asked():
    TRAIN.assign(stars=TRAIN.index % 5).to_csv("stars.csv", index=False)
    run("complete stars.csv --alpha 2 --rank 2 --out model")
    expected = br.load_model("model").evaluate(TEST, 4)
    assert facts("evaluate model test.csv --top 4").items() >= expected.items()


@pytest.mark.parametrize("kind", FLAGS)
def test_the_report_shows_the_search_and_the_popular_columns(kind):
    run(f"complete train.csv --model {kind} --out model")
    run("report model --out report.html")
    page = Path("report.html").read_text()
    assert "Choice of the settings" in page
    assert f">{TRAIN.item.value_counts().max()}<" in page.partition("Popular items")[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("complete train.csv --out other", "--model implicit"),
        ("complete train.csv --model ease --rank 3 --out other", "--rank is not for --model ease"),
        ("complete train.csv --confidence 3 --out other", "--confidence is not for"),
        ("complete bad.csv --model ease --out other", 'line 3: "-2" in column "n"'),
        ("complete words.csv --model ease --out other", "could be a header, or a pair"),
        ("recommend model --separator ; --out out.csv", "how to read --history"),
        ("recommend model --rows-file words.csv --out out.csv", "one id to a line"),
    ],
)
def test_mistakes_are_named(command, message):
    fitted("ease")
    Path("bad.csv").write_text("user,item,n\na,x,1\nb,x,-2\n")
    Path("words.csv").write_text("ann,tea\nbo,jam\n")
    assert message in run(command, code=2).stderr
