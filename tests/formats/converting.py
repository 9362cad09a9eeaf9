"""What the tests of the matrix formats share."""

from contextlib import chdir, contextmanager

import dask.config
import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

import bigridge as br


@contextmanager
def working_in(folder):
    """Nothing temporary may be left behind."""
    with chdir(folder), dask.config.set({"temporary-directory": str(folder / "scratch")}):
        yield folder
    assert not list(folder.glob("scratch/*"))
    assert not list(folder.glob(".*.partial"))


def convert(source, block_size=None, **options):
    with dask.config.set({"bigridge.block-size": block_size}):
        return br.convert(source, "out.zarr", overwrite=True, **options)


def dense(data):
    return data.to_scipy().toarray().tolist()


def ratings_of(data):
    X = data.to_scipy().tocoo()
    pairs = zip(data.row_ids[X.row].tolist(), data.column_ids[X.col].tolist(), strict=True)
    ratings = dict(zip(pairs, X.data.tolist(), strict=True))
    assert len(ratings) == data.nnz
    return ratings


def assert_same_matrix(data, expected):
    """Down to which zeros are stored."""
    found, expected = data.to_scipy(), sp.csr_array(expected, copy=True)
    expected.sum_duplicates()
    assert found.shape == expected.shape
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part))


block_sizes = st.sampled_from([64, 200, 700, None])


@st.composite
def matrices(draw, dtypes=("f8", "f4", "i2", "i8", "u1", "?")):
    """COO arrays in no order, with empty lines, stored zeros and extreme values."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape, dtype = rng.integers(1, 12, 2), np.dtype(draw(st.sampled_from(dtypes)))
    cells = rng.permutation(shape.prod())[: int(shape.prod() * rng.choice([0, 0.2, 0.6, 1]))]
    values = rng.integers(0, 100, cells.size)
    if dtype.kind == "f":
        exponents = rng.integers(np.finfo(dtype).minexp - 9, np.finfo(dtype).maxexp, cells.size)
        values = np.ldexp(rng.uniform(-1, 1, cells.size), exponents) * (values > 9)
    return sp.coo_array((values.astype(dtype), np.divmod(cells, shape[1])), tuple(shape))


def mutations(original, count, alphabet=bytes(range(256)), seed=0):
    """Copies with a few bytes replaced, inserted or removed."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        content = bytearray(original)
        for at in rng.integers(len(content), size=rng.integers(1, 4)):
            removed = rng.integers(3)
            added = removed if rng.random() < 0.5 else rng.integers(3)
            content[at : at + removed] = rng.choice(list(alphabet), added).tolist()
        yield bytes(content)


def read_directly(opened):
    """What a reader gives, without the cost of a store."""
    with opened as matrix:
        parts = [sp.coo_array((part.values, part[:2]), matrix.shape) for part in matrix.entries]
    return sum((part.toarray() for part in parts), np.zeros(matrix.shape))
