"""Finding and opening sources, lining columns up, and writing all or nothing."""

import bz2
import gzip
import lzma

import dask.config
import fsspec
import numpy as np
import pytest

import bigridge as br
from bigridge.core import progress
from bigridge.store.container import Container

TRAIN = "1 1:1 3:2\n2 2:3\n3 1:4 2:5\n"
TRAIN_DENSE = [[1, 0, 2], [0, 3, 0], [4, 5, 0]]
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"temporary-directory": str(tmp_path / "scratch")}):
        yield tmp_path
    assert not list(tmp_path.glob("scratch/*"))
    assert not list(tmp_path.glob(".*.partial"))


def write(name, text):
    with fsspec.open(name, "wb", expand=False) as file:
        file.write(text.encode() if isinstance(text, str) else text)
    return name


def dense(data):
    return data.to_scipy().toarray().tolist()


@pytest.fixture
def train():
    return br.convert(write("train.svm", TRAIN), "train.zarr")


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_compressed_files(extension):
    source = write(f"a.svm.{extension}", COMPRESSORS[extension](TRAIN.encode()))
    assert dense(br.convert(source, "a.zarr")) == TRAIN_DENSE


@pytest.mark.parametrize("extension", COMPRESSORS)
@pytest.mark.parametrize("damage", ["truncated", "altered", "not compressed"])
def test_damaged_archives_are_named(extension, damage, folder):
    archive = COMPRESSORS[extension](TRAIN.encode() * 100)
    middle = len(archive) // 2
    content = {
        "truncated": archive[:-6],
        "altered": archive[:middle] + b"\xff\xff" + archive[middle + 2 :],
        "not compressed": TRAIN,
    }[damage]
    with pytest.raises(br.DataError, match=rf"a\.svm\.{extension} is truncated, or is not a valid"):
        br.convert(write(f"a.svm.{extension}", content), "a.zarr")
    assert not (folder / "a.zarr").exists()


def test_a_glob_is_in_natural_order_and_a_list_in_its_own():
    names = [write(f"part-{number}.svm", f"{number} 1:1") for number in (10, 1, 2)]
    assert br.convert("part-*.svm", "glob.zarr").y.tolist() == [1, 2, 10]
    assert br.convert(names, "list.zarr").y.tolist() == [10, 1, 2]


def test_a_path_that_exists_is_not_a_glob(folder):
    (folder / "a1.svm").write_text("1 1:1")
    (folder / "a[1].svm").write_text("2 1:1")
    assert br.convert(folder / "a[1].svm", "a.zarr").y.tolist() == [2]


def test_urls(folder):
    write(f"memory://{folder.name}/a.svm.gz", gzip.compress(TRAIN.encode()))
    data = br.convert(f"memory://{folder.name}/*.gz", f"memory://{folder.name}/a.zarr")
    assert dense(data) == TRAIN_DENSE


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("absent.svm", {}, FileNotFoundError, "no file at absent.svm"),
        ("absent-*.svm", {}, FileNotFoundError, "No file matches"),
        (".", {}, br.DataError, "is a folder"),
        ([], {}, ValueError, "empty list"),
        ("a.svm", {"format": "xls"}, ValueError, 'format must be one of "svmlight"'),
        ("a.svm", {"index_base": 2}, ValueError, "index_base must be"),
        ("a.svm", {"dtype": "int8"}, ValueError, "dtype must be"),
        ("a.svm", {"like": br.Ridge()}, ValueError, "like must be"),
        ("a.svm", {"like": "absent.zarr"}, FileNotFoundError, "no store"),
    ],
)
def test_bad_arguments(source, options, error, message):
    write("a.svm", TRAIN)
    with pytest.raises(error, match=message):
        br.convert(source, "a.zarr", **options)


def test_a_store_is_replaced_only_on_request_and_only_by_a_whole_one(train):
    with pytest.raises(FileExistsError, match="overwrite"):
        br.convert(write("new.svm", "9 1:1"), "train.zarr")
    with pytest.raises(br.DataError):
        br.convert(write("bad.svm", "9 1:x"), "train.zarr", overwrite=True)
    assert dense(train) == TRAIN_DENSE
    assert br.convert("new.svm", "train.zarr", overwrite=True).y.tolist() == [9]


