"""The package's dataclasses, named tuples and enums, stored under their modules and names.

A stored name is not trusted: nothing outside the package is ever imported or called for it.
"""

import dataclasses
import re
from enum import Enum
from importlib import import_module
from typing import Any

_NAME = re.compile(r"(bigridge(?:\.[a-z]\w*)+):(\w+)")


def name_of(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _find(name) is not kind:
        raise TypeError(f"A checkpoint cannot hold a {kind.__name__}.")
    return name


def class_named(name: str) -> Any:
    if (kind := _find(name)) is None:
        raise KeyError(name)
    return kind


def fields_of(record: Any) -> dict[str, Any]:
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _find(name: str) -> type | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    try:
        kind = getattr(import_module(match[1]), match[2], None)
    except ModuleNotFoundError:
        return None
    # A module also holds the classes that it has imported from elsewhere.
    if not isinstance(kind, type) or kind.__module__ != match[1]:
        return None
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    is_record = dataclasses.is_dataclass(kind) or is_named_tuple or issubclass(kind, Enum)
    return kind if is_record else None
