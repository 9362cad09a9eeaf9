"""Models in stores. Nothing is pickled: arrays become Zarr arrays, and the rest is JSON."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError, MemoryLimitError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models.facts import BY_COLUMN, Facts
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.container import Container, ContainerWriter, creating
from bigridge.store.location import PathLike
from bigridge.store.stored_array import StoredArray

_CSR = ("data", "indices", "indptr")
_CLASSES: dict[str, Any] = {}  # bigridge's own. A subclass of one is saved as that one.


class SavedModel:
    """An estimator whose state is its parameters, its public fitted attributes and its columns."""

    _columns: Columns
    _facts_ = Facts()
    _streamed: tuple[str, ...] = ()  # attributes that stay in a store if they do not fit
    memory_limit: int | str | None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__.startswith("bigridge."):
            _CLASSES[cls.__name__] = cls

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the training matrix."""
        return self._columns.count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the training data's columns, if it had any."""
        names = self._columns.names
        if names is None or names.dtype != TEXT:
            raise AttributeError("The training data's columns had no names.")
        return names.astype(object)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the fitted model to a store, all or nothing. `load_model` reads it back.

        Args:
            path: A path or an fsspec URL.
            overwrite: Whether to replace a model that is already there.
        """
        save_model(self, path, overwrite=overwrite)

    @computing_together
    def report(
        self, path: PathLike, X: Any = None, y: Any = None, *, overwrite: bool = False
    ) -> None:
        """Explain the fitted model in one self-contained HTML file.

        Args:
            path: A path or an fsspec URL.
            X, y: Held-out data, to add scores and plots. A dataset brings its own targets, weights
                and offset. A recommender takes entries, as in its `evaluate`.
            overwrite: Whether to replace a file that has other content.
        """
        from bigridge.models.reporting import write_report  # which imports every model

        write_report(self, path, X, y, overwrite=overwrite)

    def _output_names(self) -> list[str]:
        return self._columns.encoding.target if self._columns.encoding else []

    def _lined_up(self, X: Any) -> Dataset:
        check_is_fitted(self)
        return as_dataset(X, MemoryBudget(self.memory_limit), like=self._columns)

    @property
    def _is_streaming(self) -> bool:
        return any(isinstance(getattr(self, name), StoredArray) for name in self._streamed)

    def _read_what_fits(self) -> None:
        """Into half of the memory, which is the most that a fit in memory can have left."""
        total, free = 0, math.inf
        # A limit that was set too low after the fit must not keep the model from opening.
        with suppress(MemoryLimitError, ValueError):
            free = MemoryBudget(self.memory_limit).free

        def if_it_fits(array: Any) -> Any:
            nonlocal total
            total += array.nbytes
            return np.asarray(array) if 2 * total <= free else array

        for name in sorted(self._streamed, key=lambda name: getattr(self, name).nbytes):
            setattr(self, name, if_it_fits(getattr(self, name)))
        # These come last, since only a report reads them.
        for name in BY_COLUMN:
            if isinstance(array := getattr(self._facts_, name), StoredArray):
                self._facts_ = replace(self._facts_, **{name: if_it_fits(array)})

    def _write_bulk(self, container: ContainerWriter) -> None:
        """Add to the store what is too large to be an attribute."""

    def _open_bulk(self, container: Container) -> None:
        """Find what `_write_bulk` added, without reading it."""


def save_model(model: Any, path: PathLike, *, overwrite: bool, job: str | None = None) -> None:
    check_is_fitted(model)
    name = next(kind.__name__ for kind in type(model).__mro__ if kind in _CLASSES.values())
    parameters = {key: getattr(model, key) for key in _CLASSES[name]._get_param_names()}
    fitted = {key: value for key, value in vars(model).items() if key.endswith("_")}
    with creating(path, "model", overwrite=overwrite, job=job) as container:
        container.description["class"] = name
        for section, values in (("parameters", parameters), ("attributes", fitted)):
            container.description[section] = {
                key: _encode(value, key, container) for key, value in values.items()
            }
        model._columns.write(container)
        model._write_bulk(container)


def load_model(path: PathLike) -> Any:
    """Read a model that `save` or `bigridge fit` wrote.

    Args:
        path: A path or an fsspec URL.
    """
    return open_model(path)


def open_model(path: PathLike, **changed: Any) -> Any:
    """With some parameters changed. Its `memory_limit` decides what is read at once."""
    container = Container(path, "model")
    description = container.description
    if description["class"] not in _CLASSES:
        raise DataError(
            f"{container.url} holds a {description['class']}, which this bigridge does not have.\n"
            "Upgrade bigridge to open it."
        )
    parameters = {
        key: _decode(value, container) for key, value in description["parameters"].items()
    }
    model = _CLASSES[description["class"]](**(parameters | changed))
    for key, value in description["attributes"].items():
        if key in model._streamed:
            setattr(model, key, _unread(value, container))
        else:
            setattr(model, key, _decode(value, container))
    model._read_what_fits()
    model._columns = Columns.of_store(container).in_memory()
    model._open_bulk(container)
    return model


def _encode(value: Any, name: str, container: ContainerWriter) -> Any:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_ | Integral | Real):
        return np.asarray(value).item()
    if isinstance(value, Convergence):
        return {"convergence": asdict(value)}
    if isinstance(value, Facts):
        facts = {key: _encode(x, f"{name}{key}", container) for key, x in vars(value).items()}
        return {"facts": facts}
    if name == "_facts_targets":
        return value
    if isinstance(value, pd.DataFrame):
        # A list, because a fingerprint sorts keys and would miss a change in their order.
        columns = [(key, _plain(value[key].to_numpy())) for key in value]
        return {"table": [[key, _encode(x, f"{name}{key}", container)] for key, x in columns]}
    if sp.issparse(value):
        parts = [_encode(getattr(value, key), f"{name}{key}", container) for key in _CSR]
        return {"csr": parts, "shape": list(value.shape)}
    if isinstance(value, Mapping):
        return {"pairs": [[_encode(x, name, container) for x in pair] for pair in value.items()]}
    if name == "classes_":
        return {"labels": value.tolist()}
    if name == "random_state":  # a generator, whose later draws could not be repeated anyway
        return None
    if name == "checkpoint":
        return os.fspath(value)
    if name == "cv":
        # Such an object cannot be stored without pickling. It is needed only to fit again.
        return repr(value) if hasattr(value, "split") else f"<{type(value).__name__}>"
    array = value if isinstance(value, StoredArray) else np.asarray(value)
    container.add_flat(name, array._slabs() if isinstance(array, StoredArray) else [array.ravel()])
    return {"array": name, "shape": list(array.shape)}


def _plain(column: np.ndarray) -> np.ndarray:
    return column.astype(TEXT) if column.dtype == object else column


def _unread(value: dict[str, Any], container: Container) -> StoredArray:
    return StoredArray(container, value["array"], tuple(value["shape"]))


def _decode(value: Any, container: Container) -> Any:
    if not isinstance(value, dict):
        return value
    if "convergence" in value:
        return Convergence(**value["convergence"])
    if "facts" in value:
        facts: dict[str, Any] = {
            key: _unread(x, container) if x and key in BY_COLUMN else _decode(x, container)
            for key, x in value["facts"].items()
        }
        return Facts(**facts)
    if "csr" in value:
        arrays = tuple(_decode(part, container) for part in value["csr"])
        return sp.csr_array(arrays, tuple(value["shape"]))
    if "pairs" in value:
        return dict(value["pairs"])
    if "labels" in value:
        return np.array(value["labels"], object if isinstance(value["labels"][0], str) else None)
    if "table" in value:
        return pd.DataFrame({key: _decode(x, container).tolist() for key, x in value["table"]})
    return container.read(value["array"]).reshape(value["shape"])
