"""A `Vec` against NumPy, whose arrays it stands for."""

import gc
import operator
import subprocess
import sys

import dask.config
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bigridge.engine import vec

N = 50
VALUES = np.random.default_rng(0).normal(size=(3, N))


@pytest.fixture(autouse=True)
def short_parts(monkeypatch):
    monkeypatch.setattr(vec.parts, "CHUNK_LENGTH", 16)
    monkeypatch.setattr(vec.parts, "_FEWEST_AT_ONCE", 16)


def through_a_view(a, b):
    for vector in a[1:]:
        vector *= b[0]


def on_a_copy(a, b):
    copy = a[np.array([0, 2])]
    copy += 5
    b[0] = copy[1]


def after_its_operand_changes(a, b):
    total, halves = a + b, vec.mapped(lambda some: some / 2, a)
    a[...] = 0
    b[...] = total - halves


CHANGES = [
    through_a_view,
    on_a_copy,
    after_its_operand_changes,
    operator.iadd,
    lambda a, b: np.multiply(b, np.array([[0.5], [-1], [0]]), out=a),
    lambda a, b: np.divide(1, b, out=a, where=np.abs(b) > 0.5),
    lambda a, b: operator.setitem(a[0], b[1] > 0, 3.0),
    lambda a, b: operator.setitem(a[2], slice(17, None), -1.0),
    lambda a, b: operator.setitem(b, (slice(None), np.array([40, 3, 16])), a[:, [1, 49, 1]]),
    lambda a, b: operator.setitem(b, np.array([2, 0]), np.stack([a[0], np.sqrt(np.abs(b[1]))])),
    lambda a, b: operator.setitem(b, 1, np.einsum("k,kn->n", np.array([0.1, 0.2, 0.3]), a)),
    lambda a, b: operator.setitem(a, ..., np.where(a > b, b, VALUES)),
    lambda a, b: vec.update(lambda x, y: np.subtract(x, y, out=x), a, b),
]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(CHANGES), max_size=8))
def test_any_changes_in_place_mean_what_they_do_in_numpy(changes):
    whole = VALUES.copy(), VALUES[::-1].copy()
    in_parts = tuple(map(vec.stored, whole))
    for change in changes:
        change(*whole)
        change(*in_parts)
    for found, expected in zip(in_parts, whole, strict=True):
        np.testing.assert_allclose(vec.whole(found), expected, atol=1e-12)
        assert found.cost <= 4


QUESTIONS = [
    lambda a: np.einsum("sm,sm->s", a, a),
    lambda a: (a.sum(), a.min(), a.max(), a.mean(), np.count_nonzero(a > 0)),
    lambda a: np.flatnonzero(a[1] > 1),
    lambda a: a[:, [49, 0, 20, 20]],
    lambda a: a[0, ::7],
    lambda a: a[2][a[0] > 1],
    lambda a: vec.whole(a[1:, 10:45][:, 5:]),
    lambda a: vec.whole(vec.chained([a, a[::-1, :20]])),
    lambda a: vec.whole(np.concatenate([a, a]).reshape(2, 3, -1)[:, 1]),
]


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("order", "CF")
def test_reading_gives_what_numpy_does(question, order):
    values = np.array(VALUES, order=order)
    for in_parts in (vec.stored(values), vec.read_by(N, lambda span: values[:, span])):
        np.testing.assert_allclose(question(in_parts), question(values))


def test_the_largest_come_first_and_then_the_earliest():
    values = np.round(VALUES[0])
    expected = np.argsort(-values, kind="stable")[:9]
    for each in (values, vec.stored(values)):
        np.testing.assert_array_equal(vec.largest(each, 9), expected)


@pytest.mark.parametrize("use", [np.asarray, np.sort, bool, lambda a: a.ravel(), lambda a: a @ a])
def test_what_would_hold_it_whole_is_an_error(use):
    with pytest.raises(TypeError):
        use(vec.stored(VALUES))


def test_files_go_with_their_vector_or_else_after_a_killed_process(tmp_path):
    def pieces():
        return [path for path in tmp_path.rglob("*") if path.name.isdecimal()]

    killed = (
        "import os, sys, dask, numpy; from bigridge.engine import vec;"
        "dask.config.set({'temporary-directory': sys.argv[1]});"
        "kept = vec.stored(numpy.ones(3)); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", killed, tmp_path], check=True)
    [left] = pieces()
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        kept = vec.stored(VALUES)
    assert pieces()
    assert not left.exists()
    del kept
    gc.collect()
    assert not pieces()
