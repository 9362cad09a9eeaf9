"""Which reader takes the files, and whether the options given are for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.features.frames import frame_table, is_frame
from bigridge.features.options import ROLES, SETTINGS, TableOptions
from bigridge.formats.fields import check_one_offset
from bigridge.formats.files import LAYOUTS, TABLE_SUFFIXES, File, name_of
from bigridge.formats.finding import Sources, find_files
from bigridge.formats.plink.fileset import files_of_sets
from bigridge.formats.tables.dialect import DIALECT_OPTIONS, Dialect
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.opening import open_tables
from bigridge.formats.tables.table import Table
from bigridge.formats.triplets.opening import Log, open_log
from bigridge.formats.triplets.options import Knows, TripletOptions, Values, as_columns
from bigridge.inputs.genotypes import one_file, plink_dataset
from bigridge.inputs.target_file import Targets, read_targets
from bigridge.store.columns import Columns

_TABLE = (*ROLES, *SETTINGS)
_OF_TIMES = ("time", "date_format")
_MATRIX = ("target_file", "transpose", "normalize")
_ANNDATA = ("target", "weight", "group", "offset", "exposure", "layer", *_MATRIX)

# Each reader's name in a message, and the options that it takes.
READERS = {
    "svmlight": ("svmlight files", ("index_base", "target_file", "normalize")),
    "table": ("tables", (*_TABLE, *DIALECT_OPTIONS, "target_file")),
    "triplets": ("triplets", ("triplets", *_OF_TIMES, *DIALECT_OPTIONS)),
    "mtx": ("Matrix Market files", _MATRIX),
    "10x": ("10x folders", _MATRIX),
    "npz": (".npz files", _MATRIX),
    "npy": (".npy files", _MATRIX),
    "h5ad": (".h5ad files", _ANNDATA),
    "zarr": ("AnnData stores", _ANNDATA),
    "plink": ("PLINK files", ("target", "target_file", "covariates")),
}
OPTIONS = tuple(dict.fromkeys(name for _, names in READERS.values() for name in names))
_LAYOUTS = tuple(dict.fromkeys(LAYOUTS.values()))  # of a table or of triplets
_FORMATS = (*READERS, "libsvm", "clicks", *_LAYOUTS)
_BY_SUFFIX = {
    ".svm": "svmlight",
    ".svmlight": "svmlight",
    ".libsvm": "svmlight",
    ".mtx": "mtx",
    ".mm": "mtx",
    ".npz": "npz",
    ".npy": "npy",
    ".h5ad": "h5ad",
    **dict.fromkeys((".bed", ".bim", ".fam", ".pgen"), "plink"),
}


@dataclass(frozen=True)
class Input:
    """Files or a DataFrame, and what the user said about reading them."""

    files: list[File]
    format: str | None
    options: dict[str, Any]  # only those that were given
    target_files: list[File]
    usual: str | None = None  # what the command makes of a table: "table" or "triplets"
    frame: Any = None  # in place of the files
    values: Values | None = None  # what the command needs of triplets
    # For a recommender's input: the names of its training data's columns, and the ids that it has.
    trained: Sequence[str] | None = None
    knows: Knows | None = None

    @classmethod
    def of(
        cls, source: Sources, usual: str | None = None, format: str | None = None, **options: Any
    ) -> "Input":
        if format is not None and format not in _FORMATS:
            known = ", ".join(f'"{name}"' for name in _FORMATS)
            raise ValueError(f"format must be one of {known}, not {format!r}.")
        if options.get("index_base") not in (None, 0, 1):
            raise ValueError(f"index_base must be 0, 1 or None, not {options['index_base']!r}.")
        check_one_offset(options.get("offset"), options.get("exposure"))
        options["transpose"] = options.get("transpose") or None
        given = {name: value for name, value in options.items() if value is not None}
        target_files = find_files(given["target_file"]) if "target_file" in given else []
        format = "svmlight" if format == "libsvm" else format
        if is_frame(source):
            return cls(
                [],
                "table" if format in (None, *_LAYOUTS) else format,
                given,
                target_files,
                frame=source,
            )
        return cls(find_files(source), format, given, target_files, usual)

    @cached_property
    def identities(self) -> list[str | None]:
        """Of each file. See `File.identity`."""
        of_frame = [None] * (self.frame is not None)
        return [*of_frame, *(file.identity for file in self.all_files)]

    @cached_property
    def all_files(self) -> list[File]:
        """Those that were named, and any that are read with them."""
        files = self.files
        if self.is_plink:
            files = [*files_of_sets(files), *filter(None, [self._table_of_people("covariates")])]
        return files + self.target_files

    @property
    def is_plink(self) -> bool:
        return bool(self.files) and self._named_reader() == "plink"

    @property
    def name(self) -> str:
        return name_of(self.files) if self.files else "X"

    def tables(
        self, folder: Path, dialect: Dialect, rule: HeaderRule, budget: MemoryBudget
    ) -> Iterable[Table]:
        """Any copy that they need goes in the folder."""
        if self.frame is None:
            return open_tables(self.files, folder, dialect, rule, budget)
        return [frame_table(self.frame, folder, budget)]

    def reader(self, like_is_a_table: bool = False) -> str:
        """A key of `READERS`. An option that is not for that reader is refused."""
        reader = self._named_reader() or self._likely_reader(like_is_a_table)
        if self.frame is not None and reader != "table":
            raise ValueError("convert reads a DataFrame only as a table. Leave out format.")
        described, allowed = READERS[reader]
        for name in [*self.reader_options(), *["target_file"] * bool(self.target_files)]:
            if name not in allowed:
                advice = "Leave it out."
                if name == "target" and "target_file" in allowed:
                    advice = "Give y in a file of its own, with target_file= (--target-file)."
                raise ValueError(f"{spelled(name)} is not for {described}. {advice}")
        return reader

    def reader_options(self) -> dict[str, Any]:
        """Those given, but for any that are about the target file."""
        theirs = ("target_file", "target", *DIALECT_OPTIONS) if self.target_files else ()
        return {name: value for name, value in self.options.items() if name not in theirs}

    def table_options(self) -> TableOptions:
        return TableOptions.of(self._dialect(self.format), self.reader_options())

    def triplet_options(self, like: Columns | None) -> TripletOptions:
        dialect, trained = self._dialect(self.format), like.triplets if like else self.trained
        values = "counts" if self.format == "clicks" and not self.knows else self.values
        columns = as_columns(self.options.get("triplets"))
        time, date_format = map(self.options.get, _OF_TIMES)
        return TripletOptions(dialect, columns, time, date_format, trained, self.knows, values)

    def log(self, like: Columns | None, folder: Path, budget: MemoryBudget) -> Log:
        """Any copy that it needs goes in the folder."""
        options = self.triplet_options(like)
        tables = self.tables(folder, options.dialect, options.header_rule, budget)
        return open_log(tables, self.name, options)

    def targets(self, budget: MemoryBudget) -> Targets | None:
        if not self.target_files:
            return None
        target = self.options.get("target")
        return read_targets(self.target_files, target, self._dialect(None), budget)

    def genotypes(self, like: Columns | None, budget: MemoryBudget) -> Dataset:
        traits, covariates = map(self._table_of_people, ("target_file", "covariates"))
        return plink_dataset(
            self.files, traits, covariates, self.options.get("target"), like, budget
        )

    def _table_of_people(self, option: str) -> File | None:
        return one_file(self.options[option]) if option in self.options else None

    def _dialect(self, format: str | None) -> Dialect:
        """A table and its target file are written in the same way."""
        return Dialect(format, **{name: self.options.get(name) for name in DIALECT_OPTIONS})

    def _named_reader(self) -> str | None:
        if self.format == "clicks":
            return "triplets"
        if self.format is not None:
            return self.format if self.format in READERS else None
        return self.files[0].folder_format or _BY_SUFFIX.get(self.files[0].suffix)

    def _likely_reader(self, like_is_a_table: bool) -> str:
        given = set(self.reader_options())
        if "triplets" in given or self.usual == "triplets":
            return "triplets"
        if like_is_a_table or given.intersection(_TABLE).difference(_OF_TIMES):
            return "table"
        if (
            self.format
            or self.files[0].suffix in TABLE_SUFFIXES
            or given & {*DIALECT_OPTIONS, *_OF_TIMES}
        ):
            return "table" if self.usual or self.target_files else "triplets"
        return "svmlight"


def spelled(option: str) -> str:
    """An option as Python and the command line write it."""
    return f"{option} (--{option.replace('_', '-')})"
