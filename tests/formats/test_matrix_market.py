"""Matrix Market against `scipy.io.mmread`, and the sorting that every matrix format relies on."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import bigridge as br
from bigridge.core.errors import MemoryLimitError
from bigridge.formats.files import Chunk
from bigridge.formats.matrix_files import blocks
from bigridge.formats.matrix_files.matrix_market import entries_of, parse, read_header
from tests.formats.converting import (
    assert_same_matrix,
    block_sizes,
    convert,
    dense,
    matrices,
    mutations,
    working_in,
)
from tests.reference import PUBLIC_DATA, needs_public_data

BANNER = "%%MatrixMarket matrix "
GENERAL = BANNER + "coordinate real general\n"
CLEAN = GENERAL + "% a note\n2 3 3\n2 1 -4e2\n1 3 0.5\n1 1 1\n"
CLEAN_DENSE = [[1, 0, 0.5], [-400, 0, 0]]


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        yield


def read(text, block_size=None, **options):
    Path("a.mtx").write_bytes(text.encode() if isinstance(text, str) else text)
    return convert("a.mtx", block_size, **options)


@needs_public_data
@pytest.mark.parametrize("path", sorted(PUBLIC_DATA.glob("matrix-market/*.mtx*")), ids=str)
def test_public_files_read_as_in_scipy(path):
    if "complex" in path.name:
        with pytest.raises(br.DataError, match="line 1: the matrix is complex"):
            convert(path)
    else:
        assert_same_matrix(convert(path), scipy.io.mmread(path))


@settings(max_examples=40)
@given(
    matrix=matrices(dtypes=("f8", "i8")),
    symmetry=st.sampled_from(["general", "symmetric", "skew-symmetric"]),
    form=st.sampled_from(["coordinate", "pattern", "array"]),
    transpose=st.booleans(),
    block_size=block_sizes,
)
def test_round_trip(matrix, symmetry, form, transpose, block_size):
    if symmetry != "general":
        lower = sp.tril(matrix.tocsr()[: min(matrix.shape), : min(matrix.shape)], -1)
        matrix = lower + lower.T + sp.eye_array(lower.shape[0], dtype=int)
        matrix = matrix if symmetry == "symmetric" else lower - lower.T
    written = matrix.toarray() if form == "array" else matrix
    field = "pattern" if form == "pattern" else None
    scipy.io.mmwrite("a.mtx", written, field=field, symmetry=symmetry)
    expected = scipy.io.mmread("a.mtx") if form == "pattern" else written
    data = convert("a.mtx", block_size, transpose=transpose)
    assert_same_matrix(data, expected.T if transpose else expected)


@pytest.mark.parametrize(
    "text",
    [
        "coordinate real general\n2 2 4\n1 1 1\n2 2 0\n1 1 2\n1 1 -8\n",
        "coordinate real symmetric\n2 2 2\n1 2 1\n2 1 5\n",
        "coordinate real skew-symmetric\n2 2 2\n1 1 3\n2 1 5\n",
        "coordinate real hermitian\n2 2 1\n2 1 5\n",
        "coordinate pattern general\n2 2 2\n2 1\n2 1\n",
        "coordinate double general\n3 2 0\n",
    ],
)
def test_repeats_and_odd_triangles_are_as_in_scipy(text):
    assert_same_matrix(read(BANNER + text, 8), scipy.io.mmread(io.StringIO(BANNER + text)))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff\n" + CLEAN.upper().rstrip(),
        CLEAN.replace(" ", " \t").replace("\n", " \n\n "),
        CLEAN.replace("0.5\n", "+.5 % half\n% and\n"),
        CLEAN.replace("a note", "café").encode("cp1252"),
    ],
)
def test_files_as_people_save_them(text):
    assert dense(read(text, 8)) == CLEAN_DENSE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends before the line that gives its size"),
        ("2 2 1\n1 1 1\n", "line 1: .* is not a Matrix Market banner"),
        (CLEAN.encode("utf-16"), "must be UTF-8"),
        (BANNER + "array pattern general\n1 1\n", "not a Matrix Market banner"),
        (BANNER + "coordinate real symmetric\n2 3 0\n", "line 2: .* must be square"),
        (BANNER + "coordinate integer general\n1 1 1\n1 1 5.7\n", "line 3: .* not whole"),
        (BANNER + "coordinate pattern general\n1 1 1\n1 1 5\n", 'line 3: .* is not "row column"'),
        (BANNER + "array real general\n2 1\n1 2\n", 'line 3: "1 2" is not "value"'),
        (BANNER + "array real symmetric\n2 2\n1\n2\n3\n4\n", "line 6: .* more entries than the 3"),
        (GENERAL + "2 2\n", 'line 2: "2 2" is not "rows columns entries"'),
        (GENERAL + "\v2 2\n2 2 0\n", 'line 2: .* is not "rows columns entries"'),
        (GENERAL + "0 2 0\n", "has no rows"),
        (GENERAL + "3000000000 2 0\n", "past the limit"),
        (GENERAL + "2 2000000000 0\n", "columns, past the limit"),
        (GENERAL + "2 2 2\n1 1 1\n", "line 2 promises 2 entries, and the file ends after 1"),
        (GENERAL + "2 2 1\n1 1 1\n\n2 2 1\n", "line 5: there are more entries than the 1"),
        (GENERAL + "2 2 1\n0 1 1\n", "(?s)line 3: .* outside the 2 × 2 matrix.*from 1"),
        (GENERAL + "2 2 1\n1 4294967297 1\n", "line 3: .* outside"),
        (GENERAL + "2 2 1\n1 1 1,5\n", 'line 3: "1 1 1,5" is not'),
        (GENERAL + "2 2 1\n1 1 5D2\n", 'line 3: "1 1 5D2" is not'),
        (GENERAL + "2 2 1\n1 1.5\n", 'line 3: "1 1.5" is not'),
        (GENERAL + "2 2 1\n1 1 nan\n", "line 3, .* NaN"),
        (GENERAL + "2 2 2\n2 1 1e308\n2 1 1e308\n", "row 1, column 0: the value is infinite"),
    ],
)
@pytest.mark.parametrize("block_size", [None, 8])
def test_bad_files_are_refused_with_their_line(text, message, block_size):
    with pytest.raises(br.DataError, match=message):
        read(text, block_size)
    assert not Path("out.zarr").exists()


def test_a_width_that_cannot_fit_is_refused_from_the_header():
    with pytest.raises(MemoryLimitError, match="at least"):
        read(GENERAL + "2 900000000 1\nmalformed", memory_limit="1GB")


def test_skewed_rows_are_sorted_in_several_rounds(monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_BUCKETS", 4)
    monkeypatch.setattr(blocks, "_LARGEST_RUN", 100)
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.zipf(1.5, 900) % 400 + 50, [999]])
    places = rows, rng.integers(60, size=rows.size)
    matrix = sp.coo_array((rng.integers(-9, 9, rows.size), places), (1100, 60))
    scipy.io.mmwrite("a.mtx", matrix)
    assert_same_matrix(convert("a.mtx", 64 * 30), matrix)


def test_files_are_stacked_if_they_are_as_wide():
    Path("a.mtx").write_text(CLEAN)
    Path("b.txt").write_text(GENERAL + "1 2 0\n")
    assert dense(convert(["a.mtx", "a.mtx"])) == 2 * CLEAN_DENSE
    with pytest.raises(br.DataError, match=r"b\.txt has 2 columns, and a\.mtx has 3"):
        convert(["a.mtx", "b.txt"], format="mtx")


def test_like_needs_the_same_width():
    like = br.to_zarr("train.zarr", np.eye(2), column_ids=["a", "b"])
    with pytest.raises(br.DataError, match=r"(?s)has 3 columns.*--transpose"):
        read(CLEAN, like=like)
    assert read(CLEAN, like=like, transpose=True).column_ids.tolist() == ["a", "b"]


def plain_reading(text):
    """Each position's sum, by the most direct Python."""
    _, _, form, field, symmetry = text.lower().split()[:5]
    lines = (line.partition(b"%")[0].split() for line in text.split(b"\n"))
    (n_rows, n_columns, *count), *body = filter(None, lines)
    sign = {b"general": 0, b"symmetric": 1, b"skew-symmetric": -1}[symmetry]
    if form == b"array":
        firsts = [(j + (sign < 0)) * abs(sign) for j in range(int(n_columns))]
        places = [(i + 1, j + 1) for j, top in enumerate(firsts) for i in range(top, int(n_rows))]
        body = [(*place, *value) for place, value in zip(places, body, strict=True)]
    assert [len(body)] == list(map(int, count)) or form == b"array"
    for i, j, value in ((*words, 1) if field == b"pattern" else words for words in body):
        if form != b"array" or float(value):
            yield int(i) - 1, int(j) - 1, float(value)
            if sign and int(i) != int(j):
                yield int(j) - 1, int(i) - 1, sign * float(value)


