"""Folders as Spark and its relatives leave them."""

import glob
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import bigridge as br
from tests.formats.converting import dense, ratings_of, working_in


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        Path("out").mkdir()
        yield


@pytest.mark.parametrize("ending", ["", "-5f2c-c000.libsvm"], ids=["MLlib", "DataFrame"])
def test_sparks_svmlight_folder(ending):
    for number, text in enumerate(["1.0\n3.0 1:1.0\n", "", "5.0 1:2.0\n"]):
        Path(f"out/part-0000{number}{ending}").write_text(text)
        Path(f"out/.part-0000{number}{ending}.crc").write_bytes(b"crc\0\xff")
    Path("out/_SUCCESS").touch()
    model = br.Ridge(2).fit(br.convert("out", "a.zarr"))
    assert (*model.coef_, model.intercept_) == pytest.approx((1, 2))


def save(path, *values):
    """A table in which y is x."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame({"x": np.array(values) + 0.5, "y": values})
    frame.to_parquet(path) if path.endswith(".parquet") else frame.to_csv(path, index=False)


def targets_in(source):
    return sorted(br.convert(source, "a.zarr", target="y", overwrite=True).y.tolist())


def commit(version, **actions):
    Path("out/_delta_log").mkdir(exist_ok=True)
    lines = (json.dumps({action: facts}) for action, facts in actions.items())
    Path(f"out/_delta_log/{version:020}.json").write_text("\n".join(lines))


@pytest.mark.parametrize(
    "source", ["out", "out/k=a b", "out/*/*.parquet", "out/**/*.parquet", None]
)
def test_only_the_current_files_of_a_delta_table_are_read(source):
    for name, value in [("old", 9), ("new", 1), ("never-committed", 8)]:
        save(f"out/k=a b/{name}.parquet", value, value + 1)
    old, new = ({"path": f"k=a%20b/{name}.parquet"} for name in ("old", "new"))
    source = source or glob.glob("out/*/*.parquet")  # noqa: PTH207
    commit(0, add=old)
    assert targets_in(source) == [9, 10]
    commit(1, remove=old, add=new)
    assert targets_in(source) == [1, 2]
    with pytest.raises(br.DataError, match="no part of the current version"):
        targets_in("out/k=a b/old.parquet")


def test_a_lake_whose_rows_cannot_be_told_from_its_files_is_refused():
    save("out/a.parquet", 1, 2)
    commit(0, add={"path": "a.parquet", "deletionVector": {"cardinality": 1}})
    with pytest.raises(br.DataError, match="is a Delta table"):
        targets_in("out/a.parquet")
    Path(f"out/_delta_log/{0:020}.json").unlink()
    commit(1, add={"path": "a.parquet"})  # after one that has expired
    with pytest.raises(br.DataError, match="is a Delta table"):
        targets_in("out")
    save("ice/data/a.parquet", 1, 2)
    Path("ice/metadata").mkdir()
    assert targets_in("ice/data") == [1, 2]
    Path("ice/metadata/v1.metadata.json").touch()
    with pytest.raises(br.DataError, match="is an Iceberg table"):
        targets_in("ice/data")


def test_hidden_files_are_read_only_when_they_are_asked_for():
    save("out/a/part-0.csv", 1, 2)
    for path in ("out/_temporary/part-0.csv", "out/.old/part-0.csv", "out/a/.part-1.csv"):
        save(path, 8, 9)
    Path("out/a/_SUCCESS").write_text("{}")
    by_a_shell = glob.glob("out/*/*")  # noqa: PTH207
    for source in ("out/*/*.csv", "out/**/*.csv", "out/*/*", "out/a", by_a_shell):
        assert targets_in(source) == [1, 2]
    for source in ("out/_temporary/*.csv", "out/_t*/*.csv", "out/a/.*.csv", "out/_temporary"):
        assert targets_in(source) == [8, 9]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train-00000.parquet", "test-00000.parquet"], "different splits"),
        (["split=train/0.parquet", "split=validation/0.parquet"], "different splits"),
        (["sales.csv", "sales.parquet"], "copies of one file"),
        (["sales.csv", "sales.csv.gz"], "copies of one file"),
        (["sales.csv", "sales (1).csv"], "copies of one file"),
        (["sales.csv", "final.csv"], "copies of one file"),
        (["part-0.csv", "part-1.txt"], "part-1.txt, whose rows would be left out"),
        (["part-0.csv", "more/part-1.csv"], "the folder more"),
        (["k=1/part-0.csv", "k=2/part-1.orc"], "part-1.orc, whose rows"),
    ],
)
def test_a_folder_that_is_not_one_dataset_is_refused(names, message):
    for name in names:
        save(f"out/{name}", 1, 2)
    with pytest.raises(br.DataError, match=message):
        targets_in("out")


def test_notes_may_lie_beside_the_parts():
    save("out/latest-test-results-1.csv", 1)
    save("out/latest-test-results-2.csv", 2)
    for name in ("README.md", "LICENSE", "dataset_info.json"):
        Path("out", name).write_text("{}")
    assert targets_in("out") == [1, 2]


@pytest.mark.parametrize("source", ["out", "out/*/*/*.parquet"])
def test_partitions_bring_their_columns(source):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": [1, 2, 3]})
    frame = frame.assign(city=["a/b", "São Paulo", None], year=[2020, 2021, 2020])
    pyarrow.parquet.write_to_dataset(pa.table(frame), "out", ["city", "year"])
    data = br.convert(source, "a.zarr", target="y")
    frame.to_parquet("whole.parquet")
    whole = br.convert("whole.parquet", "b.zarr", target="y")
    assert data.column_ids.tolist() == whole.column_ids.tolist()
    assert "city=São Paulo" in data.column_ids
    assert dense(data[np.argsort(data.y)]) == dense(whole)
    assert dense(br.convert("out/city=a%2Fb", "c.zarr", like=data)) == dense(whole)[:1]


def test_a_partition_is_not_taken_for_the_counts_of_pairs():
    for day in (3, 4):
        Path(f"out/day={day}").mkdir()
        Path(f"out/day={day}/0.csv").write_text(f"user,item\nal,{day}\n")
    assert ratings_of(br.convert("out", "a.zarr", format="clicks")) == {("al", 3): 1, ("al", 4): 1}
