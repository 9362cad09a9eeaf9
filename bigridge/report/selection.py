"""Which of the user's columns an ℓ1 penalty has dropped."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bigridge.report.common import counted, listed_names
from bigridge.report.effects import column_names, groups_of, runs_of
from bigridge.report.page import Panel

_LISTED = 60


class Kept(NamedTuple):
    """A column is kept if any target or class uses any feature that is made from it."""

    n_features: int
    n_columns: int
    n_dropped: int
    dropped: list[object]  # the first of those columns

    @classmethod
    def of(cls, model: Any) -> "Kept":
        def is_used(run: slice) -> np.ndarray:
            return np.count_nonzero(np.atleast_2d(model.coef_[..., run]), axis=0) > 0

        def count(run: slice) -> int:
            return sum(int(is_used(some).sum()) for some in runs_of(run.start, run.stop))

        columns, groups = model._columns, groups_of(model)
        n_used = count(slice(0, columns.count))
        if not groups:
            positions: list[int] = []
            for run in runs_of(0, columns.count):
                positions += list(run.start + np.flatnonzero(~is_used(run))[:_LISTED])
                del positions[_LISTED:]
            return cls(n_used, n_used, columns.count - n_used, column_names(model, positions))

        numbers, pairs = slice(0, groups[0].run.start), iter(columns.encoding.crosses)
        used = set(columns.names[numbers][is_used(numbers)].tolist())
        for group in groups:
            names = next(pairs) if group.kind == "cross" else [group.name]
            used.update(names if count(group.run) else ())
        needed = set(columns.needed_columns)
        dropped = [name for name in columns.inputs if name in needed and name not in used]
        return cls(n_used, len(used), len(dropped), dropped[:_LISTED])

    def in_words(self, n_all_features: int) -> str:
        n_all = self.n_columns + self.n_dropped
        text = f"It keeps {self.n_columns:,} of {counted(n_all, 'column')}"
        if n_all == n_all_features:
            return f"{text}."
        return f"{text}, through {self.n_features:,} of their {n_all_features:,} features."

    def panels(self) -> Iterator[Panel]:
        note = f"The prediction does not depend on {counted(self.n_dropped, 'column')}."
        note += " A column may be dropped because another says the same."
        if self.n_dropped > len(self.dropped):
            note += f" These are the first {len(self.dropped)}."
        if self.dropped:
            yield Panel("Dropped columns", f"{listed_names(self.dropped)}.", note, is_wide=True)
