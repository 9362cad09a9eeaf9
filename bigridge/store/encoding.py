"""How a table's columns became a matrix's, kept so that a new table is read in the same way."""

from dataclasses import asdict, dataclass, field
from itertools import accumulate, pairwise
from typing import Any


@dataclass(frozen=True)
class Encoding:
    """The matrix has the numbers first, then the levels of categories, then dates, then words.

    Their names, such as "age" and "city=Oslo", are in `Columns.names`, so they are not held twice.
    """

    n_numbers: int
    text_columns: list[str] = field(default_factory=list)  # the categories
    level_counts: list[int] = field(default_factory=list)
    means: list[float] | None = None  # of the number columns, over the training rows
    # The columns that are not features, by name.
    target: list[str] = field(default_factory=list)
    weight: str | None = None
    id: str | None = None
    group: str | None = None
    # What the user said about reading the training files.
    missing: str | None = None
    separator: str | None = None
    decimal: str | None = None
    headerless_width: int | None = None  # if the files had no header, so that names are positions
    # These are stored only where they are used, so that other stores keep their fingerprints.
    quote: str | None = None
    escape: str | None = None
    offset: str | None = None
    time: str | None = None
    is_time_named: bool = False  # by the user. Otherwise it is the table's main date column.
    date_format: str | None = None
    date_columns: list[str] = field(default_factory=list)
    date_counts: list[int] = field(default_factory=list)
    date_origins: list[int] = field(default_factory=list)  # in seconds since 1970
    word_columns: list[str] = field(default_factory=list)
    word_counts: list[int] = field(default_factory=list)

    @property
    def encoded_columns(self) -> list[str]:
        """The table's features that are not numbers."""
        return [*self.text_columns, *self.date_columns, *self.word_columns]

    @property
    def n_unscaled(self) -> int:
        """How many of the matrix's last columns have a scale of their own, which must stay."""
        return sum(self.word_counts)

    def runs(self) -> list[slice]:
        """Where each of those is among the matrix's columns."""
        counts = [self.n_numbers, *self.level_counts, *self.date_counts, *self.word_counts]
        return [slice(start, stop) for start, stop in pairwise(accumulate(counts))]

    def as_json(self) -> dict[str, Any]:
        stored = asdict(self)
        optional = list(stored)[list(stored).index("quote") :]
        return {key: value for key, value in stored.items() if value or key not in optional}
