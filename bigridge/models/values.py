"""A model's parameters and attributes in a store. Arrays become Zarr arrays, and the rest is JSON.

A value's type decides how it is stored. Every later release must read these forms.
"""

import re
from collections.abc import Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

import bigridge
from bigridge.core.convergence import Convergence
from bigridge.core.errors import DataError
from bigridge.fitting.recommending.picks import Picks
from bigridge.models.facts import BY_COLUMN, Facts
from bigridge.models.job import HOW_IT_RUNS
from bigridge.models.splits import ShuffledFolds
from bigridge.store.arrays import TEXT
from bigridge.store.container import Container, ContainerWriter
from bigridge.store.records import fields_of
from bigridge.store.stored_array import StoredArray

_CSR = ("data", "indices", "indptr")
# Private dataclasses, under names that stay when a class is moved or renamed.
_RECORDS: dict[str, Any] = {
    "convergence": Convergence,
    "facts": Facts,
    "folds": ShuffledFolds,
    "picks": Picks,
}
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}
_DESCRIBED_FOLDS = re.compile(r"ShuffledFolds\(n_splits=(\d+), seed=(\d+)\)")  # as 0.2.0 stored


class _UnstorableError(TypeError):
    pass


def public_class_of(value: Any) -> Any:
    """The class of bigridge's that an estimator is or extends, or None."""
    kinds = type(value).__mro__ if hasattr(value, "get_params") else ()
    return next((kind for kind in kinds if getattr(bigridge, kind.__name__, None) is kind), None)


def encode_parameters(estimator: Any, container: ContainerWriter, prefix: str = "") -> Any:
    """Without those that say how it runs, which belong to one machine and may hold a password."""
    names = [x for x in public_class_of(estimator)._get_param_names() if x not in HOW_IT_RUNS]
    return {x: _encode_parameter(getattr(estimator, x), prefix + x, container) for x in names}


def _encode_parameter(value: Any, name: str, container: ContainerWriter) -> Any:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # Its later draws could not be repeated anyway.
    try:
        return encode(value, name, container)
    except _UnstorableError:  # Only a refit needs it, and that refuses the description.
        return repr(value) if hasattr(value, "split") else f"<{type(value).__name__}>"


def decode_estimator(class_name: str, stored: dict[str, Any], container: Container) -> Any:
    """An estimator that is not fitted, and that runs by this machine's defaults."""
    kind: Any = getattr(bigridge, class_name, None)
    if not hasattr(kind, "get_params"):
        raise DataError(
            f"{container.url} holds a {class_name}, which this bigridge does not have.\n"
            "Upgrade bigridge to open it."
        )
    parameters = {key: decode(x, container) for key, x in stored.items() if key not in HOW_IT_RUNS}
    if match := _DESCRIBED_FOLDS.fullmatch(str(stored.get("cv"))):
        is_classifier = hasattr(kind, "predict_proba")
        parameters["cv"] = ShuffledFolds(int(match[1]), int(match[2]), is_classifier)
    return kind(**parameters)


def encode(value: Any, name: str, container: ContainerWriter) -> Any:
    """Its arrays are added to the store, under names that begin with `name`."""

    def part(key: object, item: Any) -> Any:
        return encode(item, f"{name}.{key}", container)

    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, np.bool_ | Real):
        return np.asarray(value).item()
    if tag := _TAGS.get(type(value)):
        return {tag: {key: part(key, item) for key, item in fields_of(value).items()}}
    if kind := public_class_of(value):
        parameters = encode_parameters(value, container, f"{name}.")
        return {"class": kind.__name__, "parameters": parameters}
    if sp.issparse(value):
        parts = [part(key, getattr(value.tocsr(), key)) for key in _CSR]
        return {"csr": parts, "shape": list(value.shape)}
    # Columns and pairs are lists, because a fingerprint sorts keys and would miss their order.
    if isinstance(value, pd.DataFrame):
        return {"table": [[key, part(key, _plain(value[key].to_numpy()))] for key in value]}
    if isinstance(value, Mapping):
        return {"pairs": [[part(key, key), part(i, value[key])] for i, key in enumerate(value)]}
    if isinstance(value, StoredArray):
        container.add_flat(name, value._slabs())
        return {"array": name, "shape": list(value.shape)}
    if isinstance(value, Set):
        return encode(sorted(value, key=str), name, container)
    if isinstance(value, list | tuple | range):
        return _encode_sequence(value, name, container)
    if hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), name, container)
    raise _UnstorableError(f"{name} is a {type(value).__name__}, which a model cannot store.")


def _encode_sequence(items: Any, name: str, container: ContainerWriter) -> Any:
    if (numbers := _as_numbers(items)) is not None:  # There may be one for every column.
        return _encode_array(numbers, name, container) | {"is_list": True}
    if not _is_plain(items):
        raise _UnstorableError(f"{name} holds more than plain values, so a model cannot store it.")
    encoded = [encode(item, f"{name}.{i}", container) for i, item in enumerate(items)]
    return {"tuple": encoded} if isinstance(items, tuple) else encoded


def _as_numbers(items: Any) -> np.ndarray | None:
    try:
        array = np.asarray(items)
    except ValueError:  # Its rows differ in length.
        return None
    return array if array.size and array.dtype.kind in "biuf" else None


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | range):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | np.bool_ | Real)


def _encode_array(array: np.ndarray, name: str, container: ContainerWriter) -> dict[str, Any]:
    if array.dtype.kind in "OU":
        return {"labels": array.tolist()}
    container.add_flat(name, [array.ravel()])
    return {"array": name, "shape": list(array.shape)}


def _plain(column: np.ndarray) -> np.ndarray:
    return column.astype(TEXT) if column.dtype == object else column


def unread(value: dict[str, Any], container: Container) -> StoredArray:
    return StoredArray(container, value["array"], tuple(value["shape"]))


def decode(value: Any, container: Container) -> Any:
    def each(items: list[Any]) -> list[Any]:
        return [decode(item, container) for item in items]

    match value:
        case {"array": name, "shape": shape}:
            array = container.read(name).reshape(shape)
            return array.tolist() if value.get("is_list") else array
        case {"labels": labels}:
            return np.array(labels, object if any(isinstance(x, str) for x in labels) else None)
        case {"class": name, "parameters": parameters}:
            return decode_estimator(name, parameters, container)
        case {"csr": parts, "shape": shape}:
            return sp.csr_array(tuple(each(parts)), tuple(shape))
        case {"table": columns}:
            return pd.DataFrame({key: decode(x, container).tolist() for key, x in columns})
        case {"pairs": pairs}:
            return dict(map(each, pairs))
        case {"tuple": items}:
            return tuple(each(items))
        case list():
            return each(value)
        case dict():
            [(tag, stored)] = value.items()
            fields = {
                key: unread(x, container) if x and key in BY_COLUMN else decode(x, container)
                for key, x in stored.items()
                if key != "search"  # a fact of 0.2.0, which `KernelRidge` reads for itself
            }
            return _RECORDS[tag](**fields)
    return value
