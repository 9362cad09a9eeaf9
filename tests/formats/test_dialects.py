"""Quotes, escapes and spaces, as other programs write them."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigridge as br
from bigridge.formats.tables import delimited
from tests.formats.converting import convert, dense, ratings_of, working_in


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def read(text, name="r.csv", **options):
    Path(name).write_bytes(text.encode())
    return convert(name, **options)


STRAY = 'u1\t"Heroes\t5\nu2\tLow\t3\nu3\tBlue 12"\t1\nu4\tLow\t2\n'


@pytest.mark.parametrize(
    "text",
    [
        STRAY,
        "user\talbum\tstars\n" + "u0\tLow\t1\n" * 300 + STRAY,
        'u1\t"Heroes\t5\nu2\tLow\t3\n',
        'u1\t"Heroes" live\t5\nu2\tLow\t3\n',
        'u0\tLow\t1\n"u1\tBlue 12"\t5\n',
    ],
    ids=["two", "late", "unclosed", "text after", "in one line"],
)
@pytest.mark.filterwarnings("ignore:.*same pair")
def test_a_stray_quote_swallows_nothing(text):
    with pytest.raises(br.DataError, match=r"(?s)line \d+: .*--quote none"):
        read(text, "r.tsv", block_size=5000)
    lines = [line.split("\t") for line in text.splitlines() if "stars" not in line]
    expected = {(user, album): float(stars) for user, album, stars in lines}
    assert ratings_of(read(text, "r.tsv", quote="none")) == expected


def test_a_cell_may_have_lines_that_look_like_rows_if_the_quote_is_given():
    swallowed = "Heroes\t5\nu2\tLow\t3\nu3\tBlue 12"
    assert ratings_of(read(STRAY, "r.tsv", quote='"')) == {("u1", swallowed): 1, ("u4", "Low"): 2}


def test_lines_in_a_cell_need_no_flag_where_they_cannot_be_rows():
    data = read('y,note\n1,"well\nyes, good"\n2,bad\n', target="y")
    assert data.column_ids.tolist() == ["note=bad", "note=well\nyes, good"]


def test_escaped_quotes():
    text = '"11";"Café";"5"\n"12";"The \\"Best\\" Soup";"8"\n'
    with pytest.raises(br.DataError, match=r"(?s)line 2: .*--escape"):
        read(text)
    assert ratings_of(read(text, escape="\\")) == {(11, "Café"): 5, (12, 'The "Best" Soup'): 8}


def test_a_backslash_that_escapes_nothing_stays():
    data = read('c,x,y\n"C:\\data",\\N,1\n"a\\\\b",2,2\n', target="y", escape="\\", missing="zero")
    assert data.column_ids.tolist() == ["x", "c=C:\\data", "c=a\\b"]
    assert dense(data) == [[0, 1, 0], [2, 0, 1]]


def test_quote_and_escape_are_remembered():
    read("c,y\n'a,b',1\n'it^'s',2\n", target="y", quote="'", escape="^")
    Path("out.zarr").rename("train.zarr")
    assert dense(read("c\n'it^'s'\n'a,b'\n", like="train.zarr")) == [[0, 1], [1, 0]]


IDS = st.text("a0 ,;\t\"'\n\\é", max_size=4).map("x{}x".format)
WRITERS = [
    ({"delimiter": "\t"}, {"quote": '"', "separator": "tab"}),
    ({"quotechar": "'"}, {"quote": "'", "separator": ","}),
    ({"delimiter": " "}, {"quote": '"', "separator": "space"}),
    ({"doublequote": False, "escapechar": "\\"}, {"escape": "\\", "quote": '"', "separator": ","}),
    (
        {"quoting": csv.QUOTE_NONE, "escapechar": "\\"},
        {"escape": "\\", "quote": "none", "separator": ","},
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize("widest", [6000, 0], ids=["Arrow", "wide"])
@pytest.mark.parametrize(("writing", "reading"), WRITERS)
@settings(max_examples=4)
@given(st.dictionaries(st.tuples(IDS, IDS), st.integers(0, 9), min_size=8, max_size=20))
def test_what_the_csv_module_writes_comes_back(monkeypatch, widest, writing, reading, ratings):
    monkeypatch.setattr(delimited, "_MOST_COLUMNS_FOR_ARROW", widest)
    csv.writer(text := io.StringIO(), **writing).writerows((*k, v) for k, v in ratings.items())
    assert ratings_of(read(text.getvalue(), block_size=600, **reading)) == ratings


def test_the_widest_tables_have_empty_cells_and_faults_as_others_do(monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_COLUMNS_FOR_ARROW", 0)
    text = "x,c,y\n1,,2\n\n,,\n,a,3\n"
    assert dense(read(text, target="y", missing="zero")) == [[1, 0], [0, 1]]
    with pytest.raises(br.DataError, match="line 6: the table has 3 cells a line, and this has 2"):
        read(text + "1,2\n", target="y", missing="zero")


@pytest.mark.parametrize(
    "text",
    ["1  5 10\n3 10  5\n", "  1   5  10 \r\n\r\n  3  10   5\r\n", "u  i  r\n1 5 10\n3 10  5"],
)
def test_columns_aligned_by_spaces(text):
    assert ratings_of(read(text, separator="space")) == {(1, 5): 10, (3, 10): 5}


def test_spaces_in_quotes_stay_and_a_fault_keeps_its_line():
    text = '1   "a  b"  10\n\n22  c        5\n'
    assert ratings_of(read(text, separator="space")) == {(1, "a  b"): 10, (22, "c"): 5}
    with pytest.raises(br.DataError, match=r"line 4: .* 3 cells a line, and this has 2"):
        read(text + "3   d\n", separator="space")


def test_two_spaces_hold_an_empty_cell_where_a_row_would_be_short():
    data = read("y a b\n1 2 3\n4  6\n", separator="space", target="y", missing="zero")
    assert dense(data) == [[2, 3], [0, 6]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("auth|1,a,5\nauth|2,b,3\n", {("auth|1", "a"): 5, ("auth|2", "b"): 3}),
        ("u;film;r\n1;Me, you, him, her;5\n", {(1, "Me, you, him, her"): 5}),
        ("Made in May, 2020, by us, all\nu|i|r\n1|2|3\n", {(1, 2): 3}),
    ],
)
def test_the_separator_is_the_one_that_splits_the_rows_evenly(text, expected):
    assert ratings_of(read(text)) == expected


@pytest.mark.parametrize(
    "options",
    [{"quote": "''"}, {"quote": "a"}, {"escape": "none"}, {"separator": "'", "quote": "'"}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        read("1,2,3\n", **options)


@pytest.mark.parametrize("options", [{}, {"separator": ", "}])
def test_a_space_may_stand_before_a_quote(options):
    found = ratings_of(read('1, "Oslo, Norway", 3\n2, "a\nb", 4\n3, Rome, 5\n', **options))
    assert found == {(1, "Oslo, Norway"): 3, (2, "a\nb"): 4, (3, "Rome"): 5}


def test_spaces_are_closed_up_between_cells_and_kept_within_quotes():
    found = ratings_of(read(' a  "x \n y"  1  \nb x 2 \n', separator="space", quote='"'))
    assert found == {("a", "x \n y"): 1, ("b", "x"): 2}
