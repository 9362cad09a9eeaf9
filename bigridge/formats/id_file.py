"""A file of ids, one to a line."""

import numpy as np

from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.scratch import scratch_folder
from bigridge.formats.finding import find_files
from bigridge.formats.tables.cells import as_text, is_blank
from bigridge.formats.tables.dialect import Dialect
from bigridge.formats.tables.header import HeaderRule
from bigridge.formats.tables.opening import open_tables
from bigridge.formats.tables.table import folded
from bigridge.store.arrays import TEXT

_BYTES_AN_ID = 200  # as text, and in an index


def read_ids(path: str, heading: str, dialect: Dialect, budget: MemoryBudget) -> np.ndarray:
    """Any word may be an id, so a first line is a header only if it holds `heading`."""
    rule = HeaderRule(is_data=lambda cells: folded(heading) not in map(folded, cells))
    parts = [np.empty(0, TEXT)]
    with scratch_folder() as folder:
        for table in open_tables(find_files(path), folder, dialect, rule, budget):
            positions = [0] if table.own_width == 1 else table.matches(heading)
            if len(positions) != 1:
                raise DataError(
                    f'{table.name} has {table.width:,} columns, and no one is named "{heading}".\n'
                    "Give one id to a line."
                )
            for batch in table.batches(positions):
                ids = as_text(batch.cells[positions[0]])
                parts.append(ids.filter(~is_blank(ids)).to_numpy(zero_copy_only=False).astype(TEXT))
                budget.require(_BYTES_AN_ID * batch.rows.stop, f"Reading the ids in {table.name}")
    return np.concatenate(parts)
