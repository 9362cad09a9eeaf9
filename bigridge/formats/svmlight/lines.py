"""From a chunk of svmlight text to checked rows, or to a message that names the bad line."""

import re
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.core.limits import MAX_COLUMNS
from bigridge.engine.writing import Rows
from bigridge.formats.files import Chunk
from bigridge.formats.words import LONGEST_QUOTE, NotANumberError, quoted, read_numbers
from bigridge.kernels.svmlight import Problem, Tokens, tokenize
from bigridge.kernels.words import Packed

TABLE_ADVICE = (
    "This looks like a CSV or another table. Pass --format table, or for ratings --format triplets."
)
_SYNTAX_ADVICE = 'A line of svmlight reads "target index:value index:value ...".'
_PROBLEMS = {
    Problem.NOT_A_PAIR: "is not an index:value pair",
    Problem.NEGATIVE_INDEX: "has a negative index",
    Problem.INDEX_TOO_LARGE: f"has an index past the limit of {MAX_COLUMNS:,} columns",
    Problem.BAD_QID: "is not qid: and a whole number of at most 64 bits",
}


@dataclass(frozen=True)
class Layout:
    """What a row has besides its entries. Every row must have the same."""

    n_targets: int
    has_qid: bool
    place: str

    def check_same(self, other: "Layout") -> None:
        if other.n_targets != self.n_targets:
            raise DataError(
                f"{other.place}: the number of targets is {other.n_targets}, but at {self.place} "
                f"it is {self.n_targets}.\nGive every row the same number. Write a multilabel "
                "file's labels as one 0 or 1 for each."
            )
        if other.has_qid != self.has_qid:
            with_qid, without = (self, other) if self.has_qid else (other, self)
            raise DataError(
                f"{without.place}: there is no qid, but {with_qid.place} has one.\n"
                "Give a qid on every line or on none."
            )


@dataclass(frozen=True)
class Index:
    """A column's number as the file writes it, and a place where it does."""

    value: int
    place: str


@dataclass(frozen=True)
class Summary:
    """What must be known of all rows before any can be stored."""

    n_rows: int
    layout: Layout
    extremes: list[Index]  # the smallest and the largest index, if there are entries

    def followed_by(self, other: "Summary") -> "Summary":
        self.layout.check_same(other.layout)
        both = self.extremes + other.extremes
        extremes = [pick(both, key=attrgetter("value")) for pick in (min, max)] if both else []
        return Summary(self.n_rows + other.n_rows, self.layout, extremes)


def parse(chunk: Chunk, dtype: np.dtype) -> tuple[Rows, Summary] | None:
    """The chunk's rows, if it has any, with their indices sorted but still as in the file."""
    tokens, problem, position = tokenize(chunk.text, MAX_COLUMNS)
    targets = _numbers(chunk, tokens, tokens.targets, tokens.target_offsets, np.dtype(np.float64))
    values = _numbers(chunk, tokens, tokens.values, tokens.entry_offsets, dtype)
    if problem is not Problem.NONE:
        word = re.split(rb"[ \t\n]", chunk.text[position : position + 2 * LONGEST_QUOTE])[0]
        raise _malformed(chunk, chunk.text.count(b"\n", 0, position), word, _PROBLEMS[problem])
    n_rows = tokens.lines.size
    if n_rows == 0:
        return None

    layout, fields = _layout(chunk, tokens), {}
    if layout.n_targets:
        fields["y"] = targets if layout.n_targets == 1 else targets.reshape(n_rows, -1)
    if layout.has_qid:
        fields["groups"] = tokens.qids
    block = _sorted_block(chunk, tokens, values)
    entries = (block.indices.argmin(), block.indices.argmax()) if block.indices.size else ()
    extremes = [
        Index(int(block.indices[entry]), chunk.place(_line_of(entry, block.indptr, tokens)))
        for entry in entries
    ]
    return Rows(block, fields), Summary(n_rows, layout, extremes)


def _numbers(
    chunk: Chunk, tokens: Tokens, packed: Packed, row_offsets: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    def line_of(word: int) -> int:
        return _line_of(word, row_offsets, tokens)

    try:
        return read_numbers(packed, dtype, lambda word: chunk.place(line_of(word)))
    except NotANumberError as bad:
        raise _malformed(chunk, line_of(bad.position), bad.word, "is not a number") from None


def _layout(chunk: Chunk, tokens: Tokens) -> Layout:
    counts, has_qid = np.diff(tokens.target_offsets), tokens.has_qid
    differs = (counts != counts[0]) | (has_qid != has_qid[0])
    first, other = (
        Layout(int(counts[row]), bool(has_qid[row]), chunk.place(tokens.lines[row]))
        for row in (0, differs.argmax())
    )
    first.check_same(other)
    return first


def _sorted_block(chunk: Chunk, tokens: Tokens, values: np.ndarray) -> Block:
    matrix = Block(tokens.entry_offsets, tokens.indices, values, MAX_COLUMNS + 1).to_scipy()
    if not matrix.has_canonical_format:
        matrix.sort_indices()
        repeats = np.flatnonzero(np.diff(matrix.indices) == 0) + 1
        repeats = np.setdiff1d(repeats, matrix.indptr)  # a row may start as the one before ends
        if repeats.size:
            place = chunk.place(_line_of(repeats[0], matrix.indptr, tokens))
            raise DataError(
                f"{place}: index {matrix.indices[repeats[0]]} occurs more than once.\n"
                "Keep one of its values, or add them up."
            )
    return Block.from_scipy(matrix)


def _line_of(item: int | np.intp, row_offsets: np.ndarray, tokens: Tokens) -> int:
    return tokens.lines[np.searchsorted(row_offsets, item, side="right") - 1]


def _malformed(chunk: Chunk, line: int, word: bytes, problem: str) -> DataError:
    """The error for a bad word, with advice that depends on what its line looks like."""
    text = chunk.text.split(b"\n", line + 1)[line]
    if text.lower().startswith(b"%%matrixmarket"):
        advice = "This is a Matrix Market file. End its name in .mtx, or pass --format mtx."
    elif b"\0" in text:
        advice = "This is not UTF-8 text. If it is compressed, end its name in .gz, .bz2 or .xz."
    elif re.search(rb"[,;\t]|::", text) and not re.search(rb"\s\d+:[^\s:]+(\s|$)", text):
        advice = TABLE_ADVICE
    else:
        advice = _SYNTAX_ADVICE
    return DataError(f"{chunk.place(line)}: {quoted(word)} {problem}.\n{advice}")
