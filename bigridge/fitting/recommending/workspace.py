"""The memory that alternating least squares needs."""

from bigridge.core.block import Axis
from bigridge.engine.engine import Engine
from bigridge.fitting.placement import InParts, Needs
from bigridge.fitting.workspace import Workspace, larger
from bigridge.kernels.factor_rows import LANES
from bigridge.operators.ratings import table_width

_PLANNING_BYTES = 32  # for each row and each column: transposing, and cutting into blocks
# In tables. Between passes there are x, r, p and a preconditioner; a sum is two, in float64.
_BETWEEN_PASSES, _A_SUM = 6, 4


def alternation(count: int, rank: int) -> Workspace:
    """For so many rows and columns, all whole. The copy is a pass's results, or the model's.

    The search for the biases' penalty, which comes first, needs five narrow tables at most.
    """
    table = 4 * count * table_width(rank)
    stages = {"factors": table, "copy": table}, {"biases": 4 * count * 5 * LANES}
    return Workspace(**larger(*stages), counts=100 * count)


def as_placed(engine: Engine, rank: int, in_parts: InParts) -> Workspace:
    count = sum(engine.shape[axis] for axis in Axis if axis not in in_parts)
    if not in_parts:
        return alternation(count, rank)
    table = 4 * count * table_width(rank)
    sums = _A_SUM * (engine.budget.threads + 1) * table
    return Workspace(factors=_BETWEEN_PASSES * table, sums=sums, counts=100 * count)


def needs_of(engine: Engine, rank: int) -> Needs:
    def nbytes(in_parts: InParts) -> float:
        planning = _PLANNING_BYTES * sum(engine.shape) * (not in_parts)
        return as_placed(engine, rank, in_parts).total + planning

    def workers_can_take(in_parts: InParts) -> bool:
        whole = [engine.shape[axis] for axis in Axis if axis not in in_parts]
        table = 4 * table_width(rank) * max(whole, default=0)
        return engine.workers_can_take(table, table * (_A_SUM if in_parts else 1))

    return Needs(nbytes, tuple(Axis), workers_can_take)
