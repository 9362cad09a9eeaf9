import re

import dask
import pytest

from bigridge.core.errors import MemoryLimitError
from bigridge.core.memory import BUFFERS_PER_THREAD, RUNTIME_BYTES, MemoryBudget


@pytest.mark.parametrize("limit", ["2GB", "2000 MB", 2_000_000_000, 2e9])
def test_a_limit_is_bytes_or_a_size(limit):
    assert MemoryBudget(limit).limit == 2 * 10**9


@pytest.mark.parametrize("limit", ["plenty", "-1GB", 0, True, float("nan"), float("inf"), [1]])
def test_anything_else_is_refused(limit):
    with pytest.raises(ValueError, match="memory_limit must be a number of bytes or a size"):
        MemoryBudget(limit)


@pytest.mark.parametrize("limit", ["450MB", "1GB", "64GB"])
@pytest.mark.parametrize("threads", [1, 64])
def test_the_shares_fit_in_the_limit(limit, threads):
    with dask.config.set(num_workers=threads):
        budget = MemoryBudget(limit)
    assert 1 <= budget.threads <= threads
    buffers = BUFFERS_PER_THREAD * budget.threads * budget.block_bytes
    assert RUNTIME_BYTES + buffers + budget.free < budget.limit


@pytest.mark.parametrize(("limit", "nbytes"), [("1MB", 0), ("500MB", 10**8), ("1GB", 10**10 + 1)])
def test_a_refusal_states_an_amount_that_is_enough(limit, nbytes):
    with pytest.raises(MemoryLimitError) as refusal:
        MemoryBudget(limit).hold(nbytes, "Sorting")
    budget = MemoryBudget(re.search(r"at least (\d+MB)", str(refusal.value))[1])
    assert budget.free >= nbytes


def test_what_is_held_temporarily_is_given_back():
    budget = MemoryBudget("1GB")
    free = budget.free
    with budget.temporarily():
        budget.hold(free - 10, "Sorting")
        with pytest.raises(MemoryLimitError, match="Merging needs a memory limit of at least"):
            budget.require(1000, "Merging")
    assert budget.free == free
