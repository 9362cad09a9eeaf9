"""The pipeline's config, checked, and with its files found."""

import glob
import hashlib
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

_REQUIRED = ("kind", "train", "validation", "candidates", "score")
_OPTIONAL = ("columns", "reading", "predict", "refit", "top", "output", "results")
_PACKED = (".gz", ".bz2", ".xz", ".zst")
_FOR_A_SHELL = re.compile(r"""['"`$\\\n]""")


@dataclass(frozen=True)
class Data:
    """Files or folders, as bigridge is given them."""

    paths: list[str]

    def __post_init__(self) -> None:
        # Snakemake hands a job's file names to a cluster's shell without quoting these.
        for file in self.files:
            if found := _FOR_A_SHELL.search(file):
                raise ValueError(f"{file} has {found[0]} in its name. Rename it.")

    @cached_property
    def files(self) -> list[str]:
        """A folder's own time does not change with what lies deeper in it."""
        found = (sorted(x.rglob("*")) if x.is_dir() else [x] for x in map(Path, self.paths))
        return [str(file) for some in found for file in some if file.is_file()]

    @property
    def stamp(self) -> str:
        """Snakemake looks only for newer files, and a copied one may keep an older time."""
        return _digest([(x.st_size, x.st_mtime_ns) for x in (Path(y).stat() for y in self.files)])


@dataclass(frozen=True)
class Settings:
    is_log: bool
    train: Data
    validation: Data
    predict: dict[str, Data]  # by the name of the predictions
    columns: list[str]
    reading: list[str]
    candidates: dict[str, str]  # the flags of each
    score: str
    refit: bool
    top: int
    output: str
    results: str

    @classmethod
    def of(cls, config: dict[str, Any]) -> Self:
        config = {key: value for key, value in config.items() if value is not None}
        if unknown := [key for key in config if key not in _REQUIRED + _OPTIONAL]:
            keys = ", ".join(_REQUIRED + _OPTIONAL)
            raise ValueError(f'The config has the key "{unknown[0]}". Its keys are {keys}.')
        if missing := [key for key in _REQUIRED if key not in config]:
            raise ValueError(
                f"The config lacks {', '.join(missing)}.\n"
                "Give --configfile your copy of table.yaml or log.yaml."
            )
        is_log = _one_of(config, "kind", "table", "log") == "log"
        train, validation = _split(_find(config, "train"), config)
        return cls(
            is_log=is_log,
            train=Data(train),
            validation=Data(validation),
            predict=_by_name(_find(config, "predict", may_be_empty=True)),
            columns=_words(config.get("columns", ""), "columns"),
            reading=_words(config.get("reading", ""), "reading"),
            candidates=_candidates(config["candidates"]),
            score=str(config["score"]).lower(),
            refit=_one_of(config, "refit", is_log, not is_log),
            top=_count(config.get("top", 10), "top"),
            output=_one_of(config, "output", "csv", "parquet"),
            results=str(Path(config.get("results", "results")).expanduser()),
        )

    @property
    def everything(self) -> Data:
        return Data(self.train.paths + self.validation.paths)

    @property
    def fit_command(self) -> str:
        return "complete" if self.is_log else "fit"

    @property
    def ranking(self) -> list[str]:
        """What makes `evaluate` score lists, and not predicted ratings."""
        is_of_lists = self.is_log and self.score.endswith(("recall", "ndcg"))
        return ["--top", str(self.top)] if is_of_lists else []

    def digest(self, candidate: str) -> str:
        """A start brings its settings along, so it must be of the same flags."""
        return _digest([self.is_log, self.columns, self.reading, self.candidates[candidate]])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _one_of(config: dict[str, Any], key: str, *choices: Any) -> Any:
    """The first is the default."""
    if (value := config.get(key, choices[0])) not in choices:
        listed = " or ".join(str(x).lower() for x in choices)
        raise ValueError(f"{key} must be {listed}, not {value!r}.")
    return value


def _count(value: Any, key: str) -> int:
    if not str(value).isdecimal() or int(value) < 1:
        raise ValueError(f"{key} must be a whole number from 1 up, not {value!r}.")
    return int(value)


def _words(flags: Any, key: str) -> list[str]:
    if not isinstance(flags, str):
        raise ValueError(f"{key} must be flags as you would type them, not {flags!r}.")
    try:
        return shlex.split(flags)
    except ValueError as error:
        raise ValueError(f"{key}: {error} in {flags}") from None


def _candidates(given: Any) -> dict[str, str]:
    if not isinstance(given, dict) or not given:
        raise ValueError('candidates must have lines such as "lasso: --model lasso".')
    for name in given:
        if not re.fullmatch(r"\w[\w.-]*", str(name)):
            raise ValueError(f'The candidate "{name}" needs a name of letters, digits, . and -.')
    return {str(name): shlex.join(_words(flags or "", name)) for name, flags in given.items()}


def _find(config: dict[str, Any], key: str, *, may_be_empty: bool = False) -> list[str]:
    given = config.get(key, [])
    found: dict[Path, str] = {}  # A file that two patterns match is read once.
    for pattern in given if isinstance(given, list) else [given]:
        path = Path(str(pattern)).expanduser()
        # As in bigridge, a wildcard passes over such names as _SUCCESS.
        matches = [x for x in glob.glob(str(path), recursive=True) if Path(x).name[0] != "_"]  # noqa: PTH207
        matches = [str(path)] if path.exists() else sorted(matches, key=_in_counting_order)
        if not matches and not (may_be_empty and glob.has_magic(str(path))):
            raise ValueError(f"{key}: nothing matches {pattern} in {Path.cwd()}.")
        found |= {Path(x).resolve(): x for x in matches}
    if not found and not may_be_empty:
        raise ValueError(f"{key} names no file.")
    return list(found.values())


def _in_counting_order(path: str) -> list[str | int]:
    """So that day-10 follows day-9."""
    return [int(x) if x.isdecimal() else x for x in re.split(r"(\d+)", path)]


def _split(train: list[str], config: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The training and the validation files."""
    if isinstance(given := config["validation"], dict):
        count = _count(given.get("last"), "validation's last")
        if count >= len(train):
            raise ValueError(f"train has {len(train)} files, and validation would take them all.")
        return train[:-count], train[-count:]
    validation = _find(config, "validation")
    trained_on = {Path(file).resolve() for file in Data(train).files}
    if shared := [file for file in Data(validation).files if Path(file).resolve() in trained_on]:
        raise ValueError(f"{shared[0]} is in both train and validation, so it is not held out.")
    return train, validation


def _by_name(paths: list[str]) -> dict[str, Data]:
    named: dict[str, Data] = {}
    for path in map(Path, paths):
        stem = (path.with_suffix("") if path.suffix in _PACKED else path).stem
        name = re.sub(r"[^\w.-]+", "_", stem)  # It becomes part of a job's name.
        if name in named:
            raise ValueError(
                f"predict: {named[name].paths[0]} and {path} would write the same file. Rename one."
            )
        named[name] = Data([str(path)])
    return named
