"""Where a store lives, and how one is written all or nothing."""

import errno
import glob
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator, ValuesView
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import fsspec
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from bigridge.core.secrets import errors_without_secrets
from bigridge.core.threads import thread_pool
from bigridge.store import staging

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")
_WEB = ("http://", "https://")
_S3 = ("s3://", "s3a://")
_DEEPEST_JSON = 200  # What reads it recurses, a few calls for each level.
_NESTED = (list, ValuesView)
_READ_ERRORS = (errno.EIO, errno.ESTALE)
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def resolve(path: PathLike) -> str:
    """An absolute path or a URL, which names the same place in every process."""
    filesystem, inner = filesystem_of(os.fspath(path))
    if isinstance(filesystem, LocalFileSystem):
        return str(Path(inner).expanduser().resolve())
    return os.fspath(path).rstrip("/")


def is_local(url: str) -> bool:
    return "://" not in url


def split_query(url: str) -> tuple[str, str]:
    """A web address's path, and its query with the "?". Elsewhere that sign belongs to the path."""
    if not url.lower().startswith(_WEB):
        return url, ""
    path, mark, query = url.partition("?")
    return path, mark + query


def child(url: str, name: str) -> str:
    """A signature that holds for a folder stays at the end."""
    path, query = split_query(url)
    return f"{path.rstrip('/')}/{name}{query}"


@errors_without_secrets()
def filesystem_of(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """A file system that sees what is there now, and the path in it."""
    if is_local(url):  # taken as it is: fsspec would read "::" in it as a chain of URLs
        return LocalFileSystem(), url
    if url.startswith(_S3) and find_spec("s3fs") is None:
        raise ValueError(f"{url} is on S3, which needs s3fs.\nInstall bigridge with its s3 extra.")
    return fsspec.url_to_fs(url, **_options_for(url))


def _options_for(url: str) -> dict[str, Any]:
    # A remembered listing would hide what Zarr, the workers and other processes have written.
    options: dict[str, Any] = {"use_listings_cache": False}
    if url.startswith(_S3):
        options["max_concurrency"] = 1  # Or s3fs asks for each chunk's size before it fetches it.
    if split_query(url)[1] and url.isascii() and " " not in url:
        options["encoded"] = True  # A signature must arrive letter for letter.
    return options


def exists(url: str) -> bool:
    """Whether anything is there. An empty folder is nothing."""
    filesystem, inner = filesystem_of(url)
    return bool(filesystem.ls(inner) if filesystem.isdir(inner) else filesystem.exists(inner))


def is_file(url: str) -> bool:
    filesystem, inner = filesystem_of(url)
    return filesystem.isfile(inner)


def names_in(url: str) -> list[str]:
    """What a folder holds now. An absent folder holds nothing."""
    filesystem, inner = filesystem_of(url)
    try:
        return [path.rstrip("/").rpartition("/")[2] for path in filesystem.ls(inner, detail=False)]
    except FileNotFoundError:
        return []


def remove(url: str) -> None:
    filesystem, inner = filesystem_of(url)
    with suppress(FileNotFoundError):
        if is_local(url) or not glob.has_magic(inner):
            filesystem.rm(inner, recursive=True)
        else:
            # `rm` would take the path for a pattern, and in some versions even an escaped one.
            for name in filesystem.find(inner):
                filesystem.rm_file(name)


def touch(url: str) -> None:
    filesystem, inner = filesystem_of(url)
    if is_local(url):
        Path(url).parent.mkdir(parents=True, exist_ok=True)
    filesystem.touch(inner)


def link_or_copy(file: Path, url: str) -> None:
    """For a file that will never change, as a link shares its content."""
    if not is_local(url):
        filesystem, inner = filesystem_of(url)
        filesystem.pipe_file(inner, file.read_bytes())
        return
    Path(url).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, url)
    except OSError:  # It is on another file system, or on one without links.
        shutil.copyfile(file, url)


def make_private(url: str) -> None:
    """Make a local folder that only its owner can enter, for scratch work on a user's data."""
    if is_local(url):
        staging.make_folder(Path(url), staging.PRIVATE)


