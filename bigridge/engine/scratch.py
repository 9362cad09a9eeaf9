"""Temporary folders, under Dask's `temporary-directory`."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

import dask.config

from bigridge.engine.pipeline import wait_for_started_work
from bigridge.store.location import naming_full_disk

MORE_SCRATCH = "point DASK_TEMPORARY_DIRECTORY, or a conversion's checkpoint, at a larger disk"
_parent: ContextVar[Path | None] = ContextVar("scratch_parent", default=None)


@contextmanager
def scratch_under(parent: Path) -> Iterator[None]:
    """For a job that can be resumed, which then finds and removes what a killed run has left."""
    token = _parent.set(parent)
    try:
        yield
    finally:
        _parent.reset(token)


def scratch_parent() -> Path:
    configured = _parent.get() or dask.config.get("temporary-directory", None)
    parent = Path(configured or tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    return parent


def new_scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder that is removed when the object is closed or collected."""
    parent = scratch_parent()
    return tempfile.TemporaryDirectory(prefix="bigridge-", dir=parent, ignore_cleanup_errors=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    scratch = new_scratch()
    try:
        yield Path(scratch.name)
    finally:
        remove_scratch(scratch)


def remove_scratch(scratch: tempfile.TemporaryDirectory[str]) -> None:
    wait_for_started_work()  # which could add a file while the folder is removed
    scratch.cleanup()


def naming_full_scratch(folder: Path) -> AbstractContextManager[None]:
    return naming_full_disk(f"temporary files in {folder}", f"Free some space, or {MORE_SCRATCH}")


@contextmanager
def scratch_file(path: Path) -> Iterator[BinaryIO]:
    with naming_full_scratch(path.parent), path.open("wb") as file:
        yield file


def write_scratch(path: Path, *contents: memoryview) -> None:
    """By way of a rename, as a task that is repeated may write a file while another reads it."""
    unfinished = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    with scratch_file(unfinished) as file:
        for content in contents:
            file.write(content)
    unfinished.replace(path)
