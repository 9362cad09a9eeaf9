"""What the svmlight reader accepts, and what it says about the rest."""

import re
from pathlib import Path

import dask.config
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import bigridge as br
from bigridge.core.errors import MemoryLimitError
from bigridge.formats import files
from bigridge.formats.svmlight.lines import parse

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the public data is absent")


@pytest.fixture
def read(tmp_path):
    def read(*shards, **options):
        paths = [tmp_path / f"{name}.svm" for name in "abc"[: len(shards)]]
        for path, text in zip(paths, shards, strict=True):
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return br.convert(paths, tmp_path / "data.zarr", overwrite=True, **options)

    return read


@pytest.fixture(params=[None, 8], ids=["one chunk", "a chunk a line"])
def any_chunks(request):
    with dask.config.set({"bigridge.block-size": request.param}):
        yield


def dense(data):
    return data.to_scipy().toarray().tolist()


def assert_same_entries(data, expected):
    found = data.to_scipy()
    assert found.shape == expected.shape
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "svmlight/heart_scale",
        "svmlight/heart_zero_based_sklearn.svm",
        "svmlight/svmlight_classification.txt",
        "svmlight/ultra_qid_train.txt",
        "movie-reviews/reviews.svm",
    ],
)
def test_public_files_read_as_in_scikit_learn(name, tmp_path):
    X, y, qid = load_svmlight_file(SHARED / name, query_id=True)
    data = br.convert(SHARED / name, tmp_path / "data.zarr")
    assert_same_entries(data, X)
    np.testing.assert_array_equal(data.y, y)
    np.testing.assert_array_equal(data.groups, qid if qid.size else None)


@needs_shared
def test_public_multilabel_file_is_refused(tmp_path):
    with pytest.raises(br.DataError, match=r"(?s)line 3: the number of targets is 1.*multilabel"):
        br.convert(SHARED / "svmlight/svmlight_multilabel.txt", tmp_path / "data.zarr")


@pytest.mark.slow
@pytest.mark.parametrize("zero_based", [True, False])
def test_many_chunks_read_as_in_scikit_learn(zero_based, tmp_path):
    rng, path = np.random.default_rng(0), str(tmp_path / "data.svm")
    X = sp.random_array((500, 80), density=0.05, rng=rng, format="csr")
    X.data = rng.normal(size=X.nnz) * 10.0 ** rng.integers(-300, 300, X.nnz)
    qid = rng.integers(-5, 2**62, 500)
    dump_svmlight_file(X, rng.normal(size=500), path, zero_based=zero_based, query_id=qid)
    X, y = load_svmlight_file(path)
    with dask.config.set({"bigridge.block-size": 10_000}):
        data = br.convert(path, tmp_path / "data.zarr")
    assert_same_entries(data, X)
    np.testing.assert_array_equal(data.y, y)
    np.testing.assert_array_equal(data.groups, qid)
    assert data.column_ids[0] == (0 if zero_based else 1)


def test_the_index_base_is_decided_once_for_all_shards(read):
    assert dense(read("1 0:3 1:5", "1 1:5 2:7")) == [[3, 5, 0], [0, 5, 7]]
    assert dense(read("1 1:5 2:7", "", "1 0:3 1:5")) == [[0, 5, 7], [3, 5, 0]]


def test_the_index_base_can_be_given(read):
    assert dense(read("1 1:5 2:7")) == [[5, 7]]
    assert dense(read("1 1:5 2:7", index_base=0)) == [[0, 5, 7]]
    with pytest.raises(br.DataError, match="line 2: index 0 occurs, but index_base is 1"):
        read("1 1:5\n1 0:7", index_base=1)


@pytest.mark.usefixtures("any_chunks")
@pytest.mark.parametrize(
    "text",
    [
        "1 1:0.5 3:-2\n-1\n2 2:4",
        "1 1:0.5 3:-2\r\n-1\r\n2 2:4\r\n",
        "1 1:0.5 3:-2\r-1\r2 2:4\r",
        "\ufeff1 1:0.5 3:-2\n-1\n2 2:4\n",
        "\n  1\t1:0.5 \t3:-2  \n \t\n-1 \n\n2 2:4\n\n",
        b"# caf\xe9, 9:9\n1 1:0.5 3:-2# 4:1\n-1#\n  # more\n2 2:4 # end",
        "+1 3:-2.0 1:+.5\n-1.\n2E0 002:+40e-1\n",
    ],
)
def test_spellings_of_one_file(read, text):
    data = read(text)
    assert dense(data) == [[0.5, 0, -2], [0, 0, 0], [0, 4, 0]]
    assert data.y.tolist() == [1, -1, 2]
    assert data.groups is None


