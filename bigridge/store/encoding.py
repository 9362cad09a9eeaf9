"""How a table's columns became a matrix's, kept so that a new table is read in the same way."""

from dataclasses import asdict, dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple


class Group(NamedTuple):
    """The features that one column, or one pair of columns, gives beside any number."""

    name: str
    kind: str  # "gap", "category", "cross", "date", "spline" or "text"
    run: slice


class NewLevels(NamedTuple):
    """The levels in one column of new data that the training data did not have."""

    rows: int
    share: float  # of all rows
    examples: list[str]  # the commonest, if enough rows have them to be named


@dataclass(frozen=True)
class Encoding:
    """The matrix has the numbers first, and then each of `groups()`.

    The features' names, such as "age" and "city=Oslo", are in `Columns.names`, so they are not
    held twice. A column may be in several lists, as codes are both numbers and categories.
    """

    n_numbers: int
    means: list[float] | None = None  # over the training rows: of those, then of any with splines
    gap_columns: list[str] = field(default_factory=list)  # numbers whose gaps are marked
    text_columns: list[str] = field(default_factory=list)  # the categories
    level_counts: list[int] = field(default_factory=list)
    crosses: list[list[str]] = field(default_factory=list)
    cross_counts: list[int] = field(default_factory=list)
    date_columns: list[str] = field(default_factory=list)
    date_counts: list[int] = field(default_factory=list)
    date_origins: list[int] = field(default_factory=list)  # in seconds since 1970
    spline_columns: list[str] = field(default_factory=list)
    spline_knots: list[list[float]] = field(default_factory=list)
    spline_percentiles: list[list[float]] = field(default_factory=list)  # for a report
    word_columns: list[str] = field(default_factory=list)
    word_counts: list[int] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # all but the fields, in the table's order
    left_out: dict[str, str] = field(default_factory=dict)  # those that gave no feature, and why
    # The columns that are not features, by name.
    target: list[str] = field(default_factory=list)
    weight: str | None = None
    id: str | None = None
    group: str | None = None
    offset: str | None = None
    exposure: str | None = None
    time: str | None = None  # It may be a feature too.
    is_time_named: bool = False  # by the user. Otherwise it is the table's main date column.
    # How the training table's cells were written, by column.
    spellings: dict[str, list[str]] = field(default_factory=dict)  # a decimal mark and a unit
    calendars: dict[str, list[Any]] = field(default_factory=dict)  # an order and two bounds
    gap_levels: dict[str, str] = field(default_factory=dict)  # which an empty cell stands for
    classes: list[str] = field(default_factory=list)
    # What the user said about reading the training files.
    missing: str | None = None
    separator: str | None = None
    decimal: str | None = None
    quote: str | None = None
    escape: str | None = None
    date_format: str | None = None
    headerless_width: int | None = None  # if the files had no header, so that names are positions
    # In version 1 the calendar is UTC's, a level's case counts, and vowel signs end a word.
    version: int = 1

    @property
    def encoded_columns(self) -> list[str]:
        """The table's features that give levels, a calendar or words."""
        return list(dict.fromkeys([*self.text_columns, *self.date_columns, *self.word_columns]))

    @property
    def n_unscaled(self) -> int:
        """How many of the matrix's last columns have a scale of their own, which must stay."""
        return sum(self._spline_counts) + sum(self.word_counts)

    def groups(self) -> list[Group]:
        kinds = {
            "gap": (self.gap_columns, [1] * len(self.gap_columns)),
            "category": (self.text_columns, self.level_counts),
            "cross": (list(map(" & ".join, self.crosses)), self.cross_counts),
            "date": (self.date_columns, self.date_counts),
            "spline": (self.spline_columns, self._spline_counts),
            "text": (self.word_columns, self.word_counts),
        }
        counts = (count for _, counts in kinds.values() for count in counts)
        runs = pairwise(accumulate(counts, initial=self.n_numbers))
        return [
            Group(name, kind, slice(*next(runs)))
            for kind, (names, _) in kinds.items()
            for name in names
        ]

    @property
    def _spline_counts(self) -> list[int]:
        return [len(knots) + 2 for knots in self.spline_knots]  # as they are cubic

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
