"""Recommendations in shards, which workers write, and which a killed command need not redo."""

import json
import uuid
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet

from bigridge import load_model
from bigridge.cli.tables import TableFile
from bigridge.core import progress
from bigridge.core.memory import MemoryBudget, working_alone
from bigridge.engine.dataset import Dataset
from bigridge.engine.sources import StoreSource
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.models.ids import UNSEEN, IdIndex, ids_or_positions
from bigridge.store import location
from bigridge.store.plain_file import PlainFile

_PHASE = "Recommending"
_FEWEST_ROWS, _MOST_SHARDS = 1000, 1000
# Readers of such a folder pass over names that start with an underscore.
_JOB, _SUCCESS = "_JOB", "_SUCCESS"
_LINES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Request:
    """What is the same for every row."""

    model_url: str
    top: int
    history: Dataset | None
    columns: np.ndarray | None
    keep_seen: bool

    def tables(self, model: Any, rows: np.ndarray | None) -> Iterator[pd.DataFrame]:
        """At least one."""
        return model._recommend_in_blocks(
            rows, self.top, self.history, self.columns, keep_seen=self.keep_seen
        )


class _Shard(NamedTuple):
    url: str
    rows: np.ndarray
    in_history: np.ndarray | None  # the positions of those that it has


class Shards:
    """A folder of numbered tables. Each appears whole, and `_SUCCESS` after the last."""

    def __init__(self, folder: str, format: str, job: str | None, *, overwrite: bool) -> None:
        """A folder of the same job is carried on with."""
        self.url, self._format, self._names = location.resolve(folder), format, list[str]()
        self._job = {"job": job or uuid.uuid4().hex, "format": format}
        if location.is_file(self.url):
            raise FileExistsError(f"{folder} is a file, and shards need a folder.")
        present = set(location.names_in(self.url))
        earlier = location.parse_json(location.read_file(self.url, _JOB)) if present else None
        if earlier is None and any(not name.startswith(".") for name in present):
            raise FileExistsError(f"{folder} holds other files.\nChoose a new or empty folder.")
        if earlier not in (None, self._job) and not overwrite:
            raise FileExistsError(
                f"{folder} holds other recommendations.\nChoose another path, or pass --overwrite."
            )
        self._is_stale = earlier != self._job or (overwrite and _SUCCESS in present)

    def write(self, request: Request, model: Any, rows: np.ndarray | None) -> dict[str, int]:
        """Returns how many shards there are, and how many of them were still to be written."""
        budget = model._budget()
        # These warn of unknown ids once, and not for each shard.
        ids, _ = model._asked_for(rows, request.history, request.top, budget)
        next(replace(request, history=None).tables(model, ids[:0]))

        if self._is_stale:
            self._start_afresh()
        shards, present = self._cut(ids, request.history), set(location.names_in(self.url))
        left = [x for x, name in zip(shards, self._names, strict=True) if name not in present]
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            if left and (pool := self._pool(request, budget)):
                _by_workers(request, left, pool)
            else:
                for done, shard in enumerate(left):
                    with progress.as_part("shard", done, len(left)):
                        _write_shard(request, model, shard)
        location.touch(location.child(self.url, _SUCCESS))
        return {"shards": len(shards), "written": len(left)}

    def tables(self) -> Iterator[pd.DataFrame]:
        """What `write` left as Parquet, in order."""
        for name in self._names:
            filesystem, path = location.filesystem_of(location.child(self.url, name))
            with filesystem.open(path, "rb") as file:
                shard = pyarrow.parquet.ParquetFile(file)
                if shard.metadata.num_rows == 0:
                    yield shard.read().to_pandas()
                yield from (batch.to_pandas() for batch in shard.iter_batches(_LINES_AT_ONCE))

    def _start_afresh(self) -> None:
        """In an order that lets no kill leave old shards under the new job's name."""
        location.remove(location.child(self.url, _SUCCESS))
        for name in location.names_in(self.url):
            if name.startswith("part-"):
                location.remove(location.child(self.url, name))
        if not location.is_local(self.url):
            location.remove(location.child(self.url, _JOB))
        file = PlainFile(location.child(self.url, _JOB), [], overwrite=True)
        file.write([json.dumps(self._job).encode()])

    def _cut(self, ids: np.ndarray, history: Dataset | None) -> list[_Shard]:
        """By the number of rows alone, so that a run with other memory or workers cuts alike."""
        step, places = max(_FEWEST_ROWS, -(-ids.size // _MOST_SHARDS)), None
        if history is not None:
            places = IdIndex(ids_or_positions(history.row_ids, len(history), "row_ids")).find(ids)
        runs = [slice(start, start + step) for start in range(0, ids.size or 1, step)]
        self._names = [f"part-{number:04}.{self._format}" for number in range(len(runs))]
        return [
            _Shard(
                location.child(self.url, name), ids[run], None if places is None else places[run]
            )
            for name, run in zip(self._names, runs, strict=True)
        ]

    def _pool(self, request: Request, budget: MemoryBudget) -> WorkerPool | None:
        stores = [request.model_url]
        if request.history is not None:
            assert isinstance(request.history._source, StoreSource)
            stores.append(request.history._source.container.url)
        files = [*(location.child(x, "zarr.json") for x in stores), location.child(self.url, _JOB)]
        return WorkerPool.sharing(files, budget, Stage())


def _by_workers(request: Request, shards: list[_Shard], pool: WorkerPool) -> None:
    runs = pool.runs([shard.rows.size for shard in shards])
    jobs = [partial(_write_shards, request, shards[run], pool.thread_limit) for run in runs]
    with closing(pool.do("recommend", _PHASE, jobs)) as results:
        list(results)


def _write_shards(request: Request, shards: list[_Shard], memory_limit: int) -> None:
    with working_alone():
        model = load_model(request.model_url, memory_limit=memory_limit)
        for shard in shards:
            if not location.exists(shard.url):  # A task may be repeated.
                _write_shard(request, model, shard)


def _write_shard(request: Request, model: Any, shard: _Shard) -> None:
    history = request.history
    # Without ids a history's rows are known by their positions, which a subset would change.
    if history is not None and shard.in_history is not None and history.row_ids is not None:
        places = np.unique(shard.in_history[shard.in_history != UNSEEN])
        request = replace(request, history=history[places] if places.size else None)
    output = TableFile(shard.url, [], [""], overwrite=True)
    output.write_frames(request.tables(model, shard.rows), MemoryBudget(model.memory_limit))
