"""Which of a table's features are text, judged by the first cells that hold anything.

Most of them must be words. So a stray word leaves a column of numbers as it is, to be refused
with its line, wherever the word stands.
"""

import warnings

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.formats.sheets.cells import (
    as_text,
    is_numeric,
    is_text,
    look_like_numbers,
    say_nothing,
    trimmed,
)
from bigridge.formats.tables.layout import Layout

_SAMPLE = 100  # cells of each column


def declared_text(layouts: list[Layout]) -> np.ndarray:
    """Which features the user, or the column's type, calls categorical."""
    declared = np.zeros(len(layouts[0].features), bool)
    for layout in layouts:
        positions = [*layout.roles["categorical"], *layout.sheet.categorical]
        declared |= np.isin(layout.features, positions)
    return declared


def find_text(layouts: list[Layout], declared: np.ndarray) -> np.ndarray:
    """Whether each feature is text."""
    numbers, words = np.zeros((2, declared.size), np.int64)
    is_settled, is_typed_text = declared.copy(), np.zeros_like(declared)
    for layout in layouts:
        features = np.flatnonzero(~is_settled).tolist()
        if not features:
            break
        for batch in layout.sheet.batches([layout.features[k] for k in features]):
            sampled = {}
            for k, cells in zip(features, batch, strict=True):
                if is_settled[k] or cells.null_count == len(cells):
                    continue
                if is_numeric(cells):
                    is_settled[k] = True
                elif is_text(cells):
                    sampled[k] = as_text(cells.drop_null())
                    is_typed_text[k] |= layout.sheet.is_typed
                else:
                    raise _neither(layout, k, cells.type)
            _count(sampled, numbers, words)
            is_settled |= numbers + words >= _SAMPLE
            if is_settled.all():
                break
    if (suspects := np.flatnonzero(is_typed_text & (numbers > 0) & (words == 0))).size:
        _warn_of_numbers_as_text(layouts[0], suspects)
    return declared | (words > numbers)


def _count(sampled: dict[int, pa.Array], numbers: np.ndarray, words: np.ndarray) -> None:
    """Add to each column's counts, up to the sample's size and however the batches are cut."""
    if not sampled:
        return
    text = trimmed(pa.concat_arrays(list(sampled.values())))
    is_filled = ~say_nothing(text)
    start, chosen = 0, []
    for k, cells in sampled.items():
        filled = start + np.flatnonzero(is_filled[start : start + len(cells)])
        chosen.append(filled[: _SAMPLE - numbers[k] - words[k]])
        start += len(cells)
    owners = np.repeat(list(sampled), [len(places) for places in chosen])
    is_number = look_like_numbers(text.take(np.concatenate(chosen)))
    np.add.at(numbers, owners, is_number)
    np.add.at(words, owners, ~is_number)


def _neither(layout: Layout, feature: int, kind: pa.DataType) -> DataError:
    sheet = layout.sheet
    return DataError(
        f"{sheet.name}: column {sheet.label(layout.features[feature])} holds {kind}, which is "
        f"neither numbers nor text.\nTurn it into numbers, {sheet.ways_to_drop}, or "
        f"{sheet.ways_to_categorise}."
    )


def _warn_of_numbers_as_text(layout: Layout, features: np.ndarray) -> None:
    sheet = layout.sheet
    others = f" (and {features.size - 1:,} more)" if features.size > 1 else ""
    warnings.warn(
        f"{sheet.name}: column {sheet.label(layout.features[features[0]])}{others} has the type "
        f"of text but holds numbers, and is read as numbers.\nIf they are codes, "
        f"{sheet.ways_to_categorise}.",
        stacklevel=1,
    )
