"""A table's first rows, which say how to parse it. They are the same rows whatever the batches."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core.errors import DataError
from bigridge.features.kinds import STRAYS, are_mostly
from bigridge.features.layout import Layout
from bigridge.features.numbers import Spelling, are_gaps, are_numbers, decimal_mark, unit_of
from bigridge.formats.tables.cells import as_text, is_text, match, trimmed
from bigridge.formats.tables.dates import possible_orders, read_times
from bigridge.formats.tables.table import Batch, Cell

_MOST_ROWS, _FEWEST_ROWS, _CELLS = 10_000, 100, 2**19
_CHARACTERS = 100  # of a cell

Head = dict[str, pa.Array]


def read_head(layouts: list[Layout], names: Collection[str] | None = None) -> Head:
    """The filled cells of some or all of `Layout.columns`, as text unless all have another type."""
    left = min(max(_CELLS // len(layouts[0].features), _FEWEST_ROWS), _MOST_ROWS)
    wanted = (name for name in layouts[0].columns if names is None or name in names)
    pieces: dict[str, list[pa.Array]] = {name: [] for name in wanted}
    for layout in layouts if pieces else ():
        columns = {name: j for name, j in layout.columns.items() if name in pieces}
        for batch in layout.table.batches(sorted(set(columns.values()))) if left > 0 else ():
            for name, j in columns.items():
                cells = batch.cells[j] if len(batch.rows) <= left else batch.cells[j][:left]
                if cells.null_count < len(cells):
                    pieces[name].append(
                        _shortened(cells.drop_null() if cells.null_count else cells)
                    )
            if (left := left - len(batch.rows)) <= 0:
                break
    return {name: _joined(some) for name, some in pieces.items()}


def _shortened(cells: pa.Array) -> pa.Array:
    if not is_text(cells):
        return cells
    return pc.utf8_slice_codeunits(as_text(cells), 0, _CHARACTERS)


def _joined(pieces: list[pa.Array]) -> pa.Array:
    if len(pieces) == 1:
        return pieces[0]
    if len({piece.type for piece in pieces}) != 1:
        pieces = [pa.array([], pa.string()), *map(as_text, pieces)]
    return pa.concat_arrays(pieces)


def kind_of_labels(batches: Iterable[pa.Array]) -> str | None:
    """Returns "text" or "boolean" if a target holds such, by its first cells that are no gaps."""
    for cells in batches:
        text = trimmed(as_text(cells))
        if len(text := text.filter(~are_gaps(text))[:_MOST_ROWS]):
            if match(text, "^(true|false)$").all():
                return "boolean"
            return "text" if 2 * are_numbers(text).sum() < len(text) else None
    return None


def labels_in(layouts: list[Layout], head: Head) -> str | None:
    """`kind_of_labels` for a table, which is read on if its first rows have no target."""
    if len(targets := layouts[0].number_fields("target")) != 1:
        return None
    [(name, position)] = targets.items()
    if position in layouts[0].roles["categorical"]:
        return "text"
    return kind_of_labels(chain([head[name]], (x.cells[j] for x, j in _batches(layouts, name))))


def find_spellings(
    layouts: list[Layout], head: Head, decimal: str | None, usual: Mapping[str, Spelling]
) -> dict[str, Spelling]:
    """For columns of numbers, with the `decimal` mark that the user gave, if any.

    Where a column's cells do not settle its mark, the table's other columns do, or else the
    training data, whose spellings are the `usual` ones.
    """
    texts = {name: cells.unique() for name, cells in head.items() if is_text(cells)}
    marks = {name: decimal or decimal_mark(text) for name, text in texts.items()}
    settled = set(marks.values()) - {None, "?"}
    common = settled.pop() if len(settled) == 1 else None
    spellings = dict(usual)
    for name, text in texts.items():
        mark, unit = marks[name], unit_of(text)
        if mark in (None, "?"):
            mark = common or (usual[name].decimal if name in usual else mark)
        if mark == "?":
            cell = first_cell(layouts, name, text.filter(match(text, r"\d[.,]\d")))
            raise DataError(
                f'{cell.table.place(cell.row)}: "{cell.text}" in column '
                f"{cell.table.label(cell.position)} could have decimals or thousands.\n"
                'Say which mark is for decimals, with decimal="." or "," (--decimal).'
            )
        if unit is None:
            raise DataError(
                f"{layouts[0].heading_of(name)} has numbers with a unit, and numbers without.\n"
                f"Write them all alike, or {layouts[0].table.remedies['categorical']}."
            )
        spellings[name] = Spelling(mark or ".", usual.get(name, Spelling()).unit or unit)
    return spellings


def first_cell(layouts: list[Layout], name: str, among: pa.Array) -> Cell:
    """For a message: where a column first has one of these cells."""
    among = trimmed(_shortened(among))
    for batch, j in _batches(layouts, name):
        is_among = pc.is_in(trimmed(_shortened(as_text(batch.cells[j]))), among)
        if cell := batch.first(is_among.to_numpy(zero_copy_only=False)[:, None], [j]):
            return cell
    raise DataError(f"{layouts[0].table.name} changed while it was read.")


def _batches(layouts: list[Layout], name: str) -> Iterable[tuple[Batch, int]]:
    for layout in layouts:
        position = layout.columns[name]
        yield from ((batch, position) for batch in layout.table.batches([position]))


def find_order(
    layouts: list[Layout],
    name: str,
    text: pa.Array,
    date_format: str | None,
    usual: str | None = None,
    *,
    may_be_strays: bool = False,
) -> str | None:
    """Of the day and the month, from distinct cells that are no gaps. Most must then be dates."""
    order, *others = possible_orders(text, date_format, usual)
    remedy = layouts[0].table.remedies["date format"]
    if others:
        clocks = [np.nan_to_num(read_times(text, x, date_format).clock) for x in (order, *others)]
        cell = first_cell(layouts, name, text.filter(clocks[0] != clocks[1]))
        raise DataError(
            f'{cell.table.place(cell.row)}: "{cell.text}" in column '
            f"{cell.table.label(cell.position)} could have the day or the month first, and no "
            f"other cell settles it.\nTo say which, {remedy}."
        )
    is_read = ~np.isnan(read_times(text, order, date_format).clock)
    if not (are_mostly(is_read) or (may_be_strays and is_read.size <= STRAYS)):
        cell = first_cell(layouts, name, text.filter(~is_read))
        wanted = f'a date in the format "{date_format}"' if date_format else "a valid date"
        raise DataError(
            f"{cell.is_not(wanted)}\nFix such values or, to say how dates are written, {remedy}."
        )
    return order
