import bz2
import csv
import gzip
import io
import lzma
import re
from pathlib import Path

import dask.config
import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigridge as br
from bigridge.cli.stores import info
from tests.formats.converting import ratings_of
from tests.reference import PUBLIC_DATA, needs_public_data

CLEAN = "user,film,stars\nzoé,0104257,3.5\nal,7,0\nzoé,7,-1e1\n"
BODY = CLEAN.partition("\n")[2]
RATINGS = {("zoé", "0104257"): 3.5, ("al", "7"): 0.0, ("zoé", "7"): -10.0}
BY_NAME = {"triplets": "user,film,stars"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"temporary-directory": str(tmp_path / "it's scratch")}):
        yield
    assert not list(tmp_path.glob("it's scratch/*"))


def convert(content, name="r.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return br.convert(name, "r.zarr", overwrite=True, **options)


def parquet(table):
    return table.to_parquet(index=False)


FORMS = {
    "clean.csv": (CLEAN, {}),
    "bare.csv": (BODY.rstrip(), {}),
    "tabs.tsv": (CLEAN.replace(",", "\t"), {}),
    "bars.txt": (CLEAN.replace(",", "|"), {"format": "triplets"}),
    "colons.dat": (BODY.replace(",", "::").replace("\n", "::99\n"), {"triplets": (0, 1, 2)}),
    "spaces.txt": (BODY.replace(",", " "), {"separator": "space"}),
    "typed.csv": (BODY.replace(",", " "), {}),
    "colons.csv": (BODY.replace(",", "::"), {}),
    "tabs.dat": (CLEAN.replace(",", "\t"), {"format": "triplets"}),
    "joined.csv": (CLEAN.replace("al,", "user,film,stars\nal,"), {}),
    "commas.csv": (CLEAN.replace(",", ";").replace(".", ","), {}),
    "airy.csv": (CLEAN.replace(",", ", "), {}),
    "apostrophes.txt": (BODY.replace(",", "'"), {"separator": "'"}),
    "german.csv": (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "windows.csv": ("\ufeff" + CLEAN.replace("\n", "\r\n"), BY_NAME),
    "latin.csv": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "wide.csv": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "marked.csv": (f"\ufeff{BODY}".encode("utf-16-le"), {"encoding": "utf-16-le"}),
    "title.csv": ("Ratings, so far\n\n" + CLEAN, {}),
    "padded-title.csv": ("Ratings,,\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"), {}),
    "blank-lines.csv": (CLEAN.replace("\n", "\n  \n\t\n,\n"), {}),
    "long-title.csv": ("Made,by,us,in,2020\n" + CLEAN, BY_NAME),
    "names.csv": (' User ,"FILM\n",Stars\n' + BODY, BY_NAME),
    "numbered.csv": ("0,1,2\n" + BODY, {}),
    "sql.csv": ('"a""); --",b\',$c\n' + BODY, {"triplets": ['a"); --', "b'", "$c"]}),
    "moved.csv": ("3.5,x,0104257,zoé\n0,,7,al\n-10,y,7,zoé\n", {"triplets": "3,2,0"}),
    "it's [1].csv.gz": (gzip.compress(CLEAN.encode()), {}),
    "r.tsv.bz2": (bz2.compress(CLEAN.replace(",", "\t").encode()), {}),
    "r.CSV.xz": (lzma.compress(CLEAN.encode()), {}),
    "r.parquet": (parquet(pd.read_csv(io.StringIO(CLEAN), dtype={"film": str})), {}),
    "indexed.pq": (
        pd.Series(RATINGS, name="r").rename_axis(["u", "i"]).to_frame().to_parquet(),
        {},
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_same_ratings(name):
    content, options = FORMS[name]
    assert ratings_of(convert(content, name, **options)) == RATINGS


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["10", "-3", str(2**63 - 1), str(-(2**63))], [-(2**63), -3, 10, 2**63 - 1]),
        ([" 10", "9"], [9, 10]),
        *((["1", odd], sorted(["1", odd])) for odd in ("01", "+1", "1.5", "-0", "1_0", str(2**63))),
    ],
)
def test_ids_are_integers_only_if_all_are_plain(ids, expected):
    assert convert("".join(f"{id_},a,1\n" for id_ in ids)).row_ids.tolist() == expected


