"""Targets from a file of their own, and the choice of a reader."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from sklearn.linear_model import Ridge

import bigridge as br
from bigridge.cli.inputs import Kept, RawFiles
from bigridge.inputs.choice import Input
from tests.cli.invoking import facts, run
from tests.formats.converting import convert, working_in

X, Y = np.array([[1.0, 0], [0, 3], [4, 5]]), [1.5, -2, 30]


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        np.save("a.npy", X)
        yield


def targets(text, **options):
    Path("y.txt").write_text(text)
    return convert("a.npy", target_file="y.txt", **options).y.tolist()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1.5\n-2\n30", {}),
        ("\ufeffMy targets\r\n\r\nage\r\n 1.5\r\n-2\r\n3e1\r\n\r\n", {}),
        ("y,\n$1.50,\n($2.00),\n$30.00,\n", {}),
        ("1,5\n-2\n30\n", {"decimal": ","}),
        (",0\n0,1.5\n1,-2\n2,30\n", {}),
        ("id;Age\n7;1,5\n8;-2\n9;30\n", {"target": "age", "decimal": ","}),
        ("0\n1.5\n-2\n30\n", {"header": True}),
    ],
)
def test_text_as_people_save_it(text, options):
    assert targets(text, **options) == Y


def test_several_targets_in_each_kind_of_file():
    np.save("y.npy", np.asfortranarray(X))
    scipy.io.mmwrite("y.mtx", X)
    assert targets("1 0\n0 3\n4 5\n", separator="space") == X.tolist()
    assert targets("b,a\n0,1\n3,0\n5,4\n", target="a,b") == X.tolist()
    for name in ("y.npy", "y.mtx"):
        assert convert("a.npy", target_file=name).y.tolist() == X.tolist()
    pd.DataFrame({"y": Y}, [5, 9, 2]).to_parquet("y.parquet")
    assert convert("a.npy", target_file="y.parquet").y.tolist() == Y


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no targets"),
        ("1\n2\n", "has 2 rows of targets, and the matrix has 3"),
        ("y\n1\nNA\n3\n", 'line 3: "NA" in column "y" is not a finite number'),
        ("NA\n1\n2\n3\n", 'line 1: "NA"'),
        ("1,5\n2,5\n3,5\n", "could hold 2 targets, or numbers written with commas"),
        ("id,y\n1,2\n2,3\n3,4\n", "(?s)2 named columns.*--target"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(text, message):
    with pytest.raises(br.DataError, match=message):
        targets(text)
    assert not Path("out.zarr").exists()


def test_svmlight_takes_targets_only_if_it_has_none():
    np.save("y.npy", Y)
    Path("a.svm").write_text("1:1\n2:1\n1:2\n")
    Path("b.svm").write_text("0 1:1\n0 2:1\n0 1:2\n")
    assert convert("a.svm", target_file="y.npy").y.tolist() == Y
    with pytest.raises(br.DataError, match="has targets of its own"):
        convert("b.svm", target_file="y.npy")


def test_a_fit_is_repeated_only_if_its_targets_are_the_same():
    np.save("t.npy", X.T)
    np.save("y.npy", Y)
    fit = "fit t.npy --transpose --target-file y.npy --alpha 1 --out m.zarr"
    assert [facts(fit)["reused"] for _ in range(2)] == [False, True]
    np.testing.assert_allclose(br.load_model("m.zarr").coef_, Ridge().fit(X, Y).coef_)
    np.save("y.npy", [1, 2, 3])
    assert "--overwrite" in run(fit, 2).output


def test_a_kept_conversion_is_used_again_until_its_input_changes():
    def inode_and_rows():
        with RawFiles(["a.npy"]).opened(None, kept=Kept("kept.zarr", None)) as data:
            return Path("kept.zarr").stat().st_ino, len(data)

    assert inode_and_rows() == inode_and_rows()
    np.save("a.npy", X[:2])
    assert inode_and_rows()[1] == 2


@pytest.mark.parametrize(
    ("name", "usual", "options", "reader"),
    [
        ("a.CSV.gz", None, {}, "triplets"),
        ("a.csv", None, {"missing": "mean"}, "table"),
        ("a.csv", None, {"format": "table"}, "table"),
        ("a.txt", "table", {"format": "tsv"}, "table"),
        ("a.parquet", "table", {"triplets": "0,1,2"}, "triplets"),
        ("a.txt", "table", {}, "svmlight"),
        ("a.txt", "triplets", {}, "triplets"),
        ("a.txt", None, {"target_file": "a.npy", "target": "y"}, "svmlight"),
        ("a.mtx.bz2", "triplets", {}, "mtx"),
    ],
)
def test_the_choice_of_a_reader(name, usual, options, reader):
    Path(name).touch()
    assert Input.of(name, usual, **options).reader() == reader


@pytest.mark.parametrize("flag", ["--layer x", "--target y", "--index-base 0", "--no-header"])
def test_a_flag_for_another_format_is_refused_by_name(flag):
    name = flag.split()[0].replace("no-", "")
    assert f"({name}) is not for .npy files" in run(f"convert a.npy a.zarr {flag}", 2).output


def test_a_folder_of_tables_leaves_out_markers_but_no_rows():
    for name in ("part-10.csv", "part-2.csv", "_SUCCESS", ".part-2.csv", "README.md"):
        Path("parts").mkdir(exist_ok=True)
        Path("parts", name).touch()
    assert [file.base_name for file in Input.of("parts").files] == ["part-2.csv", "part-10.csv"]
    Path("parts/year=2020").mkdir()
    with pytest.raises(br.DataError, match="the folder year=2020"):
        Input.of("parts")
