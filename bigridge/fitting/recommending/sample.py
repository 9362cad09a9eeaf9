"""The rows that settings are tried on, with some of their entries held out to be ranked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import EntryTimes
from bigridge.engine.engine import Engine
from bigridge.engine.sources import RowSubset, Source, read_whole
from bigridge.fitting.recommending.ranking import Ranked, by_popularity, recall_and_ndcg
from bigridge.fitting.recommending.weighting import NEVER, ages_at, counted, faded

CUTOFF = 20  # of the recall by which settings are chosen
_HELD_OUT, _FEWEST_HELD_OUT = 0.1, 20
_GROUPS = 100  # of the scored rows, from which a gain has its standard error
_MOST_ROWS = 500_000
_MOST_SCORED_ROWS, _MOST_SCORED_ENTRIES = 30_000, 1_000_000
# The sample with its ages, a weighted copy each way, and the temporaries of making one.
_BYTES_AN_ENTRY = 64
_BYTES_A_SCORED_ROW = 48 * CUTOFF
_SHARE_OF_MEMORY = 0.3  # The trials need the rest.


@dataclass(frozen=True)
class Sample:
    """It has only the columns in which its rows have entries."""

    fraction: float  # of the matrix's rows
    columns: np.ndarray  # their positions in the matrix
    trained: Block
    held_out: Block
    ages: np.ndarray | None  # of the trained entries, if the held-out ones are the latest
    scored: np.ndarray  # rows that have entries of both kinds

    @classmethod
    def of(
        cls,
        engine: Engine,
        times: EntryTimes | None,
        most_entries: int,
        seed: int,
        checkpoint: Checkpoint,
    ) -> "Sample":
        """It holds its memory. A resumed job draws the same rows, whatever its limit."""
        source, budget, n_rows = engine.source_along(Axis.ROWS), engine.budget, engine.shape[0]
        row_bytes = _BYTES_AN_ENTRY * source.nnz / n_rows + _BYTES_A_SCORED_ROW
        fitting = int(_SHARE_OF_MEMORY * budget.free / row_bytes)
        wanted = min(n_rows, _MOST_ROWS, most_entries * n_rows // source.nnz, fitting)
        count, rng = checkpoint.keep("rows to tune on", max, 1, wanted), np.random.default_rng(seed)
        rows = np.sort(rng.choice(n_rows, count, replace=False))
        nbytes = _BYTES_AN_ENTRY * RowSubset(source, rows).nnz
        nbytes += _BYTES_A_SCORED_ROW * min(count, _MOST_SCORED_ROWS)
        budget.hold(nbytes, "Holding rows to tune on")

        def read(source: Source) -> Block:
            return Block.from_scipy(read_whole(RowSubset(source, rows), budget.block_bytes))

        entries = read(source)
        columns, indices = np.unique(entries.indices, return_inverse=True)
        entries = entries._replace(indices=indices.astype(np.int32), width=columns.size)

        def split(is_held_out: np.ndarray, ages: np.ndarray | None) -> "Sample":
            trained, held_out = entries.where(~is_held_out), entries.where(is_held_out)
            scored = _rows_to_score(trained, held_out, rng)
            return cls(count / n_rows, columns, trained, held_out, ages, scored)

        if times is not None and indices.size:
            # A pair that was met before is never recommended, so its first time is what counts.
            first = read(times.first).values
            is_late = first > (now := _last_time_to_train_on(first))
            sample = split(is_late, ages_at(now, read(times.latest).values[~is_late], times))
            if sample.can_validate:
                return sample
        sample = split(rng.random(indices.size) < _HELD_OUT, None)
        return sample if sample.can_validate else split(np.zeros(indices.size, bool), None)

    @cached_property
    def can_validate(self) -> bool:
        """With too little held out, a search would only follow noise."""
        return bool(np.diff(self.held_out.indptr)[self.scored].sum() >= _FEWEST_HELD_OUT)

    @cached_property
    def degrees(self) -> np.ndarray:
        """About how many entries each column has in all the matrix's rows."""
        return np.bincount(self.trained.indices, minlength=self.columns.size) / self.fraction

    def weighted(self, counts: str, half_life: float) -> Block:
        values = counted(self.trained.values, counts)
        if half_life != NEVER and self.ages is not None:
            values = faded(values, self.ages, half_life)
        return self.trained._replace(values=values.astype(np.float32, copy=False))

    def history(self, trained: Block) -> sp.csr_array:
        """The rows that are scored."""
        return trained.to_scipy()[self.scored]

    def recall(self, ranked: Ranked) -> tuple[float, list[float]]:
        """The mean over the scored rows, and what each of some groups of them adds to that."""
        held_out = self.held_out.to_scipy()[self.scored]
        recalls, _ = recall_and_ndcg(ranked.columns, held_out, np.diff(held_out.indptr), CUTOFF)
        by_group = np.bincount(np.arange(recalls.size) % _GROUPS, recalls) / recalls.size
        return float(recalls.mean()), by_group.tolist()

    def popular_recall(self, budget: MemoryBudget) -> float:
        history, everything = self.history(self.trained), np.arange(self.columns.size)
        return self.recall(by_popularity(history, self.degrees, everything, CUTOFF, budget))[0]


def _last_time_to_train_on(first: np.ndarray) -> float:
    """Where times are as coarse as days, at least the last of them is held out."""
    now = np.quantile(first, 1 - _HELD_OUT, method="lower")
    return float(now if now < first.max() else first[first < now].max(initial=-np.inf))


def _rows_to_score(trained: Block, held_out: Block, rng: np.random.Generator) -> np.ndarray:
    lengths = np.diff(trained.indptr)
    useful = rng.permutation(np.flatnonzero((lengths > 0) & (np.diff(held_out.indptr) > 0)))
    count = np.searchsorted(np.cumsum(lengths[useful]), _MOST_SCORED_ENTRIES) + 1
    return np.sort(useful[: min(count, _MOST_SCORED_ROWS)])
