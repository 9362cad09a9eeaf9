"""What the user said about reading a log, and what the command needs of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bigridge.core.errors import DataError
from bigridge.formats.tables.cells import STANDS_FOR_MISSING
from bigridge.formats.tables.dates import check_format
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.header import HeaderRule, has_number
from bigridge.formats.tables.table import folded

Knows = Callable[[str, str], bool]  # whether a model has seen either id of a pair
# Counts add up, and "any" values are not looked at. Only ratings must be there.
Values = Literal["ratings", "counts", "any"]

NO_TIME = "none"


def no_ratings(name: str) -> DataError:
    return DataError(
        f"{name} holds pairs without ratings.\nFor clicks, use ImplicitALS or EASE (--model "
        "implicit or --model ease)."
    )


def as_columns(triplets: str | Sequence[str | int] | bool | None) -> list[str | int] | None:
    if triplets is None or isinstance(triplets, bool):
        return None
    if isinstance(triplets, str):
        columns = [int(x) if x.strip().isdecimal() else x for x in triplets.split(",")]
    else:
        columns = [x if isinstance(x, str) else int(x) for x in triplets]
    if len(columns) not in (2, 3):
        raise ValueError(
            "triplets must be three names or positions, for the row, the column and the "
            f"rating, or two for clicks, not {triplets!r}."
        )
    return columns


@dataclass(frozen=True)
class TripletOptions:
    """None is left to the log."""

    dialect: Dialect = field(default_factory=Dialect)
    columns: Sequence[str | int] | None = None
    time: str | int | None = None  # a column, or NO_TIME
    date_format: str | None = None
    trained: Sequence[str] | None = None  # the names that the training data had for the columns
    knows: Knows | None = None  # given for a model's input
    values: Values | None = "ratings"  # None if any model may follow, or for pairs to predict

    def __post_init__(self) -> None:
        if self.date_format is not None:
            check_format(self.date_format)

    @property
    def are_to_predict(self) -> bool:
        """Such pairs may come with ratings or without."""
        return self.knows is not None and self.values is None

    @property
    def time_column(self) -> str | int | None:
        if isinstance(self.time, str) and self.time.strip().isdecimal():
            return int(self.time)
        return None if self.time == NO_TIME else self.time

    @property
    def header_rule(self) -> HeaderRule:
        names = [x for x in (*(self.columns or ()), self.time_column) if isinstance(x, str)]
        return HeaderRule(names, self._is_data)

    def _is_data(self, cells: list[str]) -> bool:
        """Whether it is plain from the line alone. The lines below it settle the other cases."""
        used = [cells[j] for j in self.columns or range(3) if isinstance(j, int) and j < len(cells)]
        return has_number(used) or (len(used) == 3 and folded(used[2]) in STANDS_FOR_MISSING)
