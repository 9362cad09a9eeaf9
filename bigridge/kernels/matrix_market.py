"""Splitting the body of a Matrix Market file into indices, and values that are still text.

line = [row column] [value] [% comment]
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from bigridge.kernels.jit import kernel
from bigridge.kernels.words import Packed, ends_word, integer, pack, skip_blanks

_NEWLINE, _PERCENT = b"\n%"


class Tokens(NamedTuple):
    lines: ndarray  # (entries,) each entry's line in the text, from 0
    indices: ndarray  # (2 or 0, entries) as written
    values: Packed


def tokenize(text: bytes, n_indices: int, has_value: bool) -> tuple[Tokens, int | None]:
    """The entries before the first malformed line, and that line if there is one."""
    assert text.endswith(b"\n")
    characters = np.frombuffer(text, np.uint8)
    n_lines = int(np.count_nonzero(characters == _NEWLINE))
    lines, indices = np.empty(n_lines, np.int32), np.empty((n_indices, n_lines), np.int64)
    ends, packed = np.zeros(n_lines + 1, np.int32), np.empty_like(characters)
    count, stopped_at = _scan(characters, has_value, lines, indices, ends, packed)
    tokens = Tokens(
        lines[:count], indices[:, :count], Packed(ends[: count * has_value + 1], packed)
    )
    return tokens, stopped_at if stopped_at < n_lines else None


@kernel
def _scan(
    text: ndarray, has_value: bool, lines: ndarray, indices: ndarray, ends: ndarray, packed: ndarray
) -> tuple[int, int]:
    at = count = 0
    for line in range(lines.size):
        at = skip_blanks(text, at)
        if not _ends_entry(text[uint64(at)]):
            for axis in range(len(indices)):
                indices[axis, count], fits, end = integer(text, at)
                after = text[uint64(end)]
                if end == at or not fits or not (ends_word(after) or after == _PERCENT):
                    return count, line
                at = skip_blanks(text, end)
            if has_value:
                if _ends_entry(text[uint64(at)]):
                    return count, line
                at = skip_blanks(text, pack(text, at, _PERCENT, count, ends, packed))
            if not _ends_entry(text[uint64(at)]):
                return count, line
            lines[count] = line
            count += 1
        while text[uint64(at)] != _NEWLINE:
            at += 1
        at += 1
    return count, lines.size


@kernel
def _ends_entry(character: int) -> bool:
    return character in (_NEWLINE, _PERCENT)
