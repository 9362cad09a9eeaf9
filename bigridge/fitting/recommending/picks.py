"""Which columns a row is likely to rate at all, so that a model of ratings can make a list.

People choose what they rate, and the best predicted ratings are mostly those of obscure columns.
So a small implicit ALS is fitted to which pairs are rated, on a sample of the rows. Only the
columns' factors are kept, and a row's are found from its entries when it is ranked for.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.sparse as sp

from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.memory import MemoryBudget
from bigridge.engine.engine import Engine
from bigridge.engine.sources import SparseSource, as_stored
from bigridge.fitting.iteration import Settings
from bigridge.fitting.recommending.clicks import seed_for_rows
from bigridge.fitting.recommending.completion import fold_in
from bigridge.fitting.recommending.implicit import alternate, on_sample, search_implicit
from bigridge.fitting.recommending.sample import Sample
from bigridge.fitting.recommending.search import AUTO, Choice, best_of
from bigridge.fitting.recommending.weighting import NEVER
from bigridge.operators.ratings import FactorMatrix, Penalty, zero_table

_MOST_ENTRIES = 1_000_000
_REQUEST: Choice = {
    "alpha": AUTO,
    "confidence": AUTO,
    "counts": "binary",
    "half_life": NEVER,
    "row_power": 0.0,
    "column_power": 0.0,
    "sweeps": 8,
    "rank": 16,
}


@dataclass(frozen=True)
class Picks:
    """Without factors, as by default, every row is taken to pick by popularity."""

    columns: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int32))  # rising
    factors: np.ndarray = field(default_factory=partial(np.zeros, (0, 0), np.float32))
    alpha: float = 0.0
    confidence: float = 0.0

    def of_columns(self, columns: np.ndarray, popularity: np.ndarray) -> np.ndarray:
        """Their factors, and last the share of the rows that have each."""
        table = np.zeros((columns.size, self.factors.shape[1] + 1), np.float32)
        has_factors = np.isin(columns, self.columns)
        table[has_factors, :-1] = self.factors[np.searchsorted(self.columns, columns[has_factors])]
        table[:, -1] = popularity
        return table

    def of_rows(self, history: sp.csr_array, budget: MemoryBudget) -> np.ndarray:
        """Their factors, and last a 1 for a row that has none."""
        table = np.zeros((history.shape[0], self.factors.shape[1] + 1), np.float32)
        if self.columns.size:
            rated = history[:, self.columns]
            rated.data = np.ones(rated.nnz, np.float32)
            zeros, rank = partial(zero_table, self.columns.size), self.factors.shape[1]
            fixed = FactorMatrix.zeros(Axis.COLUMNS, rank, zeros, has_biases=False)
            fixed.table[:, fixed.lanes] = self.factors
            engine = Engine(SparseSource(rated), budget)
            penalty = Penalty(self.alpha, 0.0, None, self.confidence)
            shared = np.einsum("jr,jr->r", self.factors, self.factors, dtype=float)
            rows = fold_in(engine, as_stored, fixed, penalty, 0.0, shared)
            table[:, :-1] = rows.table[:, rows.lanes]
        table[:, -1] = ~table.any(axis=1)
        return table


def fit_picks(
    engine: Engine, earlier: Picks | None, seed: int | None, checkpoint: Checkpoint
) -> Picks:
    """With an `earlier` model's settings, or else with the best, if those beat popularity."""
    if earlier is not None and not earlier.columns.size:
        return Picks()
    settings = Settings(tol=0.0, seed=seed, phase="Learning what is rated")
    engine.source_along(Axis.ROWS)  # A transposed copy outlasts the sample.
    with engine.budget.temporarily():
        sample = Sample.of(engine, None, _MOST_ENTRIES, seed_for_rows(seed), checkpoint)
        if earlier is not None:
            choice = _REQUEST | {"alpha": earlier.alpha, "confidence": earlier.confidence}
        else:
            choice, trials, *_ = search_implicit(settings, engine, sample, _REQUEST, checkpoint)
            if not trials or best_of(trials).score <= sample.popular_recall(engine.budget):
                return Picks()
            choice = on_sample(choice, sample)
        parts = (sample.trained, sample.held_out)
        trained, held_out = (x._replace(values=np.ones(x.values.size, np.float32)) for x in parts)
        rated = SparseSource(trained.to_scipy() + held_out.to_scipy())
        state, _ = alternate(engine, rated, choice, settings, None, checkpoint)
        factors = state.columns.factors_at(np.arange(sample.columns.size))
    return Picks(sample.columns, factors, choice["alpha"], choice["confidence"])
