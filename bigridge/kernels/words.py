"""Scanning text that ends with a newline, which stops every scan, so no loop checks for the end.

Numbers are packed end to end, as in an Arrow string array, for Arrow to read exactly.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from bigridge.kernels.jit import kernel

_NEWLINE, _SPACE, _TAB, _HASH, _PLUS, _MINUS, _ZERO, _NINE = b"\n \t#+-09"
_LARGEST_INTEGER = 2**63 - 1


class Packed(NamedTuple):
    """Texts end to end: number k is `text[offsets[k]:offsets[k + 1]]`."""

    offsets: ndarray
    text: ndarray


@kernel
def integer(text: ndarray, start: int) -> tuple[int, bool, int]:
    """A signed integer, whether it fits in 64 bits, and its end: `start` if there are no digits."""
    sign = text[uint64(start)]
    first = at = start + 1 if sign in (_MINUS, _PLUS) else start
    value, fits = 0, True
    while _ZERO <= text[uint64(at)] <= _NINE:
        digit = text[uint64(at)] - _ZERO
        if value >= _LARGEST_INTEGER // 10 and value > (_LARGEST_INTEGER - digit) // 10:
            fits = False
        else:
            value = 10 * value + digit
        at += 1
    return -value if sign == _MINUS else value, fits, at if at > first else start


@kernel
def pack(text: ndarray, at: int, separator: int, count: int, ends: ndarray, out: ndarray) -> int:
    """Copy a number after the `count` already in `out`, and return where it ends in the text."""
    if text[uint64(at)] == _PLUS and _ZERO <= text[uint64(at + 1)] <= _NINE:
        at += 1  # "+1" is the usual label, and not every version of Arrow reads it
    filled = np.int64(ends[uint64(count)])
    while not ends_word(text[uint64(at)]) and text[uint64(at)] != separator:
        out[uint64(filled)] = text[uint64(at)]
        filled += 1
        at += 1
    ends[uint64(count + 1)] = filled
    return at


@kernel
def skip_blanks(text: ndarray, at: int) -> int:
    while _is_blank(text[uint64(at)]):
        at += 1
    return at


@kernel
def _is_blank(character: int) -> bool:
    return character in (_SPACE, _TAB)


@kernel
def ends_row(character: int) -> bool:
    return character in (_NEWLINE, _HASH)


@kernel
def ends_word(character: int) -> bool:
    return character <= _HASH and (_is_blank(character) or ends_row(character))
