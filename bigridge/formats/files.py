"""The files that a source names, and their text in chunks of whole lines."""

import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from glob import has_magic
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import fsspec
import numpy as np
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.limits import MAX_LINE_BYTES
from bigridge.core.memory import MemoryBudget
from bigridge.store.foreign_zarr import listing_key
from bigridge.store.location import PathLike, filesystem_of, is_local

Sources = PathLike | Iterable[PathLike]

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES)
TENX_MATRIX = r".*matrix\.mtx(\.\w+)?"

_PARSED_BYTES_PER_BYTE = 8  # the text, and the arrays that a parser makes of it
_ARCHIVE_ERRORS = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class File:
    name: str  # for messages
    filesystem: Any
    path: str

    def open(self) -> BinaryIO:
        if self.is_folder:
            raise DataError(
                f"{self.name} is a folder, and is being read as a file.\n"
                "Give sources of one format, and leave out format (--format)."
            )
        if isinstance(self.filesystem, LocalFileSystem):
            return Path(self.path).open("rb")  # fsspec's own file seeks, which a pipe cannot
        return self.filesystem.open(self.path, "rb")

    def open_to_seek(self) -> BinaryIO:
        """For a format that has an index, and compression of its own."""
        if infer_compression(self.path) or not (
            self.filesystem.isfile(self.path) or self.is_folder
        ):
            raise DataError(
                f"{self.name} cannot be read from a pipe or an archive.\n"
                "Save it as a plain file first."
            )
        return self.open()

    @contextmanager
    def decompressed(self, raw: BinaryIO | None = None) -> Iterator[BinaryIO]:
        """The content, from `raw` if the file is open already. It is closed at the end."""
        compression = infer_compression(self.path)
        with raw or self.open() as source:
            try:
                if compression == "zip":
                    self._check_one_member(source)
                yield compr[compression](source, mode="rb") if compression else source
            except _ARCHIVE_ERRORS as error:
                if compression is None or getattr(error, "errno", None):  # the system's own error
                    raise
                raise DataError(
                    f"{self.name} is truncated, or is not a valid {compression} file: {error}.\n"
                    "Copy or download it again."
                ) from error

    def _check_one_member(self, archive: BinaryIO) -> None:
        """fsspec reads only the first. macOS adds notes of its own after each."""
        members = zipfile.ZipFile(archive).namelist()
        if (count := sum(not name.startswith("__MACOSX/") for name in members)) != 1:
            raise DataError(
                f"{self.name} holds {count:,} files.\nUnpack it, and name those to read."
            )

    @property
    def suffix(self) -> str:
        """The ending that tells the format: ".csv" for ratings.CSV.gz."""
        path = Path(self.path)
        return (path.with_suffix("") if infer_compression(self.path) else path).suffix.lower()

    @property
    def is_folder(self) -> bool:
        return self.filesystem.isdir(self.path)

    @property
    def base_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder_format(self) -> str | None:
        """The format, if this is a folder that holds one matrix."""
        if not self.is_folder:
            return None
        if any(self.filesystem.exists(f"{self.path}/{key}") for key in ("zarr.json", ".zgroup")):
            return "zarr"
        names = (file.base_name for file in self.contents())
        return "10x" if any(re.fullmatch(TENX_MATRIX, name) for name in names) else None

    def contents(self) -> list["File"]:
        """What a folder holds, in natural order, but for names that begin with "." or "_"."""
        paths = (path.rstrip("/") for path in self.filesystem.ls(self.path, detail=False))
        names = sorted((path.rpartition("/")[2] for path in paths), key=_natural_order)
        return [
            File(f"{self.name.rstrip('/')}/{name}", self.filesystem, f"{self.path}/{name}")
            for name in names
            if not name.startswith((".", "_"))
        ]

    @property
    def identity(self) -> str | None:
        """A key that changes when the content does. A pipe has none."""
        if self.is_folder:
            return listing_key(self.filesystem.unstrip_protocol(self.path))
        if not self.filesystem.isfile(self.path):
            return None
        key = self.filesystem.ukey(self.path)
        if self.path.startswith(("http://", "https://")):  # fsspec's key is of the address alone.
            facts = self.filesystem.info(self.path)
            return repr([key, *map(facts.get, ("size", "ETag", "Last-Modified"))])
        return key


@dataclass(frozen=True)
class Chunk:
    """Whole lines of a file in UTF-8, each ended by a newline."""

    text: bytes
    file_name: str
    first_line: int
    file_number: int = 0  # among the files that are read

    def place(self, line: int) -> str:
        """For a message: the place of a line, counted from 0 in this chunk."""
        return f"{self.file_name}, line {self.first_line + int(line)}"


def find_files(source: Sources) -> list[File]:
    """The files of a path, a folder, a glob or a list of those. Part-2 comes before part-10."""
    patterns = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not patterns:
        raise ValueError("source is an empty list. Give at least one file.")
    return [file for pattern in patterns for file in _matches(os.fspath(pattern))]


def name_of(files: list[File]) -> str:
    return files[0].name + (f" (and {len(files) - 1:,} more)" if len(files) > 1 else "")