def test_several_targets_and_qids(read):
    data = read(f"1,2.5 qid:{2**63 - 1} 1:1\n-3,+4 qid:-7\n")
    assert data.y.tolist() == [[1, 2.5], [-3, 4]]
    assert data.groups.tolist() == [2**63 - 1, -7]


def test_a_file_may_have_no_targets(read):
    data = read("1:3 2:4\n 2:5\n")
    assert (data.y, dense(data)) == (None, [[3, 4], [0, 5]])


def test_stored_zeros_are_kept(read):
    data = read("1 1:0 2:1 3:0.0")
    assert (data.shape, data.nnz) == ((1, 3), 3)


def test_a_row_may_start_at_the_column_where_an_unsorted_one_ends(read):
    assert dense(read("1 2:1 1:2\n1 2:3\n")) == [[2, 1], [0, 3]]


@pytest.mark.usefixtures("any_chunks")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2", '"2" is not an index:value pair'),
        ("1 2:", '"2:" is not an index:value pair'),
        ("1 :2", '":2" is not an index:value pair'),
        ("1 2.0:1", '"2.0:1" is not an index:value pair'),
        ("1 word:1", '"word:1" is not an index:value pair'),
        ("1 1:1 qid:2", '"qid:2" is not an index:value pair'),
        ("1 1:1 2:n/a 3:x", '"n/a" is not a number'),
        ("1 1:2:3", '"2:3" is not a number'),
        ("1 1:2,5", '"2,5" is not a number'),
        ("1 1:+-2", '"+-2" is not a number'),
        ("1 1:2\xa03:4", r'"2\xa03:4" is not a number'),
        ("spam 1:1", '"spam" is not a number'),
        ("1, 1:1", '"" is not a number'),
        ("1 1:nan", "the value is NaN"),
        ("NaN 1:1", "the value is NaN"),
        ("1 1:-inf", "the value is infinite"),
        ("1 1:1e999", "the value is infinite"),
        ("1 2:1 2:1", "index 2 occurs more than once"),
        ("1 2:1 5:1 2:3", "index 2 occurs more than once"),
        ("1 -2:1", "negative index"),
        (f"1 {2**30 + 1}:1", "past the limit of 1,073,741,824"),
        ("1 4294967296:1", "past the limit"),
        (f"1 {2**64 + 1}:1", "past the limit"),
        ("1 qid:x 1:1", "is not qid: and a whole number"),
        (f"1 qid:{2**63} 1:1", "is not qid: and a whole number"),
        ("1 qid:1 1:1", "has one"),
        ("1,2 1:1", "the number of targets is 2"),
        ("1:1", "the number of targets is 0"),
    ],
)
def test_a_bad_line_is_named(read, line, message, tmp_path):
    with pytest.raises(br.DataError, match=re.escape(message)) as error:
        read("1 1:1\n" * 7, f"# header\r\n\r\n1 1:1\r\n{line}\r\n1 1:1\r\n")
    assert re.search(r"b\.svm, line 4\b", str(error.value))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.svm", "b.svm"]


