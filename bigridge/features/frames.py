"""DataFrames of any library, through the same two scans as files, into a dataset in memory."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigridge.core.block import Block
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset
from bigridge.engine.scratch import scratch_folder
from bigridge.engine.temporary import gathered
from bigridge.features.codes import tested_targets
from bigridge.features.encoder import Encoder
from bigridge.features.index import FeatureIndex, kept_index
from bigridge.features.layout import layouts_like, training_layouts
from bigridge.features.learning import learn
from bigridge.features.options import FIELD_ROLES, TableOptions
from bigridge.formats.tables.frames import FrameTable, as_pandas, is_lazy
from bigridge.store.columns import Columns


def is_frame(X: Any) -> bool:
    return is_lazy(X) or isinstance(as_pandas(X), pd.DataFrame)


def frame_table(X: Any, folder: Path, budget: MemoryBudget) -> FrameTable:
    """A lazy frame is computed once, into the folder."""
    return (
        FrameTable.computed(X, folder, budget) if is_lazy(X) else FrameTable(as_pandas(X), budget)
    )


@contextmanager
def opened(X: Any, budget: MemoryBudget) -> Iterator[FrameTable]:
    with scratch_folder() if is_lazy(X) else nullcontext(Path()) as folder:
        yield frame_table(X, folder, budget)


def learn_frame(table: FrameTable, options: TableOptions, y: Any, budget: MemoryBudget) -> Columns:
    if options.missing == "drop":
        raise ValueError(
            'missing="drop" would part the rows of X from those of y.\n'
            "Drop them with dropna, or give the keyword to convert."
        )
    n_rows = sum(map(len, table.partitions()))
    if n_rows == 0:
        raise DataError("X has no rows.")
    options = options.for_training()
    layouts = training_layouts([table], options)
    columns = learn(layouts, options, "X", budget, tested_targets(y, n_rows)).columns
    assert columns.encoding is not None
    return replace(columns, encoding=replace(columns.encoding, inputs=table.names))


def encode_frame(
    table: FrameTable, columns: Columns, options: TableOptions | None, budget: MemoryBudget
) -> tuple[Dataset, int]:
    """A dataset with a row for each of the frame's, and its bytes in memory.

    `options` are those with which the columns were learnt from it, or None if it is new data.
    """
    is_training = options is not None
    if options is not None:
        options = options.for_training()
        [layout] = training_layouts([table], options)
    else:
        options = TableOptions().after(columns.encoding) if columns.encoding else TableOptions()
        [layout] = layouts_like([table], options, columns)
        layout.roles.update(
            {role: [] for role in FIELD_ROLES if role not in ("offset", "exposure")}
        )
    index = FeatureIndex(columns, budget) if is_training else kept_index(columns, budget)
    encoder = Encoder([layout], columns, options, index, is_training=is_training)
    fields: dict[str, list[np.ndarray]] = {}

    def blocks() -> Iterator[Block]:
        for encoded in encoder.scan(budget, "Encoding"):
            part = encoded.part
            found = {"offset": part.offsets, "exposure": part.exposures, "time": encoded.time}
            for name, values in found.items():
                if values is not None:
                    fields.setdefault(name, []).append(values)
            yield encoded.block

    source, copied_bytes = gathered(blocks(), budget)
    encoder.remarks.warn("X")
    readers = {name: np.concatenate(parts).view for name, parts in fields.items()}
    data = Dataset(source, columns, readers)
    data._new_levels = encoder.remarks.new_levels(len(data))
    return data, copied_bytes
