"""The command `report`."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from bigridge import load_model
from bigridge.cli.flags import flag_of
from bigridge.cli.inputs import RawFiles, StoredData, find_data
from bigridge.cli.outputs import OutputFile
from bigridge.cli.results import Result
from bigridge.cli.tables import rows_at_once
from bigridge.core.memory import MemoryBudget
from bigridge.models.evaluation import with_offset
from bigridge.models.recommender import Recommender
from bigridge.models.reporting import html_of, on_dataset, on_ratings
from bigridge.report.held_out import HeldOut


def report(
    model_path: str,
    out: str,
    sources: Sequence[str],
    memory_limit: str | None,
    overwrite: bool,
    **reading: Any,
) -> Result:
    if not sources and (given := [name for name, x in reading.items() if x is not None]):
        raise ValueError(f"{flag_of(given[0])} says how to read --data. Leave it out.")
    started = time.monotonic()
    model = load_model(model_path, memory_limit=memory_limit)
    offset = None
    if not isinstance(model, Recommender) and reading.pop("no_offset"):
        offset = 0
    source = _find(model, sources, reading) if sources else None
    output = OutputFile(out, [model_path, *(source.paths if source else ())], overwrite=overwrite)
    output.check_starts_with(b"<!doctype html>")
    held_out = _held_out(model, source, " ".join(sources), offset) if source else None
    output.write([html_of(model, held_out)])
    return output.result({}, started)


def _find(model: Any, sources: Sequence[str], reading: dict[str, Any]) -> RawFiles | StoredData:
    if not isinstance(model, Recommender):
        return find_data(sources, "table", **reading)
    return find_data(
        sources, "triplets", None if model._values == "ratings" else "counts", **reading
    )


def _held_out(model: Any, source: RawFiles | StoredData, name: str, offset: int | None) -> HeldOut:
    if not isinstance(model, Recommender):
        with source.opened(model.memory_limit, like=model) as data:
            return on_dataset(model, with_offset(data, offset), MemoryBudget(model.memory_limit))
    budget = model._budget()
    if model._values == "ratings":
        with closing(source.pairs(model, rows_at_once(3, budget), budget)) as batches:
            return on_ratings(model, batches, name)
    with source.entries(model) as data:
        return on_dataset(model, data, budget)
