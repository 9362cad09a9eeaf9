"""What kind of feature each column is, judged by its type or its first cells that hold anything.

Most of those decide. So a stray word leaves a column of numbers as it is, to be refused with its
line, wherever the word stands.
"""

import warnings
from dataclasses import replace
from enum import IntEnum

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.features.dates import LIKE_A_DATE, YEAR_FIRST, is_date
from bigridge.features.layout import Layout
from bigridge.features.options import KIND_ROLES, TableOptions
from bigridge.formats.tables.cells import (
    LIKE_A_NUMBER,
    as_text,
    is_numeric,
    is_text,
    match,
    say_nothing,
    trimmed,
)

_SAMPLE = 100  # cells of each column
_CELLS_AT_ONCE = 2**17
_SENTENCE, _BOOLEAN = r"^(\S+\s+){4}", "^(true|false)$"
_PATTERNS = (LIKE_A_NUMBER, LIKE_A_DATE, YEAR_FIRST, _SENTENCE, _BOOLEAN)


class Kind(IntEnum):
    """In the order that their columns have in the matrix."""

    NUMBER = 0
    CATEGORY = 1
    DATE = 2
    TEXT = 3


def find_kinds(layouts: list[Layout], options: TableOptions) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's kind, and whether that is a guess which the user has not been told of."""
    kinds, first = _declared(layouts), layouts[0]
    counts, is_typed_text = _sample(layouts, kinds)
    is_guess, filled = kinds < 0, counts[0]
    are_words = 2 * counts[1] < filled
    are_dates, are_iso, are_sentences = is_guess & (2 * counts[2:5] > filled)
    kinds[is_guess] = np.where(are_words, Kind.CATEGORY, Kind.NUMBER)[is_guess]
    if options.date_format and not options.roles.get("dates"):
        kinds[are_dates] = Kind.DATE
    elif options.finds_dates:
        kinds[are_iso] = Kind.DATE
    if options.date_format and Kind.DATE not in kinds:
        raise DataError(
            f"{first.table.name}: no column looks like dates, so date_format (--date-format) has "
            f"no use.\nIf one holds dates, {first.table.remedies['dates']}."
        )

    remedies, is_category = first.table.remedies, kinds == Kind.CATEGORY
    hints = {
        f"holds dates, and is read as categories.\nFor a trend and a calendar, "
        f"{remedies['dates']}": is_category & are_iso,
        f"looks like dates, but not in ISO's order, and is read as categories.\nFor a trend and a "
        f"calendar, {remedies['date format']}": is_category & are_dates & ~are_iso,
        f"looks like sentences, and each is read as one category.\nTo use their words, "
        f"{remedies['text']}": is_category & are_sentences,
        f"has the type of text but holds numbers, and is read as numbers.\nIf they are codes, "
        f"{remedies['categorical']}": is_typed_text & (filled > 0) & (counts[1] == filled),
    }
    for hint, is_meant in hints.items():
        if (meant := np.flatnonzero(is_meant)).size:
            others = f" (and {meant.size - 1:,} more)" if meant.size > 1 else ""
            label = first.table.label(first.features[meant[0]])
            warnings.warn(f"{first.table.name}: column {label}{others} {hint}.", stacklevel=1)
            is_guess &= ~is_meant
    return kinds, is_guess


def kind_of_labels(layouts: list[Layout]) -> str | None:
    """Returns "text" or "boolean" if there is one target, and it holds such."""
    targets = [replace(layout, features=layout.roles["target"]) for layout in layouts]
    first, positions = layouts[0].table, targets[0].features
    if len(positions) != 1:
        return None
    if positions[0] in layouts[0].roles.get("categorical", ()):
        return "text"
    counts, _ = _sample(targets, kinds := np.array([-1]))
    filled, numbers, *_, booleans = counts[:, 0]
    if kinds[0] == Kind.NUMBER:
        types = (batch.cells[positions[0]].type for batch in first.batches(positions))
        return "boolean" if next(types, None) == pa.bool_() else None
    return "text" if 2 * numbers < filled else "boolean" if 0 < booleans == filled else None


def _declared(layouts: list[Layout]) -> np.ndarray:
    """The kind that the user or a category's type gives each feature, or else −1."""
    kinds = np.full(len(layouts[0].features), -1)
    for layout in layouts:
        kinds[np.isin(layout.features, list(layout.table.categorical))] = Kind.CATEGORY
    for role, kind in zip(KIND_ROLES, (Kind.CATEGORY, Kind.DATE, Kind.TEXT), strict=True):
        for layout in layouts:
            kinds[np.isin(layout.features, layout.roles[role])] = kind
    return kinds


def _sample(layouts: list[Layout], kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count each feature's sampled cells, and those that match each pattern.

    It fills in the kinds that types settle, and also returns which features have the type of text.
    """
    counts = np.zeros((1 + len(_PATTERNS), kinds.size), np.int64)
    is_typed_text = np.zeros(kinds.size, bool)

    def undecided() -> list[int]:
        return np.flatnonzero((kinds < 0) & (counts[0] < _SAMPLE)).tolist()

    for layout in layouts:
        table, positions = layout.table, [layout.features[k] for k in undecided()]
        for batch in table.batches(positions) if positions else ():
            texts = {}
            for k in undecided():
                cells = batch.cells[layout.features[k]]
                if cells.null_count == len(cells):
                    continue
                if is_text(cells):
                    texts[k] = as_text(cells)
                    is_typed_text[k] |= table.is_typed
                elif is_numeric(cells) or is_date(cells):
                    kinds[k] = Kind.DATE if is_date(cells) else Kind.NUMBER
                else:
                    raise DataError(
                        f"{table.name}: column {table.label(layout.features[k])} holds "
                        f"{cells.type}, which is neither numbers, dates nor text.\nTurn it into "
                        f"numbers, {table.remedies['drop']}, or {table.remedies['categorical']}."
                    )
            features, step = list(texts), max(1, _CELLS_AT_ONCE // len(batch.rows))
            for some in (features[start : start + step] for start in range(0, len(texts), step)):
                _count(pa.concat_arrays([texts[k] for k in some]), np.array(some), counts)
            if not undecided():
                break
    return counts, is_typed_text


def _count(cells: pa.Array, features: np.ndarray, counts: np.ndarray) -> None:
    """Add the cells of some features, one after another, up to the size of the sample."""
    text = trimmed(cells)
    is_filled = ~say_nothing(text).reshape(features.size, -1)
    is_sampled = is_filled & (is_filled.cumsum(axis=1) + counts[0, features, None] <= _SAMPLE)
    sampled = text.filter(is_sampled.ravel()).dictionary_encode()
    owners, codes = features[is_sampled.nonzero()[0]], sampled.indices.to_numpy()
    counts[0, features] += is_sampled.sum(axis=1)
    for row, pattern in zip(counts[1:], _PATTERNS, strict=True):
        np.add.at(row, owners[match(sampled.dictionary, pattern)[codes]], 1)
