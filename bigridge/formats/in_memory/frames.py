"""DataFrames as tables: text becomes one-hot features, and columns are found by name."""

from dataclasses import replace

import pandas as pd
import scipy.sparse as sp

from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.sources import SparseSource
from bigridge.formats.sheets.typed import FrameSheet
from bigridge.formats.tables.encoder import Encoder, parser_like
from bigridge.formats.tables.layout import has_names, layout_like, training_layouts
from bigridge.formats.tables.options import FIELD_ROLES, TableOptions
from bigridge.formats.tables.survey import learn_columns
from bigridge.store.columns import Columns


def is_named(frame: pd.DataFrame) -> bool:
    return all(isinstance(name, str) for name in frame.columns)


def needs_encoding(frame: pd.DataFrame, like: Columns | None) -> bool:
    """If not, it is a plain matrix."""
    kinds = {dtype.kind for dtype in frame.dtypes}
    if frame.empty or "c" in kinds:  # both are refused as matrices
        return False
    if kinds - set("biuf"):
        return True
    if like is None or like.encoding is None:
        return False
    return is_named(frame) or bool(like.encoding.text_columns)


def in_training_order(
    frame: pd.DataFrame, like: Columns | None, budget: MemoryBudget
) -> pd.DataFrame:
    """A frame of numbers with just the columns of `like`, if both have names."""
    if like is None or like.names is None or not (has_names(like) and is_named(frame)):
        return frame
    if like.names.tolist() == frame.columns.tolist():
        return frame
    return frame.iloc[:, layout_like(FrameSheet(frame, budget), TableOptions(), like).features]


def encoded(frame: pd.DataFrame, like: Columns | None, budget: MemoryBudget) -> tuple[Dataset, int]:
    """A dataset with a row for each of the frame's, and the bytes that it takes."""
    sheet, options = FrameSheet(frame, budget), TableOptions()
    if like is None:
        layouts = training_layouts([sheet], options)
        parser, _, columns = learn_columns(layouts, options, "X", budget)
    else:
        if like.encoding is not None and like.encoding.missing != "drop":
            options = TableOptions(missing=like.encoding.missing)
        layout = layout_like(sheet, options, like)
        layout = replace(layout, roles={role: [] for role in FIELD_ROLES})
        parser, columns = parser_like([layout], options, like, budget.threads), like

    encoder, blocks, nbytes = Encoder(columns, options.missing, budget), [], 0
    for part in parser.parts("Encoding", len(frame)):
        block = encoder.block(part)
        nbytes += block.nbytes
        budget.require(2 * nbytes, "Encoding X")
        blocks.append(block.to_scipy())
    encoder.warn_of_unseen("X")
    return Dataset(SparseSource(sp.vstack(blocks, format="csr")), columns), nbytes
