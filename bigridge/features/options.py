"""What the user said about a table of features: which column is what, and how to read it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from bigridge.features.dates import check_format
from bigridge.formats.tables.dialect import Dialect
from bigridge.store.encoding import Encoding

Column = str | int  # a name or a position. Digits are a name if the header has it.
FIELD_ROLES = ("target", "weight", "id", "group", "offset")
KIND_ROLES = ("categorical", "dates", "text")
ROLES = (*FIELD_ROLES, "drop", *KIND_ROLES)
_OF_ONE_COLUMN = ("weight", "id", "group", "offset")
_REMEMBERED = ("separator", "quote", "escape", "decimal")  # cp1252 would misread UTF-8 in silence.


@dataclass(frozen=True)
class TableOptions:
    dialect: Dialect = field(default_factory=Dialect)
    roles: dict[str, tuple[Column, ...]] = field(default_factory=dict)
    missing: str | None = None
    date_format: str | None = None
    finds_dates: bool = False  # whether ISO dates are encoded without being named

    @classmethod
    def of(cls, dialect: Dialect, given: dict[str, Any], finds_dates: bool) -> "TableOptions":
        """Each of `ROLES` is a column, a sequence of them, or names with commas between."""
        missing, date_format = given.get("missing"), given.get("date_format")
        if missing not in (None, "zero", "mean", "drop"):
            raise ValueError(f'missing must be "zero", "mean" or "drop", not {missing!r}.')
        if date_format is not None:
            check_format(date_format)
        roles = {role: _columns(role, given[role]) for role in ROLES if role in given}
        return cls(dialect, roles, missing, date_format, finds_dates)

    @property
    def names(self) -> list[str]:
        """The columns that can only be found in a header."""
        given = (column for columns in self.roles.values() for column in columns)
        return [x for x in given if isinstance(x, str) and not x.strip().isdecimal()]

    def to_remember(self) -> dict[str, Any]:
        """As keywords of `Encoding`."""
        dialect = {name: getattr(self.dialect, name) for name in _REMEMBERED}
        return {**dialect, "missing": self.missing, "date_format": self.date_format}

    def after(self, training: Encoding) -> "TableOptions":
        """With what was said about the training files, where nothing is said now."""
        said = {key: value or getattr(training, key) for key, value in self.to_remember().items()}
        dialect = replace(self.dialect, **{name: said.pop(name) for name in _REMEMBERED})
        if dialect.header is None and training.headerless_width:
            dialect.header = False
        return replace(self, dialect=dialect, **said)


def _columns(role: str, value: Any) -> tuple[Column, ...]:
    if isinstance(value, str) and role not in _OF_ONE_COLUMN:
        value = [name for name in value.split(",") if name.strip()] or [value]
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    is_valid = all(isinstance(x, str | Integral) and not isinstance(x, bool) for x in items)
    if not is_valid or (role in _OF_ONE_COLUMN and len(items) > 1):
        wanted = "one column" if role in _OF_ONE_COLUMN else "columns"
        raise ValueError(f"{role} must name {wanted}, or give a position from 0, not {value!r}.")
    return tuple(item if isinstance(item, str) else int(item) for item in items)
