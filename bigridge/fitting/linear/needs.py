"""What a whole fit of a linear model holds for each row and each column, from its first pass on.

`workspace` has each method's exact needs, which are known only once the columns are measured.
These are bounds on their sum, and `tests/fitting/test_placement.py` holds fits to them.
"""

from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.engine.engine import Engine
from bigridge.fitting.linear.measuring import MOST_PROJECTED, blocks_axis
from bigridge.fitting.linear.problem import Regression
from bigridge.fitting.placement import InParts, Needs

# In vectors of floats.
_SUMMARY, _SUMS_OF_ROWS = 5, 20  # of the columns: what stays, and the sums that it comes from
_CG, _NEWTON = 16, 16  # for one system: its vectors and tiles, and its scores and derivatives
_KEPT_ROUNDS, _TRACED = 4, 20  # solutions that a search keeps of each fold, and of fold 0 alone
_SPLITTING, _PROBING, _SCORING = 10, 60, 14


class Outline(NamedTuple):
    """As much of a search for α as bears on memory."""

    n_folds: int = 0
    has_lists: bool = False  # of each fold's rows, as groups, times and splitters need
    has_probes: bool = False
    is_scored: bool = False
    needs_spectrum: bool = False


def needs_of(engine: Engine, regression: Regression, solver: str, search: Outline) -> Needs:
    n_scores, folds, loss = regression.n_scores, 1 + search.n_folds, regression.loss
    folds *= 1 if regression.gaps is None else len(regression.gaps.is_known)
    each, factors = 1 if loss is None else loss.n_scores, regression.options.penalty_factor
    n_free = 0 if factors is None else int(np.count_nonzero(factors == 0))
    along = blocks_axis(engine, projects=n_free <= MOST_PROJECTED)
    basis = 1 + min(n_free, MOST_PROJECTED)

    rows = 4 + 3 * n_scores + 2 * basis + folds / 4 + _PROBING * search.has_probes
    rows += (_SCORING + 4 * n_scores) * search.is_scored
    columns = _SUMMARY + max(2 + 2 * n_scores, _SUMS_OF_ROWS * (along is Axis.ROWS))
    kept = n_scores * (_KEPT_ROUNDS * (1 + search.n_folds) if loss and search.n_folds else 3)
    if regression.selection:
        rows += 3 * (4 + 7 * each) + folds
    else:
        across = _CG * each + kept + _TRACED * bool(search.n_folds)
        if along is Axis.ROWS:
            columns += across + 3 * folds * basis
        else:
            rows += across + 2 * folds
    if loss:
        rows += (_NEWTON + basis) * each + 2 * folds + kept * (not regression.selection)

    # Only conjugate gradients on least squares can do without the vectors across the blocks.
    is_dense = solver in ("direct", "rsvd") or search.needs_spectrum or search.has_probes
    may_split: InParts = (along,) if loss or is_dense else (along, along.other)
    if regression.selection:
        may_split = (Axis.COLUMNS,)
    if search.has_probes or regression.gaps:
        may_split = tuple(set(may_split) - {Axis.ROWS})

    def workers_can_take(in_parts: InParts) -> bool:
        vector = 0 if along.other in in_parts else 8 * engine.shape[along.other]
        return not may_split or engine.workers_can_take(vector, 5 * vector)

    def nbytes(in_parts: InParts) -> float:
        lists = search.has_lists * engine.shape[0] * (8 * _SPLITTING + 2 * folds)
        lengths = [0 if axis in in_parts else engine.shape[axis] for axis in Axis]
        return lists + 8 * (rows * lengths[0] + columns * lengths[1])

    return Needs(nbytes, may_split, workers_can_take)
