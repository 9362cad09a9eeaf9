"""What finds a cell's features. It follows from the features' names, and is slow to build."""

import numpy as np
import pyarrow as pa

from bigridge.core.memory import MemoryBudget
from bigridge.features.crosses import Cross, CrossEncoder
from bigridge.features.dates import DateEncoder
from bigridge.features.levels import LevelIndex, as_labels, bytes_for_levels, unnamed
from bigridge.features.text import Terms, TextEncoder
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_NAMES_AT_ONCE = 2**16
_SHARE_TO_KEEP = 1 / 8  # of the free memory


class FeatureIndex:
    def __init__(self, columns: Columns, budget: MemoryBudget) -> None:
        encoding = columns.encoding or Encoding(columns.count)
        self.groups = encoding.groups()
        self.width = columns.count - sum(encoding.word_counts)  # without the words
        names = np.asarray(columns.names) if self.groups else np.empty(0, TEXT)
        levels = names[encoding.n_numbers :]
        pieces = np.split(levels, range(_NAMES_AT_ONCE, levels.size, _NAMES_AT_ONCE))
        text_bytes = sum(int(np.strings.str_len(piece).sum()) for piece in pieces)
        self.nbytes = bytes_for_levels(levels.size, text_bytes)
        budget.require(self.nbytes, f"Holding {levels.size:,} levels")

        self.classes = LevelIndex(pa.array(encoding.classes, pa.string()), is_lenient=True)
        self.keeps_na = "" in as_labels(self.classes.levels).to_pylist()
        self.levels: dict[str, LevelIndex] = {}
        self.crosses: dict[int, CrossEncoder] = {}  # by the group's position
        self.dates: dict[str, DateEncoder] = {}
        self.texts: dict[str, TextEncoder] = {}
        self.knots = dict(zip(encoding.spline_columns, encoding.spline_knots, strict=True))
        are_more = {*columns.number_columns, *encoding.date_columns, *encoding.calendars}
        pairs, origins = iter(encoding.crosses), iter(encoding.date_origins)
        weights = columns.word_weights
        if weights is None:
            weights = np.ones(sum(encoding.word_counts))
        for k, (name, kind, run) in enumerate(self.groups):
            if kind == "category":
                self.levels[name] = LevelIndex(
                    unnamed(f"{name}=", names[run]),
                    is_lenient=encoding.version > 1 and name not in are_more,
                    gap=encoding.gap_levels.get(name),
                )
            elif kind == "cross":
                cross = Cross(pair := next(pairs), [self.levels[name] for name in pair])
                self.crosses[k] = CrossEncoder(cross, unnamed("", names[run]))
            elif kind == "date":
                self.dates[name] = DateEncoder(name, names[run], next(origins))
            elif kind == "text":
                own = weights[run.start - self.width : run.stop - self.width]
                terms = Terms(unnamed(f"{name}:", names[run]), own)
                self.texts[name] = TextEncoder(terms, splits_at_marks=encoding.version == 1)


def kept_index(columns: Columns, budget: MemoryBudget) -> FeatureIndex:
    """A model's columns keep theirs unless it is large, so that a few rows are quick to predict."""
    index = columns.cache.get("index") or FeatureIndex(columns, budget)
    if index.nbytes <= _SHARE_TO_KEEP * budget.free:
        budget.hold(index.nbytes, "Holding the levels")
        columns.cache["index"] = index
    return index
