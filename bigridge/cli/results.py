"""Printing a command's result, for people or as JSON."""

import io
import json
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import click

from bigridge.core.secrets import without_secrets

Result = dict[str, Any]

_LABELS = {
    "r2": "R²",
    "auc": "AUC",
    "nnz": "nonzeros",
    "unseen": "with an unseen id",
}
_BASELINES = {"constant_": "a constant", "popular_": "popularity"}
_ONLY_IN_JSON = ("alphas", "cv_errors")
_SETS_OF_SCORES = {"held_out": "held-out", "latest": "latest fifth's"}
_MOST_NAMES = 50  # of the columns that were read in one way


def allow_any_text() -> None:
    """On a console that is not UTF-8, a letter that it lacks is shown by its code."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def show(result: Result, *, as_json: bool) -> None:
    result = {key: without_secrets(x) if isinstance(x, str) else x for key, x in result.items()}
    if as_json:
        click.echo(json.dumps(_for_json(result)))
        return
    lines = dict(_lines(result))
    width = max(map(len, lines))
    click.echo("\n".join(f"{label:<{width}}  {text}" for label, text in lines.items()))


def _lines(result: Result) -> Iterator[tuple[str, str]]:
    for key, value in result.items():
        if value in (None, []) or key.startswith((*_ONLY_IN_JSON, *_BASELINES)):
            continue
        if key in _SETS_OF_SCORES:
            yield from ((f"{_SETS_OF_SCORES[key]} {label}", text) for label, text in _lines(value))
        elif key == "read_as":
            for kind, names in value.items():
                more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
                yield kind, ", ".join(names[:_MOST_NAMES]) + more
        else:
            label = _LABELS.get(key) or re.sub("ndcg|rmse", lambda x: x[0].upper(), key)
            label = label.replace("_", " ")
            yield label, _for_people(value) + _baseline(key, result)


def _baseline(key: str, result: Result) -> str:
    found = [(name, result[x + key]) for x, name in _BASELINES.items() if x + key in result]
    return "".join(f"  ({name}: {_for_people(value)})" for name, value in found)


def _for_json(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _for_people(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.6g}"
        case dict():
            return "; ".join(f"{k.replace('_', ' ')}: {_for_people(v)}" for k, v in value.items())
        case list():  # True and False in a list are labels.
            return ", ".join(str(x) if isinstance(x, bool) else _for_people(x) for x in value)
    return str(value)
