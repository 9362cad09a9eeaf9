"""The files that a source names, and their text in chunks of whole lines."""

import io
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pyarrow as pa
from fsspec.compression import compr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression, read_block

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.limits import MAX_LINE_BYTES
from bigridge.core.memory import MemoryBudget
from bigridge.core.secrets import without_secrets
from bigridge.engine.scratch import scratch_file
from bigridge.store.foreign_zarr import listing_key
from bigridge.store.location import child, naming_file, split_query

PARQUET_SUFFIXES = (".parquet", ".pq")
# How a table is laid out, by the ending of its file's name.
LAYOUTS = {
    ".csv": "csv",
    ".tsv": "tsv",
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys((".feather", ".arrow"), "feather"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
}
TABLE_SUFFIXES = tuple(LAYOUTS)
TENX_MATRIX = r".*matrix\.mtx(\.\w+)?"

_PARSED_BYTES_PER_BYTE = 8  # the text, and the arrays that a parser makes of it
_ARCHIVE_ERRORS = (EOFError, OSError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class File:
    url: str  # as the user gave it
    filesystem: Any
    path: str
    opened_as: str | None = field(default=None, kw_only=True)  # an identity that it must keep

    @property
    def name(self) -> str:
        """For messages, and for all that is stored."""
        return without_secrets(self.url)

    @property
    def plain_path(self) -> str:
        """Without a web address's query, which would hide the file's ending."""
        return split_query(self.path)[0]

    def open(self, **remote_options: Any) -> BinaryIO:
        if self.opened_as is not None and self.identity != self.opened_as:
            raise DataError(f"{self.name} changed while it was being read.\nRead it again.")
        if self.is_folder:
            raise DataError(
                f"{self.name} is a folder, and is being read as a file.\n"
                "Give sources of one format, and leave out format (--format)."
            )
        if self.is_local:
            return Path(self.path).open("rb")  # fsspec's own file seeks, which a pipe cannot
        return self.filesystem.open(self.path, "rb", **remote_options)

    def to_read_again(self, copy: Path, *, seeks: bool) -> "File":
        """Itself if it can be read in place, and else a decompressed copy, as of a pipe."""
        # A web server may not send a part of a file, and readers of one in memory share a place.
        needs_copy = self.is_on_the_web or self.filesystem.protocol == "memory"
        needs_copy |= seeks and self.compression is not None
        if not needs_copy and self.filesystem.isfile(self.path):
            return replace(self, opened_as=self.identity)
        with scratch_file(copy) as target, self.decompressed() as stream:
            shutil.copyfileobj(stream, target)
        return File(self.name, LocalFileSystem(), str(copy))

    def open_to_seek(self) -> BinaryIO:
        """For a format that has an index, and compression of its own."""
        if self.compression or not (self.filesystem.isfile(self.path) or self.is_folder):
            raise DataError(
                f"{self.name} cannot be read from a pipe or an archive.\n"
                "Save it as a plain file first."
            )
        return self.open()

    @contextmanager
    def decompressed(self, raw: BinaryIO | None = None) -> Iterator[BinaryIO]:
        """The content, from `raw` if the file is open already. It is closed at the end."""
        compression = self.compression
        with naming_file(self.name), raw or self.open() as source:
            try:
                if compression == "zip":
                    yield self._only_member(zipfile.ZipFile(source))
                elif compression == "zstd":  # fsspec needs a further package for it.
                    yield pa.CompressedInputStream(source, "zstd")
                else:
                    yield compr[compression](source, mode="rb") if compression else source
            except _ARCHIVE_ERRORS as error:
                if compression is None or getattr(error, "errno", None):  # the system's own error
                    raise
                raise DataError(
                    f"{self.name} is truncated, or is not a valid {compression} file: {error}.\n"
                    "Copy or download it again."
                ) from error

    def _only_member(self, archive: zipfile.ZipFile) -> Any:
        """macOS adds hidden notes of its own."""
        members = [
            member
            for member in archive.infolist()
            if not (member.is_dir() or Path(member.filename).name.startswith("."))
        ]
        if len(members) != 1:
            raise DataError(
                f"{self.name} holds {len(members):,} files.\nUnpack it, and name those to read."
            )
        return archive.open(members[0])

    @property
    def compression(self) -> str | None:
        is_zstd = self.plain_path.lower().endswith((".zst", ".zstd"))
        return "zstd" if is_zstd else infer_compression(self.plain_path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def is_on_the_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def suffix(self) -> str:
        """The ending that tells the format: ".csv" for ratings.CSV.gz."""
        path = Path(self.plain_path)
        return (path.with_suffix("") if self.compression else path).suffix.lower()

    @property
    def is_folder(self) -> bool:
        with suppress(PermissionError):  # S3 may allow reading a file, and not listing.
            return self.path == self.plain_path and self.filesystem.isdir(self.path)
        return False

    @property
    def base_name(self) -> str:
        return self.plain_path.rpartition("/")[2]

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
        """What a folder holds, in natural order, but for hidden names."""
        paths = (path.rstrip("/") for path in self.filesystem.ls(self.path, detail=False))
        names = sorted((path.rpartition("/")[2] for path in paths), key=natural_order)
        return [
            File(child(self.url, name), self.filesystem, f"{self.path}/{name}")
            for name in names
            if not is_hidden(name)
        ]

    @property
    def identity(self) -> str | None:
        """A key that changes when the content does. A pipe has none."""
        if self.is_folder:
            return listing_key(self.filesystem.unstrip_protocol(self.path))
        if not self.filesystem.isfile(self.path):
            return None
        key = self.filesystem.ukey(self.path)
        if self.is_on_the_web:  # fsspec's key is of the address alone.
            facts = self.filesystem.info(self.path)
            return repr([key, *map(facts.get, ("size", "ETag", "Last-Modified"))])
        return key


@dataclass(frozen=True)
class Stretch(File):
    """The lines of a plain file that start within some bytes of it."""

    start: int
    length: int

    def open(self, **remote_options: Any) -> BinaryIO:
        with super().open(**remote_options) as file:
            return io.BytesIO(read_block(file, self.start, self.length, b"\n"))


def stretches_of(file: File, length: int) -> list[File]:
    """The file itself if it cannot be cut, as it is compressed or its lines are too long."""
    with file.open() as raw:
        if file.compression or b"\n" not in raw.read(length):
            return [file]
    return [
        Stretch(file.url, file.filesystem, file.path, start, length, opened_as=file.opened_as)
        for start in range(0, file.filesystem.size(file.path), length)
    ]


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


def name_of(files: list[File]) -> str:
    return files[0].name + (f" (and {len(files) - 1:,} more)" if len(files) > 1 else "")


def is_hidden(name: str) -> bool:
    """As Spark and Arrow have it. A partition's column may start with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def natural_order(path: str) -> list[str | int]:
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
