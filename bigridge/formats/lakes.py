"""What a data lake says outside its files: Hive's partitions, and which files are current."""

import json
import re
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import unquote

from bigridge.core.errors import DataError
from bigridge.formats.files import PARQUET_SUFFIXES, File

_PARTITION = re.compile(r"([^=]+)=([^=]*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_MARKERS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata"}


def is_partition(name: str) -> bool:
    """Whether a folder is named as year=2020 is."""
    return bool(_PARTITION.fullmatch(name))


def partition_columns(files: list[File]) -> dict[str, list[str | None]]:
    """The columns that the folders of every file give, with each file's value."""
    found = [_partitions_of(file) for file in files]
    shared = (name for name in found[0] if all(name in values for values in found))
    return {name: [values[name] for values in found] for name in shared}


def _partitions_of(file: File) -> dict[str, str | None]:
    matches = filter(None, map(_PARTITION.fullmatch, file.plain_path.split("/")[:-1]))
    return {unquote(x[1]): None if x[2] in ("", _NO_VALUE) else unquote(x[2]) for x in matches}


def current_files(files: list[File]) -> list[File]:
    """A Delta table keeps the files of its earlier versions, and only its log tells them apart."""
    current_in = cache(_current_in)

    def is_current(file: File) -> bool:
        if file.suffix not in PARQUET_SUFFIXES or file.is_on_the_web:
            return True
        folders = file.path.split("/")[:-1]
        while folders and is_partition(folders[-1]):
            folders.pop()
        # Iceberg's files, and Delta's under a random prefix, are one folder further down.
        for root in ("/".join(folders), "/".join(folders[:-1])):
            if (current := current_in(file.filesystem, root)) is not None:
                return file.path.removeprefix(f"{root}/") in current
        return True

    if not (kept := list(filter(is_current, files))):
        raise DataError(
            f"{files[0].name} is no part of the current version of its Delta table.\n"
            "Give the table's folder, or copy the file elsewhere."
        )
    return kept


def _current_in(filesystem: Any, root: str) -> set[str] | None:
    """The paths within a folder that make its table, or None if it keeps no versions."""
    kind = next((x for x in _MARKERS if root and _is_table_of(x, filesystem, root)), None)
    if kind is None:
        return None
    if kind == "Delta" and (current := _replayed(filesystem, f"{root}/_delta_log")) is not None:
        return current
    raise DataError(
        f"{root} is {'an' if kind == 'Iceberg' else 'a'} {kind} table, whose files may hold rows "
        "that have been removed.\nExport its current version as plain Parquet, and read that."
    )


def _is_table_of(kind: str, filesystem: Any, root: str) -> bool:
    with suppress(OSError):  # as where only the files themselves may be read
        names = filesystem.ls(f"{root}/{_MARKERS[kind]}", detail=False)
        return kind != "Iceberg" or any(name.endswith(".metadata.json") for name in names)
    return False


def _replayed(filesystem: Any, log: str) -> set[str] | None:
    """None if commits have expired, or if the files alone do not say what the rows are."""
    paths = sorted(x for x in filesystem.ls(log, detail=False) if re.search(r"/\d{20}\.json$", x))
    if not paths or [int(path[-25:-5]) for path in paths] != list(range(len(paths))):
        return None
    added: dict[str, dict] = {}
    for path in paths:
        try:
            actions = [json.loads(line) for line in filesystem.cat_file(path).splitlines() if line]
            for action in actions:
                if "remove" in action:
                    added.pop(unquote(action["remove"]["path"]), None)
            added.update({unquote(x["add"]["path"]): x["add"] for x in actions if "add" in x})
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
    has_more = any(x.get("deletionVector") or "://" in path for path, x in added.items())
    return None if has_more else set(added)
