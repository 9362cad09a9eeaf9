"""From a table's parsed rows to the matrix's: numbers as they are, and a 1 for each level."""

import warnings

import numpy as np

from bigridge.core.block import Block
from bigridge.core.memory import MemoryBudget
from bigridge.formats.tables.layout import Layout
from bigridge.formats.tables.levels import LevelIndex, bytes_for_levels
from bigridge.formats.tables.options import TableOptions
from bigridge.formats.tables.parts import Parser, Part
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_NAMES_AT_ONCE = 2**16


class Encoder:
    def __init__(self, columns: Columns, missing: str | None, budget: MemoryBudget) -> None:
        encoding, names = columns.encoding or Encoding(columns.count), columns.names
        self._width, self._indexes = columns.count, []
        self._fill = np.array(encoding.means if missing == "mean" else 0.0)
        if names is not None and encoding.text_columns:
            levels = names[encoding.n_numbers :]
            pieces = np.split(levels, range(_NAMES_AT_ONCE, levels.size, _NAMES_AT_ONCE))
            text_bytes = sum(int(np.strings.str_len(piece).sum()) for piece in pieces)
            needed = bytes_for_levels(levels.size, text_bytes)
            budget.require(needed, f"Holding {levels.size:,} levels")
            self._indexes = [
                LevelIndex(column, names[run], run.start)
                for column, run in zip(encoding.text_columns, encoding.level_runs(), strict=True)
            ]

    def block(self, part: Part) -> Block:
        n_rows, n_numbers = part.numbers.shape
        shape = (n_rows, n_numbers + len(self._indexes))
        values, indices = np.empty(shape), np.empty(shape, np.int32)
        values[:, :n_numbers] = np.where(np.isnan(part.numbers), self._fill, part.numbers)
        indices[:, :n_numbers] = np.arange(n_numbers)
        for j, (index, cells) in enumerate(zip(self._indexes, part.texts, strict=True), n_numbers):
            indices[:, j] = found = index.columns_of(cells)
            values[:, j] = found >= 0
        is_stored = values != 0
        offsets = np.zeros(n_rows + 1, np.int32)
        np.cumsum(is_stored.sum(axis=1), out=offsets[1:])
        return Block(offsets, indices[is_stored], values[is_stored], self._width)

    @property
    def n_unseen(self) -> int:
        """The cells so far whose level has no column."""
        return sum(index.n_unseen for index in self._indexes)

    def warn_of_unseen(self, name: str) -> None:
        for index in self._indexes:
            if index.n_unseen:
                warnings.warn(
                    f"{name}: cells with a level that the training data does not have, which "
                    f'counts for nothing: {self.n_unseen:,}, such as "{index.first_unseen[:40]}" '
                    f'in column "{index.column}".',
                    stacklevel=1,
                )
                return


def parser_like(
    layouts: list[Layout], options: TableOptions, like: Columns, threads: int
) -> Parser:
    """Reads each feature as the training data had it, whatever the new cells look like."""
    encoding = like.encoding or Encoding(like.count)
    if options.missing == "mean" and encoding.means is None:
        raise ValueError(
            'missing="mean" (--missing mean) needs the training means, which are kept only for a '
            'table.\nUse "zero" or "drop".'
        )
    is_text = np.arange(len(layouts[0].features)) >= encoding.n_numbers
    return Parser(layouts, is_text, options.notation.decimal, options.missing, False, threads)
