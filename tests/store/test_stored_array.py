"""An array that stays in its store is indexed as NumPy's is."""

import numpy as np
import pytest

from bigridge.engine.temporary import temporary_array
from bigridge.store import stored_array

VALUES = np.arange(7 * 5.0).reshape(7, 5)
KEYS = [
    3,
    -1,
    slice(2, 6),
    slice(5, 2),
    slice(None, None, -2),
    slice(2, 5, -2),
    [6, 0, 6, -2],
    [],
    np.array([[1, 2], [0, 1]]),
    VALUES[:, 0] > 12,
    (2, 3),
    (2, slice(1, 3)),
    (slice(None), [4, 0]),
    ([1, 5], [0, 2]),
    ([1, 5], slice(2)),
    (..., slice(1, 4)),
    (..., 2),
    ...,
]


@pytest.fixture(scope="module")
def stored():
    return temporary_array([VALUES[:3], VALUES[3:]], VALUES.shape)


@pytest.mark.parametrize("at_once", [3, 12])
@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing(stored, key, at_once, monkeypatch):
    monkeypatch.setattr(stored_array, "_VALUES_AT_ONCE", at_once)
    np.testing.assert_array_equal(stored[key], VALUES[key], strict=True)


@pytest.mark.parametrize("key", [7, [-8], [0.5], np.ones(3, bool)], ids=str)
def test_a_bad_index_is_refused(stored, key):
    with pytest.raises(IndexError):
        stored[key]


def test_it_is_read_whole_only_on_request(stored):
    np.testing.assert_array_equal(np.asarray(stored), VALUES, strict=True)
    np.testing.assert_array_equal(stored.ravel()[..., 4:9], VALUES.ravel()[4:9])
    assert (stored.shape, stored.nbytes) == (VALUES.shape, VALUES.nbytes)