def test_parquet_keeps_large_ids_and_exact_values():
    table = pd.DataFrame({"v": np.float32([0.1, np.nan]), "U": [2**62 + 1, 5], "i": ["007", "8"]})
    with pytest.warns(UserWarning, match="empty rating: 1"):
        data = convert(parquet(table), "part", format="parquet", triplets=("u", "i", "v"))
    assert ratings_of(data) == {(2**62 + 1, "007"): float(np.float32(0.1))}


IDS = st.text("ab01 ,;\"'\n#=é\\", min_size=1, max_size=4).filter(str.strip).map("x{}x".format)


@settings(max_examples=25)
@given(st.lists(st.tuples(IDS, IDS, st.floats(-1e300, 1e300)), min_size=1, max_size=8))
@pytest.mark.filterwarnings("ignore:.*same pair")
def test_whatever_the_csv_module_writes_comes_back(triplets):
    csv.writer(text := io.StringIO()).writerows(triplets)
    assert ratings_of(convert(text.getvalue(), separator=",", triplets="0,1,2")) == {
        t[:2]: t[2] for t in triplets
    }


def test_the_last_rating_wins_across_shards_and_batches():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, [40, 300, 10**6], (9000, 3)), columns=["u", "i", "r"])
    table["r"] = table["r"].mask(table.index % 100 == 0)
    for number, shard in zip((2, 9, 10), np.split(table.index, 3), strict=True):
        table.loc[shard].to_csv(f"part-{number}.csv", index=False)
    Path("part-3.csv").touch()
    Path("part-4.csv").write_text("u,i,r\n")
    expected = table.dropna().groupby(["u", "i"])["r"].last().to_dict()
    repeats = 8910 - len(expected)
    with dask.config.set({"bigridge.block-size": 10_000}), pytest.warns(UserWarning) as caught:  # noqa: PT030
        data = br.convert("part-*.csv", "r.zarr")
    assert ratings_of(data) == expected
    assert [str(warning.message).split()[-1] for warning in caught] == [f"{repeats:,}.", "90."]
    facts = info("r.zarr")
    assert (facts["repeated_pairs"], facts["empty_ratings"]) == (repeats, 90)
    assert facts["triplets"] == ["u", "i", "r"]


def test_shards_with_columns_in_another_order_need_names():
    Path("a.csv").write_text("u,i,r\n1,2,3\n")
    fsspec.filesystem("memory").pipe("/triplets/b.csv", b"i,u,r\n4,5,6\n")
    shards = ["a.csv", "memory://triplets/b.csv"]
    with pytest.raises(br.DataError, match=r"b\.csv has the columns i, u, r"):
        br.convert(shards, "r.zarr")
    assert ratings_of(br.convert(shards, "r.zarr", triplets="u,i,r")) == {(1, 2): 3, (5, 4): 6}


def test_a_first_rating_of_true_is_not_a_header():
    assert ratings_of(convert("a,b,true\nc,d,false\n")) == {("a", "b"): 1, ("c", "d"): 0}


def test_ids_that_differ_only_in_padding_or_in_how_an_accent_is_written_are_one():
    data = convert("é,x,1\né ,y,2\ne\u0301, z,3\n")
    assert ratings_of(data) == {("é", "x"): 1, ("é", "y"): 2, ("é", "z"): 3}


def test_ids_with_and_without_a_point_are_the_same():
    text = "1,x,1\n2,7.0,2\n2.0,x,3\n1e+05,7,4\n"
    assert ratings_of(convert(text)) == {(1, "x"): 1, (2, "7"): 2, (2, "x"): 3, (100000, "7"): 4}


def test_a_separator_of_several_bytes_may_stand_in_a_quoted_id():
    assert ratings_of(convert('"a::b"::c::1\n', separator="::")) == {("a::b", "c"): 1}


@pytest.mark.parametrize(
    ("text", "reason"),
    [("a,b,c,d,e,f\n1,2,3,4,5,6\n", "has 6 columns"), ("a,b,c\n1,2.5,3\n", '"b" holds fractions')],
)
def test_a_table_of_features_is_not_taken_for_triplets(text, reason):
    with pytest.raises(br.DataError, match=f"(?s){reason}.*--target.*--format table"):
        convert(text)
    assert convert(text, triplets="a,b,c").nnz == 1


@pytest.mark.parametrize("last", ["Total,,-6.5", "Total,all,-6.5", "-,Total,-6.5"])
def test_a_row_of_totals_is_left_out(last):
    with pytest.warns(UserWarning, match=r"r\.csv, line 5 sums up"):
        assert ratings_of(convert(f"{CLEAN}{last}\n,,\n")) == RATINGS


