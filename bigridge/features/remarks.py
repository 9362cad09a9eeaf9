"""What the encoding of new data has to say about cells that added nothing to their rows."""

import warnings
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bigridge.core.limits import FEWEST_TO_NAME
from bigridge.features.levels import coded
from bigridge.features.tally import Tally
from bigridge.store.encoding import NewLevels

_REMARKS = {
    "unseen": "cells with a level that the training data does not have, which counts for nothing",
    "no date": "cells that are no date, or lie decades from the training dates, and count as gaps",
    "lost": "empty cells, which count for nothing, where pandas may have read a level as NaN",
}
_TALLY_BYTES, _EXAMPLES = 2**18, 3  # of one column's new levels


@dataclass
class Remarks:
    """How many cells there are of each of `_REMARKS`, with an example, and each new level."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    _new_rows: Counter[str] = field(default_factory=Counter)  # by column
    _tallies: dict[str, Tally] = field(default_factory=dict)

    def note(self, remark: str, count: int, cell: str, column: str) -> None:
        self.counts[remark] += count
        self.examples.setdefault(remark, f'"{cell[:40]}" in column "{column}"')

    def note_new_levels(self, column: str, cells: pa.Array, is_new: np.ndarray) -> None:
        self._new_rows[column] = int(is_new.sum())
        if len(cells) >= FEWEST_TO_NAME:
            codes, levels = coded(cells.filter(is_new))
            self._tallies[column] = Tally(levels, np.bincount(codes)[:, None], _TALLY_BYTES)

    def add(self, other: "Remarks") -> None:
        self.counts += other.counts
        self.examples = other.examples | self.examples
        self._new_rows += other._new_rows
        for column, tally in other._tallies.items():
            if self._tallies.setdefault(column, tally) is not tally:
                self._tallies[column].add(tally)

    def new_levels(self, n_rows: int) -> dict[str, NewLevels]:
        found = {}
        for column, rows in sorted(self._new_rows.items()):
            examples = []
            if column in self._tallies:
                tally = self._tallies[column].finish()
                best = np.argsort(-tally.counts, kind="stable")[:_EXAMPLES]
                examples = tally.values.take(best[tally.counts[best] >= FEWEST_TO_NAME]).to_pylist()
            found[column] = NewLevels(rows, rows / n_rows, examples)
        return found

    def warn(self, name: str) -> None:
        for remark, count in self.counts.items():
            message = f"{name}: {_REMARKS[remark]}: {count:,}, such as {self.examples[remark]}."
            message += "\nTo keep it, read with keep_default_na=False." * (remark == "lost")
            warnings.warn(message, stacklevel=1)
