"""How a table's columns became a matrix's, kept so that a new table is read in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Encoding:
    """The matrix has the number columns first, and then one column for each level of a text column.

    Their names, such as "age" and "city=Oslo", are in `Columns.names`, so they are not held twice.
    """

    n_numbers: int
    text_columns: list[str] = field(default_factory=list)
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

    def level_runs(self) -> Iterator[slice]:
        """Where each text column's levels are among the matrix's columns."""
        start = self.n_numbers
        for count in self.level_counts:
            yield slice(start, start + count)
            start += count
