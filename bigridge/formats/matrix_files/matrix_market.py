"""Reading Matrix Market files, as `scipy.io.mmread` does but a chunk of lines at a time."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.pipeline import map_in_order
from bigridge.formats.files import Chunk, File, text_chunks
from bigridge.formats.matrix_files.entries import Entries, FileMatrix
from bigridge.formats.words import NotANumberError, quoted, read_numbers
from bigridge.kernels.matrix_market import tokenize
from bigridge.store.foreign import check_either_way_round

_FLOAT64 = np.dtype(np.float64)
# What an entry off the diagonal is multiplied by, to give its mirror image.
_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_WHOLE_FIELDS = ("integer", "unsigned-integer")
_BANNER = re.compile(
    r"\s*%%?matrixmarket\s+matrix\s+(coordinate|array)\s+"
    rf"(real|double|complex|pattern|{'|'.join(_WHOLE_FIELDS)})\s+({'|'.join(_MIRRORS)})\s*"
)
_FIRST_WORDS = re.compile(rb"^[ \t]*[^% \t\n].*\n", re.MULTILINE)
_SIZE = re.compile(rb"\+?[0-9]{1,19}")


@dataclass(frozen=True)
class Header:
    is_array: bool
    field: str
    mirror: int
    shape: tuple[int, int]
    count: int  # of the entries that are written
    place: str  # of the line of sizes

    @property
    def line_form(self) -> str:
        if self.is_array:
            return "value"
        return "row column" if self.field == "pattern" else "row column value"

    def positions(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of an array's values, which run down one column after another."""
        numbers = np.arange(start, stop)
        if not self.mirror:
            return np.divmod(numbers, self.shape[0])[::-1]
        columns = np.searchsorted(self._triangle_ends, numbers, side="right")
        return self.shape[0] - (self._triangle_ends[columns] - numbers), columns

    @cached_property
    def _triangle_ends(self) -> np.ndarray:
        lengths = np.arange(self.shape[0] - (self.mirror < 0), 0, -1)
        return np.cumsum(lengths, out=lengths)


class _Parsed(NamedTuple):
    chunk: Chunk  # without its text
    lines: np.ndarray
    indices: np.ndarray  # from 0; an array has none
    values: np.ndarray


@contextmanager
def open_matrix_market(file: File, budget: MemoryBudget) -> Iterator[FileMatrix]:
    with closing(text_chunks([file], budget)) as chunks:
        header, body = read_header(chunks, file.name)
        results = map_in_order(partial(parse, header=header), body, budget.threads)
        order = Axis.COLUMNS if header.is_array and not header.mirror else None
        with closing(results):  # type: ignore[type-var]
            yield FileMatrix(file.name, header.shape, _FLOAT64, entries_of(results, header), order)


def read_header(chunks: Iterator[Chunk], name: str) -> tuple[Header, Iterator[Chunk]]:
    """The header, and the chunks that follow it."""
    kind = None
    for chunk in chunks:
        if kind is None and (text := chunk.text.lstrip()):
            line = chunk.text.count(b"\n", 0, len(chunk.text) - len(text))
            kind = _read_banner(text.partition(b"\n")[0], chunk.place(line))
        if kind and (sizes := _FIRST_WORDS.search(chunk.text)):
            line = chunk.text.count(b"\n", 0, sizes.start())
            rest = Chunk(chunk.text[sizes.end() - 1 :], name, chunk.first_line + line)
            return _read_sizes(sizes[0], chunk.place(line), *kind), chain([rest], chunks)
    raise DataError(f"{name} ends before the line that gives its size.\nCopy or write it again.")


def _read_banner(line: bytes, place: str) -> tuple[bool, str, int]:
    found = _BANNER.fullmatch(line.decode().lower())
    if not found or found.group(1, 2) == ("array", "pattern"):
        raise DataError(
            f"{place}: {quoted(line)} is not a Matrix Market banner.\nThe file must be UTF-8 text "
            'that starts with a line like "%%MatrixMarket matrix coordinate real general".'
        )
    if found[2] == "complex":
        raise DataError(
            f"{place}: the matrix is complex, and only real values can be stored.\n"
            "Save its real and imaginary parts as separate columns."
        )
    return found[1] == "array", found[2], _MIRRORS[found[3]]


