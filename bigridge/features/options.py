"""What the user said about a table of features: which column is what, and how to read it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from bigridge.formats.tables.dates import check_format
from bigridge.formats.tables.dialect import Dialect
from bigridge.store.encoding import Encoding

Column = str | int  # a name or a position. Digits are a name if the header has it.
FIELD_ROLES = ("target", "weight", "id", "group", "offset", "exposure")
KIND_ROLES = ("numbers", "categorical", "dates", "text")
ROLES = (*FIELD_ROLES, "time", "drop", *KIND_ROLES, "splines", "cross")
SETTINGS = ("missing", "date_format", "min_count")
ALL = "all"  # in place of the columns for splines or crosses
MIN_COUNT = 2
_OF_ONE_COLUMN = ("weight", "id", "group", "offset", "exposure", "time")
_REMEMBERED = ("separator", "quote", "escape", "decimal")  # cp1252 would misread UTF-8 in silence.


@dataclass(frozen=True)
class TableOptions:
    dialect: Dialect = field(default_factory=Dialect)
    roles: dict[str, tuple[Column, ...]] = field(default_factory=dict)  # "cross" goes in twos.
    for_all: tuple[str, ...] = ()  # "splines" and "cross", if every column that can gets them
    missing: str | None = None
    date_format: str | None = None
    min_count: int = MIN_COUNT
    decimal: str | None = None  # as said of this table, where the dialect's may be remembered

    @classmethod
    def of(cls, dialect: Dialect, given: dict[str, Any]) -> "TableOptions":
        """Each of `ROLES` is a column, a sequence of them, or names with commas between."""
        given = {name: value for name, value in given.items() if value is not None}
        missing, date_format = given.get("missing"), given.get("date_format")
        if missing not in (None, "zero", "mean", "drop"):
            raise ValueError(f'missing must be "zero", "mean" or "drop", not {missing!r}.')
        if date_format is not None:
            check_format(date_format)
        if (
            not isinstance(min_count := given.get("min_count", MIN_COUNT), Integral)
            or min_count < 1
        ):
            raise ValueError(f"min_count must be a whole number of 1 or more, not {min_count!r}.")
        words = {role: value for role, value in given.items() if isinstance(value, str)}
        for_all = tuple(role for role in ("splines", "cross") if words.get(role) == ALL)
        roles = {
            role: _pairs(given[role]) if role == "cross" else _columns(role, given[role])
            for role in ROLES
            if role in given and role not in for_all
        }
        return cls(dialect, roles, for_all, missing, date_format, int(min_count), dialect.decimal)

    @property
    def names(self) -> list[str]:
        """The columns that can only be found in a header."""
        given = (column for columns in self.roles.values() for column in columns)
        return [x for x in given if isinstance(x, str) and not x.strip().isdecimal()]

    def to_remember(self) -> dict[str, Any]:
        """As keywords of `Encoding`."""
        dialect = {name: getattr(self.dialect, name) for name in _REMEMBERED}
        return {**dialect, "missing": self.missing, "date_format": self.date_format}

    def for_training(self) -> "TableOptions":
        return replace(self, missing=self.missing or "mean")

    def after(self, training: Encoding) -> "TableOptions":
        """With what was said about the training files, where nothing is said now.

        Rows that training dropped for a gap are filled here, as each must have a prediction.
        """
        said = {x: getattr(self.dialect, x) or getattr(training, x) for x in _REMEMBERED}
        dialect = replace(self.dialect, **said)
        if dialect.header is None and training.headerless_width:
            dialect.header = False
        missing = self.missing or ("zero" if training.missing == "zero" else "mean")
        date_format = self.date_format or training.date_format
        return replace(self, dialect=dialect, missing=missing, date_format=date_format)


def _columns(role: str, value: Any) -> tuple[Column, ...]:
    if isinstance(value, str) and role not in _OF_ONE_COLUMN:
        value = [name for name in value.split(",") if name.strip()] or [value]
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    is_valid = all(isinstance(x, str | Integral) and not isinstance(x, bool) for x in items)
    if not is_valid or (role in _OF_ONE_COLUMN and len(items) > 1):
        wanted = "one column" if role in _OF_ONE_COLUMN else "columns"
        raise ValueError(f"{role} must name {wanted}, or give a position from 0, not {value!r}.")
    return tuple(item if isinstance(item, str) else int(item) for item in items)


def _pairs(value: Any) -> tuple[Column, ...]:
    items = value.split(",") if isinstance(value, str) else value
    pairs = [
        _columns("cross", item.split(":") if isinstance(item, str) else item)
        for item in (items if isinstance(items, Iterable) else [items])
    ]
    if any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
        raise ValueError(
            f'cross must be "all", or pairs of two columns such as "a:b,c:d", not {value!r}.'
        )
    return tuple(column for pair in pairs for column in pair)
