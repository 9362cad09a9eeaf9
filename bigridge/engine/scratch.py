"""Temporary folders, under Dask's `temporary-directory`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import dask.config

from bigridge.store.location import naming_full_disk


def new_scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder that is removed when the object is closed or collected."""
    parent = dask.config.get("temporary-directory", None)
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="bigridge-", dir=parent, ignore_cleanup_errors=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with new_scratch() as folder:
        yield Path(folder)


@contextmanager
def scratch_file(path: Path) -> Iterator[BinaryIO]:
    advice = "Free some space, or point DASK_TEMPORARY_DIRECTORY at a larger disk"
    with naming_full_disk(f"temporary files in {path.parent}", advice), path.open("wb") as file:
        yield file


def write_scratch(path: Path, *contents: memoryview) -> None:
    with scratch_file(path) as file:
        for content in contents:
            file.write(content)
