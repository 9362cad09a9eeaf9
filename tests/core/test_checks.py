"""The checks that stand between bad input and a kernel."""

import numpy as np
import pytest

from bigridge.core.block import Axis, check_entries
from bigridge.core.errors import DataError
from bigridge.core.limits import MAX_COLUMNS, MAX_ROWS, check_shape


@pytest.mark.parametrize(
    ("offsets", "indices", "values", "axis", "message"),
    [
        ([0, 0, 2], [0, 3], [1, 1], Axis.ROWS, "M, row 11, column 23: the entry lies outside"),
        ([0, 1, 2], [0, -1], [1, 1], Axis.ROWS, "M, row 11, column 19: the entry lies outside"),
        ([0, 0, 2], [0, 2], [1, np.nan], Axis.COLUMNS, "M, row 12, column 21: the value is NaN"),
        ([0, 2, 2], [0, 2], [np.inf, 1], Axis.ROWS, "M, row 10, column 20: the value is infinite"),
        ([0, 3, 2], [0, 2], [1, 1], Axis.ROWS, "M: indptr decreases at position 12"),
        ([0, 1, 3], [0, 2], [1, 1], Axis.ROWS, "M: indptr does not match"),
    ],
)
def test_a_bad_entry_is_placed_in_the_whole_matrix(offsets, indices, values, axis, message):
    arrays = map(np.array, (offsets, indices, values))
    with pytest.raises(DataError, match=message):
        check_entries(*arrays, width=3, axis=axis, origin=(10, 20), name="M")


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((0, 1), "no rows"),
        ((1, 0), "no columns"),
        ((MAX_ROWS + 1, 1), "rows, past the limit of 2,147,483,647"),
        ((1, MAX_COLUMNS + 1), "columns, past the limit of 1,073,741,824"),
    ],
)
def test_shapes_just_past_the_limits(shape, message):
    check_shape((MAX_ROWS, MAX_COLUMNS), "X")
    with pytest.raises(DataError, match=message):
        check_shape(shape, "X")
