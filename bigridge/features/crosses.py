"""A feature for each pair of levels that enough rows have, and one for all rarer pairs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.features.levels import EMPTY, LevelIndex
from bigridge.features.tally import Tally, grouped

_BETWEEN = "\0"


def tally_of_pairs(first: pa.Array, second: pa.Array) -> Tally:
    """Of two columns' text, as their levels are not yet known."""
    pairs = pc.binary_join_element_wise(first.fill_null(""), second.fill_null(""), _BETWEEN)
    return Tally(pairs, np.ones((len(pairs), 1)))


class Cross:
    """A pair's key is the first level's position, times the second's count, plus its position."""

    def __init__(self, columns: list[str], indexes: list[LevelIndex]) -> None:
        self.columns, self._indexes = columns, indexes

    @property
    def name_of_rare(self) -> str:
        return f"{' & '.join(self.columns)}:rare"

    def learn(self, tally: Tally, min_count: int) -> pa.Array:
        """Its features' names."""
        cells = pc.split_pattern(tally.values, _BETWEEN, max_splits=1)
        found = [index.find(pc.list_element(cells, k)) for k, index in enumerate(self._indexes)]
        distinct, counts = grouped(pa.array(self.keys(*found)), tally.sums)
        keys, is_common = distinct.to_numpy(), counts[:, 0] >= min_count
        names = self.names(np.sort(keys[(keys >= 0) & is_common]))
        rare = [self.name_of_rare] if np.any((keys >= 0) & ~is_common) else []
        return pa.concat_arrays([names, pa.array(rare, names.type)])

    def keys(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """From each row's positions. It is −1 if either has no level."""
        return np.where(np.minimum(first, second) < 0, -1, first * self._width + second)

    def names(self, keys: np.ndarray) -> pa.Array:
        """Such as "city=Oslo & shop=7"."""
        positions = np.divmod(keys, self._width)
        first, second = (x.levels.take(k) for x, k in zip(self._indexes, positions, strict=True))
        a, b, nothing = pa.array([f"{self.columns[0]}=", f" & {self.columns[1]}=", ""], first.type)
        return pc.binary_join_element_wise(a, first, b, second, nothing)

    @property
    def _width(self) -> int:
        return max(1, len(self._indexes[1].levels))


class CrossEncoder:
    """For the features that have these `names`."""

    def __init__(self, cross: Cross, names: pa.Array) -> None:
        self._cross, self._index = cross, LevelIndex(names, is_lenient=False)
        [self._rare] = self._index.find(pa.array([cross.name_of_rare]))

    def find(self, levels: dict[str, np.ndarray]) -> np.ndarray:
        """Each row's place among them, or a negative number, from its levels' positions."""
        first, second = (levels[name] for name in self._cross.columns)
        keys, codes = np.unique(self._cross.keys(first, second), return_inverse=True)
        found = np.full(keys.size, -1)
        found[keys >= 0] = self._index.find(self._cross.names(keys[keys >= 0]))
        is_rare = (found[codes] < 0) & (first != EMPTY) & (second != EMPTY)
        return np.where(is_rare, self._rare, found[codes])
