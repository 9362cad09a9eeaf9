"""A working set within the memory budget: what fits, in which form, and how its columns arrive."""

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.engine.passes import sliced
from bigridge.fitting.linear import workspace
from bigridge.fitting.linear.problem import Problem
from bigridge.fitting.linear.systems import Systems
from bigridge.operators.columns import fetch
from bigridge.operators.restricted import ByColumns, ByGram, Losses, Restricted
from bigridge.operators.screening import Fetched, Findings, Query, screen

_HELD_FRACTION = 0.85  # of the free bytes; the rest lets columns arrive
_COPIES_IN_TRANSIT = 3  # as they arrive, joined, and in order or transposed
_LARGEST_ARRIVAL = 2**32  # bytes, so that its indptr is 32-bit
_LEAST_QUOTA = 32_000_000
_HEADROOM = 1.5  # a new reservation plans the resident blocks again, so it should be rare
_PURPOSE = "The working set"


class WorkingSet:
    """The columns that some systems solve on. They are held as they are for as long as they fit.

    Attributes:
        restricted: The systems' losses on those columns.
    """

    def __init__(self, problem: Problem, systems: Systems, base_bytes: int) -> None:
        """`base_bytes` is what screening takes."""
        assert problem.selection is not None
        design, factors = problem.design, problem.selection.factors
        self._systems = systems[np.arange(len(systems)).repeat(problem.n_scores)]
        self._loss = problem.loss
        self._blocks, self._budget = design.blocks(Axis.COLUMNS), design.engine.budget
        self._scales, self._factors = sliced(design.columns.scale), sliced(factors)
        self._dtype = np.dtype(float) if design.columns.centred.size else design.engine.source.dtype
        self._n_folds = systems.n_folds
        self._blocks.reserve(base_bytes, _PURPOSE)
        self._base_bytes, self._held_bytes, self._resident_bytes = base_bytes, 0, np.inf
        self._fetched = Fetched()
        self._losses = Losses(
            problem.weights, problem.y, systems.fold, systems.target, design.fit_intercept
        )
        self.restricted: Restricted = ByColumns(self._losses, self._dtype)

    def _bytes(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        as_columns, as_gram = workspace.working_sets(
            self._blocks, self._systems, counts, self._dtype, self._loss
        )
        # A Gram matrix would have to be formed again at every Newton step.
        return as_columns, as_gram if self._loss is None else np.full(as_gram.size, 2.0**62)

    @property
    def _free_bytes(self) -> int:
        return self._blocks.free_bytes - self._base_bytes

    def how_many_fit(self, counts: np.ndarray) -> int:
        """Of columns with these numbers of entries, taken in order."""
        least = np.minimum(*self._bytes(counts))
        return int(np.count_nonzero(least[1:] <= _HELD_FRACTION * self._free_bytes))

    def require(self, counts: np.ndarray) -> None:
        """Refuse the job unless all these columns fit."""
        needed = np.minimum(*self._bytes(counts))[-1] / _HELD_FRACTION
        purpose = f"{_PURPOSE} has grown to {counts.size:,} columns, and"
        self._budget.require(self._budget.free - self._free_bytes + needed, purpose)

    def become(self, columns: np.ndarray, counts: np.ndarray) -> None:
        """Hold these columns. Those that are held already come first, in their present order."""
        self.require(counts)
        as_columns, as_gram = (int(nbytes[-1]) for nbytes in self._bytes(counts))
        was_gram, most = isinstance(self.restricted, ByGram), _HELD_FRACTION * self._free_bytes
        # Columns that fill half the memory leave little for newcomers, which then take more passes.
        is_crowded = as_columns > most or as_columns > max(most / 2, 4 * as_gram)
        is_gram = as_gram <= most and (was_gram or is_crowded)
        self._held_bytes = as_gram if is_gram else as_columns
        if is_gram != was_gram:
            del self.restricted
            self.restricted = (
                ByGram(self._losses, self._blocks)
                if is_gram
                else ByColumns(self._losses, self._dtype)
            )
        kept = np.flatnonzero(np.isin(self.restricted.columns, columns))
        if kept.size < self.restricted.columns.size:
            self.restricted.keep(kept)
        costs = _COPIES_IN_TRANSIT * (4.0 + self._dtype.itemsize) * counts[kept.size :]
        self._bring(columns[kept.size :], costs + is_gram * 16 * self._n_folds * columns.size)

    def _bring(self, columns: np.ndarray, costs: np.ndarray) -> None:
        """Append columns: from the last screening if it has them all, else in few passes."""
        fetched, self._fetched = self._fetched, Fetched()
        spare = min(self._free_bytes - self._held_bytes, _LARGEST_ARRIVAL)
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
            entries = Block.from_scipy(fetch(self._blocks, some, cost / _COPIES_IN_TRANSIT))
            self.restricted.append(some, entries)
            del entries
            columns, costs = columns[count:], costs[count:]

    def screen(self, weighted_residuals: np.ndarray, query: Query) -> Findings:
        """Look at all other columns, in one pass if there are any."""
        inside = self.restricted.columns
        if inside.size == self._blocks.height:
            return Findings(query)
        spare = min(self._free_bytes - self._held_bytes, _LARGEST_ARRIVAL)
        quota = min(spare / (_COPIES_IN_TRANSIT + 2), max(self._held_bytes, _LEAST_QUOTA))
        self._reserve(quota)
        findings = screen(
            self._blocks, inside, weighted_residuals, self._scales, self._factors, query, quota
        )
        self._fetched, findings.fetched = findings.fetched, Fetched()
        return findings

    def _reserve(self, passing_bytes: float) -> None:
        needed, free = self._base_bytes + self._held_bytes + passing_bytes, self._blocks.free_bytes
        if free - needed < self._resident_bytes:
            reserved = max(needed, min(_HEADROOM * needed, free))
            self._blocks.reserve(reserved, _PURPOSE)
            self._resident_bytes = free - reserved