def test_the_store_does_not_depend_on_the_chunk_size(train):
    with dask.config.set({"bigridge.block-size": 8}):
        br.convert("train.svm", "small.zarr", format="libsvm")
    assert Container("small.zarr").fingerprint == Container("train.zarr").fingerprint


def test_progress_rises_to_the_end_of_each_phase():
    events = []
    with dask.config.set({"bigridge.block-size": 64}), progress.listening(events.append):
        br.convert([write("a.svm", TRAIN), write("b.svm", TRAIN)], "a.zarr")
    for phase in ("Reading", "Writing"):
        fractions = [event.fraction for event in events if event.phase == phase]
        assert fractions == sorted(fractions)
        assert fractions[0] < fractions[-1] == 1


@pytest.mark.parametrize("kind", ["dataset", "store", "model", "saved model"])
def test_like_gives_the_width_and_the_base(kind):
    like = br.convert(write("train.svm", "1 0:1 3:1\n2 1:1\n"), "train.zarr")
    if "model" in kind:
        like = br.Ridge().fit(like)
        like.save("model.zarr")
    like = {"store": "train.zarr", "saved model": "model.zarr"}.get(kind, like)
    data = br.convert(write("test.svm", "1 1:7\n"), "test.zarr", like=like)
    assert (dense(data), data.column_ids.tolist()) == ([[0, 7, 0, 0]], [0, 1, 2, 3])


@pytest.mark.parametrize("block_size", [None, 8])
def test_unseen_columns_are_dropped_and_counted(train, block_size):
    source = write("test.svm", "1 4:1 1:6 9:1\n2 9:1\n3\n4 3:7 1000000:1\n")
    with (
        dask.config.set({"bigridge.block-size": block_size}),
        pytest.warns(UserWarning, match="test.svm: dropped 4 entries in 3 columns"),
    ):
        data = br.convert(source, "test.zarr", like=train)
    assert dense(data) == [[6, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 7]]
    description = Container("test.zarr").description
    assert (description["dropped_entries"], description["dropped_columns"]) == (4, 3)


def test_like_allows_empty_rows_but_not_a_table(train):
    assert dense(br.convert(write("a.svm", "1\n"), "a.zarr", like=train)) == [[0, 0, 0]]
    with pytest.raises(br.DataError, match="CSV"):
        br.convert(write("b.txt", "1,2,3\n"), "b.zarr", like=train)


def test_index_zero_against_one_based_training_data(train):
    source = write("test.svm", "1 2:8\n1 0:7\n")
    with pytest.raises(br.DataError, match=r"(?s)line 2 has index 0.*index_base=0"):
        br.convert(source, "a.zarr", like=train)
    with pytest.warns(UserWarning, match="dropped 1 entry"):
        assert dense(br.convert(source, "a.zarr", like=train, index_base=1)) == [[0, 8, 0], [0] * 3]
    shifted = br.convert(source, "b.zarr", like=train, index_base=0)
    assert dense(shifted) == [[0, 0, 8], [7, 0, 0]]
    assert shifted.column_ids.tolist() == train.column_ids.tolist()


def test_a_file_that_counts_from_one_against_training_data_that_counts_from_zero():
    train = br.convert(write("train.svm", "1 0:1 2:1\n"), "train.zarr")
    source = write("test.svm", "1 1:5 3:7\n")
    with pytest.raises(br.DataError, match=r"(?s)line 1 has index 3.*index_base=1"):
        br.convert(source, "a.zarr", like=train)
    assert dense(br.convert(source, "a.zarr", like=train, index_base=1)) == [[5, 0, 7]]


def test_like_made_from_arrays_needs_the_file_to_settle_the_base():
    like = br.to_zarr("train.zarr", np.eye(3))

    def read(text, **options):
        return dense(
            br.convert(write("a.svm", text), "a.zarr", like=like, overwrite=True, **options)
        )

    assert read("1 0:5 2:7") == read("1 1:5 3:7") == [[5, 0, 7]]
    assert read("1 1:5", index_base=0) == [[0, 5, 0]]
    for text in ("1 1:5 2:7", "1 3:5 4:7"):
        with pytest.raises(br.DataError, match="index_base"):
            read(text)
