"""Ways to make a small problem take the paths of one that does not fit in memory."""

from contextlib import contextmanager
from unittest import mock

import dask

from bigridge.core.errors import MemoryLimitError
from bigridge.fitting.recommending import completion, ranking
from bigridge.models import saving, validation


@contextmanager
def forced_split(block_bytes):
    def refuse(*arguments):
        raise MemoryLimitError("Whole arrays are refused.")

    with (
        dask.config.set({"bigridge.block-size": block_bytes}),
        mock.patch.object(validation, "make_problem", refuse),
        mock.patch.object(completion, "_whole", refuse),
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
