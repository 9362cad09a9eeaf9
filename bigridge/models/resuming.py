"""When a job's checkpoints are saved, and which one it starts from."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from time import monotonic
from typing import Any

import numpy as np

from bigridge.core.checkpoint import Checkpoint, State, gap_between_saves
from bigridge.core.errors import DataError, MemoryLimitError
from bigridge.core.secrets import errors_without_secrets
from bigridge.core.stopping import Stopped, Supervisor, supervisor
from bigridge.engine import vec
from bigridge.engine.engine import Engine
from bigridge.store import location
from bigridge.store.checkpoints import CheckpointFolder, report_other_versions
from bigridge.store.container import fingerprint_of

log = logging.getLogger("bigridge")

_started_here: set[str] = set()  # such as the other folds of a search, which are no surprise


def job_fingerprint(*inputs: Any) -> str:
    """Of numbers, text and arrays, in lists and dictionaries."""
    return fingerprint_of(_as_json(inputs))


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Integral):
        return int(value)
    if vec.is_in_parts(value):
        long_last = value if isinstance(value, vec.Vec) else value.T
        return fingerprint_of(list(vec.results(_as_json, long_last)))
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"A job's fingerprint cannot hold {value!r}.")
    digest = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
    return [array.shape, array.dtype.str, digest]


@contextmanager
def checkpointing(path: Any, job: str, engine: Engine) -> Iterator[Checkpoint]:
    """Start from the job's last checkpoint, save more as it goes, and save one at its end."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"checkpoint must be a folder's path or URL, not {path!r}.")
    folder, watcher = CheckpointFolder(path, job), supervisor.get() or Supervisor()
    state, earlier_passes = _restore(folder, engine)
    saver = _Saver(folder, engine, earlier_passes, watcher)
    checkpoint = Checkpoint(state, partial(saver.offer, state))
    if not checkpoint.is_resumed:
        saver.save({})  # a folder that cannot be written is found out before the work
    watcher.can_save = True
    try:
        yield checkpoint
        saver.offer(state, now=True)
    except MemoryLimitError as error:
        if not checkpoint.is_resumed:
            raise
        raise _with_way_out(error, folder) from None
    finally:
        watcher.can_save = False
    watcher.finished.append(folder.name)


def _with_way_out(error: MemoryLimitError, folder: CheckpointFolder) -> MemoryLimitError:
    return MemoryLimitError(
        f"{error} If the checkpoint was made with more memory, deleting {folder.url} may do."
    )


@errors_without_secrets()
def _restore(folder: CheckpointFolder, engine: Engine) -> tuple[State, int]:
    urls = folder.newest_first()
    for url in urls:
        try:
            found = folder.open(url)
            engine.budget.require(found.nbytes, f"Resuming from {url}")
            state = found.read(vec.restored)
        except MemoryLimitError as error:
            raise _with_way_out(error, folder) from None
        except (DataError, FileNotFoundError) as error:
            log.warning("A checkpoint is not used: %s", str(error).splitlines()[0])
            continue
        log.info("Resuming from %s, after %d passes.", url, found.passes)
        return state, found.passes
    if not urls:
        _report_other_jobs(folder)
    _started_here.add(folder.url)
    return {}, 0


def _report_other_jobs(folder: CheckpointFolder) -> None:
    report_other_versions(folder.shared_url, location.names_in(folder.shared_url))
    if others := folder.other_jobs():
        is_one = len(others) == 1
        log.log(
            logging.INFO if others <= _started_here else logging.WARNING,
            "Starting afresh: %s holds %s from other data or settings, which %s not used.",
            folder.shared_url,
            "a checkpoint" if is_one else f"{len(others)} checkpoints",
            "is" if is_one else "are",
        )


class _Saver:
    def __init__(
        self, folder: CheckpointFolder, engine: Engine, earlier_passes: int, watcher: Supervisor
    ) -> None:
        self._folder, self._engine, self._watcher = folder, engine, watcher
        self._earlier_passes, self._saved_passes = earlier_passes, 0
        self._started = monotonic()
        self._due = self._started + gap_between_saves(0.0, 0.0)

    def offer(self, state: State, *, now: bool = False) -> None:
        if now or self._watcher.wants_stop or monotonic() >= self._due:
            self.save(state)
        if self._watcher.wants_stop:
            passes = self._earlier_passes + self._saved_passes
            raise Stopped(f"Stopped after {passes} passes, saved in {self._folder.url}.")

    @errors_without_secrets()
    def save(self, state: State) -> None:
        before, self._saved_passes = monotonic(), self._engine.passes
        self._folder.save(state, self._earlier_passes + self._saved_passes)
        after = monotonic()
        self._due = after + gap_between_saves(after - before, after - self._started)
