"""What kind of thing a column holds, judged as a person would: by its distinct cells and its name.

A stray word leaves a column of numbers as it is, to be refused with its line.
"""

import re
from enum import Enum

import numpy as np
import pyarrow as pa

from bigridge.features.numbers import are_gaps, are_numbers, are_plain
from bigridge.features.text import are_sentences
from bigridge.formats.tables.cells import as_text, is_numeric, match, trimmed
from bigridge.formats.tables.dates import are_dates, is_date

PADDED = r"^\s*0\d+\s*$"
_JUDGED = 2000  # distinct cells
STRAYS = 2  # distinct cells, or else a tenth of them, may be of another kind
_FEW_VALUES, _MANY_SENTENCES = 20, 100
_FEWEST_FOR_AN_ID, _SHARE_FOR_AN_ID = 20, 0.95
_NAME_OF_AN_ID = re.compile(
    r"(?i:(.*[\W_])?(id|index|idx)|(s|sl|sr)?\W*(no|nr)\W*|#|(row|line|record)[\W_]*(n[a-z.]*)?"
    r"|level_0|\.\.\.1)|.*[a-z]I[dD]"
)
_NAME_OF_A_TIME = re.compile(r"(?i:.*(time|year|quarter|month|week|day|hour|period|step).*)|t|x")


class Kind(Enum):
    """With the role that names such a column."""

    NUMBER = "numbers"
    CATEGORY = "categorical"
    DATE = "dates"
    TEXT = "text"
    EMPTY = "drop"


def kind_of(cells: pa.Array, counts: np.ndarray, is_typed: bool, date_format: str | None) -> Kind:
    """From distinct cells and their counts. If it `is_typed`, text is so by someone's choice."""
    if is_date(cells):
        return Kind.DATE
    step = -(-len(cells) // _JUDGED) or 1
    cells, counts = cells[::step], counts[::step]
    if len(cells) and (is_numeric(cells) or are_plain(cells)):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if not np.array_equal(values, np.trunc(values)):
            return Kind.NUMBER
        could_be_dates = date_format or 2 * np.sum(values > 10**7) > values.size
        if could_be_dates and are_mostly(are_dates(as_text(cells), date_format)):
            return Kind.DATE
        if is_numeric(cells):
            return Kind.NUMBER
        is_code = match(cells, r"^\d+$").all() if is_typed else False
        return Kind.CATEGORY if is_code or match(cells, PADDED).any() else Kind.NUMBER
    is_filled = ~are_gaps(cells)
    text, counts = trimmed(cells.filter(is_filled)), counts[is_filled]
    if not len(text):
        return Kind.EMPTY
    if are_mostly(are_dates(text, date_format)):
        return Kind.DATE
    if _holds_numbers(text, counts):
        return Kind.NUMBER
    do_repeat = len(text) <= _MANY_SENTENCES and counts.mean() >= 3
    return Kind.TEXT if are_sentences(text).mean() > 0.5 and not do_repeat else Kind.CATEGORY


def are_mostly(are_so: np.ndarray) -> bool:
    count = int(are_so.sum())
    return count > 0 and are_so.size - count <= min(count, max(STRAYS, are_so.size / 10))


def _holds_numbers(text: pa.Array, counts: np.ndarray) -> bool:
    is_number = are_numbers(text)
    if match(text, PADDED).any() and not match(text, r"\d[.,]\d").any():
        return False
    # Among 0, 1, 2 and "3+", the word is a value like the others.
    is_scale = len(text) <= _FEW_VALUES and counts[~is_number].sum() >= max(2, counts.sum() / 50)
    return are_mostly(is_number) and not is_scale


def is_unique(counts: np.ndarray) -> bool:
    """Whether nearly every row has a level of its own, from which nothing can be learnt."""
    return counts.sum() >= _FEWEST_FOR_AN_ID and counts.size >= _SHARE_FOR_AN_ID * counts.sum()


def numbers_the_rows(name: str, values: np.ndarray, n_rows: int, is_first: bool) -> bool:
    """For sorted whole numbers that differ in every row.

    They do under a name such as "id", or if they count from the start in the first column.
    """
    if n_rows < _FEWEST_FOR_AN_ID:
        return False
    is_counter = 0 <= values[0] <= n_rows / 10 and values[-1] <= 2 * n_rows
    is_counter = is_counter and is_first and not _NAME_OF_A_TIME.fullmatch(name)
    return bool(is_counter or _NAME_OF_AN_ID.fullmatch(name))
