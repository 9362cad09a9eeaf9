"""What a column of cells holds: numbers, labels or nothing."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.errors import DataError

NOT_A_NUMBER = np.inf  # what `as_numbers` gives for such a cell; NaN is for an empty one
STANDS_FOR_MISSING = ("-", "?", ".", "n/a", "#n/a", "na", "<na>", "nan", "none", "null", "\\n")

WITH_EXPONENT = r"-?[1-9](\.\d*[1-9])?e\+?(0?\d|1[0-5])"  # as R shortens a whole number

_STRING = pa.string()
_TEXT_TYPES = {x.id for x in (_STRING, pa.large_string(), pa.string_view(), pa.binary())}
_NUMBER = r"^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$"
_PLAIN_INTEGER = r"^(0|-?[1-9]\d*)$"
_WHOLE_FLOAT = r"^ *((0|-?[1-9]\d{0,18})\.0+|-?[1-9](\.\d*[1-9])?e\+(0?\d|1[0-5])) *$"
# Wider than what is read, so that "3,5", "$1,200" and "80 kg" are refused and not made categories.
_SIGN, _UNIT, _GAP = "[-+−(]?", "[$€£¥%]?", " \u00a0\u202f"
LIKE_A_NUMBER = (
    rf"^({_SIGN}{_UNIT}[{_GAP}]?{_SIGN}[.,]?\d[\d.,'’{_GAP}]*(e[-+]?\d+)?"
    rf"({_UNIT}[-)]?|[{_GAP}][a-zµ°²]{{1,3}})|[-+]?inf(inity)?|true|false)$"
)


def is_text(cells: pa.Array) -> bool:
    kind = cells.type
    return (kind.value_type if pa.types.is_dictionary(kind) else kind).id in _TEXT_TYPES


def is_numeric(cells: pa.Array) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(cells.type) for is_kind in kinds)


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as they would be written in a CSV file, with 3.0 as 3."""
    if cells.type == _STRING:
        return cells
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    if pa.types.is_floating(cells.type):
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        is_whole = (values == np.trunc(values)) & (np.abs(values) < 2**63)
        whole = pa.array(np.where(is_whole, values, 0).astype(np.int64)).cast(pa.string())
        others = pc.if_else(np.isnan(values), None, cells.cast(pa.string()))
        return pc.if_else(is_whole, whole, others)
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # such as lists, or bytes that are not text
        return pa.array([x if x is None else str(x) for x in cells.to_pylist()], pa.string())


@contextmanager
def valid_text(name: str | Callable[[], str]) -> Iterator[None]:
    """Python's strings may hold lone surrogates, which UTF-8 cannot."""
    try:
        yield
    except UnicodeEncodeError as error:
        name = name() if callable(name) else name
        raise DataError(
            f"{name}: {error.object[:40]!r} is not valid text, as it has a lone surrogate.\n"
            "Read its source again with the right encoding, or replace the character."
        ) from None


def trimmed(text: pa.Array) -> pa.Array:
    """Without padding, and with "" for null."""
    return without_nulls(pc.utf8_trim_whitespace(text))


def without_nulls(text: pa.Array) -> pa.Array:
    return text.fill_null("") if text.null_count else text


def is_blank(text: pa.Array) -> np.ndarray:
    return as_mask(pc.equal(trimmed(text), ""))


def match(text: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(text, pattern, ignore_case=True).fill_null(False))


def as_mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def as_numbers(cells: pa.Array, decimal: str | None, empty: tuple[str, ...] = ()) -> np.ndarray:
    """float64, with NaN for an empty cell or one of the words `empty`, or else NOT_A_NUMBER."""
    if is_numeric(cells):
        if pa.types.is_decimal(cells.type):
            return as_numbers(as_text(cells), ".")  # Arrow's own cast is not the nearest float
        return np.array(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    written = text = as_text(cells)
    if decimal == ",":  # beside decimal commas a point may separate thousands, so it is refused
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
    try:
        text.slice(0, 64).cast(pa.float64())  # a failure costs far more than a success
        values = np.array(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
        is_odd = ~np.isfinite(values) & as_mask(text.is_valid())
    except pa.ArrowInvalid:
        text = pc.replace_substring(trimmed(text), "−", "-")
        parsed = pc.if_else(match(text, _NUMBER), text, None).cast(pa.float64())
        values = np.array(parsed.to_numpy(zero_copy_only=False))
        is_odd = ~np.isfinite(values)
    if is_odd.any():
        meanings = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", *empty), np.nan)
        words = pc.utf8_lower(trimmed(written.filter(is_odd)))
        which = pc.index_in(words, pa.array(meanings)).fill_null(-1).to_numpy()
        values[is_odd] = np.array([*meanings.values(), NOT_A_NUMBER])[which]
    return values


def as_id_text(cells: pa.Array) -> pa.Array:
    """As written, but for a whole number that pandas or R wrote as a float: 7.0, or 1e+05."""
    return _without_floats(as_text(cells), _WHOLE_FLOAT)


def _without_floats(text: pa.Array, pattern: str) -> pa.Array:
    if not (is_float := match(text, pattern)).any():
        return text
    floats = trimmed(text.filter(is_float)).dictionary_encode()
    values = map(Decimal, written := floats.dictionary.to_pylist())
    plain = [str(int(x)) if x == int(x) else cell for x, cell in zip(values, written, strict=True)]
    return pc.replace_with_mask(text, is_float, pa.array(plain).take(floats.indices))


def tidied(text: pa.Array) -> pa.Array:
    """Trimmed, and with each accent written in the same way on every system."""
    text = trimmed(text)
    if not (has_accents := ~as_mask(pc.string_is_ascii(text))).any():
        return text
    others = text.filter(has_accents).dictionary_encode()
    composed = [unicodedata.normalize("NFC", x) for x in others.dictionary.to_pylist()]
    return pc.replace_with_mask(text, has_accents, pa.array(composed).take(others.indices))


def as_integers(text: pa.Array) -> np.ndarray | None:
    """None unless every cell is the id of a 64-bit integer."""
    text = _without_floats(trimmed(text), f"{_WHOLE_FLOAT}|^{WITH_EXPONENT}$")
    if not match(text, _PLAIN_INTEGER).all():
        return None
    try:
        return text.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def is_number(cell: str) -> bool:
    """With either decimal mark. It tells a header or a title from data."""
    text = cell.strip().replace(",", ".").lower()
    is_word = text.lstrip("+-") in ("nan", "inf", "infinity", "true", "false")
    return is_word or bool(re.match(_NUMBER, text))


def spelling_advice(cell: str, decimal: str | None) -> str:
    """Sentences to add, if the way that a number is written explains why it was not read."""
    if not match(pa.array([cell]), LIKE_A_NUMBER)[0]:
        return ""
    if not is_number(cell):
        return " Save numbers plainly, without units or separators of thousands."
    if (other := "." if decimal == "," else ",") not in cell:
        return ""
    advice = f' If "{other}" marks decimals, pass decimal="{other}" (--decimal {other}).'
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):
        advice += " If it separates thousands, save the numbers without it."
    return advice
