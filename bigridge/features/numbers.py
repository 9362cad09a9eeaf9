"""Numbers as people write them: "$1,200", "12 %", "1 000,5" and "(35)". The unit is dropped."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.formats.tables.cells import (
    NOT_A_NUMBER,
    STANDS_FOR_MISSING,
    as_mask,
    as_numbers,
    as_text,
    is_text,
    match,
    trimmed,
)
from bigridge.formats.tables.table import Batch

GAPS = (*STANDS_FOR_MISSING, "unknown", "missing", "--", "–", "—", "#div/0!", "#value!")
_SPACE = " \u00a0\u2009\u202f"
_MONEY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|Rs\.?|kr\.?"
_UNIT = rf"[{_SPACE}]?(?:{_MONEY}|%)|[{_SPACE}][a-zA-Zµ°²]{{1,3}}"
_LOOSE_UNIT = rf"[{_SPACE}]?[a-zµ°][a-zCF²/]{{0,9}}"  # as in "80kg", but also in "2nd" and "12a"
_PARTS = (
    rf"^(?P<before>[-+−(]?)(?P<prefix>{_MONEY}|)[{_SPACE}]*(?P<sign>[-−(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,'’{_SPACE}]*\d)?[.,]?(?:[eE][-+]?\d+)?)"
    rf"(?P<suffix>{_UNIT}|{_LOOSE_UNIT}|)(?P<after>[-)]?)$"
)
_NEGATIVE, _POSITIVE = pa.array(["-", "−", "()"]), pa.array(["", "+"])


class Spelling(NamedTuple):
    decimal: str = "."
    unit: str = ""  # A cell with another is refused.


class _Parts(NamedTuple):
    """Of each cell, with null where it is no number."""

    signs: pa.Array
    digits: pa.Array
    units: pa.Array

    @classmethod
    def of(cls, text: pa.Array) -> "_Parts":
        # An accountant writes a dash for no money.
        text = pc.replace_substring_regex(trimmed(text.cast(pa.string())), rf"^({_MONEY}) *-$", "0")
        before, prefix, sign, digits, suffix, after = pc.extract_regex(text, _PARTS).flatten()
        units = pc.utf8_trim(pc.binary_join_element_wise(prefix, suffix, ""), _SPACE)
        return cls(pc.binary_join_element_wise(before, sign, after, ""), digits, units)

    def are_valid(self, decimal: str) -> np.ndarray:
        """Thousands are in threes or, as in India, in twos before the last three."""
        mark = f"[{_other(decimal)}'’{_SPACE}]"
        whole = rf"(\d*|[1-9]\d{{0,2}}({mark}\d{{3}})+|[1-9]\d?({mark}\d\d)+{mark}\d{{3}})"
        has_sign = pc.is_in(self.signs, pa.concat_arrays([_NEGATIVE, _POSITIVE]))
        return match(self.digits, rf"^{whole}([{decimal}]\d*)?(e[-+]?\d+)?$") & as_mask(has_sign)


def are_gaps(text: pa.Array) -> np.ndarray:
    """Which cells are empty, or hold a word such as NA."""
    return as_mask(pc.is_in(pc.utf8_lower(trimmed(text)), pa.array(["", *GAPS])))


def are_plain(text: pa.Array) -> bool:
    """A quick test that spares a wide table the patterns."""
    try:
        text.slice(0, 16).cast(pa.float64())  # A failure costs far more than a success.
        text.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def are_numbers(text: pa.Array) -> np.ndarray:
    """With either decimal mark, and any unit. Letters that may be no unit must be in every cell."""
    parts = _Parts.of(text)
    is_number = parts.are_valid(".") | parts.are_valid(",")
    if len(parts.units.unique()) > 1:
        is_number &= as_mask(pc.match_substring_regex(trimmed(text), rf"([\d.,]|{_UNIT})[-)]?$"))
    return is_number | match(trimmed(text), "^([-+]?inf(inity)?|true|false)$")


def decimal_mark(text: pa.Array) -> str | None:
    """The one that a column's cells settle, "?" if they leave it open, or None if it is moot.

    "1,200" alone could be either. Beside "950", or with a dollar sign, it has no decimals.
    """
    if are_plain(text):
        has_point = as_mask(pc.match_substring(text, ".").fill_null(False))
        if not has_point.any():
            return None
        if not match(text.filter(has_point), r"^-?[1-9]\d{0,2}\.\d{3}$").all():
            return "."
    parts = _Parts.of(text)
    by_point, by_comma = parts.are_valid("."), parts.are_valid(",")
    if (by_point != by_comma).any():
        return "." if by_point.sum() >= by_comma.sum() else ","
    has_comma, has_point = (by_point & match(parts.digits, x) for x in (",", r"\."))
    is_marked = has_comma | has_point
    # Nobody writes both 950 and 1.200 with decimals.
    is_grouped = (by_point & ~is_marked & match(parts.digits, r"\d{3}")).any() and (
        is_marked & match(parts.digits, "0$")
    ).any()
    if has_comma.any() and not has_point.any():
        return "." if is_grouped or match(parts.units, "[$£¥₹]").any() else "?"
    return "?" if is_grouped or has_comma.any() else None


def unit_of(text: pa.Array) -> str | None:
    """The commonest, or None if some cells lack it, as "900" and "1.2 k" differ in scale."""
    if are_plain(text):
        return ""
    parts = _Parts.of(text)
    units = parts.units.filter(match(parts.digits, "[1-9]"))
    if len(money := units.filter(_are_money(units))):
        units = money
    counts = Counter(units.to_pylist())
    unit = max(counts, key=counts.__getitem__, default="")
    return None if unit and counts[""] else unit


def _are_money(units: pa.Array) -> np.ndarray:
    return as_mask(pc.match_substring_regex(units, f"^({_MONEY})$").fill_null(False))


def read_numbers(text: pa.Array, spelling: Spelling) -> np.ndarray:
    """float64, with NaN for a gap, and NOT_A_NUMBER for what is neither."""
    parts = _Parts.of(text)
    is_valid = parts.are_valid(spelling.decimal)
    has_unit = pc.is_in(parts.units, pa.array(["", spelling.unit]))
    is_number = is_valid & (as_mask(has_unit) | _are_money(parts.units) * (not spelling.unit))
    digits = pc.replace_substring_regex(
        parts.digits.filter(is_number), f"[{_other(spelling.decimal)}'’{_SPACE}]", ""
    )
    values = np.full(len(text), NOT_A_NUMBER)
    values[is_number] = as_numbers(digits, spelling.decimal)
    values[is_number & as_mask(pc.is_in(parts.signs, _NEGATIVE))] *= -1
    is_word = ~as_mask(parts.digits.is_valid())
    values[is_word] = as_numbers(text.filter(is_word), ".", GAPS)
    return values


def numbers_in(batch: Batch, positions: Sequence[int], spellings: Sequence[Spelling]) -> np.ndarray:
    """`read_numbers`, of shape (rows, positions). Plain numbers take a quicker way."""
    values = batch.numbers(positions, GAPS)
    is_odd, decimal = np.isinf(values).any(axis=0), batch.table.decimal or "."
    for k, (j, spelling) in enumerate(zip(positions, spellings, strict=True)):
        if (is_odd[k] or spelling.decimal != decimal) and is_text(batch.cells[j]):
            values[:, k] = read_numbers(as_text(batch.cells[j]), spelling)
    return values


def _other(decimal: str) -> str:
    return "," if decimal == "." else "."
