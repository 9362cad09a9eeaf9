"""A working set within the memory budget: what fits, in which form, and how its columns arrive."""

import numpy as np

from bigridge.core.block import Axis
from bigridge.operators import tiles
from bigridge.operators.problem import Lanes, Problem
from bigridge.operators.restricted import ByColumns, ByGram, Restricted
from bigridge.operators.screening import Fetched, Findings, Query, fetch, screen

_HELD_SHARE = 0.85  # of the room; the rest lets columns arrive
_COPIES_IN_TRANSIT = 3  # as they arrive, joined, and in order or transposed
_LARGEST_ARRIVAL = 2**32  # bytes, so that its offsets are 32-bit
_LEAST_QUOTA = 32_000_000
_HEADROOM = 1.5  # a new reservation plans the resident blocks again, so it should be rare
_PURPOSE = "The elastic net's working set"


def lane_bytes(problem: Problem) -> int:
    """About what each lane adds: its weights, and its residuals plain and in a tile."""
    return 3 * 8 * problem.design.n_rows


class WorkingSet:
    """The columns that some lanes solve on. They are held as they are for as long as they fit.

    Attributes:
        restricted: The lanes' losses on those columns.
    """

    def __init__(self, problem: Problem, lanes: Lanes, factors: np.ndarray | None) -> None:
        self._problem, self._lanes, design = problem, lanes, problem.design
        self._blocks = blocks = design.engine.along(Axis.COLUMNS)
        self._scales, self._factors = blocks.sliced(design.scale), blocks.sliced(factors)
        self._dtype = design.engine.source.dtype if design.offsets is None else np.dtype(float)
        self._n_folds = np.unique(lanes.fold).size
        self._base_bytes = (
            8 * design.n_rows * (self._n_folds + len(lanes) + tiles.padded(len(lanes)) + 3)
            + design.n_columns * (2 + 20 * blocks.is_remote)
            + blocks.collect_bytes(len(lanes) + tiles.padded(min(len(lanes), tiles.WIDEST)))
        )
        self._held_bytes, self._resident_bytes = 0, np.inf
        self._reserve(0)
        self._fetched = Fetched()
        self.restricted: Restricted = ByColumns(problem, lanes, self._dtype)

    def _bytes(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the first 0, 1, 2, … of some columns take as they are, and as Gram matrices."""
        sizes, n_lanes = np.arange(counts.size + 1.0), len(self._lanes)
        vectors = 8 * sizes * (4 * n_lanes + 4 * self._n_folds + 40)
        entries = np.concatenate([[0], np.cumsum(counts)]) * (4 + self._dtype.itemsize)
        sums = 8 * self._blocks.width * n_lanes * (self._blocks.sums_held - 1)
        return vectors + entries, vectors + sums + 4 * self._n_folds * sizes * (sizes + 1)

    @property
    def _room(self) -> int:
        return self._blocks.free_bytes - self._base_bytes

    def how_many_fit(self, counts: np.ndarray) -> int:
        """Of columns with these numbers of entries, taken in order."""
        least = np.minimum(*self._bytes(counts))
        return int(np.count_nonzero(least[1:] <= _HELD_SHARE * self._room))

    def require(self, counts: np.ndarray) -> None:
        """Refuse the job unless all these columns fit."""
        needed = np.minimum(*self._bytes(counts))[-1] / _HELD_SHARE
        purpose = f"{_PURPOSE} has grown to {counts.size:,} columns, and"
        self._problem.design.budget.require(
            self._problem.design.budget.free - self._room + needed, purpose
        )

    def become(self, columns: np.ndarray, counts: np.ndarray) -> None:
        """Hold these columns. Those that are held already come first, in their present order."""
        self.require(counts)
        as_columns, as_gram = (int(nbytes[-1]) for nbytes in self._bytes(counts))
        was_gram, most = isinstance(self.restricted, ByGram), _HELD_SHARE * self._room
        # Columns that fill half the room leave little for newcomers, which then take more passes.
        is_crowded = as_columns > most or as_columns > max(most / 2, 4 * as_gram)
        is_gram = as_gram <= most and (was_gram or is_crowded)
        self._held_bytes = as_gram if is_gram else as_columns
        if is_gram != was_gram:
            del self.restricted
            self.restricted = (
                ByGram(self._problem, self._lanes, self._blocks)
                if is_gram
                else ByColumns(self._problem, self._lanes, self._dtype)
            )
        kept = np.flatnonzero(np.isin(self.restricted.columns, columns))
        if kept.size < self.restricted.columns.size:
            self.restricted.keep(kept)
        costs = _COPIES_IN_TRANSIT * (4.0 + self._dtype.itemsize) * counts[kept.size :]
        self._bring(columns[kept.size :], costs + is_gram * 16 * self._n_folds * columns.size)

    def _bring(self, columns: np.ndarray, costs: np.ndarray) -> None:
        """Append columns: from the last screening if it has them all, else in few passes."""
        fetched, self._fetched = self._fetched, Fetched()
        spare = min(self._room - self._held_bytes, _LARGEST_ARRIVAL)
        at_once = costs.sum() + 2 * fetched.nbytes
        if columns.size and at_once <= spare and fetched.has(columns):
            self._reserve(at_once)
            self.restricted.append(columns, fetched.take(columns))
            return
        del fetched
        while columns.size:
            count = max(1, int(np.count_nonzero(np.cumsum(costs) <= spare)))
            some, cost = columns[:count], costs[:count].sum()
            self._reserve(cost)
            self.restricted.append(some, fetch(self._blocks, some, cost / _COPIES_IN_TRANSIT))
            columns, costs = columns[count:], costs[count:]

    def screen(self, weighted_residuals: np.ndarray, query: Query) -> Findings:
        """Look at all other columns, in one pass if there are any."""
        inside = self.restricted.columns
        if inside.size == self._blocks.height:
            return Findings(query)
        spare = min(self._room - self._held_bytes, _LARGEST_ARRIVAL)
        quota = min(spare / (_COPIES_IN_TRANSIT + 2), max(self._held_bytes, _LEAST_QUOTA))
        self._reserve(quota)
        findings = screen(
            self._blocks, inside, weighted_residuals, self._scales, self._factors, query, quota
        )
        self._fetched, findings.fetched = findings.fetched, Fetched()
        return findings

    def _reserve(self, passing_bytes: float) -> None:
        needed, room = self._base_bytes + self._held_bytes + passing_bytes, self._blocks.free_bytes
        if room - needed < self._resident_bytes:
            reserved = max(needed, min(_HEADROOM * needed, room))
            self._blocks.reserve(reserved, _PURPOSE)
            self._resident_bytes = room - reserved
