"""What the drivers for clicks share: checked counts, and settings chosen by held-out ranking."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.passes import Engine
from bigridge.engine.sources import RowSubset, read_whole
from bigridge.fitting.recommending.ranking import Ranked, by_popularity, recall_and_ndcg
from bigridge.operators.ratings import Holdout

CUTOFF = 20  # of the recall by which settings are chosen
_HELD_OUT, _FEWEST_HELD_OUT = 0.1, 20
_MOST_ROWS, _MOST_ENTRIES = 30_000, 2_000_000  # that are scored
_WORTH_A_STEP = 1e-3  # of the score
_LARGEST_COUNT, _LIKE_A_TIME, _MANY_ZEROS = 1e15, 1e8, 0.1


class Counts(NamedTuple):
    mean: float
    mean_square: float


def check_counts(engine: Engine) -> Counts:
    """It takes one pass."""
    n_bad, n_zeros, total, squares = engine.along_either().sum("counts", _add_counts, (4,))
    nnz = engine.source.nnz
    if n_bad:
        raise DataError(
            f"Counts must be from 0 to {_LARGEST_COUNT:g}, and {n_bad:,.0f} of {nnz:,} are "
            "negative or larger.\n"
            "Fix them or, if they are ratings, use MatrixCompletion (--model ratings)."
        )
    warn_if_times(total / nnz)
    if n_zeros > _MANY_ZEROS * nnz:
        advice = "If a zero means that nothing happened, leave those entries out."
        message = f"{n_zeros:,.0f} of {nnz:,} counts are 0, and their rows count as having them."
        warnings.warn(f"{message}\n{advice}", stacklevel=1)
    return Counts(float(total / nnz) or 1.0, float(squares / nnz) or 1.0)


def warn_if_times(mean: float) -> None:
    if mean > _LIKE_A_TIME:
        advice = "If they are times, give just the two columns of ids (--triplets 0,1)."
        warnings.warn(f"The counts average {mean:.2g}.\n{advice}", stacklevel=1)


def _add_counts(block: Block, total: np.ndarray) -> None:
    values = block.values
    is_bad = (values < 0) | (values > _LARGEST_COUNT)
    squares = np.einsum("k,k", values, values, dtype=float)
    total += is_bad.sum(), np.sum(values == 0), values.sum(dtype=float), squares


@dataclass(frozen=True)
class Validation:
    """Some rows, with their entries split into those that are trained on and those held out."""

    holdout: Holdout
    rows: np.ndarray
    history: sp.csr_array
    held_out: sp.csr_array
    counts: np.ndarray  # of each column's entries that are trained on, in the sampled rows

    @classmethod
    def of(cls, engine: Engine, rng: np.random.Generator) -> "Validation | None":
        """None if so little would be held out that a search would only follow noise."""
        source, n_rows = engine.source_along(Axis.ROWS), engine.shape[0]
        holdout = Holdout(_HELD_OUT, int(rng.integers(2**63)))
        count = min(n_rows, _MOST_ROWS, max(1, _MOST_ENTRIES * n_rows // source.nnz))
        sample = RowSubset(source, rows := np.sort(rng.choice(n_rows, count, replace=False)))
        engine.budget.hold(3 * 12 * sample.nnz + 48 * CUTOFF * count, "Holding rows to tune on")
        block = Block.from_scipy(read_whole(sample, engine.budget.block_bytes))
        is_held_out = holdout.mask(block, Axis.ROWS, rows)
        history, held_out = (block.where(mask).to_scipy() for mask in (~is_held_out, is_held_out))
        useful = np.flatnonzero(np.diff(history.indptr) * np.diff(held_out.indptr))
        if held_out[useful].nnz < _FEWEST_HELD_OUT:
            return None
        counts = np.bincount(history.indices, minlength=engine.shape[1])
        return cls(holdout, rows[useful], history[useful], held_out[useful], counts)

    def recall(self, ranked: Ranked) -> float:
        totals = np.diff(self.held_out.indptr)
        recall, _ = recall_and_ndcg(ranked.columns, self.held_out, totals, CUTOFF)
        return float(recall / totals.size)

    def popular_recall(self, budget: MemoryBudget) -> float:
        everything = np.arange(self.counts.size)
        return self.recall(by_popularity(self.history, self.counts, everything, CUTOFF, budget))


Levels = tuple[int, ...]


def climb(
    score: Callable[[Levels, int, Checkpoint], float],
    moves: Sequence[Levels],
    most_trials: int,
    checkpoint: Checkpoint,
) -> dict[Levels, float]:
    """From zeros, repeat each move or its opposite while that helps. Returns every trial's score.

    `score` is also given the trial's number, from 1.
    """
    scores: dict[Levels, float] = {}

    def at(levels: Levels) -> float:
        if levels not in scores and (number := len(scores) + 1) <= most_trials:
            scores[levels] = checkpoint.run(f"trial {number}", score, levels, number)
            checkpoint.offer()
        return scores.get(levels, -np.inf)

    best, start = (0,) * len(moves[0]), None
    while best != start:
        start = best
        for move in (sign * np.array(move) for move in moves for sign in (1, -1)):
            while (1 + _WORTH_A_STEP) * at(best) < at(following := tuple((best + move).tolist())):
                best = following
    return scores
