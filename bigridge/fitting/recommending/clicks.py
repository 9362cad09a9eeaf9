"""What the drivers for clicks share: checked counts, and a search on a sample of the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bigridge.core.block import Axis, Block
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.engine.dataset import Dataset
from bigridge.engine.engine import Engine
from bigridge.engine.sources import Source
from bigridge.fitting.recommending.sample import Sample
from bigridge.fitting.recommending.search import AUTO, Choice, Ladder, Trial
from bigridge.fitting.recommending.weighting import COUNTS, NEVER, weighted

WORTH_A_STEP = 2e-3  # of the recall
_MOST_ENTRIES = 10_000_000  # to tune on
_LARGEST_COUNT = 1e15
_HALF_LIVES = 3.0 ** -np.arange(6)  # times the median age


class Tuned(NamedTuple):
    settings: Choice
    trials: list[Trial]
    popular_recall: float | None = None
    is_by_time: bool = False  # whether the latest entries were those held out


Search = Callable[[Engine, Sample, Choice, Checkpoint], Tuned]


def prepare(
    engine: Engine,
    data: Dataset,
    request: Choice,
    search: Search,
    seed: int | None,
    checkpoint: Checkpoint,
) -> tuple[Tuned, Source]:
    """Choose what is "auto" in the request, and weight the entries by their counts and ages."""
    are_ones = checkpoint.keep("are ones", check_counts, engine)
    if are_ones and request["counts"] == AUTO:
        request = request | {"counts": "binary"}

    def tune(part: Checkpoint) -> Tuned:
        engine.source_along(Axis.ROWS)  # A transposed copy outlasts the search.
        with engine.budget.temporarily():
            sample = Sample.of(engine, data._times, _MOST_ENTRIES, seed_for_rows(seed), part)
            tuned = search(engine, sample, request, part)
            baseline = sample.popular_recall(engine.budget) if tuned.trials else None
        return tuned._replace(popular_recall=baseline, is_by_time=sample.ages is not None)

    tuned = checkpoint.run("search", tune) if AUTO in request.values() else Tuned(request, [])
    counts = "raw" if are_ones else tuned.settings["counts"]
    now = data._times.span[1] if data._times else None
    return tuned, weighted(data, counts, tuned.settings["half_life"], now, engine.budget)


def seed_for_rows(seed: int | None) -> int:
    """A stream apart from that of the first factors."""
    return int(np.random.default_rng(seed).integers(2**63))


def ladders_of_worth(sample: Sample, request: Choice) -> dict[str, Ladder]:
    half_lives = [NEVER]
    if sample.ages is not None and sample.ages.any():
        half_lives += (np.median(sample.ages[sample.ages > 0]) * _HALF_LIVES).tolist()
    return {
        "counts": Ladder(COUNTS, COUNTS.index("log")).unless(request["counts"]),
        "half_life": Ladder(half_lives).unless(request["half_life"]),
    }


def check_counts(engine: Engine) -> bool:
    """Whether all are 1. It takes one pass."""
    n_bad, n_others = engine.along_either().sum("counts", _add_counts, (2,))
    engine.release()
    if n_bad:
        raise DataError(
            f"Counts must be from 0 to {_LARGEST_COUNT:g}, and {n_bad:,.0f} of "
            f"{engine.source.nnz:,} are negative or larger.\n"
            "Fix them or, if they are ratings, use MatrixCompletion (--model ratings)."
        )
    return not n_others


def _add_counts(block: Block, total: np.ndarray) -> None:
    values = block.values
    total += np.sum((values < 0) | (values > _LARGEST_COUNT)), np.sum(values != 1)
