"""What a column is taken to hold: numbers, codes, levels, labels or nothing of use."""

import io

import dask.config
import dask.dataframe
import numpy as np
import pandas as pd
import pytest

import bigridge as br
from bigridge.features import learning, tally
from tests.formats.converting import convert, dense, working_in


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def read(columns, **options):
    pd.DataFrame(columns).assign(**{} if "y" in columns else {"y": 1}).to_csv("t.csv", index=False)
    return convert("t.csv", target="y", **options)


def kinds(X, y=None, **options):
    return br.Features(**options).fit(pd.DataFrame(X), y).kinds_


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200", "-$3", "$(4.50)"], [1200, -3, -4.5]),
        (["12 %", "0.5%", "0"], [12, 0.5, 0]),
        (["1 000", "1\u202f234\u202f567", "12"], [1000, 1234567, 12]),
        (["(35)", "35-", "−35", "+35"], [-35, -35, -35, 35]),
        (["1.234,5 €", "1.200 €"], [1234.5, 1200]),
        (["1,200", "950"], [1200, 950]),
        (["1,200", "0,5"], [1.2, 0.5]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        ([" $   1,200.00 ", " $ -  "], [1200, 0]),
        (["USD 1,200.50", "USD 3"], [1200.5, 3]),
        (["80kg", "1.5kg"], [80, 1.5]),
        (["36 months", "60 months"], [36, 60]),
        (["80 kg", "1.5 kg"], [80, 1.5]),
        (["1.200", "3.456"], [1.2, 3.456]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    data = read({"x": cells, "y": cells})
    assert (data.column_ids.tolist(), data.y.tolist()) == (["x"], values)
    assert dense(data) == [[value] for value in values]


def test_one_column_settles_the_decimal_mark_of_another_and_new_data_may_have_its_own():
    data = read({"a": ["1.200", "3.456"], "b": ["0,5", "2"]})
    assert dense(data) == [[1200, 0.5], [3456, 2]]
    for a, b, expected in (("1.200", "2", [1200, 2]), ("1.200", "0.5", [1.2, 0.5])):
        pd.DataFrame({"a": [a], "b": [b]}).to_csv("new.csv", index=False)
        assert dense(br.convert("new.csv", "new", like=data, overwrite=True)) == [expected]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,200", "3,456"], '(?s)line 2: "1,200".*decimals or thousands.*--decimal'),
        (["950", "1.200"], '(?s)line 3: "1.200".*decimals or thousands'),
        (["$5", "$6", "€7"], '(?s)line 4: "€7".*one unit'),
        (["80 kg", "90 kg", "900 g"], '(?s)line 4: "900 g".*one unit'),
        (["900", "800", "1.2 k"], '(?s)line 4: "1.2 k".*one unit'),
        (["900", "1.2 k", "3 k"], "with a unit, and numbers without"),
        (["1.5", "2.5", "3,5"], '(?s)line 4: "3,5".*one decimal mark'),
    ],
)
def test_ambiguous_numbers_are_refused(cells, message):
    with pytest.raises(br.DataError, match=message):
        read({"x": cells})


def test_gaps_are_filled_with_the_mean_and_marked():
    data = read({"a": [1, None, "?", 4, "unknown"], "b": 2.5})
    assert data.column_ids.tolist() == ["a", "b", "a:missing"]
    assert np.transpose(dense(data))[::2].tolist() == [[1, 2.5, 2.5, 4, 2.5], [0, 1, 1, 0, 1]]
    new = br.convert(pd.DataFrame({"a": [7], "b": [None]}), "new", like=data)
    assert dense(new) == [[7, 2.5, 0]]


@pytest.mark.parametrize("target", ["number", "huge number", "two classes", "five classes"])
def test_whole_numbers_get_levels_only_if_they_act_as_codes(target):
    rng, n = np.random.default_rng(0), 3000
    X = {name: rng.integers(0, size, n) for name, size in [("code", 200), ("age", 80), ("idle", 9)]}
    y = rng.normal(size=200)[X["code"]] + np.abs(X["age"] - 30) / 20 + rng.normal(size=n)
    y = {
        "number": y,
        "huge number": y + 1e9,
        "two classes": y > 1,
        "five classes": pd.qcut(y, 5, labels=list("abcde")).astype(str),
    }[target]
    X = {name: values[np.argsort(y)] for name, values in X.items()}
    assert kinds(X, np.sort(y)) == {"numbers": ["age", "idle"], "numbers and codes": ["code"]}
    assert kinds(X, np.sort(y), numbers="code") == {"numbers": list(X)}


def test_a_target_that_is_exactly_a_line_makes_no_codes():
    x = np.arange(1000) % 15
    assert kinds({"x": x}, 0.1 * x + 7) == {"numbers": ["x"]}


def test_codes_too_many_for_the_sample_all_get_levels(monkeypatch):
    monkeypatch.setattr(learning, "_BYTES_FOR_NUMBERS", 0)
    codes = np.arange(4000) % 400
    y = np.random.default_rng(0).normal(size=400)[codes]
    names = read({"code": codes, "y": y}, block_size=20_000).column_ids.tolist()
    assert names == ["code", *(f"code={code}" for code in range(400))]


@pytest.mark.parametrize(("repeats", "width"), [(1, 1), (2, 1 + 10_000)])
def test_a_sample_settles_whether_a_column_that_starts_unique_stays_so(repeats, width, monkeypatch):
    monkeypatch.setattr(learning, "_SHARE_FOR_IDS", 1e-4)
    table = {"user": [f"u{k}" for k in range(10_000)] * repeats, "x": 0.5}
    assert read(table, memory_limit="1GB").shape[1] == width


