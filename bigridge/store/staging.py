"""Replacing a local file or folder by way of a hidden neighbour, and clearing up after a kill.

The neighbour holds `new`, for a moment `old`, and a lock. The system lets go of the lock when its
process dies, which tells a killed writer's folder from a live one's.
"""

import errno
import glob
import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from locket import LockError, lock_file  # type: ignore[import-untyped]

PRIVATE = 0o700
_LONGEST_NAME = 48  # characters, of up to four bytes in a file name of 255


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a place to write, which is renamed to `target` if the block succeeds."""
    for folder in _abandoned(target):
        _discard(folder, target)
    with ExitStack() as stack:
        folder = _new_folder(target, stack)
        try:
            yield folder / "new"
            found = _inode_of(target)  # The caller has agreed to replace this, and syncing is slow.
            if found is not None:
                _copy_access(target, folder / "new")
            SyncedFiles().add_trees(folder / "new")  # A rename can reach the disk before these do.
            # Some file systems lock within one machine only.
            if not (folder / "lock").exists() or _inode_of(target) != found:
                raise FileExistsError(f"Another process began to write {target}, so this one ends.")
            if target.is_dir():
                target.rename(folder / "old")
            (folder / "new").replace(target)
            _sync(target.parent)  # or the old one's removal could reach the disk first
        finally:
            _discard(folder, target)


def _copy_access(old: Path, new: Path) -> None:
    """So that nobody can read the new file or folder who could not read the old."""
    if old.is_dir() and (file := next(filter(Path.is_file, old.iterdir()), None)):
        for inner in filter(Path.is_file, new.rglob("*")):
            _copy_access(file, inner)
    status = old.stat()
    with suppress(PermissionError):
        if new.stat().st_gid != status.st_gid:
            os.chown(new, -1, status.st_gid)
    with suppress(PermissionError):  # Some file systems have no modes.
        shutil.copystat(old, new)  # It takes any access list along, and the times.
        os.utime(new)
        lost_group = 0 if new.stat().st_gid == status.st_gid else stat.S_IRWXG
        new.chmod(stat.S_IMODE(status.st_mode) & ~lost_group)


def _inode_of(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None


class SyncedFiles:
    """Files that are known to be on the disk, so that a growing tree can be synced often."""

    def __init__(self) -> None:
        self._versions: set[int] = set()

    def add_trees(self, *roots: Path) -> None:
        for root in filter(Path.exists, roots):
            for path in (*root.rglob("*"), root):
                if path.is_dir():
                    _sync(path)
                elif is_finished_file(path):
                    self._add(path)

    def _add(self, path: Path) -> None:
        status = path.stat()
        if (version := hash((path, status.st_ino, status.st_mtime_ns))) not in self._versions:
            _sync(path)
            self._versions.add(version)


def is_finished_file(path: Path) -> bool:
    """Chunks and scratch files are written under such a name, and then renamed."""
    return path.suffix != ".partial" and path.is_file()


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """With its parents, each of which is lost in a crash unless the one above it is synced."""
    for path in reversed((folder, *folder.parents)):
        if not path.is_dir():
            path.mkdir(mode if path == folder else 0o777, exist_ok=True)
            _sync(path.parent)


def _sync(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    except PermissionError:  # Windows opens no folder, and one may be writable but not readable.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems have no sync.
            raise
    finally:
        os.close(descriptor)


def recover(target: Path) -> None:
    """Put back what a writer had moved aside when it was killed."""
    if not target.exists():
        for folder in _abandoned(target):
            _put_back(folder, target)


def _new_folder(target: Path, stack: ExitStack) -> Path:
    """A neighbour that is locked until the stack closes."""
    while True:
        folder = target.with_name(f".{_short_name(target)}.{uuid.uuid4().hex[:8]}.partial")
        make_folder(folder.parent)
        folder.mkdir(PRIVATE)
        try:
            stack.enter_context(lock_file(folder / "lock"))
        except FileNotFoundError:
            continue  # until it was locked, another writer could take it for abandoned
        except OSError:  # a file system without locks, where no folder counts as abandoned
            (folder / "lock").touch()
        if (folder / "lock").exists():
            return folder


def _abandoned(target: Path) -> Iterator[Path]:
    """The neighbours whose writers are dead, each locked until the next is asked for."""
    pattern = f".{glob.escape(_short_name(target))}.{'[0-9a-f]' * 8}.partial"
    for folder in list(target.parent.glob(pattern)):
        with suppress(LockError, OSError), lock_file(folder / "lock", timeout=0, retry_period=0):
            yield folder


def _short_name(target: Path) -> str:
    if len(target.name) <= _LONGEST_NAME:
        return target.name
    return target.name[:_LONGEST_NAME] + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]


def _put_back(folder: Path, target: Path) -> None:
    if (folder / "old").exists() and (folder / "new").exists() and not target.exists():
        (folder / "old").rename(target)


def _discard(folder: Path, target: Path) -> None:
    _put_back(folder, target)  # if that fails, the only copy stays where it is
    with suppress(OSError):
        (folder / "lock").unlink()
    shutil.rmtree(folder, ignore_errors=True)