def _read_sizes(line: bytes, place: str, is_array: bool, field: str, mirror: int) -> Header:
    words, form = line.partition(b"%")[0].split(), "rows columns" + " entries" * (not is_array)
    if len(words) != len(form.split()) or not all(map(_SIZE.fullmatch, words)):
        raise DataError(
            f'{place}: {quoted(line.strip())} is not "{form}".\n'
            "Give the size as whole numbers, on the first line after the comments."
        )
    n_rows, n_columns, *count = map(int, words)
    check_either_way_round((n_rows, n_columns), f"{place}: the matrix")
    if mirror and n_rows != n_columns:
        raise DataError(
            f"{place}: a symmetric matrix must be square, not {n_rows:,} × {n_columns:,}.\n"
            'If every entry is written, end the banner with "general".'
        )
    written = n_rows * (n_rows + mirror) // 2 if mirror else n_rows * n_columns
    return Header(is_array, field, mirror, (n_rows, n_columns), [*count, written][0], place)


def parse(chunk: Chunk, header: Header) -> _Parsed:
    has_values = header.field != "pattern"
    (lines, indices, words), bad_line = tokenize(chunk.text, 2 * (not header.is_array), has_values)

    def refusal(line: int, problem: str, advice: str) -> DataError:
        text = chunk.text.split(b"\n", line + 1)[line].strip()
        return DataError(f"{chunk.place(line)}: {quoted(text)} {problem}.\n{advice}")

    values = np.ones(lines.size)
    try:
        if has_values:
            values = read_numbers(words, _FLOAT64, lambda k: chunk.place(lines[k]))
    except NotANumberError as bad:
        bad_line = lines[bad.position]
    if bad_line is not None:
        advice = "Put spaces between the numbers, and write values like 12, 0.5 or -1.5e3."
        raise refusal(bad_line, f'is not "{header.line_form}"', advice)
    if header.field in _WHOLE_FIELDS and (fractional := values != np.rint(values)).any():
        advice = f'Change "{header.field}" to "real" in the banner.'
        raise refusal(lines[fractional.argmax()], "has a value that is not whole", advice)
    for numbers, size in zip(indices, header.shape, strict=False):
        if numbers.size and not 1 <= numbers.min() <= numbers.max() <= size:
            line = lines[np.argmax((numbers < 1) | (numbers > size))]
            problem = "lies outside the {:,} × {:,} matrix".format(*header.shape)
            raise refusal(line, problem, "Rows and columns are numbered from 1.")
    indices = (indices - 1).astype(np.int32)
    return _Parsed(Chunk(b"", chunk.file_name, chunk.first_line), lines, indices, values)


def entries_of(results: Iterator[_Parsed], header: Header) -> Iterator[Entries]:
    """Place an array's values, mirror a triangle, and hold the file to its count."""
    done, advice = 0, "Copy or write the file again, or correct its size."
    for chunk, lines, indices, values in results:
        if done + values.size > header.count:
            raise DataError(
                f"{chunk.place(lines[header.count - done])}: there are more entries than the "
                f"{header.count:,} that {header.place} promises.\n{advice}"
            )
        if header.is_array:
            indices = np.array(header.positions(done, done + values.size), np.int32)
        done += values.size
        entries = Entries(indices[0], indices[1], values)
        if header.is_array:
            entries = entries.pick(values != 0)
        yield entries
        if header.mirror:
            image = entries.pick(entries.rows != entries.columns).transposed()
            yield image._replace(values=header.mirror * image.values)
    if done < header.count:
        raise DataError(
            f"{header.place} promises {header.count:,} entries, and the file ends after "
            f"{done:,}.\n{advice}"
        )
