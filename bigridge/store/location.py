"""Where a store lives, and how one is written all or nothing."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

PathLike = str | os.PathLike[str]
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def resolve(path: PathLike) -> str:
    """An absolute path or a URL, which names the same place in every process."""
    filesystem, inner = _filesystem(os.fspath(path))
    if isinstance(filesystem, LocalFileSystem):
        return str(Path(inner).expanduser().resolve())
    return os.fspath(path).rstrip("/")


def is_local(url: str) -> bool:
    return "://" not in url


def _filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    # A plain path is taken as it is: fsspec would read "::" in it as a chain of URLs.
    return (LocalFileSystem(), url) if is_local(url) else fsspec.url_to_fs(url)


def exists(url: str) -> bool:
    """Whether anything is there. An empty folder is nothing."""
    filesystem, inner = _filesystem(url)
    return bool(filesystem.ls(inner) if filesystem.isdir(inner) else filesystem.exists(inner))


def names_in(url: str) -> list[str]:
    """What a folder holds now. An absent folder holds nothing."""
    filesystem, inner = _filesystem(url)
    filesystem.invalidate_cache(inner)
    try:
        return [path.rstrip("/").rpartition("/")[2] for path in filesystem.ls(inner, detail=False)]
    except FileNotFoundError:
        return []


def remove(url: str) -> None:
    filesystem, inner = _filesystem(url)
    with suppress(FileNotFoundError):
        filesystem.rm(inner, recursive=True)


def read_files(url: str, keys: list[str]) -> list[bytes | None]:
    """The content of files in a folder, with None for each that is not there."""
    filesystem, inner = _filesystem(url)
    whole = [None] * len(keys)
    paths = [f"{inner}/{key}" for key in keys]
    contents = filesystem.cat_ranges(paths, whole, whole, on_error="return")
    for content in contents:
        if isinstance(content, Exception) and not isinstance(content, _ABSENT):
            raise content
    return [None if isinstance(content, _ABSENT) else content for content in contents]


def zarr_store(url: str, *, read_only: bool) -> Store:
    if is_local(url):
        return LocalStore(url, read_only=read_only)
    return FsspecStore.from_url(url, read_only=read_only)


def new_group(url: str) -> zarr.Group:
    return zarr.create_group(zarr_store(url, read_only=False), zarr_format=3)


@contextmanager
def all_or_nothing(url: str) -> Iterator[str]:
    """Yield a place to write a file or folder, whose content is at `url` if the block succeeds.

    On a local disk that is a hidden neighbour, renamed at the end. An object store has no rename,
    so there it is `url` itself, which must be free.
    """
    if not is_local(url):
        try:
            with naming_full_disk(url):
                yield url
        except BaseException:
            with suppress(OSError):
                remove(url)
            raise
        return

    target = Path(url)
    staging = target.with_name(f".{target.name[:48]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming_full_disk(url):
            staging.mkdir(parents=True)
            yield str(staging / "new")
            _swap_in(staging, target)
    finally:
        # If the old content could not be put back, its only copy is in the staging folder.
        if target.exists() or not (staging / "old").exists():
            shutil.rmtree(staging, ignore_errors=True)


def _swap_in(staging: Path, target: Path) -> None:
    try:
        if target.is_dir():
            target.rename(staging / "old")
        (staging / "new").replace(target)
    except BaseException:
        if (staging / "old").exists() and not target.exists():
            (staging / "old").rename(target)
        raise


@contextmanager
def naming_full_disk(place: str, advice: str = "Free some space") -> Iterator[None]:
    """Say which disk filled up, which the system's own error often does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or isinstance(error, _DiskFullError):
            raise
        raise _DiskFullError(
            error.errno, f"The disk is full while writing {place}. {advice}; nothing was changed."
        ) from error


class _DiskFullError(OSError):
    pass
