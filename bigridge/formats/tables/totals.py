"""The rows of totals that a spreadsheet puts under a table.

A glance at the last rows says whether there may be any. Only then are the columns added up.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.formats.tables.cells import as_numbers, as_text, is_blank, is_text, match, trimmed

ROWS_GLANCED_AT = 100
ROWS_TO_WAIT_FOR = 12  # the fewest that a glance needs
_MOST_ROWS = 4  # such as a total, a mean and a grand total
_LABEL = (
    r"^((grand|sub) ?)?(total[eist]?|totaal|totaux|sum(m?[ae])?|(ins)?gesamt(summe|ergebnis)?|all"
    r"|overall|average|mean|итого|合计|合計|総計|总计)( \S+)?:?$"
)
_LABEL_OF_MEANS = "^(average|mean)"
_FEWEST_ABOVE = 2
_FEWEST_TO_OUTWEIGH = 10
_SUM_TOLERANCE, _MEAN_TOLERANCE = 1e-3, 1e-2  # Cells are saved as they were shown, rounded.


class Suspects(NamedTuple):
    n_rows: int
    are_labelled: bool = False
    are_means: bool = False


class Verdict(NamedTuple):
    add_up: bool
    stand_out: bool  # as a total does if its rows have changed since, or have subtotals


def suspects(tail: list[pa.Array], decimal: str | None) -> Suspects:
    """How many of these last rows may be totals, given some of their columns as text."""
    height = len(tail[0])
    is_labelled = np.any([match(trimmed(cells), _LABEL) for cells in tail], axis=0)
    count = int(np.argmin(is_labelled[::-1]))
    if 0 < count <= min(_MOST_ROWS, height - _FEWEST_ABOVE):
        are_means = any(match(trimmed(cells[-count:]), _LABEL_OF_MEANS).all() for cells in tail)
        return Suspects(count, True, are_means)
    blanks = np.flatnonzero(is_blank(tail[0])).tolist()
    is_odd = blanks == [height - 1] or any(_outweighs(_amounts(x, decimal)) for x in tail)
    return Suspects(int(is_odd and height > _FEWEST_ABOVE))


def _outweighs(values: np.ndarray) -> bool:
    above = np.nan_to_num(values[:-1])
    is_large = values[-1] >= (1 - _SUM_TOLERANCE) * above.sum() and above.min(initial=0) >= 0
    return bool(is_large and np.count_nonzero(above) >= _FEWEST_TO_OUTWEIGH)


def verdict(
    batches: Iterable[list[pa.Array]], suspected: Suspects, width: int, decimal: str | None
) -> Verdict:
    """Compare the last rows of a whole table with those above them."""
    sums, counts, largest = np.zeros((3, width))
    last = np.empty((0, width))
    with np.errstate(over="ignore", invalid="ignore"):
        for columns in batches:
            rows = np.vstack([last, np.column_stack([_amounts(x, decimal) for x in columns])])
            above, last = rows[: -suspected.n_rows], rows[-suspected.n_rows :]
            sums += np.nansum(above, axis=0)
            counts += np.isfinite(above).sum(axis=0)
            largest = np.fmax(largest, np.fmax.reduce(np.abs(above), axis=0, initial=0))
        is_amount = np.isfinite(last) & (last != 0) & (counts >= _FEWEST_ABOVE)
        is_sum = is_amount & np.isclose(last, sums, _SUM_TOLERANCE, 0)
        is_mean = is_amount & np.isclose(last, sums / counts, _MEAN_TOLERANCE, 0)
        is_half = is_amount & np.isclose(2 * last, sums, _SUM_TOLERANCE, 0)
        stands_out = is_amount & (np.abs(last) > 2 * largest)
    # Among many columns one may add up by chance, and a true total may also hold ratios.
    share = (is_sum | is_mean).sum() / max(1, is_amount.sum())
    if not suspected.are_labelled:
        return Verdict(bool((is_sum & stands_out).any() and share > 1 / 2), False)
    add_up = share == 1 if suspected.are_means else is_sum.any() and share >= 1 / 4
    has_subtotals = (is_half & (np.abs(last) > largest)).any()
    return Verdict(bool(add_up), bool(stands_out.any() or has_subtotals))


def _amounts(cells: pa.Array, decimal: str | None) -> np.ndarray:
    """Numbers, whatever their currency and grouping, and NaN for other cells."""
    if is_text(cells):
        grouping = "." if decimal == "," else ","
        cells = pc.replace_substring_regex(as_text(cells), f"[{grouping} \u00a0\u202f'$€£¥%]", "")
    values = as_numbers(cells, decimal)
    return np.where(np.isfinite(values), values, np.nan)
