"""Finding the positions of the ids that a user gives."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bigridge.core.errors import DataError
from bigridge.formats.fields import as_labels
from bigridge.formats.spreadsheets import unguarded
from bigridge.formats.tables.cells import WITH_EXPONENT
from bigridge.store.arrays import TEXT

UNSEEN = -1


class IdIndex:
    """Files are read as text, so 7 and "7" are the same id. "07" is another."""

    def __init__(self, ids: np.ndarray) -> None:
        self._ids = ids

    def find(self, labels: np.ndarray) -> np.ndarray:
        """Each label's position, or UNSEEN. One that is not found as it is, is respelled."""
        if TEXT not in (labels.dtype, self._ids.dtype):
            return self._as_numbers.get_indexer(labels)
        text = _text_index(labels)
        found = self._as_text.get_indexer(text)
        for respelled in (unguarded, _plainly, "{}.0".format):
            if (missed := np.flatnonzero(found == UNSEEN)).size:
                codes, distinct = text[missed].factorize()
                found[missed] = self._as_text.get_indexer(distinct.map(respelled))[codes]
        return found

    @cached_property
    def _as_text(self) -> pd.Index:
        return _text_index(self._ids)

    @cached_property
    def _as_numbers(self) -> pd.Index:
        return pd.Index(self._ids)


def _plainly(label: str) -> str:
    """A whole number that R or pandas wrote as a float, such as 1e+05 or 7.0."""
    if re.fullmatch(WITH_EXPONENT, label) and float(label).is_integer():
        return str(int(float(label)))
    return label.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", label) else label


def _text_index(labels: np.ndarray) -> pd.Index:
    text = labels.astype(TEXT, copy=False)
    if labels.dtype.kind == "f":  # pandas turns integers into floats at the least excuse
        whole = (labels == np.trunc(labels)) & (np.abs(labels) <= 2**53)
        text[whole] = labels[whole].astype(np.int64).astype(TEXT)
    return pd.Index(text.astype(object), dtype=object)


def as_ids(given: Any, name: str) -> np.ndarray:
    """One id, or a sequence of them."""
    return as_labels([given] if np.isscalar(given) else given, None, name, "ids")


def ids_or_positions(ids: np.ndarray | None, count: int, name: str) -> np.ndarray:
    if ids is None:
        return np.arange(count)
    ordered = np.sort(ids)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeated.size:
        raise DataError(f'{name} has "{repeated[0]}" more than once.\nGive each its own id.')
    return ids
