"""The files that a source names, without those that only lie beside the data."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from glob import has_magic
from itertools import chain, combinations, compress
from pathlib import PurePosixPath

import fsspec

from bigridge.core.errors import DataError
from bigridge.core.secrets import errors_without_secrets
from bigridge.formats.files import TABLE_SUFFIXES, File, is_hidden, natural_order
from bigridge.formats.lakes import current_files, is_partition
from bigridge.store.location import PathLike, filesystem_of, is_local, naming_file, split_query

Sources = PathLike | Iterable[PathLike]

# What Spark and Delta leave beside their parts, and a shell's glob then names with them.
_LEFT_OVER = re.compile(
    r"_(temporary|SUCCESS|delta_log|change_data|(spark_|common_)?metadata|(started|committed)_.*)"
    r"|\..*\.crc|\._.*"
)
_NOTE = re.compile(
    r"(readme|licen[cs]e|citation|thumbs\.db|desktop\.ini|~\$).*"
    r"|.*\.(md|rst|pdf|html|docx|png|ya?ml|toml|py|r|ipynb|sh|sql|log|crc|md5|sha\d*)",
    re.IGNORECASE,
)
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|eval|holdout)(?:ing|id|idation)?(?![a-z])")
_PARTITION_BY_SPLIT = re.compile(r"/(?:split|set|subset|dataset)=([^/]*)", re.IGNORECASE)
_MARK_OF_A_COPY = re.compile(r"( \(\d+\)|[ _-]+(copy|backup)( \(?\d+\)?)?)$", re.IGNORECASE)
_PIECE = 2**16


@errors_without_secrets()
def find_files(source: Sources) -> list[File]:
    """The files of a path, a folder, a glob or a list of those. Part-2 comes before part-10."""
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not given:
        raise ValueError("source is an empty list. Give at least one file.")
    patterns = _without_leftovers([os.fspath(pattern) for pattern in given])
    return current_files([file for pattern in patterns for file in _matches(pattern)])


def _without_leftovers(patterns: list[str]) -> list[str]:
    """A folder that all of them lie in was chosen on purpose, whatever its name."""
    names = [PurePosixPath(pattern).parts for pattern in patterns]
    levels = list(zip(*names, strict=False))
    shared = next((k for k, level in enumerate(levels) if len(set(level)) > 1), len(levels))
    is_data = [not any(map(_LEFT_OVER.fullmatch, parts[shared:])) for parts in names]
    return list(compress(patterns, is_data)) or patterns


def _matches(pattern: str) -> list[File]:
    filesystem, path = fsspec.url_to_fs(pattern) if is_local(pattern) else filesystem_of(pattern)
    with naming_file(pattern):
        exists = filesystem.exists(path)
    if exists:
        file = File(pattern, filesystem, path)
        return _dataset_in(file) if file.is_folder and not file.folder_format else [file]
    if split_query(path)[1]:
        raise FileNotFoundError(
            f"{pattern} cannot be fetched.\nCheck it, and that its signature has not expired."
        )
    if not has_magic(path):
        with naming_file(pattern):
            hint = "\nFor a PLINK fileset, add .bed." if filesystem.exists(f"{path}.bed") else ""
        raise FileNotFoundError(f"There is no file at {pattern}.{hint}")
    found = (
        File(filesystem.unstrip_protocol(match).removeprefix("file://"), filesystem, match)
        for match in sorted(filesystem.glob(path), key=natural_order)
        if _is_asked_for(match, path)
    )
    files = [file for file in found if filesystem.isfile(file.path) or file.folder_format]
    if not files:
        raise FileNotFoundError(f"No file matches {pattern}.")
    _refuse_copies(files, pattern)
    return files


def _is_asked_for(path: str, pattern: str) -> bool:
    """As in a shell, a wildcard matches a hidden name only if its first character is spelled."""
    parts = pattern.split("/")
    n_fixed = next(k for k, part in enumerate(parts) if has_magic(part))
    return all(
        any(part[:1] == name[0] and PurePosixPath(name).match(part) for part in parts[n_fixed:])
        for name in path.split("/")[n_fixed:]
        if is_hidden(name)
    )


def _dataset_in(folder: File) -> list[File]:
    name = folder.name.rstrip("/")
    if not (parts := _parts_in(folder)):
        raise DataError(
            f"{folder.name} is a folder, with no table directly in it.\n"
            f'Name the files, or give a glob such as "{name}/*.svm" or "{name}/*/*.parquet".'
        )
    _refuse_splits(parts, name)
    _refuse_copies(parts, name)
    return parts


def _parts_in(folder: File) -> list[File]:
    """Its tables, or those of its partitions. Anything else that could hold rows is refused."""
    inside = [file for file in folder.contents() if not _NOTE.fullmatch(file.base_name)]
    if inside and all(is_partition(file.base_name) and file.is_folder for file in inside):
        return [part for partition in inside for part in _parts_in(partition)]
    if any(file.suffix in TABLE_SUFFIXES and file.suffix != ".json" for file in inside):
        inside = [file for file in inside if not _describes_others(file)]
    tables = [file for file in inside if file.suffix in TABLE_SUFFIXES]
    parts = tables or list(filter(_is_sparks_svmlight, inside))
    read = {file.path for file in parts}
    for file in inside if parts or is_partition(folder.base_name) else ():
        if file.is_folder or file.path not in read:
            raise DataError(
                f"{folder.name} also holds {'the folder ' * file.is_folder}{file.base_name}, whose "
                "rows would be left out.\nSay which files to read with a glob, such as "
                f'"{folder.name.rstrip("/")}/*{(parts or inside)[0].suffix}".'
            )
    return parts


def _describes_others(file: File) -> bool:
    """Beside tables of other kinds, JSON is metadata, unless it is numbered as a part."""
    return file.suffix == ".json" and not re.search(r"\d", file.base_name)


def _is_sparks_svmlight(file: File) -> bool:
    """MLlib gives its parts no ending."""
    return file.base_name.startswith("part-") and file.suffix in ("", ".libsvm")


def _refuse_splits(parts: list[File], folder: str) -> None:
    """Rows that were set aside for testing must not be fitted, and may have false targets."""
    splits = {}
    for file in parts:
        names = " ".join([*_PARTITION_BY_SPLIT.findall(file.path), file.base_name])
        splits[frozenset(_SPLIT.findall(names.lower()))] = file
    if len(splits) > 1:
        first, second, *_ = splits.values()
        raise DataError(
            f"{folder} holds different splits of a dataset, such as {first.name} and {second.name}."
            f'\nName the files of one, or give a glob such as "{folder}/*train*".'
        )


def _refuse_copies(files: list[File], source: str) -> None:
    """Repeated rows would count twice, and leak between folds."""
    by_name, by_size = defaultdict(list), defaultdict(list)
    for file in files:
        folder = file.plain_path.rpartition("/")[0]
        by_name[folder, _plain_name(file)].append(file)
        # Numbered parts may be alike by chance, as those without rows are.
        if not re.search(r"\d", file.base_name) and not file.is_folder:
            by_size[folder, file.filesystem.size(file.path)].append(file)
    pairs = (pair for (_, size), x in by_size.items() if size for pair in combinations(x, 2))
    twins = chain((alike for alike in by_name.values() if len(alike) > 1), filter(_are_same, pairs))
    if copies := next(twins, None):
        raise DataError(
            f"{source} holds {copies[0].base_name} and {copies[1].base_name}, which look like "
            "copies of one file.\nName the files to read."
        )


def _plain_name(file: File) -> str:
    """What is the same in sales.csv, sales.csv.gz, sales.parquet and "sales (1).csv"."""
    name = PurePosixPath(file.base_name).stem if file.compression else file.base_name
    name = PurePosixPath(name).stem if file.suffix in TABLE_SUFFIXES else name
    return _MARK_OF_A_COPY.sub("", name)


def _are_same(files: Sequence[File]) -> bool:
    with files[0].open() as first, files[1].open() as second:
        while piece := first.read(_PIECE):
            if piece != second.read(_PIECE):
                return False
    return True
