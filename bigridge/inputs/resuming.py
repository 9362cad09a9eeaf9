"""A conversion that is saved as it goes, in a folder of its own within the checkpoint folder.

draft/        the store so far, which is linked or copied into place when it is whole
stages/       the scratch files of the stage in hand
temporary/    scratch files that a resumed conversion makes again
<job>/        the state, as a fit saves it, once the files that it counts on are on the disk
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

import zarr
from locket import LockError, lock_file  # type: ignore[import-untyped]

from bigridge.core import progress
from bigridge.core.checkpoint import State, gap_between_saves
from bigridge.core.errors import DataError
from bigridge.core.stopping import Stopped, Supervisor, supervisor
from bigridge.engine.pipeline import map_in_order
from bigridge.engine.scratch import scratch_under
from bigridge.engine.stages import Stage
from bigridge.store import location, staging
from bigridge.store.arrays import slabs
from bigridge.store.checkpoints import CheckpointFolder, folder_name, report_other_versions
from bigridge.store.container import ContainerWriter, check_writable, creating, fingerprint_of
from bigridge.store.drafts import Draft

log = logging.getLogger("bigridge")

_PREFIX = "convert-"
_BULKY = ("draft", "stages", "temporary")
_FAILED = "failed"  # marks a conversion that bad input ended, whose files are expected to change
_FILES_AT_ONCE = 4


def conversion_folder(checkpoint: Any, output: location.PathLike) -> Path:
    """Not named after the input, so that a run with other input meets what is saved there."""
    if not isinstance(checkpoint, str | os.PathLike) or not os.fspath(checkpoint):
        raise ValueError(f"checkpoint must be a folder's path, not {checkpoint!r}.")
    shared, url = location.resolve(checkpoint), location.resolve(output)
    if not location.is_local(shared):
        raise ValueError(
            f"A conversion cannot keep its scratch files at {shared}.\n"
            "Give checkpoint (--checkpoint) a folder on a local or shared disk."
        )
    if Path(shared).is_relative_to(url):
        raise ValueError(f"The checkpoint {shared} lies within the output.\nChoose another folder.")
    return Path(shared) / f"{_PREFIX}{folder_name(fingerprint_of(url))}"


def discard(folder: Path) -> None:
    """The state goes first, so that a kill never leaves one without its files."""
    for name in sorted(location.names_in(str(folder)), key=_BULKY.__contains__):
        shutil.rmtree(folder / name, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


def write_resumably(
    write: Callable[[ContainerWriter, Stage], None],
    folder: Path,
    inputs: str,
    store: location.PathLike,
    *,
    job: str,
    overwrite: bool,
) -> None:
    """Write and publish a dataset. `inputs` is the fingerprint of all that its content follows."""
    check_writable(store, "dataset", overwrite=overwrite)
    with _locked(folder), location.naming_full_disk(str(folder)):
        saved = CheckpointFolder(folder, inputs)
        state, url = _restore(saved, folder), str(folder / "draft")
        is_resumed, saver = bool(state), _Saver(saved, state, folder)
        try:
            group = zarr.open_group(location.zarr_store(url, read_only=False), zarr_format=3)
            draft = ContainerWriter(Draft(url, group, {}))
            with scratch_under(folder / "temporary"):
                write(draft, Stage(state, saver, folder / "stages"))
            if is_resumed:
                _verify(draft)
            with creating(store, "dataset", overwrite=overwrite, job=job) as container:
                _copy(draft, container)
        except Stopped:
            saver.save()
            raise Stopped(f"Stopped, with the conversion so far saved in {folder}.") from None
        except DataError as error:
            if url in str(error):  # It is the draft that is damaged.
                discard(folder)
                raise DataError(f"{error}\nThe next run starts the conversion afresh.") from error
            # What is saved still serves if the fault passes, as a network's may.
            (folder / _FAILED).touch()
            raise
        except FileNotFoundError as error:
            if not Path(error.filename or "").is_relative_to(folder):
                raise
            raise DataError(
                f"The checkpoint has lost {error.filename}.\nDelete {folder} to start afresh."
            ) from error
        discard(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    location.make_private(str(folder))
    with ExitStack() as stack:
        try:
            with suppress(OSError):  # Some file systems have no locks.
                stack.enter_context(lock_file(folder / "lock", timeout=0, retry_period=0))
        except LockError:
            raise FileExistsError(
                f"Another process is converting in {folder}.\nWait for it to end."
            ) from None
        yield


def _restore(saved: CheckpointFolder, folder: Path) -> State:
    if saved.other_jobs() and not (folder / _FAILED).exists():
        raise ValueError(
            f"{folder} holds an unfinished conversion to the same output, but of other files, of "
            "files that have changed since, or with other options.\nRun it as it was to carry on, "
            "or delete that folder to start afresh."
        )
    for place in (*saved.other_jobs(), str(folder / "temporary"), str(folder / _FAILED)):
        location.remove(place)
    for url in saved.newest_first():
        try:
            state = saved.open(url).read()
        except (DataError, FileNotFoundError) as error:
            log.warning("A checkpoint is not used: %s", str(error).splitlines()[0])
            break  # The files of an older one may be gone.
        log.info("Resuming the conversion from %s.", folder)
        return state
    for place in (saved.url, *(str(folder / name) for name in _BULKY)):
        location.remove(place)
    neighbours = folder.parent.glob(f"{_PREFIX}*")
    report_other_versions(str(folder.parent), (x.name.removeprefix(_PREFIX) for x in neighbours))
    return {}


class _Saver:
    def __init__(self, saved: CheckpointFolder, state: State, folder: Path) -> None:
        self._saved, self._state, self._folder = saved, state, folder
        self._watcher, self._synced = supervisor.get() or Supervisor(), staging.SyncedFiles()
        self._started = monotonic()
        self._due = self._started + gap_between_saves(0.0, 0.0)

    @contextmanager
    def step(self) -> Iterator[None]:
        self._watcher.can_save = True
        try:
            yield
            if monotonic() >= self._due:
                self.save()
        finally:
            self._watcher.can_save = False
        if self._watcher.wants_stop:
            raise Stopped

    def save(self) -> None:
        before = monotonic()
        self._synced.add_trees(self._folder / "draft", self._folder / "stages")
        self._saved.save(self._state, passes=0)
        after = monotonic()
        self._due = after + gap_between_saves(after - before, after - self._started)


def _verify(draft: ContainerWriter) -> None:
    """Anything may have befallen the draft between two runs, such as a purge of old files."""
    for done, name in enumerate(draft.manifest):
        for _ in slabs(zarr.open_array(draft.group.store_path / name, mode="r"), draft.url):
            progress.report("Verifying", done / len(draft.manifest))


def _copy(draft: ContainerWriter, container: ContainerWriter) -> None:
    """The draft stays whole until the store is published."""
    root = Path(draft.url)
    files = [path for path in root.glob("*/**/*") if staging.is_finished_file(path)]

    def copy(path: Path) -> None:
        location.link_or_copy(path, f"{container.url}/{path.relative_to(root).as_posix()}")

    for done, _ in enumerate(map_in_order(copy, files, _FILES_AT_ONCE), 1):
        progress.report("Publishing", done / len(files))
    container.description, container.manifest = draft.description, draft.manifest
