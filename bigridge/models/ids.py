"""Finding the positions of the ids that a user gives."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.formats.fields import as_labels
from bigridge.formats.spreadsheets import unguarded
from bigridge.formats.tables.cells import WITH_EXPONENT
from bigridge.models.job import depth_of_caller
from bigridge.store.arrays import TEXT

UNSEEN = -1
_IDS_AT_ONCE = 2**17


class IdIndex:
    """Files are read as text, so 7 and "7" are the same id. "07" is another."""

    def __init__(self, ids: np.ndarray, *, is_hashed: bool = True) -> None:
        """Unless it `is_hashed`, which takes 100 bytes an id, each search goes through them all."""
        self._ids, self._is_hashed = ids, is_hashed
        self._tables: dict[Callable[..., pd.Index], pd.Index] = {}

    def find(self, labels: np.ndarray) -> np.ndarray:
        """Each label's position, or UNSEEN. One that is not found as it is, is respelled."""
        if TEXT not in (labels.dtype, self._ids.dtype):
            return self._find(pd.Index(labels), pd.Index)
        text = _text_index(labels)
        found = self._find(text, _text_index)
        for respelled in (unguarded, _plainly, "{}.0".format, _tidily):
            if (missed := np.flatnonzero(found == UNSEEN)).size:
                codes, distinct = text[missed].factorize()
                found[missed] = self._find(distinct.map(respelled), _text_index)[codes]
        return found

    def _find(self, labels: pd.Index, as_index: Callable[[np.ndarray], pd.Index]) -> np.ndarray:
        if self._is_hashed:
            if as_index not in self._tables:
                self._tables[as_index] = as_index(self._ids)
            return self._tables[as_index].get_indexer(labels)
        codes, distinct = labels.factorize()
        found = np.full(distinct.size, UNSEEN)
        for start in range(0, self._ids.size, _IDS_AT_ONCE):
            matches = distinct.get_indexer(as_index(self._ids[start : start + _IDS_AT_ONCE]))
            places = np.flatnonzero(matches != UNSEEN)
            found[matches[places]] = start + places
        return found[codes]


def _plainly(label: str) -> str:
    """A whole number that R or pandas wrote as a float, such as 1e+05 or 7.0."""
    if re.fullmatch(WITH_EXPONENT, label) and float(label).is_integer():
        return str(int(float(label)))
    return label.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", label) else label


def _tidily(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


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


def warn_of_unseen(
    ids: np.ndarray | None, places: np.ndarray, unit: str, outcome: str, usual: float = 0.0
) -> None:
    """Unless they are no more than the `usual` share."""
    if (unseen := np.flatnonzero(places == UNSEEN)).size > usual * places.size:
        first = str(unseen[0] if ids is None else ids[unseen[0]])[:40]
        warnings.warn(
            f"{unseen.size:,} of {places.size:,} {unit} are unseen, and {outcome}. "
            f'The first is "{first}".',
            stacklevel=depth_of_caller(),
        )


def renumbered(places: np.ndarray, width: int, block: Block, *where: Any) -> Block:
    """A block of rows with its columns moved to `places`, less those that have none."""
    moved = Block(block.indptr, places[block.indices], block.values, width)
    return moved.where(moved.indices != UNSEEN)