def test_what_only_late_rows_show_still_decides():
    early = [None] * 10_500
    table = {"zip": ["94103"] * 10_500 + ["02134"] * 2, "cost": [*early, "$1.5", "$2.5"]}
    with dask.config.set({"bigridge.block-size": 200_000}):
        data = read(table | {"day": [*early, "2024-01-05", "2024-01-05"]})
    assert data.column_ids.tolist() == [
        "cost",
        "cost:missing",
        "zip=02134",
        "zip=94103",
        "day:days",
    ]
    assert dense(data[-1:]) == [[2.5, 0, 1, 0, 0]]


def test_codes_find_their_levels_after_pandas_has_lost_their_zeros():
    data = read({"zip": ["02134", "94103"]})
    assert dense(br.convert(pd.read_csv("t.csv"), "new", like=data)) == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["Oslo", "Oslo", "OSLO ", "oslo.", "Ｏｓｌｏ", "New  York", "New York", "New York"], 2),
        (["Straße", "STRASSE", "McCoy", "MCCOY"], 2),
        (["aB", "Ab", "AB", "ab"], 4),
        (["AA", "Aa", "aa"], 3),
        (["xYzw", "xyZw", "ABCD", "abcd"], 4),
        (["a1b2", "A1B2", "good", "Good"], 3),
        (["1st", "2nd", "3rd", "12a", "12"], 5),
        (["0", "1", "2", "3+"] * 3, 4),
    ],
)
def test_words_are_one_level_in_any_case_and_codes_are_not(cells, levels):
    data = read({"c": cells})
    assert data.shape[1] == levels
    assert data.nnz == len(cells)
    assert read({"c": cells}, categorical="c").shape[1] == len(set(cells))


def test_very_many_levels_are_found_by_sorting_just_as_few_are(monkeypatch):
    cells = np.random.default_rng(0).choice(["Oslo", "Oslo", "OSLO", "", "Lyon", "b7", "B7"], 500)
    expected = read({"c": cells}).to_scipy()
    monkeypatch.setattr(tally, "_MOST_TO_MERGE", 1)
    monkeypatch.setattr(tally, "_MOST_TO_NUMBER", 1)
    data = read({"c": cells}, block_size=2000)
    assert data.column_ids.tolist() == ["c=B7", "c=Lyon", "c=Oslo", "c=b7"]
    assert (data.to_scipy() != expected).nnz == 0


def test_labels_are_spelled_alike_and_na_is_none():
    with pytest.warns(UserWarning, match="no target: 2"):
        data = read({"x": 0.5, "y": ["Yes", "Yes", "YES ", "none", "NA", "?"]})
    assert data.y.tolist() == ["Yes", "Yes", "Yes", "none"]
    new = pd.DataFrame({"x": 1, "y": ["yes", "NA", "other"]})
    assert br.convert(new, "new", like=data).y.tolist() == ["Yes", "", "other"]
    assert read({"x": 0.5, "y": ["NA", "EU"]}, categorical="y").y.tolist() == ["NA", "EU"]


def test_labels_in_a_file_of_their_own_are_spelled_alike_too(tmp_path):
    np.save("x.npy", np.eye(4))
    (tmp_path / "y.csv").write_text("y\nYes\nno\nYES\nYes\n")
    assert convert("x.npy", target_file="y.csv").y.tolist() == ["Yes", "no", "Yes", "Yes"]


def test_a_level_that_pandas_reads_as_nan_is_still_found():
    data = read({"region": ["NA", "EU"]})
    assert dense(br.convert(pd.read_csv("t.csv"), "new", like=data)) == dense(data)
    data = read({"region": ["NA", "EU", ""]})
    with pytest.warns(UserWarning, match='(?s)"NA" in column "region".*keep_default_na=False'):
        br.convert(pd.read_csv("t.csv"), "other", like=data)


def test_values_that_identify_a_row_reach_neither_the_store_nor_the_model(tmp_path):
    rng, n = np.random.default_rng(0), 100
    table = {
        "Order": np.arange(1, n + 1),
        "mail": [f"user{k}@example.org" for k in [0, *range(n - 1)]],
        "name": [f"Ann Marie Smith{k}" for k in range(n)],
        "home": [f"{k} Baker Street, Flat {k}, London NW1" for k in range(n)],
        "customer_id": rng.permutation(10**5)[:n],
        "paid": rng.permutation(10**5)[:n],
        "day": np.arange(n),
    }
    data = read(table)
    assert data.column_ids.tolist() == ["paid", "day"]
    assert "example" not in str(data._columns.encoding)
    assert read(table, numbers="Order").column_ids.tolist() == ["Order", "paid", "day"]
    with pytest.raises(br.DataError, match=r'(?s)no column left.*"mail" is left out'):
        read({"mail": table["mail"]})


def test_a_frame_of_numbers_stays_a_matrix_without_its_line_numbers():
    X = pd.read_csv(io.StringIO(pd.DataFrame({"a": [1.0, 2, 4]}).to_csv()))
    for frame in (X, dask.dataframe.from_pandas(X, 2)):
        model = br.Ridge().fit(frame, [1, 2, 3])
        assert (model.coef_.size, model._columns.encoding) == (1, None)
        np.testing.assert_allclose(model.predict(frame), model.predict(X[["a"]].to_numpy()))