@pytest.mark.parametrize(
    ("banner", "body"),
    [
        ("coordinate real general", "%\n12 13 3\n2 1 -4e2\n\n11 13 +0.25 % x\n1 1 1.5\n"),
        ("coordinate pattern symmetric", "12 12 3\n2 1\n11 3\n  4\t4\n"),
        ("array integer skew-symmetric", "3 3\n10\n-200\n0\n"),
        ("array real general", "2 2\n1.5\n-2e-3\n0.0\n4\n"),
    ],
)
def test_mutated_text_is_read_correctly_or_refused_with_its_line(banner, body):
    accepted, messages = 0, []
    for mutated in mutations(body.encode(), 1000, b"0123456789  \t\n\n%#+-.,enx\0\x0b"):
        text = f"{BANNER}{banner}\n".encode() + mutated + b"\n"
        try:
            header, chunks = read_header(iter([Chunk(text, "fuzz", 1)]), "fuzz")
            parts = list(entries_of((parse(chunk, header) for chunk in chunks), header))
        except br.DataError as error:
            messages.append(str(error))
            continue
        found = [entry for part in parts for entry in zip(*part, strict=True)]
        assert sorted(found) == sorted(plain_reading(text))
        assert all(0 <= i < header.shape[0] and 0 <= j < header.shape[1] for i, j, _ in found)
        accepted += 1
    assert min(accepted, len(messages)) > 50
    assert all(re.match(r"fuzz(, line \d+| ends before)", message) for message in messages)
