"""From a table's parsed rows to the matrix's, for files and DataFrames alike."""

import warnings

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.features.dates import DateEncoder
from bigridge.features.levels import LevelIndex, bytes_for_levels
from bigridge.features.parsing import Part
from bigridge.features.text import TextEncoder
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_NAMES_AT_ONCE = 2**16


class Encoder:
    def __init__(self, columns: Columns, missing: str | None, budget: MemoryBudget) -> None:
        encoding = columns.encoding or Encoding(columns.count)
        names = np.asarray(columns.names) if encoding.encoded_columns else np.empty(0, TEXT)
        levels = names[encoding.n_numbers :]
        pieces = np.split(levels, range(_NAMES_AT_ONCE, levels.size, _NAMES_AT_ONCE))
        text_bytes = sum(int(np.strings.str_len(piece).sum()) for piece in pieces)
        budget.require(bytes_for_levels(levels.size, text_bytes), f"Holding {levels.size:,} levels")

        runs = ((names[run], run.start) for run in encoding.runs())
        dates = zip(encoding.date_columns, encoding.date_origins, strict=True)
        self._indexes = [LevelIndex(column, *next(runs)) for column in encoding.text_columns]
        self._dates = [DateEncoder(column, *next(runs), origin) for column, origin in dates]
        self._texts = [TextEncoder(column, next(runs)[0]) for column in encoding.word_columns]
        self._fill = np.array(encoding.means if missing == "mean" else 0.0)
        self._width = columns.count - sum(encoding.word_counts)

    def block(self, part: Part) -> Block:
        others = iter(part.others)
        entries = [index.entries(next(others)) for index in self._indexes]
        entries += [entry for dates in self._dates for entry in dates.entries(next(others))]
        n_rows, n_numbers = part.numbers.shape
        shape = (n_rows, n_numbers + len(entries))
        values, indices = np.empty(shape), np.empty(shape, np.int32)
        values[:, :n_numbers], indices[:, :n_numbers] = part.numbers, np.arange(n_numbers)
        np.copyto(values[:, :n_numbers], self._fill, where=np.isnan(values[:, :n_numbers]))
        for j, entry in enumerate(entries, n_numbers):
            indices[:, j], values[:, j] = entry
        is_stored = values != 0
        indptr = np.zeros(n_rows + 1, np.int32)
        np.cumsum(is_stored.sum(axis=1), out=indptr[1:])
        block = Block(indptr, indices[is_stored], values[is_stored], self._width)
        if words := [text.matrix(cells) for text, cells in zip(self._texts, others, strict=True)]:
            return Block.from_scipy(sp.hstack([block.to_scipy(), *words], format="csr"))
        return block

    @property
    def n_unseen(self) -> int:
        """The cells so far whose level has no column."""
        return sum(index.n_unseen for index in self._indexes)

    def warn_of_unseen(self, name: str) -> None:
        if index := next((index for index in self._indexes if index.n_unseen), None):
            warnings.warn(
                f"{name}: cells with a level that the training data does not have, which counts "
                f'for nothing: {self.n_unseen:,}, such as "{index.first_unseen[:40]}" in column '
                f'"{index.column}".',
                stacklevel=1,
            )

    def warn_of_lost_levels(self, name: str) -> None:
        if lost := [
            (x, level) for x in self._indexes if x.n_empty and (level := x.level_like_nan())
        ]:
            index, level = lost[0]
            others = f", as in {len(lost) - 1:,} more columns" if len(lost) > 1 else ""
            warnings.warn(
                f'{name}: column "{index.column}" has {index.n_empty:,} empty cells, which count '
                f'for nothing, and in the training data it had the level "{level}"{others}.\n'
                "pandas reads that as NaN. To keep it, read the file with keep_default_na=False.",
                stacklevel=1,
            )
