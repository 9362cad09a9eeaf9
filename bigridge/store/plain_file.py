"""A file that is not a store: checked before any work is done, and written all or nothing."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from fsspec.spec import AbstractBufferedFile

from bigridge.core.secrets import errors_without_secrets
from bigridge.store import location


@errors_without_secrets()
def check_place(out: str, inputs: Iterable[str]) -> None:
    """Refuse an output that would harm an input, or that cannot be created."""
    url = location.resolve(out)
    for given in inputs:
        if _is_within(url, theirs := location.resolve(given)) or _is_within(theirs, url):
            raise FileExistsError(
                f"Writing {out} would change the input {given}.\nChoose another path."
            )
    if location.is_local(url):
        folder = next(parent for parent in Path(url).parents if parent.exists())
        if not folder.is_dir():
            raise NotADirectoryError(f"{out} cannot be written, because {folder} is not a folder.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise PermissionError(f"{out} cannot be written, because {folder} is read-only.")


def _is_within(inner: str, outer: str) -> bool:
    """Files are compared, as one can have several names: by case, by a link or by a mount."""
    if PurePath(inner).is_relative_to(outer):
        return True
    if not (location.is_local(inner) and location.is_local(outer) and Path(outer).exists()):
        return False
    return any(x.exists() and x.samefile(outer) for x in (Path(inner), *Path(inner).parents))


class PlainFile:
    """A file to write. One that is there already, and may not be replaced, must match instead."""

    @errors_without_secrets()
    def __init__(self, path: str, inputs: Iterable[str], *, overwrite: bool) -> None:
        check_place(path, inputs)
        self.url = location.resolve(path)
        self._filesystem, self._path = location.filesystem_of(self.url)
        exists = self._filesystem.exists(self._path)
        if exists and not self._filesystem.isfile(self._path):
            raise FileExistsError(f"{path} exists and is not a plain file.\nChoose another path.")
        self.is_kept: bool = exists and not (overwrite and location.is_local(self.url))

    def check_starts_with(self, *beginnings: bytes) -> None:
        """Refuse, before the content is known, a file that cannot match it."""
        if self.is_kept:
            head = self._filesystem.head(self._path, max(map(len, beginnings)))
            if not head.startswith(beginnings):
                raise self._differs()

    @errors_without_secrets()
    def write(self, pieces: Iterable[bytes]) -> None:
        if self.is_kept:
            with self._filesystem.open(self._path, "rb") as file:
                if any(file.read(len(piece)) != piece for piece in pieces) or file.read(1):
                    raise self._differs()
            return
        with location.all_or_nothing(self.url) as staging:
            filesystem, path = location.filesystem_of(staging)
            with filesystem.open(path, "wb") as file:
                try:
                    for piece in pieces:
                        file.write(piece)
                except BaseException:
                    if isinstance(file, AbstractBufferedFile):  # Closing would upload the part.
                        file.discard()
                        file.closed = True
                    raise

    def _differs(self) -> FileExistsError:
        is_local = location.is_local(self.url)
        remedy = "pass overwrite=True (--overwrite)" if is_local else "delete it first"
        return FileExistsError(
            f"{self.url} already exists, with other content.\nChoose another path, or {remedy}."
        )