def test_like_lines_columns_up_by_id():
    Path("train.csv").write_text(CLEAN)
    train = br.convert("train.csv", "train.zarr")
    with pytest.warns(UserWarning, match="ratings dropped.*: 2"):
        data = convert("1,104257,1\n2,7,2\n3,8,3\n", like=train)
    assert (data.shape, ratings_of(data)) == ((3, 2), {(2, "7"): 2})


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('T\n\nu,i,r\n"a\nb",1,2\n\n,,\nc,2,n/a\n', {}, 'line 8: "n/a" in column "r" is not a num'),
        ("a,b,n/a\nc,d,1\n", {}, 'line 1: "n/a" in column 2'),
        ("1,2,good\n3,4,1\n", {}, '(?s)line 1: "good".*--header'),
        *((f"1,2,3\n1,3,{x}\n", {}, f'line 2: "{x}"') for x in ("nan", "inf", "1e999", "1_0")),
        ("1;2;3\n1;3;3,500\n", {}, "(?s)line 2.*--decimal ,"),
        ("1;2;956\n1;3;2.668\n", {}, '"2.668", in column 2, may mark decimals or thousands'),
        ("film,day\n1,2024-01-31\n", {}, "needs two columns of ids"),
        ("1;2;3,5\n1;3;1.234\n", {"decimal": ","}, 'line 2: "1.234"'),
        ("u,i,r\n1,2,3\n4, ,5\n", {}, 'line 3: the id in column "i" is empty'),
        (CLEAN + "bo,,-6.5\n", {}, '(?s)line 5: the id in column "film" is empty.*remove'),
        ("1,2,3\n\n4,5,6\n7,8,9,1\n", {}, "line 4: .* 3 cells a line, and this has 4"),
        ("1,2,3\n4,5\n", {}, "line 2: .* this has 2"),
        ("1,2\n4,5,6\n7,8,9\n", {}, "line 2: the table has 2 cells"),
        ('1,2,3\n"4,5,6\n7,8,9\n', {"separator": ","}, "line 2: a quoted cell is not closed"),
        ("1/2/3\n4/5/6\n", {}, "--separator"),
        (",u,i,r\n0,1,2,3\n", {}, '(?s)has no name.*"u,i,r"'),
        (CLEAN.encode("cp1252"), {}, "(?s)not utf-8 text.*--encoding"),
        (CLEAN, {"triplets": "user,film,score"}, 'no columns named "score" among "user"'),
        (CLEAN, {"triplets": "1,2,3"}, "none at position 3, counting from 0"),
        (CLEAN, {"triplets": "user,0,2"}, "one column twice"),
        (CLEAN, {"header": False, **BY_NAME}, "must be a position"),
        ("", {}, "has no ratings"),
        ("u,i,r\n1,2,\n", {}, "has no ratings"),
        (CLEAN, {"format": "parquet"}, "r.csv cannot be read"),
        (
            parquet(pd.DataFrame({"u": [1, 2], "i": 1, "r": ["1", "x"]})),
            {"format": "parquet"},
            'row 2: "x" in column "r"',
        ),
    ],
)
def test_bad_files_are_refused_with_the_place_and_the_remedy(content, options, message):
    with pytest.raises(br.DataError, match=message) as caught:
        convert(content, **options)
    assert str(caught.value).startswith("r.csv")
    assert not Path("r.zarr").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"triplets": "a"}, "three names or positions"),
        ({"separator": ""}, "separator must be"),
        ({"decimal": ";"}, "decimal must be"),
        ({"encoding": "hex"}, "encoding must be"),
        ({"index_base": 1}, "not for triplets"),
        ({"format": "svmlight", "header": False}, "not for svmlight"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        convert(CLEAN, **options)


def test_the_limit_that_too_many_ids_ask_for_is_enough():
    content = "".join(f"1,{j:0300},1\n" for j in range(60_000))
    with pytest.raises(MemoryError, match="Holding about 60,001 ids") as caught:
        convert(content, memory_limit="480MB")
    needed = re.search(r"at least (\d+MB)", str(caught.value))[1]
    assert convert(content, memory_limit=needed).shape == (1, 60_000)


@needs_public_data
def test_movietweetings_matches_a_plain_split():
    path = PUBLIC_DATA / "movietweetings" / "ratings.dat"
    lines = (line.split("::") for line in path.read_text().splitlines())
    data = br.convert(path, "r.zarr", format="triplets")
    assert data.shape == (16_554, 10_506)
    assert ratings_of(data) == {(int(user), film): float(r) for user, film, r, _ in lines}