def test_float32_rounds_but_does_not_overflow(read):
    data = read("0.1 1:0.1", dtype="float32")
    assert (data.dtype, dense(data), data.y[0]) == (np.float32, [[np.float32(0.1)]], 0.1)
    with pytest.raises(br.DataError, match='line 2: "1e39" is too large for float32'):
        read("1 1:1\n1 1:1e39", dtype="float32")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("# nothing\n\n", "has no rows"),
        ("1\n2\n", "has no index:value pairs"),
        ("y,a,b\n1,2,3\n", "CSV"),
        ("1,2,3\n4,5,6\n", "CSV"),
        ("1;2;3\n", "CSV"),
        ("1\t2\t3\n", "CSV"),
        ("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2\n", "Matrix Market"),
        ("1 1:1\n".encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_other_kinds_of_file_are_recognised(read, text, message):
    with pytest.raises(br.DataError, match=message):
        read(text)


def test_a_width_that_cannot_fit_is_refused_before_the_rest_is_read(read):
    with (
        dask.config.set({"bigridge.block-size": 8}),
        pytest.raises(MemoryLimitError, match=r"line 2 has index 900000000\..*at least"),
    ):
        read("1 1:1\n1 900000000:1\n" + "1 1:1\n" * 50 + "malformed", memory_limit="1GB")


@pytest.mark.usefixtures("any_chunks")
def test_the_limit_on_a_line(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 20)
    assert read(f"1 1:1\n{'1 1:1':<20}\n1 1:1").shape == (3, 1)
    with pytest.raises(br.DataError, match="line 2 is longer than the limit of 20 bytes"):
        read(f"1 1:1\n{'1 1:1':<21}\n1 1:1")


def test_a_line_too_long_for_the_memory_limit_says_what_it_needs(read):
    text = f"1 1:1\n{'1 1:1':<5000000}\n1 1:1"
    with pytest.raises(MemoryLimitError, match="line 2: reading 5,000,000 bytes") as error:
        read(text, memory_limit="480MB")
    enough = re.search(r"at least (\d+MB)", str(error.value))[1]
    assert read(text, memory_limit=enough).shape == (3, 1)


finite = st.floats(allow_nan=False, allow_infinity=False)


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    rows=st.lists(st.tuples(finite, st.dictionaries(st.integers(0, 9), finite)), max_size=6),
    blank=st.sampled_from([" ", "\t", "  "]),
    end=st.sampled_from(["\n", "\r\n", "\r", " # 1:1\n", "\n\n"]),
    block_size=st.integers(8, 400),
)
def test_round_trip(read, rows, blank, end, block_size):
    rows = [*rows, (0.0, {0: 1.0, 9: 1.0})]
    text = end.join(
        blank.join([repr(y), *(f"{j}:{value!r}" for j, value in entries.items())])
        for y, entries in rows
    )
    with dask.config.set({"bigridge.block-size": block_size}):
        data = read(text)
    assert data.y.tolist() == [y for y, _ in rows]
    assert dense(data) == [[entries.get(j, 0) for j in range(10)] for _, entries in rows]
    assert data.nnz == sum(len(entries) for _, entries in rows)


def plain_reading(text):
    """Each row's targets and entries, by the most direct Python."""
    for line in text.split(b"\n"):
        if words := line.partition(b"#")[0].split():
            targets = [] if b":" in words[0] else words.pop(0).split(b",")
            pairs = [word.split(b":") for word in words if not word.startswith(b"qid:")]
            yield [float(y) for y in targets], sorted((int(j), float(x)) for j, x in pairs)


@pytest.mark.slow
def test_mutated_text_is_read_correctly_or_refused_with_its_line():
    rng = np.random.default_rng(0)
    original = b"1.5,2 qid:3 1:0.25 12:-4e2 # note\n-1,0 qid:4 7:1 3:+2\n\n2,2 qid:4"
    alphabet = b"0123456789 \t\n:,#+-.eqn\0\xff"
    accepted, messages = 0, []
    for _ in range(3000):
        text = bytearray(original)
        for at in rng.integers(len(text), size=rng.integers(1, 4)):
            text[at : at + rng.integers(3)] = rng.choice(list(alphabet), rng.integers(3)).tolist()
        try:
            rows, _ = parse(files.Chunk(bytes(text) + b"\n", "fuzz", 1), np.dtype(np.float64))
        except br.DataError as error:
            messages.append(str(error))
            continue
        offsets, indices, values = rows.block.arrays
        entries = list(zip(indices.tolist(), values.tolist(), strict=True))
        found = [
            (np.atleast_1d(y).tolist(), entries[offsets[i] : offsets[i + 1]])
            for i, y in enumerate(rows.fields["y"])
        ]
        assert found == list(plain_reading(bytes(text)))
        accepted += 1
    assert min(accepted, len(messages)) > 300
    assert all(message.startswith("fuzz, line ") for message in messages)
