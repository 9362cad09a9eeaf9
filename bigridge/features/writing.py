"""A table as a stored matrix. It is read twice: to learn its columns, and then for its rows."""

import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.stages import Stage
from bigridge.engine.writing import Rows, write_batches
from bigridge.features.encoder import Encoded, Encoder
from bigridge.features.index import FeatureIndex
from bigridge.features.layout import Layout, layouts_like, training_layouts
from bigridge.features.learning import learn
from bigridge.features.options import TableOptions
from bigridge.features.parsing import Parser, RowCounts
from bigridge.features.summary import columns_by_kind
from bigridge.formats.tables.cells import as_integers
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.table import Table
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter
from bigridge.store.encoding import Encoding

# From a scratch folder, and how to read any text.
Opener = Callable[[Path, Dialect, HeaderRule, MemoryBudget], Iterable[Table]]


def write_table(
    container: ContainerWriter,
    opened: Opener,
    name: str,
    options: TableOptions,
    like: Columns | None,
    dtype: np.dtype,
    budget: MemoryBudget,
    stage: Stage,
    y: np.ndarray | None = None,
) -> np.ndarray:
    """`write_batches`, with the encoding. It records and warns of what was left out.

    `y` is for `learn`, if the targets come from elsewhere.
    """
    if like is not None and like.encoding is not None:
        options = options.after(like.encoding)
    elif like is None:
        options = options.for_training()
    rule = HeaderRule(options.names + ([] if like is None else like.needed_columns))

    def batches() -> Generator[Rows]:
        # Any copies and the levels' index go with the last batch, before the transpose.
        with scratch_folder() as folder:
            if not (tables := list(opened(folder, options.dialect, rule, budget))):
                raise DataError(f"{name} has no rows.")
            if like is None:
                layouts = training_layouts(tables, options)
                learnt = stage.keep("learnt", learn, layouts, options, name, budget, y)
                counts, columns = learnt.rows, learnt.columns
            else:
                layouts, columns = layouts_like(tables, options, like), like
            columns.write(container)
            pa.default_memory_pool().release_unused()

            index, first = FeatureIndex(columns, budget), 0
            encoder = Encoder(layouts, columns, options, index, is_training=like is None)
            if like is not None:
                counts = stage.keep("counts", _count_rows, encoder.parser, name, budget)
            for encoded in encoder.scan(budget, "Writing", counts.read):
                if encoded.block.height:
                    yield Rows(encoded.block, _fields(encoded, first, counts, like is not None))
                first += encoded.part.is_kept.size
            _record(container, layouts[0], columns, counts, encoder.remarks.counts["unseen"])
            if found := encoder.remarks.new_levels(counts.kept):
                container.description["new_levels"] = [[key, *x] for key, x in found.items()]
            _warn_of_skipped_rows(name, counts, like is not None and not layouts[0].roles["id"])
            encoder.remarks.warn(name)
        pa.default_memory_pool().release_unused()

    with closing(batches()) as rows:
        return write_batches(container, rows, dtype, budget, stage)


def _count_rows(parser: Parser, name: str, budget: MemoryBudget) -> RowCounts:
    """In place of the survey, for data whose columns are given."""
    total = RowCounts()
    for counts in parser.scan(parser.count, budget, "Reading"):
        total.add(counts)
    total.check_has_rows(name)
    return total


def _fields(
    encoded: Encoded, first: int, counts: RowCounts, is_new_data: bool
) -> dict[str, np.ndarray]:
    part, fields = encoded.part, {}
    if part.offsets is not None:
        fields["offset"] = part.offsets
    if part.exposures is not None:
        fields["exposure"] = part.exposures
    if encoded.time is not None:
        fields["time"] = encoded.time
    if counts.with_target and part.labels is not None:
        fields["y"] = _labels(part.labels, stay_text=True)
    elif counts.with_target:
        fields["y"] = part.targets[:, 0] if part.targets.shape[1] == 1 else part.targets
    if part.weights is not None and (counts.with_target or not is_new_data):
        fields["sample_weight"] = part.weights
    if part.groups is not None:
        fields["groups"] = _labels(part.groups, "groups" in counts.has_text)
    if part.ids is not None:
        fields["row_ids"] = _labels(part.ids, "ids" in counts.has_text)
    elif is_new_data and counts.incomplete:  # Predictions must be matched to their rows.
        fields["row_ids"] = first + 1 + np.flatnonzero(part.is_kept)
    return fields


def _labels(text: pa.Array, stay_text: bool) -> np.ndarray:
    integers = None if stay_text else as_integers(text)
    return text.to_numpy(zero_copy_only=False).astype(TEXT) if integers is None else integers


def _record(
    container: ContainerWriter, layout: Layout, columns: Columns, counts: RowCounts, n_unseen: int
) -> None:
    encoding = columns.encoding or Encoding(columns.count)
    if_any = {
        "date_columns": len(encoding.date_columns),
        "free_text_columns": len(encoding.word_columns),
        "rows_without_target": counts.without_target,
        "incomplete_rows": counts.incomplete,
        "filled_cells": counts.empty_cells,
        "unseen_levels": n_unseen,
    }
    container.description["skipped_rows"] = counts.read - counts.kept
    container.description["table"] = {
        **layout.field_names(),
        "number_columns": encoding.n_numbers + len(encoding.spline_columns),
        "text_columns": len(columns_by_kind(columns).get("categories", ())),
        **{key: count for key, count in if_any.items() if count},
    }


def _warn_of_skipped_rows(name: str, counts: RowCounts, are_numbered: bool) -> None:
    if counts.without_target:
        message = f"{name}: rows skipped for having no target: {counts.without_target:,}."
        warnings.warn(message, stacklevel=1)
    if counts.incomplete:
        message = f"{name}: rows skipped for an empty number cell: {counts.incomplete:,}."
        if are_numbered:
            message += "\nThe ids of the others are their places in the table, counted from 1."
        warnings.warn(message, stacklevel=1)
