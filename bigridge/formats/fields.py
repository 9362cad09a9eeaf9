"""What comes with a matrix: targets, weights, groups and ids."""

from collections.abc import Iterable, Iterator
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse as sp

from bigridge.core.block import Block, describe_not_finite
from bigridge.core.errors import DataError
from bigridge.core.limits import check_exposure
from bigridge.engine.writing import Rows
from bigridge.formats.tables.cells import valid_text
from bigridge.formats.tables.lazy import is_dask_table
from bigridge.store.arrays import TEXT

_SAMPLE = 100


def as_targets(y: Any, n_rows: int | None, first_row: int = 0) -> np.ndarray:
    """Finite float64 targets, of shape (rows,), or (rows, targets) with NaN for any gaps."""
    if is_text(y):
        raise DataError(
            f'y holds text, such as "{str(np.asarray(y).flat[0])[:40]}", and this model needs '
            "numbers.\nTo predict labels, use LogisticRidge (--model logistic)."
        )
    y = _as_numbers(y, "y")
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise DataError(f"y must have shape (rows,) or (rows, targets), not {y.shape}.")
    check_length(y, n_rows, "y")
    _check_finite(np.where(np.isnan(y), 0, y) if y.ndim == 2 else y, "y", first_row)
    return y


def is_text(y: Any) -> bool:
    """Whether targets are labels that cannot be read as numbers."""
    _check_computed(y, "y")
    values = np.asarray(y)
    if values.dtype.kind not in "OTUS" or values.ndim != 1 or values.size == 0:
        return False
    # A stray word among numbers is a fault, to be named as such.
    sample = pd.Series(values[:_SAMPLE].astype(object)).dropna()
    is_word = sample.map(lambda x: isinstance(x, str)) & pd.to_numeric(sample, "coerce").isna()
    return 2 * is_word.sum() > len(sample)


def as_stored_targets(y: Any, n_rows: int | None, first_row: int = 0) -> np.ndarray:
    return as_labels(y, n_rows, "y") if is_text(y) else as_targets(y, n_rows, first_row)


def are_booleans(y: Any) -> bool:
    return np.ndim(y) == 1 and pd.api.types.infer_dtype(np.asarray(y)) == "boolean"


def as_offset(offset: Any, n_rows: int | None) -> np.ndarray:
    """Finite float64, of shape (rows,) or (rows, scores). One number stands for every row."""
    offset = _as_numbers(offset, "offset")
    if offset.ndim == 0 and n_rows is not None:
        offset = np.full(n_rows, offset)
    if offset.ndim not in (1, 2):
        raise DataError(f"offset must have shape (rows,) or (rows, scores), not {offset.shape}.")
    check_length(offset, n_rows, "offset")
    _check_finite(offset, "offset", 0)
    return offset


def as_exposure(exposure: Any, n_rows: int | None) -> np.ndarray:
    """Finite float64 above 0, of shape (rows,)."""
    exposure = _as_numbers(exposure, "exposure")
    if exposure.ndim != 1:
        raise DataError(f"exposure must have shape (rows,), not {exposure.shape}.")
    check_length(exposure, n_rows, "exposure")
    check_exposure(exposure, "exposure")
    return exposure


def check_one_offset(offset: object, exposure: object) -> None:
    if offset is not None and exposure is not None:
        raise ValueError(
            "An exposure is an offset, so give only one of exposure= (--exposure) and offset= "
            "(--offset).\nTo use both, add the exposure's logarithm to the offset."
        )


def as_weights(sample_weight: Any, n_rows: int | None) -> np.ndarray:
    """Finite, non-negative float64 weights. A single number stands for every row."""
    weights = _as_numbers(sample_weight, "sample_weight")
    if weights.ndim == 0 and n_rows is not None:
        weights = np.full(n_rows, weights)
    if weights.ndim != 1:
        raise DataError(f"sample_weight must have shape (rows,), not {weights.shape}.")
    check_length(weights, n_rows, "sample_weight")
    _check_finite(weights, "sample_weight", 0)
    if np.any(weights < 0):
        row = np.argmax(weights < 0)
        raise DataError(f"sample_weight, row {row}: {weights[row]} is negative.")
    return weights


def as_labels(labels: Any, count: int | None, name: str, unit: str = "rows") -> np.ndarray:
    """Ids or groups: numbers as they are, and anything else as text."""
    check_unmasked(labels, name)
    _check_computed(labels, name)
    # From a list, NumPy would pad all text to the longest, and spell a missing value "nan".
    labels = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if labels.ndim != 1:
        raise DataError(f"{name} must have shape ({unit},), not {labels.shape}.")
    check_length(labels, count, name, unit)
    missing = pd.isna(labels)
    if missing.any():
        raise DataError(f"{name}, position {missing.argmax()}: the value is missing.")
    with valid_text(name):
        if labels.dtype == object:
            labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype == object and pd.api.types.infer_dtype(labels) != "string":
            labels = np.vectorize(_without_point, otypes=[object])(labels)
        return labels if labels.dtype.kind in "biuf" else labels.astype(TEXT)


def _without_point(label: object) -> object:
    """So that 10 and 10.0 are the same text."""
    return int(label) if isinstance(label, float | np.floating) and label % 1 == 0 else label


def check_length(values: np.ndarray, count: int | None, name: str, unit: str = "rows") -> None:
    if count is not None and len(values) != count:
        raise DataError(f"{name} has {len(values):,} values, but X has {count:,} {unit}.")


def check_unmasked(values: Any, name: str) -> None:
    """NumPy's conversions drop a mask, and would use whatever lies under it."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise DataError(
            f"{name} has masked values.\nDrop their rows, or fill them with {name}.filled(value)."
        )


def with_fields(blocks: Iterable[Block], fields: dict[str, np.ndarray]) -> Iterator[Rows]:
    """Consecutive blocks of rows, each with its own part of the fields."""
    start = 0
    for block in blocks:
        rows = slice(start, start + block.height)
        yield Rows(block, {name: values[rows] for name, values in fields.items()})
        start = rows.stop


def _check_computed(values: Any, name: str) -> None:
    """Computed apart from X, its rows could come in another order. See `computing_together`."""
    if is_dask_table(values) or isinstance(nw.from_native(values, pass_through=True), nw.LazyFrame):
        raise DataError(
            f"{name} is lazy, so its rows may not come in the order of those of X.\n"
            "Compute or collect the table that holds both, and then pass its columns."
        )


def _as_numbers(values: Any, name: str) -> np.ndarray:
    if sp.issparse(values):
        raise DataError(f"{name} is sparse. Pass {name}.toarray().")
    check_unmasked(values, name)
    _check_computed(values, name)
    values = np.asarray(values)
    if values.dtype.kind == "c":
        raise DataError(f"Complex data not supported in {name}.")
    try:
        return values.astype(np.float64, copy=False)
    except (ValueError, TypeError) as error:
        raise DataError(f"{name} must hold numbers: {error}.") from error


def _check_finite(values: np.ndarray, name: str, first_row: int) -> None:
    if not np.isfinite(values).all():
        place = tuple(np.argwhere(~np.isfinite(values))[0])
        raise DataError(f"{name}, row {first_row + place[0]}: {describe_not_finite(values[place])}")
