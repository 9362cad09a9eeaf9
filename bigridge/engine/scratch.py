"""Temporary folders, under Dask's `temporary-directory`."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import dask.config

from bigridge.store.location import naming_full_disk


def scratch_parent() -> Path:
    parent = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    return parent


def new_scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder that is removed when the object is closed or collected."""
    parent = scratch_parent()
    return tempfile.TemporaryDirectory(prefix="bigridge-", dir=parent, ignore_cleanup_errors=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with new_scratch() as folder:
        yield Path(folder)


def naming_full_scratch(folder: Path) -> AbstractContextManager[None]:
    advice = "Free some space, or point DASK_TEMPORARY_DIRECTORY at a larger disk"
    return naming_full_disk(f"temporary files in {folder}", advice)


@contextmanager
def scratch_file(path: Path) -> Iterator[BinaryIO]:
    with naming_full_scratch(path.parent), path.open("wb") as file:
        yield file


def write_scratch(path: Path, *contents: memoryview) -> None:
    with scratch_file(path) as file:
        for content in contents:
            file.write(content)
