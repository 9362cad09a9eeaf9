"""What the models of clicks share: the options that weight a click, and their search."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bigridge.core.block import Axis
from bigridge.core.checkpoint import Checkpoint
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.engine import Engine
from bigridge.engine.sources import Source
from bigridge.fitting.recommending.clicks import Search, Tuned, check_counts, prepare
from bigridge.fitting.recommending.search import AUTO, Choice, table_of
from bigridge.fitting.recommending.weighting import COUNTS, NEVER, counted_together, weighted
from bigridge.models import options
from bigridge.models.ids import UNSEEN
from bigridge.models.job import Job
from bigridge.models.recommender import Recommender
from bigridge.store.container import Container

# What "auto" means beside a numeric alpha, and what a model that 0.2.0 saved was fitted with.
_UNWEIGHTED = {"row_power": 0.0, "column_power": 0.0, "counts": "raw", "half_life": None}


class Work(NamedTuple):
    """A fit whose settings are chosen."""

    tuned: Tuned
    clicks: Source  # weighted by their counts and ages
    checkpoint: Checkpoint


class ClickModel(Recommender):
    counts: str
    half_life: float | str | None
    row_power_: float
    column_power_: float
    counts_: str
    half_life_: float | None
    _latest_time_: float | None = None  # from which ages are counted
    _needs_values = True
    _for_unseen_pairs = "score by popularity if the row is unseen, or 0 if the column is"

    @abstractmethod
    def _scores_of_known(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """For pairs of positions."""

    def _request(self, start: "ClickModel | None", **largest: float) -> Choice:
        """The options, checked. `largest` bounds those that are numbers, beside the powers."""
        request: Choice = {}
        for name, bound in (largest | {"row_power": 1, "column_power": 1}).items():
            number = options.number_or_auto(getattr(self, name), name, bound)
            request[name] = AUTO if number is None else number
        request["counts"] = _checked_counts(self.counts)
        request["half_life"] = _checked_half_life(self.half_life)
        for name in [name for name, value in request.items() if value == AUTO]:
            if start is not None:
                request[name] = getattr(start, f"{name}_")
            elif request["alpha"] != AUTO:
                request[name] = _UNWEIGHTED.get(name, AUTO)
        return request | {"half_life": request["half_life"] or NEVER}

    @contextmanager
    def _fitting(
        self, job: Job, request: Choice, search: Search, seed: int | None
    ) -> Iterator[Work]:
        if (times := job.data._times) is not None:
            if job.parameters["checkpoint"] is not None:
                sources = times.first, times.latest
                job.inputs["times"] = tuple(x.fingerprint(job.budget.block_bytes) for x in sources)
        elif request["half_life"] not in (AUTO, NEVER):
            raise DataError(
                f"half_life is {request['half_life']:g}, but {job.data._name} has no times.\n"
                "Name their column with time (--time), or pass half_life=None (--half-life none)."
            )
        job.inputs["request"] = request
        with job.fitting(type(self).__name__) as checkpoint:
            yield Work(
                *prepare(job.engine, job.data, request, search, seed, checkpoint), checkpoint
            )

    def _adopt_clicks(
        self, job: Job, ids: tuple[np.ndarray, np.ndarray], work: Work, *, is_started: bool
    ) -> None:
        (choice, trials, popular_recall, is_by_time), times = work.tuned, job.data._times
        self.alpha_, self.counts_ = choice["alpha"], choice["counts"]
        self.row_power_, self.column_power_ = choice["row_power"], choice["column_power"]
        self.half_life_ = None if choice["half_life"] == NEVER else choice["half_life"]
        self._latest_time_ = None if times is None else times.span[1]
        names = [name for name in choice if name != "half_life" or times is not None]
        self.trials_ = table_of(trials, names, "recall")
        is_copy = work.clicks is not job.data._source
        rated = work.clicks if is_copy else job.engine.source_along(Axis.ROWS)
        facts = {"baseline": popular_recall, "validates_later": is_by_time}
        self._adopt_data(job, ids, rated, is_started=is_started, **facts)

    def _open_bulk(self, container: Container) -> None:
        super()._open_bulk(container)
        for name, value in _UNWEIGHTED.items():
            self.__dict__.setdefault(f"{name}_", value)

    def _scores_at(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        scores, is_known = np.zeros(i.size), (i != UNSEEN) & (j != UNSEEN)
        scores[is_known] = self._scores_of_known(i[is_known], j[is_known])
        if (is_new := (i == UNSEEN) & (j != UNSEEN)).any():
            scores[is_new] = self._popularity[j[is_new]]
        return scores

    def _history_source(self, data: Dataset, budget: MemoryBudget) -> Source:
        if data.nnz == 0:
            return data._source
        check_counts(Engine(data._source, budget, is_local=True))
        return weighted(data, self.counts_, self.half_life_ or NEVER, self._latest_time_, budget)

    def _together(self, trained: np.ndarray, added: np.ndarray) -> np.ndarray:
        together = counted_together(trained, added, self.counts_)
        return np.where(np.isnan(together), np.fmax(trained, added), together)


def _checked_counts(counts: Any) -> str:
    if not (isinstance(counts, str) and counts in (AUTO, *COUNTS)):
        raise ValueError(f"counts must be one of auto, {', '.join(COUNTS)}, not {counts!r}.")
    return counts


def _checked_half_life(given: Any) -> float | str | None:
    if given is None or (isinstance(given, str) and given == AUTO):
        return given
    if isinstance(given, bool) or not (isinstance(given, Real) and float(given) > 0):
        raise ValueError(
            f'half_life must be "auto", None or a number above 0, such as 30 for as many days, '
            f"not {given!r}."
        )
    return float(given)
