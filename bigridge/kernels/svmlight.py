"""Splitting svmlight text into rows, integers, and numbers that are still text.

line = [target{,target}] [qid:integer] {index:value} [# comment]
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from bigridge.kernels.jit import kernel
from bigridge.kernels.words import Packed, ends_row, ends_word, integer, pack, skip_blanks

_NEWLINE, _SPACE, _COLON, _COMMA = b"\n :,"
_Q, _I, _D = b"qid"


class Problem(IntEnum):
    NONE = 0
    NOT_A_PAIR = 1
    NEGATIVE_INDEX = 2
    INDEX_TOO_LARGE = 3
    BAD_QID = 4


class Tokens(NamedTuple):
    lines: ndarray  # (rows,) each row's line in the text, from 0
    has_qid: ndarray  # (rows,)
    qids: ndarray  # (rows,)
    target_offsets: ndarray  # (rows + 1,) where each row starts in `targets`
    entry_offsets: ndarray  # (rows + 1,) where each row starts in `indices` and `values`
    indices: ndarray
    targets: Packed
    values: Packed


def tokenize(text: bytes, largest_index: int) -> tuple[Tokens, Problem, int]:
    """The rows before the first problem, that problem, and where in the text its word starts."""
    assert text.endswith(b"\n")
    characters = np.frombuffer(text, np.uint8)
    n_lines, n_colons, n_commas = _count_separators(characters)
    buffers = Tokens(
        lines=np.empty(n_lines, np.int32),
        has_qid=np.zeros(n_lines, bool),
        qids=np.empty(n_lines, np.int64),
        target_offsets=np.zeros(n_lines + 1, np.int32),
        entry_offsets=np.zeros(n_lines + 1, np.int32),
        indices=np.empty(n_colons, np.int32),
        targets=Packed(np.zeros(n_lines + n_commas + 1, np.int32), np.empty_like(characters)),
        values=Packed(np.zeros(n_colons + 1, np.int32), np.empty_like(characters)),
    )
    rows, problem, position = _scan(
        characters, largest_index, *buffers[:-2], *buffers.targets, *buffers.values
    )
    n_targets, n_entries = buffers.target_offsets[rows], buffers.entry_offsets[rows]
    tokens = Tokens(
        buffers.lines[:rows],
        buffers.has_qid[:rows],
        buffers.qids[:rows],
        buffers.target_offsets[: rows + 1],
        buffers.entry_offsets[: rows + 1],
        buffers.indices[:n_entries],
        Packed(buffers.targets.offsets[: n_targets + 1], buffers.targets.text),
        Packed(buffers.values.offsets[: n_entries + 1], buffers.values.text),
    )
    return tokens, Problem(problem), position


@kernel
def _count_separators(text: ndarray) -> tuple[int, int, int]:
    newlines = colons = commas = 0
    for k in range(text.size):
        newlines += text[k] == _NEWLINE
        colons += text[k] == _COLON
        commas += text[k] == _COMMA
    return newlines, colons, commas


@kernel
def _scan(
    text: ndarray,
    largest_index: int,
    lines: ndarray,
    has_qid: ndarray,
    qids: ndarray,
    target_offsets: ndarray,
    entry_offsets: ndarray,
    indices: ndarray,
    target_ends: ndarray,
    target_text: ndarray,
    value_ends: ndarray,
    value_text: ndarray,
) -> tuple[int, Problem, int]:
    at = row = n_targets = n_entries = 0
    for line in range(lines.size):
        at = skip_blanks(text, at)
        if not ends_row(text[at]):
            if not _word_has_colon(text, at):
                at = pack(text, at, _COMMA, n_targets, target_ends, target_text)
                n_targets += 1
                while text[at] == _COMMA:
                    at = pack(text, at + 1, _COMMA, n_targets, target_ends, target_text)
                    n_targets += 1
                at = skip_blanks(text, at)

            if _is_qid(text, at):
                qids[row], fits, end = integer(text, at + 4)
                if not (fits and end > at + 4 and ends_word(text[end])):
                    return row, Problem.BAD_QID, at
                has_qid[row] = True
                at = skip_blanks(text, end)

            while not ends_row(text[uint64(at)]):
                index, fits, end = integer(text, at)
                if end == at or text[uint64(end)] != _COLON or ends_word(text[uint64(end + 1)]):
                    return row, Problem.NOT_A_PAIR, at
                if index < 0:
                    return row, Problem.NEGATIVE_INDEX, at
                if index > largest_index or not fits:
                    return row, Problem.INDEX_TOO_LARGE, at
                indices[uint64(n_entries)] = index
                at = pack(text, end + 1, _SPACE, n_entries, value_ends, value_text)
                n_entries += 1
                at = skip_blanks(text, at)

            lines[row] = line
            row += 1
            target_offsets[row], entry_offsets[row] = n_targets, n_entries
        while text[uint64(at)] != _NEWLINE:
            at += 1
        at += 1
    return row, Problem.NONE, at


@kernel
def _word_has_colon(text: ndarray, at: int) -> bool:
    while not ends_word(text[uint64(at)]) and text[uint64(at)] != _COLON:
        at += 1
    return text[at] == _COLON


@kernel
def _is_qid(text: ndarray, at: int) -> bool:
    return text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON
