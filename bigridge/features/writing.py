"""Files of a table as a matrix. They are read twice: for the schema, and then for their rows."""

import warnings
from collections.abc import Generator
from contextlib import closing

import numpy as np
import pyarrow as pa

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.stages import Stage
from bigridge.engine.writing import Rows, write_batches
from bigridge.features.encoder import Encoder
from bigridge.features.kinds import Kind
from bigridge.features.layout import feature_names
from bigridge.features.options import TableOptions
from bigridge.features.parsing import Parser, Part
from bigridge.features.schema import RowCounts, count_rows, learn_schema, parser_like
from bigridge.formats.files import File, name_of
from bigridge.formats.tables.cells import as_integers
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.opening import open_tables
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.container import ContainerWriter


def write_table(
    container: ContainerWriter,
    files: list[File],
    options: TableOptions,
    like: Columns | None,
    dtype: np.dtype,
    budget: MemoryBudget,
    stage: Stage,
) -> np.ndarray:
    """`write_batches`, with the encoding. It records and warns of what was left out."""
    name = name_of(files)
    if like is not None and like.encoding is not None:
        options = options.after(like.encoding)
    rule = HeaderRule(options.names + ([] if like is None else feature_names(like)))

    def batches() -> Generator[Rows]:
        # The copies and the levels' index go with the last batch, before the transpose.
        with scratch_folder() as folder:
            if not (tables := list(open_tables(files, folder, options.dialect, rule, budget))):
                raise DataError(f"{name} has no rows.")
            if like is None:
                parser, counts, columns = learn_schema(tables, options, name, budget, stage)
            else:
                parser = parser_like(tables, options, like, budget.threads)
                counts, columns = stage.keep("counts", count_rows, parser, name), like
            columns.write(container)
            pa.default_memory_pool().release_unused()

            encoder, first = Encoder(columns, options.missing, budget), 0
            for part in parser.parts("Writing", counts.read):
                if len(part.numbers):
                    yield Rows(encoder.block(part), _fields(part, first, counts, like is not None))
                first += part.is_kept.size
            _record(container, name, parser, counts, encoder.n_unseen)
            encoder.warn_of_unseen(name)
            if like is not None:
                encoder.warn_of_lost_levels(name)
        pa.default_memory_pool().release_unused()

    with closing(batches()) as rows:
        return write_batches(container, rows, dtype, budget, stage)


def _fields(part: Part, first: int, counts: RowCounts, is_new_data: bool) -> dict[str, np.ndarray]:
    fields = {}
    if part.offsets is not None:
        fields["offset"] = part.offsets
    if counts.with_target and part.labels is not None:
        fields["y"] = part.labels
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
    container: ContainerWriter, name: str, parser: Parser, counts: RowCounts, n_unseen: int
) -> None:
    numbers, categories, dates, texts = np.bincount(parser.kinds, minlength=len(Kind)).tolist()
    if_any = {
        "date_columns": dates,
        "free_text_columns": texts,
        "rows_without_target": counts.without_target,
        "incomplete_rows": counts.incomplete,
        "filled_cells": counts.empty_cells,
        "unseen_levels": n_unseen,
    }
    container.description["skipped_rows"] = counts.read - counts.kept
    container.description["table"] = {
        **parser.layouts[0].field_names(),
        "number_columns": numbers,
        "text_columns": categories,
        **{key: count for key, count in if_any.items() if count},
    }
    if counts.without_target:
        message = f"{name}: rows skipped for having no target: {counts.without_target:,}."
        warnings.warn(message, stacklevel=1)
    if counts.incomplete:
        message = f"{name}: rows skipped for an empty number cell: {counts.incomplete:,}."
        if not parser.needs_target and not parser.layouts[0].roles["id"]:
            message += "\nThe ids of the others are their places in the table, counted from 1."
        warnings.warn(message, stacklevel=1)