def _matches(pattern: str) -> list[File]:
    filesystem, path = fsspec.url_to_fs(pattern) if is_local(pattern) else filesystem_of(pattern)
    if filesystem.exists(path):
        file = File(pattern, filesystem, path)
        return _parts_in(file) if file.is_folder and not file.folder_format else [file]
    if not has_magic(path):
        raise FileNotFoundError(f"There is no file at {pattern}.")
    _check_nothing_removed(filesystem, re.split(r"[*?[]", path)[0].rpartition("/")[0], pattern)
    found = (
        File(filesystem.unstrip_protocol(path).removeprefix("file://"), filesystem, path)
        for path in sorted(filesystem.glob(path), key=_natural_order)
    )
    files = [file for file in found if filesystem.isfile(file.path) or file.folder_format]
    if not files:
        raise FileNotFoundError(f"No file matches {pattern}.")
    return files


def _parts_in(folder: File) -> list[File]:
    """The parts of a dataset, without the markers and checksums that Spark leaves beside them."""
    _check_nothing_removed(folder.filesystem, folder.path, folder.name)
    inside = folder.contents()
    tables = [file for file in inside if file.suffix in TABLE_SUFFIXES]
    parts = tables or list(filter(_is_sparks_svmlight, inside))
    name = folder.name.rstrip("/")
    if not parts:
        raise DataError(
            f"{folder.name} is a folder, with no CSV, TSV or Parquet file directly in it.\n"
            f'Name the files, or give a glob such as "{name}/*.svm" or "{name}/*/*.parquet".'
        )
    for file in inside:
        if file.is_folder:  # whose rows would be left out
            raise DataError(
                f"{folder.name} holds both files and the folder {file.base_name}.\n"
                f'Say which files to read with a glob, such as "{name}/*{parts[0].suffix}".'
            )
    return parts


def _is_sparks_svmlight(file: File) -> bool:
    """MLlib gives its parts no ending."""
    return file.base_name.startswith("part-") and file.suffix in ("", ".libsvm")


def _check_nothing_removed(filesystem: Any, folder: str, name: str) -> None:
    """A Delta table keeps the files of its earlier versions, and only its log tells them apart."""
    if not filesystem.exists(log := f"{folder}/_delta_log"):
        return
    commits = filesystem.glob(f"{log}/*.json")
    is_whole = filesystem.exists(f"{log}/{0:020}.json")  # old commits expire
    if not is_whole or any(b'{"remove"' in filesystem.cat_file(commit) for commit in commits):
        raise DataError(
            f"{name} is a Delta table, whose files may hold rows that have been removed.\n"
            "Export its current version as plain Parquet, and read that."
        )


def _natural_order(path: str) -> list[str | int]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def text_chunks(files: list[File], budget: MemoryBudget, first_file: int = 0) -> Generator[Chunk]:
    """The files' text, decompressed, in chunks small enough for every thread to parse one."""
    sizes = [file.filesystem.size(file.path) or 0 for file in files]
    total, done = sum(sizes), sum(sizes[:first_file])
    for number in range(first_file, len(files)):
        file, size = files[number], sizes[number]
        with (
            file.decompressed(raw := file.open()) as stream,
            io.TextIOWrapper(stream, "utf-8-sig", errors="replace") as text,
        ):
            for chunk in _chunks(text, file.name, budget):
                yield replace(chunk, file_number=number)
                progress.report("Reading", (done + raw.tell()) / total if size else None)
        done += size


def _chunks(stream: TextIO, name: str, budget: MemoryBudget) -> Iterator[Chunk]:
    size = max(1, min(budget.block_bytes // _PARSED_BYTES_PER_BYTE, MAX_LINE_BYTES))
    # What a long line adds to a chunk comes out of the workspace, for each chunk in flight.
    cost_per_byte = _PARSED_BYTES_PER_BYTE * (budget.threads + 1)
    line = 1
    while head := stream.read(size):
        started = len(head) - head.rfind("\n") - 1
        longest = min(budget.free // cost_per_byte, MAX_LINE_BYTES - started)
        rest = stream.readline(longest + 1)
        if len(rest.removesuffix("\n")) > longest:
            place = Chunk(b"", name, line).place(head.count("\n"))
            length = started + len(rest) + _length_of_line(stream)
            if length > MAX_LINE_BYTES:
                raise DataError(f"{place} is longer than the limit of {MAX_LINE_BYTES:,} bytes.")
            budget.require(length * cost_per_byte, f"{place}: reading {length:,} bytes in one line")
        text = "".join([head, rest, "" if (rest or head).endswith("\n") else "\n"]).encode()
        yield Chunk(text, name, line)
        line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))  # frees the GIL


def _length_of_line(stream: TextIO) -> int:
    """Measure what is left of a line without holding it, giving up past the limit."""
    length = 0
    while length <= MAX_LINE_BYTES and (piece := stream.readline(2**20)):
        length += len(piece.removesuffix("\n"))
        if piece.endswith("\n"):
            break
    return length
