"""Ways to make a small problem take the paths of one that does not fit in memory."""

from contextlib import contextmanager
from unittest import mock

import dask

from bigridge.core.block import Axis
from bigridge.engine import schedulers
from bigridge.engine.vec import parts
from bigridge.fitting import placement
from bigridge.fitting.recommending import ranking
from bigridge.models import saving

ROWS, COLUMNS, BOTH = (Axis.ROWS,), (Axis.COLUMNS,), tuple(Axis)


@contextmanager
def in_parts(axes, block_bytes=8000, part_length=64, round_bytes=30_000):
    """Those of the axes that the model can split."""

    def choice(needs, choices, free):
        return max((x for x in choices if set(x) <= set(axes)), key=len)

    def small_rounds(self, *arguments, **options):
        start_threads(self, *arguments, **options)
        self.round_bytes = round_bytes

    start_threads = schedulers.Threads.__init__
    with (
        dask.config.set({"bigridge.block-size": block_bytes}),
        mock.patch.object(placement, "_first_that_fits", choice),
        mock.patch.multiple(parts, CHUNK_LENGTH=part_length, _FEWEST_AT_ONCE=part_length),
        mock.patch.object(schedulers.Threads, "__init__", small_rounds),
    ):
        yield


@contextmanager
def streamed():
    """Attributes stay in their store, and candidates are ranked a few at a time."""
    with (
        mock.patch.object(saving.SavedModel, "_read_what_fits", return_value=None),
        mock.patch.object(ranking, "_COPIES_OF_ITEMS", 10**15),
    ):
        yield