def recover(url: str) -> None:
    """Put back a local store whose overwriting was killed between its two renames."""
    if is_local(url):
        staging.recover(Path(url))


@errors_without_secrets()
def read_files(url: str, keys: list[str]) -> list[bytes | None]:
    """The content of files in a folder, with None for each that is not there."""
    filesystem, inner = filesystem_of(url)
    whole = [None] * len(keys)
    paths = [child(inner, key) for key in keys]
    contents = filesystem.cat_ranges(paths, whole, whole, on_error="return")
    for key, content in zip(keys, contents, strict=True):
        if isinstance(content, Exception) and (
            not isinstance(content, _ABSENT) or _lacks_bucket(content)
        ):
            with naming_file(child(url, key)), _naming_missing_bucket(url):
                raise content
    return [None if isinstance(content, _ABSENT) else content for content in contents]


def read_file(url: str, key: str) -> bytes | None:
    return read_files(url, [key])[0]


def parse_json(content: bytes | None) -> Any:
    """None unless it is JSON of a depth that metadata can have."""
    try:
        parsed = json.loads(content or b"")
    except (ValueError, RecursionError):
        return None
    level = [parsed]
    for _ in range(_DEEPEST_JSON):
        lists = (node.values() if isinstance(node, dict) else node for node in level)
        level = [x for items in lists if isinstance(items, _NESTED) for x in items]
        if not level:
            return parsed
    return None


def zarr_store(url: str, *, read_only: bool) -> Store:
    if is_local(url):
        return LocalStore(url, read_only=read_only)
    return FsspecStore.from_url(url, _options_for(url), read_only=read_only)


def new_group(url: str) -> zarr.Group:
    return uninterrupted(lambda: zarr.create_group(zarr_store(url, read_only=False), zarr_format=3))


def uninterrupted(write: Callable[[], Result]) -> Result:
    """Zarr writes on a thread of its own, which would go on while a signal's clean-up runs."""
    if threading.current_thread() is not threading.main_thread():
        return write()
    with thread_pool(1) as pool:
        return pool.submit(write).result()


@contextmanager
def all_or_nothing(url: str) -> Iterator[str]:
    """Yield a place to write a file or folder, whose content is at `url` if the block succeeds.

    On a local disk that is a hidden neighbour, renamed at the end. An object store has no rename,
    so there it is `url` itself, which must be free.
    """
    with naming_full_disk(url), _naming_missing_bucket(url):
        if is_local(url):
            with staging.replacing(Path(url)) as place:
                yield str(place)
            return
        try:
            yield url
        except BaseException:
            with suppress(OSError):
                remove(url)
            raise


def _lacks_bucket(error: BaseException) -> bool:
    return "NoSuchBucket" in str(error.__cause__)


@contextmanager
def _naming_missing_bucket(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if not _lacks_bucket(error):
            raise
        raise FileNotFoundError(
            f"The bucket of {url} does not exist.\nCheck its name, or create it first."
        ) from error


@contextmanager
def naming_file(name: str) -> Iterator[None]:
    """The system names a file that it cannot open, but not one that it cannot read."""
    try:
        yield
    except Exception as error:
        # An object store's refusal has no number, and a web server's is no OSError.
        is_denied = isinstance(error, PermissionError) and error.errno is None
        if is_denied or getattr(error, "status", None) in (401, 403):
            raise PermissionError(
                f"{name} does not exist, or may not be read.\nCheck it, and your credentials."
            ) from error
        if isinstance(error, OSError) and error.errno in _READ_ERRORS and error.filename is None:
            error.filename = name
        raise


@contextmanager
def naming_full_disk(place: str, advice: str = "Free some space") -> Iterator[None]:
    """Say which disk filled up, which the system's own error often does not."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EFBIG and error.filename is None:
            error.filename = place
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or isinstance(error, _DiskFullError):
            raise
        raise _DiskFullError(
            error.errno, f"The disk is full while writing {place}. {advice}; nothing was changed."
        ) from error


class _DiskFullError(OSError):
    pass
