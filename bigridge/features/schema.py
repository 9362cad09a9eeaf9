"""The schema pass, which checks every row of a table and learns what its columns will be."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np

from bigridge.core.errors import DataError
from bigridge.core.limits import check_shape
from bigridge.core.memory import MemoryBudget
from bigridge.engine.stages import Stage
from bigridge.features.dates import DateRange
from bigridge.features.kinds import Kind, find_kinds, kind_of_labels
from bigridge.features.layout import layouts_like, training_layouts
from bigridge.features.levels import LevelSet, spelled_alike
from bigridge.features.options import TableOptions
from bigridge.features.parsing import NotADateError, Parser, Part
from bigridge.features.text import Vocabulary
from bigridge.formats.tables.cells import LIKE_A_NUMBER, as_integers, match, say_nothing
from bigridge.formats.tables.table import Table
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

_ROWS_TO_SUSPECT_AN_ID = 100


@dataclass
class RowCounts:
    read: int = 0
    kept: int = 0
    with_target: int = 0
    without_target: int = 0  # and so not kept
    empty_cells: int = 0
    has_text: list[str] = field(default_factory=list)  # of ids and groups: not all are integers

    def add(self, part: Part) -> None:
        self.read += part.is_kept.size
        self.kept += len(part.numbers)
        self.without_target += part.without_target
        self.empty_cells += int(np.isnan(part.numbers).sum())
        if part.targets.shape[1]:
            self.with_target += int((~np.isnan(part.targets).any(axis=1)).sum())
        for name in {"ids", "groups"} - set(self.has_text):
            if (labels := getattr(part, name)) is not None and as_integers(labels) is None:
                self.has_text.append(name)

    @property
    def incomplete(self) -> int:
        """The rows that were dropped for an empty number cell."""
        return self.read - self.kept - self.without_target

    def check_has_rows(self, name: str) -> None:
        if self.kept == 0 and self.read:
            raise DataError(
                f"{name} has no rows left: {self.without_target:,} have no target, and "
                f"{self.incomplete:,} have an empty number cell.\nChoose another target= "
                "(--target), or leave out an empty column with drop= (--drop)."
            )
        check_shape((self.kept, 1), name)


def count_rows(parser: Parser, name: str) -> RowCounts:
    """In place of the schema pass, for data whose columns are given."""
    counts = RowCounts()
    for part in parser.parts("Reading"):
        counts.add(part)
    counts.check_has_rows(name)
    return counts


def parser_like(tables: list[Table], options: TableOptions, like: Columns, threads: int) -> Parser:
    """It reads each feature as the training data had it, whatever the new cells look like."""
    layouts, encoding = layouts_like(tables, options, like), like.encoding or Encoding(like.count)
    if options.missing == "mean" and encoding.means is None:
        raise ValueError(
            'missing="mean" (--missing mean) needs the training means, which are kept only for a '
            'table.\nUse "zero" or "drop".'
        )
    encoded = encoding.text_columns, encoding.date_columns, encoding.word_columns
    kinds = np.repeat(list(Kind), [encoding.n_numbers, *map(len, encoded)])
    # A table's encoding settles what its targets are. Other data may be given any.
    has_labels = (
        like.labels if like.labels or encoding.target else kind_of_labels(layouts)
    ) == "text"
    reading = has_labels, options.missing, options.date_format
    return Parser(layouts, kinds, np.zeros(kinds.size, bool), *reading, False, threads)


def learn_schema(
    tables: list[Table], options: TableOptions, name: str, budget: MemoryBudget, stage: Stage
) -> tuple[Parser, RowCounts, Columns]:
    """Find the kinds, the means, the levels, the dates and the words of training data."""
    layouts = training_layouts(tables, options)
    kinds, is_guess = stage.keep("kinds", find_kinds, layouts, options)
    labels = kind_of_labels(layouts)
    reading = labels == "text", options.missing, options.date_format
    parser = Parser(layouts, kinds, is_guess, *reading, True, budget.threads)
    while True:
        try:
            rows, names, encoding = stage.keep("schema", _learn, parser, options, name, budget)
            return parser, rows, replace(Columns.named(names, encoding), labels=labels)
        except NotADateError as error:
            feature, problem = error.args
            advice = "So the column is read as categories. To use its dates, fix or empty the cell."
            warnings.warn(f"{problem}\n{advice}", stacklevel=1)
            with stage.step():
                kinds[feature], is_guess[feature] = Kind.CATEGORY, False


def _learn(
    parser: Parser, options: TableOptions, name: str, budget: MemoryBudget
) -> tuple[RowCounts, np.ndarray, Encoding]:
    numbers, categories, dates, texts = map(parser.names, Kind)
    level_sets, ranges = list(map(LevelSet, categories)), list(map(DateRange, dates))
    learners: list = [*level_sets, *ranges, *map(Vocabulary, texts)]
    rows = RowCounts()
    sums, counts = np.zeros((2, len(numbers)))
    for part in parser.parts("Reading"):
        rows.add(part)
        if len(part.numbers):
            _add_in_order(sums, part.numbers)
            counts += (~np.isnan(part.numbers)).sum(axis=0)
            for learner, cells in zip(learners, part.others, strict=True):
                learner.add(cells)
        budget.require(sum(x.nbytes for x in learners), f"{name}: holding the levels so far")
    rows.check_has_rows(name)
    for k, level_set in zip(parser.features_of(Kind.CATEGORY), level_sets, strict=True):
        if parser.may_be_other[k]:
            _check_is_category(parser, k, level_set, rows.kept)

    runs = [np.asarray(learner.names(), TEXT) for learner in learners]
    sizes, first = map(len, runs), parser.layouts[0]
    encoding = Encoding(
        len(numbers),
        means=np.nan_to_num(sums / np.maximum(counts, 1)).tolist(),
        text_columns=categories,
        level_counts=[next(sizes) for _ in categories],
        date_columns=dates,
        date_counts=[next(sizes) for _ in dates],
        date_origins=[dates.origin for dates in ranges],
        word_columns=texts,
        word_counts=list(sizes),
        headerless_width=None if first.table.has_header else first.table.width,
        **first.field_names(),
        **options.to_remember(),
    )
    names = np.concatenate([np.array(numbers, TEXT), *runs])
    check_shape((rows.kept, names.size), name)
    return rows, names, encoding


def _add_in_order(sums: np.ndarray, numbers: np.ndarray) -> None:
    """Row after row, so that the means, and the fingerprint, do not depend on the batches."""
    running = np.where(np.isnan(numbers), 0, numbers)
    with np.errstate(over="ignore", invalid="ignore"):
        running[0] += sums
        sums[:] = np.cumsum(running, axis=0, out=running)[-1]


def _check_is_category(parser: Parser, feature: int, level_set: LevelSet, n_rows: int) -> None:
    """A column that began with words may yet be one of numbers, or hold ids."""
    levels, layout = level_set.levels(), parser.layouts[0]
    if 2 * match(levels, LIKE_A_NUMBER).sum() > (~say_nothing(levels)).sum():
        kinds = parser.kinds.copy()
        kinds[feature] = Kind.NUMBER
        for _ in replace(parser, kinds=kinds).parts("Reading"):  # It raises at the first word.
            pass
    table = layout.table
    column = f"{table.name}: column {table.label(layout.features[feature])}"
    if len(levels) == n_rows >= _ROWS_TO_SUSPECT_AN_ID:
        warnings.warn(
            f"{column} has another text in every row, so it adds {n_rows:,} features that predict "
            f"nothing.\nIf it is an id, {table.remedies['drop']}. If it is free text, "
            f"{table.remedies['text']}.",
            stacklevel=1,
        )
    elif not table.is_typed and match(levels, '^".*"$').any():
        warnings.warn(
            f"{column} has levels whose quotes are kept as text.\n"
            'If a space follows every comma, pass separator=", " (--separator).',
            stacklevel=1,
        )
    elif twins := spelled_alike(levels):
        warnings.warn(
            f'{column} has the levels "{twins[0][:40]}" and "{twins[1][:40]}".\nIf they are one, '
            f"spell them alike. If not, {table.remedies['categorical']}.",
            stacklevel=1,
        )
