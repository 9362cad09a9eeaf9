"""Which columns of a table hold the triplets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bigridge.core.errors import DataError
from bigridge.formats.tables.cells import STANDS_FOR_MISSING
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.header import HeaderRule, has_number
from bigridge.formats.tables.table import Batch, Table, folded, is_index_name

Knows = Callable[[str, str], bool]  # whether a model has seen either id of a pair
# What the third column holds. Counts add up, and "any" values are not looked at. Only ratings
# need the column.
Values = Literal["ratings", "counts", "any"]

_MOST_COLUMNS = 5  # Ratings often come with a time, and little else.


def no_ratings(name: str) -> DataError:
    return DataError(
        f"{name} has 2 columns, so it holds pairs without ratings.\nFor clicks, use ImplicitALS or "
        "EASE (--model implicit or --model ease)."
    )


@dataclass(frozen=True)
class TripletOptions:
    """What the user said about reading triplets. None is left to the file."""

    dialect: Dialect = field(default_factory=Dialect)
    columns: Sequence[str | int] | None = None
    trained: Sequence[str] | None = None  # the names that the training data had for them
    knows: Knows | None = None  # given for a model's input
    values: Values | None = "ratings"  # None for ratings if there are three columns, else counts

    @classmethod
    def of(
        cls,
        dialect: Dialect,
        triplets: str | Sequence[str | int] | bool | None,
        trained: Sequence[str] | None,
        knows: Knows | None,
        values: Values | None,
    ) -> "TripletOptions":
        if triplets is None or isinstance(triplets, bool):
            return cls(dialect, None, trained, knows, values)
        if isinstance(triplets, str):
            columns = [int(x) if x.strip().isdecimal() else x for x in triplets.split(",")]
        else:
            columns = [x if isinstance(x, str) else int(x) for x in triplets]
        if len(columns) not in (2, 3):
            raise ValueError(
                "triplets must be three names or positions, for the row, the column and the "
                f"rating, or two for clicks, not {triplets!r}."
            )
        return cls(dialect, columns, trained, knows, values)

    @property
    def are_to_predict(self) -> bool:
        """Such pairs may come with ratings or without."""
        return self.knows is not None and self.values is None

    @property
    def header_rule(self) -> HeaderRule:
        return HeaderRule([x for x in self.columns or () if isinstance(x, str)], self._is_data)

    def _is_data(self, cells: list[str]) -> bool:
        used = [cells[j] for j in self.columns or range(3) if isinstance(j, int) and j < len(cells)]
        if has_number(used):
            return True
        if self.values in ("counts", "any") and used[2:] == [""]:
            del used[2]  # Pairs may end with a separator.
        if len(used) == 3:
            return folded(used[2]) in ("", *STANDS_FOR_MISSING)
        return bool(self.knows and len(used) == 2 and self.knows(*used))

    def positions(self, table: Table) -> list[int]:
        """Where the row's id, the column's id and any rating are."""
        advice = "Give triplets= (--triplets) other names, or positions from 0."
        found = [table.position(column, advice) for column in self.columns or self._usual(table)]
        if len(set(found)) < len(found):
            raise DataError(f"{table.heading}: triplets (--triplets) names one column twice.")
        if len(found) == 2 and self.values == "ratings":
            raise no_ratings(table.heading)
        return found

    def _usual(self, table: Table) -> Sequence[int]:
        """Those with the training data's names, or else the first."""
        named = [table.matches(name) for name in self.trained or ()]
        # A model of pairs takes no counts from new files, whose third column may be a time.
        most = len(named) or 3
        if named and named[0] and named[1]:
            spare = [j for j in range(table.own_width) if not _is_no_value(table, j)]
            return list(dict.fromkeys([*(x[0] for x in named if x), *spare]))[:most]
        fewest = 2 if self.are_to_predict or self.values in ("counts", "any") else 3
        if table.own_width > fewest and table.is_unnamed(0):
            raise DataError(
                f"{table.heading}: the first column has no name, so it may only number the lines."
                f'\n{table.remedies["triplets"]}, such as "{",".join(table.names[1:4])}".'
            )
        has_third = table.own_width > 2 and (fewest == 3 or not _is_no_value(table, 2))
        return range(most if has_third else 2)

    def check_is_no_table(self, first: Batch, positions: list[int]) -> None:
        """Refuse to take the first three columns of what looks like a table of features."""
        if self.columns or self.trained or self.dialect.format in ("triplets", "clicks"):
            return
        table, ids = first.table, first.numbers(positions[:2])
        are_measured = np.isfinite(ids).all(axis=0) & (2 * (ids != ids.round()).mean(axis=0) > 1)
        if are_measured.any():
            label = table.label(positions[are_measured.argmax()])
            reason = f"column {label} holds fractions, which are hardly ids"
        elif table.own_width > _MOST_COLUMNS and not self.knows:
            reason = f"it has {table.own_width:,} columns"
        else:
            return
        raise DataError(
            f"{table.name} may not hold triplets, as {reason}.\nIf it is a table of features, pass "
            'target= (--target) or format="table" (--format table). If not, name the columns of '
            "the user, the item and the rating with triplets= (--triplets)."
        )


def _is_no_value(table: Table, position: int) -> bool:
    return table.is_unnamed(position) or is_index_name(table.names[position])
