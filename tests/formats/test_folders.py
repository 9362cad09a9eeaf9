"""Folders as Spark and its relatives leave them."""

import json
from pathlib import Path

import pandas as pd
import pytest

import bigridge as br
from tests.formats.converting import working_in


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


def commit(version, **actions):
    lines = (json.dumps({action: {"path": path}}) for action, path in actions.items())
    Path(f"out/_delta_log/{version:020}.json").write_text("\n".join(lines))


@pytest.mark.parametrize("source", ["out", "out/*.parquet", "out/**/*.parquet"])
def test_a_delta_table_is_read_only_while_its_log_removes_nothing(source):
    Path("out/_delta_log").mkdir()
    pd.DataFrame({"x": [9, 8], "y": [9, 8]}).to_parquet("out/old.parquet")
    commit(0, add="old.parquet")
    assert len(br.convert(source, "a.zarr", target="y")) == 2

    pd.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}).to_parquet("out/new.parquet")
    commit(1, remove="old.parquet", add="new.parquet")
    with pytest.raises(br.DataError, match="is a Delta table"):
        br.convert(source, "b.zarr", target="y")

    for expired in Path("out/_delta_log").iterdir():
        expired.unlink()
    with pytest.raises(br.DataError, match="is a Delta table"):
        br.convert(source, "b.zarr", target="y")
