"""The memory that alternating least squares needs."""

from bigridge.fitting.workspace import Workspace, larger
from bigridge.kernels.factor_rows import LANES
from bigridge.operators.ratings import table_width


def alternation(count: int, rank: int) -> Workspace:
    """For so many rows and columns together.

    The copy is a pass's results, or the model's. The search for the biases' penalty, which comes
    first, needs five narrow tables at most.
    """
    table = 4 * count * table_width(rank)
    stages = {"factors": table, "copy": table}, {"biases": 4 * count * 5 * LANES}
    return Workspace(**larger(*stages), counts=100 * count)
