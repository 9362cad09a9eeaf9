"""Tables in CSV, TSV or Parquet as a matrix.

The files are read twice: to check them and gather the levels, and then to write their rows.
"""

import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from bigridge.core import progress
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.writing import Rows, write_matrix
from bigridge.formats.files import File, name_of
from bigridge.formats.sheets.cells import as_integers
from bigridge.formats.sheets.opening import open_sheet
from bigridge.formats.sheets.sheet import Sheet
from bigridge.formats.tables.encoder import Encoder, parser_like
from bigridge.formats.tables.layout import (
    Layout,
    feature_names,
    layout_like,
    training_layouts,
)
from bigridge.formats.tables.options import FIELD_ROLES, TableOptions
from bigridge.formats.tables.parts import Parser, Part
from bigridge.formats.tables.survey import Survey, learn_columns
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
) -> None:
    """Write the matrix with its fields and encoding, and record and warn of what was left out."""
    name = name_of(files)
    if like is not None and like.encoding is not None:
        options = options.after(like.encoding)

    def batches() -> Generator[Rows]:
        # The copies and the levels' index go with the last batch, before the transpose.
        with scratch_folder() as folder:
            sheets = _open_all(files, folder, options, like, budget)
            if like is None:
                layouts = training_layouts(sheets, options)
                _warn_of_partitions(files, sheets[0])
                parser, survey, columns = learn_columns(layouts, options, name, budget)
                columns = _remembering(columns, layouts[0], options)
            else:
                layouts = _agreeing([layout_like(sheet, options, like) for sheet in sheets])
                parser, columns = parser_like(layouts, options, like, budget.threads), like
                survey = _checked(parser, name)
            columns.write(container)
            pa.default_memory_pool().release_unused()

            encoder, first = Encoder(columns, options.missing, budget), 0
            for part in parser.parts("Writing", survey.n_records):
                if len(part.numbers):
                    yield Rows(encoder.block(part), _fields(part, first, survey, like is not None))
                first += part.is_kept.size
            _record(container, name, parser, survey, encoder.n_unseen)
            encoder.warn_of_unseen(name)
        pa.default_memory_pool().release_unused()

    with closing(batches()) as rows:
        write_matrix(container, rows, dtype, budget)


def _open_all(
    files: list[File],
    folder: Path,
    options: TableOptions,
    like: Columns | None,
    budget: MemoryBudget,
) -> list[Sheet]:
    find_top = partial(options.find_top, features=[] if like is None else feature_names(like))
    sheets = []
    for done, file in enumerate(files):
        progress.report("Opening", done / len(files) if len(files) > 1 else None)
        if sheet := open_sheet(file, folder / str(done), options.notation, find_top, budget):
            sheets.append(sheet)
    if not sheets:
        raise DataError(f"{name_of(files)} has no rows.")
    return sheets


def _warn_of_partitions(files: list[File], sheet: Sheet) -> None:
    """Spark's partitionBy moves a column out of the files, into folders such as year=2020."""
    folders = [set(file.path.split("/")[:-1]) for file in files]
    for folder in sorted(set.union(*folders) - set.intersection(*folders)):
        column, equals, _ = folder.partition("=")
        if equals and not sheet.matches(column):
            warnings.warn(
                f'{name_of(files)}: column "{column}" is only in the names of folders, such as '
                f"{folder}, and is not read.\nTo use it, save the table without partitions.",
                stacklevel=1,
            )
            return


def _agreeing(layouts: list[Layout]) -> list[Layout]:
    """A column that is not a feature is read only if every file has it."""
    lacking = [role for role in FIELD_ROLES if not all(x.roles[role] for x in layouts)]
    return [replace(x, roles=x.roles | {role: [] for role in lacking}) for x in layouts]


def _checked(parser: Parser, name: str) -> Survey:
    survey = Survey()
    for part in parser.parts("Reading"):
        survey.add(part)
    survey.check_has_rows(name)
    return survey


def _role_names(layout: Layout) -> dict:
    names = {role: layout.names(layout.roles[role]) for role in FIELD_ROLES if layout.roles[role]}
    return {role: found if role == "target" else found[0] for role, found in names.items()}


def _remembering(columns: Columns, layout: Layout, options: TableOptions) -> Columns:
    """The columns, with all that is needed to read another file like this one."""
    assert columns.encoding is not None
    encoding = replace(
        columns.encoding,
        **_role_names(layout),
        missing=options.missing,
        separator=options.notation.separator,
        decimal=options.notation.decimal,
        headerless_width=layout.sheet.width if layout.sheet.names is None else None,
    )
    return replace(columns, encoding=encoding)


def _fields(part: Part, first: int, survey: Survey, is_new_data: bool) -> dict[str, np.ndarray]:
    fields = {}
    if survey.n_with_target:
        fields["y"] = part.targets[:, 0] if part.targets.shape[1] == 1 else part.targets
    if part.weights is not None and (survey.n_with_target or not is_new_data):
        fields["sample_weight"] = part.weights
    if part.groups is not None:
        fields["groups"] = _labels(part.groups, "groups" in survey.has_text)
    if part.ids is not None:
        fields["row_ids"] = _labels(part.ids, "ids" in survey.has_text)
    elif is_new_data and survey.incomplete:  # or predictions could not be matched to their rows
        fields["row_ids"] = first + 1 + np.flatnonzero(part.is_kept)
    return fields


def _labels(text: pa.Array, stay_text: bool) -> np.ndarray:
    integers = None if stay_text else as_integers(text)
    return text.to_numpy(zero_copy_only=False).astype(TEXT) if integers is None else integers


def _record(
    container: ContainerWriter, name: str, parser: Parser, survey: Survey, n_unseen: int
) -> None:
    counts = {
        "rows_without_target": survey.without_target,
        "incomplete_rows": survey.incomplete,
        "filled_cells": survey.empty_cells,
        "unseen_levels": n_unseen,
    }
    container.description["skipped_rows"] = survey.n_records - survey.n_rows
    container.description["table"] = {
        **_role_names(parser.layouts[0]),
        "number_columns": int((~parser.is_text).sum()),
        "text_columns": int(parser.is_text.sum()),
        **{key: count for key, count in counts.items() if count},
    }
    if survey.without_target:
        message = f"{name}: rows skipped for having no target: {survey.without_target:,}."
        warnings.warn(message, stacklevel=1)
    if survey.incomplete:
        message = f"{name}: rows skipped for an empty number cell: {survey.incomplete:,}."
        if not parser.needs_target and not parser.layouts[0].roles["id"]:
            message += "\nThe ids of the others are their places in the table, counted from 1."
        warnings.warn(message, stacklevel=1)
