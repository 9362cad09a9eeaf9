"""What a dataset's or a model's columns are, so that new data can be lined up with them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bigridge.core.errors import DataError
from bigridge.store.arrays import TEXT
from bigridge.store.container import Container, ContainerWriter, fingerprint_of
from bigridge.store.encoding import Encoding
from bigridge.store.variants import Variants


@dataclass(frozen=True)
class Columns:
    """Columns that are named, or numbered as in a file, or known only by position."""

    count: int
    index_base: int | None = None  # the number of the first column in a file
    read_names: Callable[[], np.ndarray] | None = None
    encoding: Encoding | None = None  # if they were made from a table
    layer: str | None = None  # if they were read from one of AnnData's
    triplets: list[str] | None = None  # the names of the ids and ratings that they were read from
    labels: str | None = None  # "text" or "boolean", if the targets that came with them are such
    normalize: str | None = None  # what its values were taken for, if its rows were normalised
    word_weights: np.ndarray | None = field(default=None, compare=False)  # of a table's terms
    variants: Variants | None = field(default=None, compare=False)  # if they are genotypes

    @classmethod
    def named(cls, names: np.ndarray, encoding: Encoding | None = None) -> "Columns":
        return cls(len(names), read_names=names.view, encoding=encoding)

    @classmethod
    def of_store(cls, container: Container) -> "Columns":
        has_names = "column_ids" in container.manifest
        has_weights = "word_weights" in container.manifest
        encoding = container.description.get("encoding")
        return cls(
            container.description["n_columns"],
            container.description["index_base"],
            partial(container.read, "column_ids") if has_names else None,
            Encoding(**encoding) if encoding else None,
            container.description.get("layer"),
            container.description.get("triplets"),
            container.description.get("labels"),
            container.description.get("normalize"),
            word_weights=container.read("word_weights") if has_weights else None,
            variants=Variants.of_store(container),
        )

    def write(self, container: ContainerWriter) -> None:
        container.description.update(n_columns=self.count, index_base=self.index_base)
        if self.names is not None:
            container.add_array("column_ids", self.names)
        if self.encoding is not None:
            container.description["encoding"] = self.encoding.as_json()
        if self.word_weights is not None:
            container.add_array("word_weights", self.word_weights)
        if self.variants is not None:
            self.variants.write(container)
        if self.layer is not None:
            container.description["layer"] = self.layer
        if self.labels is not None:
            container.description["labels"] = self.labels
        if self.normalize is not None:
            container.description["normalize"] = self.normalize
        if self.triplets is not None:
            container.description.setdefault("triplets", self.triplets)

    @property
    def fingerprint(self) -> str:
        names = hashlib.sha256()
        for name in () if self.names is None else self.names:
            names.update(f"{name!r}\n".encode())
        names.update(b"" if self.word_weights is None else self.word_weights.tobytes())
        names.update(b"" if self.variants is None else np.asarray(self.variants.means, float).data)
        encoding = self.encoding and self.encoding.as_json()
        facts = self.count, self.index_base, encoding, self.layer, self.triplets, self.labels
        return fingerprint_of([facts, self.normalize, names.hexdigest()])

    def in_memory(self) -> "Columns":
        """The same columns, no longer tied to a store."""
        return self if self.names is None else replace(self, read_names=self.names.view)

    @cached_property
    def cache(self) -> dict[str, Any]:
        """For what others derive from these columns. No copy or pickle has it."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    @cached_property
    def names(self) -> np.ndarray | None:
        if self.read_names is None:
            return None
        names = self.read_names()
        names.flags.writeable = False
        return names

    @property
    def ids(self) -> np.ndarray | None:
        if self.index_base is not None:
            return np.arange(self.index_base, self.index_base + self.count)
        return self.names

    @property
    def targets(self) -> list[str]:
        """The names of those that came with them, if they had any."""
        if self.variants is not None:
            return self.variants.traits
        return self.encoding.target if self.encoding else []

    @property
    def number_columns(self) -> list[str]:
        """Those of a table that are read as numbers: as they are, and then through splines."""
        if self.names is None or self.names.dtype != TEXT:
            return []
        encoding = self.encoding or Encoding(self.count)
        return [*self.names[: encoding.n_numbers].tolist(), *encoding.spline_columns]

    @property
    def needed_columns(self) -> list[str]:
        """Those that a table must have to give these, with its numbers first."""
        others = self.encoding.encoded_columns if self.encoding else []
        return list(dict.fromkeys([*self.number_columns, *others]))

    @property
    def inputs(self) -> list[str]:
        """The names of the columns that were given, before any was encoded or left out."""
        return (self.encoding and self.encoding.inputs) or self.needed_columns

    def check_same(self, given: "Columns", name: str, model: str) -> None:
        """Refuse data whose columns are not the ones that a model was fitted on."""
        if given is self:
            return
        advice = "Line it up with the training columns: convert it with like= (--like)."
        if given.count != self.count:
            raise DataError(
                f"{name} has {given.count} features, but {model} is expecting {self.count} "
                f"features as input.\n{advice}"
            )
        if None not in (given.index_base, self.index_base) and given.index_base != self.index_base:
            raise DataError(
                f"{name} numbers its columns from {given.index_base}, and the training data from "
                f"{self.index_base}.\n{advice}"
            )
        if given.names is not None and self.names is not None:
            different = np.flatnonzero(given.names != self.names)
            if different.size:
                j = different[0]
                if self.encoding is None:
                    advice = "Give the same columns in the same order."
                raise DataError(
                    f'{name}: column {j} is "{given.names[j]}", and in the training data it was '
                    f'"{self.names[j]}".\n{advice}'
                )
        if given.variants and self.variants and given.variants is not self.variants:
            given.variants.check_same(self.variants, name, advice)
