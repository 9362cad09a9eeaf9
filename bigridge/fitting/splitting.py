"""The choice between arrays that are whole in this process, and arrays that are split."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import MemoryLimitError
from bigridge.engine.passes import Engine
from bigridge.engine.split_matrix import SplitMatrix
from bigridge.fitting.plan import Plan

log = logging.getLogger("bigridge")
Result = TypeVar("Result")

MEASURES = "measures"  # all that a checkpoint holds until a solver starts
_SPLIT = "split"


def is_split(checkpoint: Checkpoint) -> bool:
    return _SPLIT in checkpoint.state


@contextmanager
def splitting_if_refused(
    engine: Engine, checkpoint: Checkpoint, may_split: bool = True
) -> Iterator[None]:
    """Whole arrays are much the faster, so they are split only if their plan is refused.

    A refusal comes before the solver starts, from this process or from a worker. A job that resumes
    with a solver's work carries on as it began, as the other way could use none of it.
    """
    before = {name: kept for name, kept in checkpoint.state.items() if name != MEASURES}
    try:
        with engine.undone_by_refusal():
            yield
    except MemoryLimitError as refusal:
        if not may_split or (checkpoint.is_resumed and before):
            raise
        log.warning("%s So the fit works in parts, which is slower.", str(refusal).splitlines()[0])
        checkpoint.state.clear()
        checkpoint.state.update(before | {_SPLIT: True})


def whole_or_split(
    engine: Engine, checkpoint: Checkpoint, whole: Callable[[], Result], split: Callable[[], Result]
) -> Result:
    if not is_split(checkpoint):
        with splitting_if_refused(engine, checkpoint):
            return whole()
    return split()


def split_matrix(engine: Engine, row_bytes: int, checkpoint: Checkpoint) -> SplitMatrix:
    """A resumed job keeps its cuts, whatever its memory, as its saved arrays have them."""
    matrix = SplitMatrix(engine, row_bytes, checkpoint.state.get("parts"))
    checkpoint.state["parts"] = matrix.cuts
    return matrix


def plan_split(matrix: SplitMatrix, form: str, method: str, preconditioner: str = "none") -> Plan:
    by_rows, by_columns = (len(layout.spans) for layout in matrix.layouts)
    form += f", split into {by_rows:,} parts by rows and {by_columns:,} by columns"
    return Plan(form, method, {"each task": matrix.task_bytes}, preconditioner)
