import csv
import gzip
import io
import re
import unicodedata
import zipfile
from decimal import Decimal
from pathlib import Path

import dask.config
import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigridge as br
from bigridge.cli.stores import info

CLEAN = "id,größe,city,price\n007,1.5,Oslo,10\n8,0,Zürich,20.5\n9,-2e1,,30\n"
BODY = CLEAN.partition("\n")[2]
ROLES = {"target": "price", "id": "id"}
NAMES = ["größe", "city=Oslo", "city=Zürich"]
X = [[1.5, 1, 0], [0, 0, 1], [-20, 0, 0]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield
    assert not list(tmp_path.glob("scratch/*"))


def convert(content, name="t.csv", **options):
    if isinstance(content, pd.DataFrame):
        content, name = content.to_parquet(), "t.parquet"
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return br.convert(name, f"{name}.zarr", overwrite=True, **options)


def dense(data):
    return data.to_scipy().toarray().tolist()


FORMS = {
    "clean.csv": (CLEAN.rstrip(), {}),
    "tabs.tsv.gz": (gzip.compress(CLEAN.replace(",", "\t").encode()), {}),
    "german.csv": (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "colons.txt": (CLEAN.replace(",", "::").replace("Oslo", '"Oslo"'), {"separator": "::"}),
    "windows.csv": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "latin.csv": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "mac.csv": (unicodedata.normalize("NFD", CLEAN).replace("\n", "\r"), {}),
    "title.csv": ("price\nSales, 2024\n\n" + CLEAN, {}),
    "title-by-position.csv": ("Sales, so far\nEuro,,,\n" + CLEAN, {"target": "3", "id": 0}),
    "empty-rows.csv": (CLEAN.replace("\n", '\n\n  \n,,,\n , ,,\n,\n""\n'), {}),
    "padded.csv": (CLEAN.replace(",", ", ").replace("price", "PRICE ").replace("id", "Id"), {}),
    "quoted.csv": (re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN), {}),
    "empty-columns.csv": (CLEAN.replace("\n", ",,\n"), {}),
    "numbered.csv": (pd.read_csv(io.StringIO(CLEAN), dtype=str).to_csv(), {"drop": "0"}),
    "t.parquet": (pd.read_csv(io.StringIO(CLEAN), dtype={"id": str}).set_axis([5, 3, 9]), {}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_same_dataset(name):
    content, options = FORMS[name]
    data = convert(content, name, **ROLES | options)
    assert (data.column_ids.tolist(), dense(data)) == (NAMES, X)
    assert (data.y.tolist(), data.row_ids.tolist()) == ([10, 20.5, 30], ["007", "8", "9"])


NUMBERS = st.floats(-1e300, 1e300)
WORDS = st.text("ab01 ,;\t\"'\n#=é\\", max_size=3).map("x{}x".format)
ROWS = st.tuples(NUMBERS, WORDS | st.none(), st.integers(-3, 3), NUMBERS, st.booleans(), WORDS)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
@settings(max_examples=12)
@given(st.lists(ROWS, min_size=1, max_size=8))
def test_what_pandas_writes_comes_back_as_its_dummies(suffix, rows):
    frame = pd.DataFrame([*rows, (1, "x", 0, 1, True, "x")], columns=list("abcyfi"))
    text = frame.to_csv(sep="," if suffix == "csv" else "\t", index=False)
    content = frame if suffix == "parquet" else text
    data = convert(content, f"t.{suffix}", target="y", id="i", categorical="c")
    features = frame.drop(columns=["y", "i"]).astype({"c": str})
    expected = pd.get_dummies(features, columns=["b", "c"], prefix_sep="=").astype(float)
    assert (data.column_ids.tolist(), dense(data)) == (list(expected), expected.to_numpy().tolist())
    assert (data.y.tolist(), data.row_ids.tolist()) == (frame.y.tolist(), frame.i.tolist())


@settings(max_examples=60)
@given(st.text('12.,,,\n\n" e-', max_size=14))
@pytest.mark.filterwarnings("ignore:.*no target")
def test_damaged_lines_are_refused_or_read_as_the_csv_module_reads_them(junk):
    text = "a,y\n" + "1,2\n" * 20 + junk + "\n3,4\n"
    try:
        data = convert(text, target="y", separator=",", numbers="a", decimal=".")
    except br.DataError as error:
        assert re.match(r"t\.csv, line (2[2-9]|3\d): ", str(error))  # noqa: PT017
    else:
        rows = [row for row in csv.reader(io.StringIO(text)) if "".join(row).strip()][1:]
        rows = [[x.strip() for x in row] for row in rows if row[1].strip() not in ("", "-", ".")]
        assert len(data) == len(rows)
        for ours, theirs in zip(np.column_stack([dense(data), data.y]), rows, strict=True):
            if all(re.fullmatch(r"-?\d+\.?", cell) for cell in theirs):
                assert ours[[0, -1]].tolist() == list(map(float, theirs))


def test_shards_and_batches_change_nothing():
    rng, n = np.random.default_rng(0), 30_000
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=["x", "y", "z", "w"]).abs()
    frame["x"] = frame["x"].mask(frame.index % 7 == 0)
    frame["user"] = [f"u{k}" for k in rng.integers(0, 9000, n)]
    frame["g"] = rng.integers(0, 9, n)
    options = {"target": "z,y", "weight": "w", "group": "g", "missing": "mean"}
    whole = convert(frame.to_csv(index=False), **options)
    Path("parts").mkdir()
    frame[:20_000].to_csv("parts/2.csv", index=False)
    frame[:0].to_csv("parts/3.csv", index=False)
    frame[20_000:].iloc[:, ::-1].to_parquet("parts/10.parquet", row_group_size=3000)
    with dask.config.set({"bigridge.block-size": 200_000}):
        data = br.convert("parts", "parts.zarr", **options)

    assert data._source.signature() == whole._source.signature()
    matrix = data.to_scipy()
    np.testing.assert_allclose(matrix[:, [0]].toarray()[:, 0], frame.x.fillna(frame.x.mean()))
    assert data.column_ids[2 + matrix[:, 2:].indices].tolist() == ("user=" + frame.user).tolist()
    for ours, theirs in ((data.y, ["z", "y"]), (data.sample_weight, "w"), (data.groups, "g")):
        np.testing.assert_array_equal(ours, frame[theirs])


def test_thousands_of_columns():
    values = np.random.default_rng(0).integers(0, 3, (40, 3000))
    data = convert(pd.DataFrame(values).to_csv(index=False), target="2999", header=True)
    assert (dense(data), data.y.tolist()) == (values[:, :-1].tolist(), values[:, -1].tolist())


@pytest.mark.parametrize(
    ("missing", "expected"), [("zero", [1, 0, 0, 4]), ("mean", [1, 2.5, 2.5, 4]), ("drop", [1, 4])]
)
def test_empty_cells_follow_the_policy_and_skipped_rows_are_counted(missing, expected):
    text = "x,c,y\n1,a,1\n,a,2\n100,b,\nNA,a,3\n100,b,NA\n4,a,4\n"
    with pytest.warns(UserWarning, match="rows skipped") as caught:
        data = convert(text, target="y", missing=missing)
    assert [row[0] for row in dense(data)] == expected
    assert ("x:missing" in data.column_ids) == (missing == "mean")
    assert "no target: 2" in str(caught[0].message)
    assert info("t.csv.zarr")["skipped_rows"] == 6 - len(expected)


def test_codes_are_the_same_levels_however_they_were_typed():
    train = convert("zip,y\n10,1\n2.0,2\n02,3\n", target="y", categorical="zip")
    assert train.column_ids.tolist() == ["zip=02", "zip=10", "zip=2"]
    new = convert(pd.DataFrame({"zip": [2, None, 10], "other": "x"}), like=train)
    assert (dense(new), new.y) == ([[0, 0, 1], [0, 0, 0], [0, 1, 0]], None)


def test_parquet_types():
    frame = pd.DataFrame({"d": [Decimal("0.1"), Decimal("2.675")], "c": pd.Categorical([7, 3])})
    frame = frame.assign(s=["1", "2"], y=np.float32(0.1), i=[2**62 + 1, 5])
    data = convert(frame, target="y", id="i")
    assert data.column_ids.tolist() == ["d", "c=3", "c=7", "s=1", "s=2"]
    assert dense(data) == [[0.1, 0, 1, 1, 0], [2.675, 1, 0, 0, 1]]
    assert (data.y[0], data.row_ids.tolist()) == (np.float32(0.1), [2**62 + 1, 5])


def test_without_a_header_new_data_may_lack_the_target():
    train = convert("5,1.5,a\n6,2.5,b\n", target=0)
    assert (train.column_ids.tolist(), train.y.tolist()) == (["1", "2=a", "2=b"], [5, 6])
    assert dense(convert("7,b\n", "new.csv", like=train)) == [[7, 0, 1]]
    assert convert("9,7,b\n", "new.csv", like=train).y.tolist() == [9]


def test_new_data_needs_no_flag_repeated_but_the_text_encoding():
    text = "x;c;y\n1,5;é;1\n2,5;b;2\n".encode("cp1252")
    train = convert(text, target="y", decimal=",", encoding="cp1252", missing="mean")
    with pytest.warns(UserWarning, match='does not have.*: 1, such as "z" in column "c"'):
        new = convert("\ufeffY;C;X\n;é;\n3;z;0,5\n", "new.csv", like=train)
    assert dense(new) == [[2, 0, 1], [0.5, 0, 0]]
    np.testing.assert_array_equal(new.y, [np.nan, 3])


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize("header", [True, False])
def test_decimal_commas_in_every_cell_are_not_taken_for_separators(separator, header):
    frame = pd.DataFrame([[1.5, -2.5e-9, 3.25]] * 30, columns=list("yab"))
    text = frame.to_csv(sep=separator, decimal=",", header=header, index=False)
    data = convert(text, target=0, decimal=",")
    assert (dense(data), data.y.tolist()) == ([[-2.5e-9, 3.25]] * 30, [1.5] * 30)
    assert dense(convert(text, target=0)) == [[-2.5e-9, 3.25]] * 30


def test_a_header_of_numbers_is_not_taken_for_data_in_silence():
    with pytest.raises(br.DataError, match=r"(?s)line 1 counts from 0.*--header"):
        convert("0,1,2\n5,6,7\n", target="2")
    assert len(convert("0,1,2\n5,6,7\n", target="2", header=False)) == 2
    with pytest.raises(br.DataError, match=r"(?s)position 2020.*--header"):
        convert("x,2020\n1,2\n", target="2020")


def test_names_that_differ_in_case_do_not_stand_in_for_each_other():
    train = convert("x,X,y,Y\n1,2,3,4\n", target="Y")
    assert convert("X,x,y\n2,1,3\n", "new.csv", like=train).y is None
    with pytest.raises(br.DataError, match='one column for "x" and "X"'):
        convert("x,y\n1,3\n", "new.csv", like=train)


def test_parquet_as_dask_spark_and_r_write_it():
    frame = pd.DataFrame({"year": [1, 2], "x": [3, 4], "y": [5, 6]})
    dask.dataframe.from_pandas(frame, 2).to_parquet("dask")
    assert br.convert("dask", "a.zarr", target="y").column_ids.tolist() == ["year", "x"]
    factors = pa.table({"c": pa.array(["7", "3"]).dictionary_encode(), "y": [1, 2]})
    pyarrow.parquet.write_table(factors, "r.parquet")
    assert br.convert("r.parquet", "c.zarr", target="y").column_ids.tolist() == ["c=3", "c=7"]


def test_a_zip_archive_is_read_only_if_it_holds_one_file():
    def add_and_convert(member):
        with zipfile.ZipFile("t.csv.zip", "a") as archive:
            archive.writestr(member, CLEAN)
        return br.convert("t.csv.zip", "t.zarr", overwrite=True, **ROLES)

    assert dense(add_and_convert("a.csv")) == X
    with pytest.raises(br.DataError, match="holds 2 files"):
        add_and_convert("b.csv")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,y\noops,1\n2,2\n", {}, '(?s)line 2: "oops" in column "x" is not.*--categorical'),
        ('c,x,y\n"a\nb",1,1\n\n \nc,2,2\nc,oops,3\n', {}, 'line 7: "oops"'),
        ("x,y\n1,1\n2,tbd\n3,3\n", {}, '(?s)line 3: "tbd" in column "y".*skip the row'),
        *((f"x,y\n1,1\n{x},1\n", {}, f'line 3: "{x}"') for x in ("inf", "1e999")),
        ('c,y\n"a \\"b\\"",1\n', {"separator": ","}, "(?s)line 2: a quoted cell.*Spark"),
        ('"x"\t"z"\t"y"\n"1"\t1\t2\t3\n', {"format": "tsv"}, "row.names = FALSE"),
        ("x,w,y\n1,-1,1\n", {"weight": "w"}, "line 2: the weight -1 .* negative"),
        ("x,w,y\n1,,1\n", {"weight": "w", "missing": "zero"}, 'line 2: .* "w" is empty'),
        ("x,g,y\n1, ,1\n", {"group": "g"}, 'line 2: .* "g" is empty'),
        ('y,c\n1,"a\n2,b\n', {"separator": ","}, "line 2: a quoted cell is not closed"),
        ("x,y\n1,2\n1,2,3\n", {}, "line 3: the table has 2 cells a line, and this has 3"),
        ("x y\n1 2\n", {}, '(?s)no columns named "y".*--separator'),
        ("x,x,y\n1,2,3\n", {}, '2 columns named "x"'),
        ("x,,y\n0,1,2\n", {}, "(?s)column 1 has no name.*--drop 1"),
        ("x,y\n1,2\n", {"id": "y"}, "both --target and --id"),
        ("x,y\n1,2\n", {"drop": "x"}, "no column left"),
        ("x,y\n1,\n", {}, "no rows left: 1 have no target"),
        ("x,y\n", {}, "has no rows"),
        ("", {}, "has no rows"),
        ("x,y\n1,2\n".encode("utf-16-le"), {}, "(?s)not utf-8.*--encoding"),
        ("x,y\n1," + "2" * 2_000_001, {}, "line 2: it is longer than the limit"),
        (pd.DataFrame({"t": pd.Timedelta(0), "y": [1]}), {}, '"t" holds duration.*neither'),
        (pd.DataFrame({"x": [1, np.inf], "y": 1}), {}, 'row 2: "inf" in column "x"'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_refused_with_the_place_and_the_remedy(content, options, message):
    with pytest.raises(br.DataError, match=message) as caught:
        convert(content, target="y", **options)
    assert str(caught.value).startswith(("t.csv", "t.parquet"))
    assert not list(Path().glob("*.zarr"))


@pytest.mark.parametrize(
    ("second", "message"), [("x,y,z\n1,2,3\n", 'has a column "z"'), ("y,z\n1,2\n", 'named "x"')]
)
def test_shards_must_have_the_same_columns(second, message):
    Path("a.csv").write_text("x,y\n1,2\n")
    Path("b.csv").write_text(second)
    with pytest.raises(br.DataError, match=rf"b\.csv.*{message}"):
        br.convert(["a.csv", "b.csv"], "t.zarr", target="y")


@pytest.mark.parametrize("options", [{"missing": "median"}, {"id": ["a", "b"]}, {"drop": 1.5}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        convert(CLEAN, **options)
