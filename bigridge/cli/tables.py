"""Writing CSV a slice of rows at a time, all or nothing."""

import csv
import io
import time
from collections.abc import Iterable, Sequence
from typing import Any

import fsspec

from bigridge.cli.results import Result
from bigridge.store import location

BYTES_PER_CELL = 128  # as a Python object and as text
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Numbers get the fewest digits that read back exactly."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def as_cell(label: Any) -> Any:
    """An id that a spreadsheet will not run as a formula."""
    return f"'{label}" if isinstance(label, str) and label.startswith(_STARTS_A_FORMULA) else label


class OutputFile:
    """A file to write. One that is there already, and may not be replaced, must match instead."""

    def __init__(self, path: str, *, overwrite: bool) -> None:
        self.url = location.resolve(path)
        self._filesystem, self._path = fsspec.url_to_fs(self.url)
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

    def write(self, pieces: Iterable[bytes]) -> None:
        if self.is_kept:
            with self._filesystem.open(self._path, "rb") as file:
                if any(file.read(len(piece)) != piece for piece in pieces) or file.read(1):
                    raise self._differs()
            return
        with location.all_or_nothing(self.url) as staging:
            filesystem, path = fsspec.url_to_fs(staging)
            with filesystem.open(path, "wb") as file:
                for piece in pieces:
                    file.write(piece)

    def result(self, facts: Result, started: float) -> Result:
        seconds = round(time.monotonic() - started, 2)
        return {"path": self.url, **facts, "reused": self.is_kept, "seconds": seconds}

    def _differs(self) -> FileExistsError:
        remedy = "pass --overwrite" if location.is_local(self.url) else "delete it first"
        return FileExistsError(
            f"{self.url} already exists, with other content.\nChoose another path, or {remedy}."
        )
