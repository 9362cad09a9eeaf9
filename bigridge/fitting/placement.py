"""A job's one plan for its memory: which axes' vectors stay whole, and which are in parts.

It is made before the work. Whole vectors are the faster, so an axis goes into parts only if it
must, and the longer one goes first. If nothing fits, the refusal names enough for the whole job.
"""

from collections.abc import Callable
from typing import NamedTuple

from bigridge.core import progress
from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.engine.engine import Engine

InParts = tuple[Axis, ...]

_FIXED_BYTES = 4_000_000  # for parts in hand, and all that grows with neither axis
# The estimates are generous, so a job that has this share of one is given its chance.
_WORTH_TRYING = 0.3


class Needs(NamedTuple):
    """Of a whole job, given the axes that are in parts."""

    nbytes: Callable[[InParts], float]  # of workspace, enough for its smallest batches
    may_split: InParts
    workers_can_take: Callable[[InParts], bool]


def plan_memory(engine: Engine, needs: Needs, purpose: str) -> None:
    """Set `engine.in_parts`, or refuse the job."""
    long, short = sorted(Axis, key=engine.shape.__getitem__, reverse=True)
    choices: list[InParts] = [(), (long,), (short,), (long, short)]
    choices = [in_parts for in_parts in choices if set(in_parts) <= set(needs.may_split)]
    engine.in_parts = _first_that_fits(needs, choices, engine.budget.free)
    engine.whole_bytes = int(_FIXED_BYTES + needs.nbytes(()))
    nbytes = needs.nbytes(engine.in_parts)
    engine.budget.expect(_FIXED_BYTES + nbytes)
    engine.budget.require(_WORTH_TRYING * nbytes, purpose)


def _first_that_fits(needs: Needs, choices: list[InParts], free: int) -> InParts:
    """Or else the one that needs the least."""
    room = max(free - _FIXED_BYTES, 0.75 * free)
    fitting = (x for x in choices if needs.nbytes(x) <= room and needs.workers_can_take(x))
    return next(fitting, choices[-1])


def keep_to_the_plan(engine: Engine, checkpoint: Checkpoint) -> None:
    """A resumed job's arrays are placed as they were saved, whatever its memory is now."""
    engine.in_parts = checkpoint.keep("in parts", lambda: engine.in_parts)
    if engine.in_parts:
        axes = " and the ".join(axis.name.lower() for axis in sorted(engine.in_parts))
        progress.explain(f"What the {axes} have is kept in parts.")
        engine.stay_local_unless_shared()
