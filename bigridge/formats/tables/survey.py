"""The pass that checks every row of a table, and learns what has to be known before writing."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.formats.sheets.cells import as_integers, look_like_numbers, say_nothing
from bigridge.formats.sheets.sheet import warn_if_a_total
from bigridge.formats.tables.kinds import declared_text, find_text
from bigridge.formats.tables.layout import Layout
from bigridge.formats.tables.levels import LevelSet, write_names
from bigridge.formats.tables.options import TableOptions
from bigridge.formats.tables.parts import Parser, Part
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_ROWS_TO_SUSPECT_AN_ID = 100


@dataclass
class Survey:
    n_records: int = 0
    n_rows: int = 0  # that are kept
    n_with_target: int = 0
    without_target: int = 0  # and so not kept
    empty_cells: int = 0
    has_text: set[str] = field(default_factory=set)  # of "ids" and "groups": not all are integers
    last_labels: list[str] = field(default_factory=list)  # the id and levels of the last row

    def add(self, part: Part) -> None:
        self.n_records += part.is_kept.size
        self.n_rows += len(part.numbers)
        self.without_target += part.without_target
        self.empty_cells += int(np.isnan(part.numbers).sum())
        if part.targets.shape[1]:
            self.n_with_target += int((~np.isnan(part.targets).any(axis=1)).sum())
        for name in {"ids", "groups"} - self.has_text:
            if (labels := getattr(part, name)) is not None and as_integers(labels) is None:
                self.has_text.add(name)
        if len(part.numbers):
            labels = [cells.levels[cells.codes[-1]] for cells in part.texts]
            self.last_labels = [x.as_py() for x in (*labels, *([part.ids[-1]] if part.ids else []))]

    @property
    def incomplete(self) -> int:
        """The rows that were dropped for an empty number cell."""
        return self.n_records - self.n_rows - self.without_target

    def check_has_rows(self, name: str) -> None:
        if self.n_rows == 0 and self.n_records:
            raise DataError(
                f"{name} has no rows left: {self.without_target:,} have no target, and "
                f"{self.incomplete:,} have an empty number cell.\nChoose another target= "
                "(--target), or leave out an empty column with drop= (--drop)."
            )
        check_shape((self.n_rows, 1), name)


def learn_columns(
    layouts: list[Layout], options: TableOptions, name: str, budget: MemoryBudget
) -> tuple[Parser, Survey, Columns]:
    """Find the kinds, the means and the levels of a training table's features."""
    first, declared = layouts[0], declared_text(layouts)
    is_text = find_text(layouts, declared)
    parser = Parser(
        layouts, is_text, options.notation.decimal, options.missing, True, budget.threads
    )
    inputs = np.array(first.names(first.features), object)
    number_names, text_names = inputs[~is_text].tolist(), inputs[is_text].tolist()

    survey, level_sets = Survey(), [LevelSet(column) for column in text_names]
    sums, counts = np.zeros((2, len(number_names)))
    for part in parser.parts("Reading"):
        survey.add(part)
        _add_in_order(sums, part.numbers)
        counts += (~np.isnan(part.numbers)).sum(axis=0)
        for level_set, cells in zip(level_sets, part.texts, strict=True):
            level_set.add(cells.levels)
        budget.require(sum(x.nbytes for x in level_sets), f"{name}: holding the levels so far")
    survey.check_has_rows(name)
    warn_if_a_total(survey.last_labels, name)

    levels = [level_set.levels() for level_set in level_sets]
    for k, distinct in zip(np.flatnonzero(is_text).tolist(), levels, strict=True):
        if not declared[k]:
            _check_is_text(parser, k, distinct, survey.n_rows)
    encoding = Encoding(
        len(number_names),
        text_names,
        [len(distinct) for distinct in levels],
        np.nan_to_num(sums / np.maximum(counts, 1)).tolist(),
    )
    n_columns = encoding.n_numbers + sum(encoding.level_counts)
    check_shape((survey.n_rows, n_columns), name)
    names = np.empty(n_columns, TEXT)
    names[: encoding.n_numbers] = number_names
    for column, distinct, run in zip(text_names, levels, encoding.level_runs(), strict=True):
        write_names(column, distinct, names[run])
    return parser, survey, Columns.named(names, encoding)


def _add_in_order(sums: np.ndarray, numbers: np.ndarray) -> None:
    """Row after row, so that the means, and the fingerprint, do not depend on the batches."""
    if len(numbers):
        running = np.nan_to_num(numbers)
        with np.errstate(over="ignore", invalid="ignore"):
            running[0] += sums
            sums[:] = np.cumsum(running, axis=0, out=running)[-1]


def _check_is_text(parser: Parser, feature: int, levels: pa.Array, n_rows: int) -> None:
    """A column that began with words may yet be one of numbers, or hold ids."""
    layout = parser.layouts[0]
    if 2 * look_like_numbers(levels).sum() > (~say_nothing(levels)).sum():
        is_text = parser.is_text.copy()
        is_text[feature] = False
        for _ in replace(parser, is_text=is_text).parts("Reading"):  # raises at its first word
            pass
    if len(levels) == n_rows >= _ROWS_TO_SUSPECT_AN_ID:
        warnings.warn(
            f"{layout.sheet.name}: column {layout.sheet.label(layout.features[feature])} has "
            f"another text in every row, so it adds {n_rows:,} features that predict nothing.\n"
            f"If it is an id or free text, {layout.sheet.ways_to_drop}.",
            stacklevel=1,
        )
