from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner

from bigridge import open_zarr
from data_generators import Ratings
from data_generators.__main__ import main


def whole(generator):
    return sp.vstack(list(generator.blocks()), format="csr")


@pytest.mark.parametrize("sizes", [(6000, 2000, 300_000), (30, 20, 600), (50, 9, 50), (1, 1, 1)])
def test_the_count_is_exact_and_no_pair_repeats(sizes):
    table = pd.concat(Ratings(*sizes).tables())
    assert len(table.drop_duplicates(["row", "column"])) == len(table) == sizes[2]
    assert table["row"].nunique() == sizes[0]
    assert table["column"].between(0, sizes[1] - 1).all()


def test_ratings_are_skewed_and_follow_the_known_factors():
    generator = Ratings(3000, 2000, 100_000, rank=3, noise=0)
    X = whole(generator).tocoo()
    for counts in (np.bincount(X.row), np.bincount(X.col)):
        assert counts.max() > 10 * np.median(counts)
    truth = generator.row_factors @ generator.column_factors.T
    truth = 3.5 + truth + generator.row_bias[:, None] + generator.column_bias
    assert np.abs(X.data - truth[X.row, X.col].clip(0.5, 5)).max() <= 0.2501
    assert (whole(replace(generator, seed=1)) != X).nnz > X.nnz


def test_the_command_writes_the_same_ratings_to_a_store_and_to_a_csv(tmp_path):
    def run(name, *options):
        sizes = ["--rows=40", "--columns=30", "--seed=2"]
        return CliRunner().invoke(main, ["ratings", str(tmp_path / name), *sizes, *options])

    assert "need --count" in run("r.csv").stderr
    assert "count must be from 40" in run("r.csv", "--count=1201").stderr
    assert [run(name, "--count=500").exit_code for name in ("r.zarr", "r.csv", "r.csv")] == [
        0,
        0,
        2,
    ]
    table, X = pd.read_csv(tmp_path / "r.csv"), open_zarr(tmp_path / "r.zarr").to_scipy()
    assert len(table) == X.nnz == 500
    np.testing.assert_array_equal(X[table["row"], table["column"]], table["rating"])
    assert (whole(Ratings(40, 30, 500, seed=2)) != X).nnz == 0
