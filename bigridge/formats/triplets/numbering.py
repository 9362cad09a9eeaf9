"""A log's distinct ids, in order, and the position of each line's among them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigridge.core import progress
from bigridge.core.errors import DataError, MemoryLimitError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.tables.cells import (
    STANDS_FOR_MISSING,
    as_id_text,
    as_integers,
    is_text,
    tidied,
)
from bigridge.formats.triplets.lines import AXES, StagedLines, read_batch, write_batch
from bigridge.store.arrays import TEXT

_BYTES_PER_ID = 96  # in a hash table, and in the copies that are merged and sorted
_COPIES_OF_TEXT = 4
_FEWEST_TO_MERGE = 2**16
_MOST_SAMPLED, _MARGIN = 2**19, 1.15


def id_bytes(ids: pa.Array) -> int:
    return _BYTES_PER_ID * len(ids) + is_text(ids) * _COPIES_OF_TEXT * ids.nbytes


def distinct_ids(
    staged: list[StagedLines], folder: Path, name: str, budget: MemoryBudget
) -> list[pa.Array]:
    """Those of the rows and those of the columns, as they were written and in no order."""
    purpose = f"Holding the ids of {name}"
    try:
        return _distinct(staged, folder, lambda ids: ids, lambda n: budget.require(n, purpose))
    except MemoryLimitError:
        # The refusal must name an amount that is enough, so a sample of all the ids is measured.
        step = 1 + sum(lines.n_lines for lines in staged) // _MOST_SAMPLED

        def sampled(ids: pa.Array) -> pa.Array:
            return ids.filter(pd.util.hash_array(ids.to_numpy(zero_copy_only=False)) % step == 0)

        sample = _distinct(staged, folder, sampled, lambda nbytes: None)
        purpose = f"Holding about {step * sum(map(len, sample)):,} ids of {name}"
        budget.require(_MARGIN * step * sum(map(id_bytes, sample)), purpose)
        raise


def _distinct(
    staged: list[StagedLines],
    folder: Path,
    pick: Callable[[pa.Array], pa.Array],
    require: Callable[[int], None],
) -> list[pa.Array]:
    """New ids wait until they are as many as the merged ones, so the work stays linear."""
    merged = [pa.array([], pa.int64())] * len(AXES)
    waiting: list[list[pa.Array]] = [[] for _ in AXES]
    for done, lines in enumerate(staged, 1):
        batch = lines.read(folder)
        for k, axis in enumerate(AXES):
            waiting[k].append(pa.concat_arrays([pick(batch[axis].dictionary)]))
            is_due = sum(map(len, waiting[k])) > max(len(merged[k]), _FEWEST_TO_MERGE)
            if is_due or done == len(staged):
                merged[k], waiting[k] = _union([merged[k], *waiting[k]]), []
                require(sum(map(id_bytes, merged)))
        progress.report("Numbering", done / len(staged))
    return merged


def _union(parts: Iterable[pa.Array]) -> pa.Array:
    parts = [ids for ids in parts if len(ids)]
    kind = pa.large_string() if any(map(is_text, parts)) else pa.int64()
    return pa.chunked_array([ids.cast(kind) for ids in parts], kind).unique()


def refuse_gaps(written: pa.Array, name: str) -> None:
    """Among numbers, R's NA or a database's NULL would pool all unknown users into one."""
    if not is_text(written):
        return
    is_gap = pc.is_in(pc.utf8_lower(written), pa.array(STANDS_FOR_MISSING, written.type))
    if 0 < len(gaps := written.filter(is_gap)) < len(written):
        others = written.filter(pc.invert(is_gap)).cast(pa.string())
        if as_integers(others) is not None:
            raise DataError(
                f'{name} has the id "{gaps[0]}" among ids that are numbers, so it seems to stand '
                "for a missing one.\nFill it in, or remove those lines."
            )


def as_stored(written: pa.Array, *, stays_text: bool) -> np.ndarray:
    """Integers if they all stand for one, and else text."""
    if not is_text(written):
        return written.to_numpy()
    integers = None if stays_text else as_integers(written.cast(pa.string()))
    return written.to_numpy(zero_copy_only=False).astype(TEXT) if integers is None else integers


@dataclass(frozen=True)
class Numbering:
    """A file with the position of each id as it was written."""

    path: Path
    nbytes: int  # that a search takes

    @classmethod
    def of(cls, written: pa.Array, positions: np.ndarray, path: Path) -> "Numbering":
        write_batch(path, {"id": written, "position": positions.astype(np.int32)})
        return cls(path, id_bytes(written))

    def positions(self, batches: list[pa.DictionaryArray]) -> np.ndarray:
        """For all of their lines at once, as each search builds a hash table of the ids."""
        known, positions = read_batch(self.path).columns
        wanted = pa.chunked_array([ids.dictionary.cast(known.type) for ids in batches], known.type)
        found = positions.to_numpy()[pc.index_in(wanted, known).to_numpy()]
        starts = accumulate((len(ids.dictionary) for ids in batches), initial=0)
        return np.concatenate(
            [found[start:][x.indices.to_numpy()] for start, x in zip(starts, batches, strict=False)]
        )


def in_order(written: pa.Array, *, stays_text: bool) -> tuple[np.ndarray, np.ndarray]:
    """The ids to store, and the position among them of each that was written."""
    ids = as_stored(written, stays_text=stays_text)
    if ids.dtype != TEXT:
        return np.unique(ids, return_inverse=True)
    order = pc.sort_indices(written).to_numpy().astype(np.int64)  # far quicker than NumPy
    return ids[order], np.argsort(order)


def among(written: pa.Array, known: np.ndarray) -> np.ndarray:
    """Each one's position among the ids of other data, or −1. They may hold both 7 and 7.0."""
    ids = as_stored(written, stays_text=known.dtype == TEXT)
    if ids.dtype == known.dtype != TEXT:
        ours, theirs = pa.array(ids), pa.array(known)
    else:
        ours = pa.array(ids.astype(TEXT).astype(object), pa.string())
        theirs = tidied(as_id_text(pa.array(known.astype(TEXT).astype(object), pa.string())))
    return pc.index_in(ours, theirs).fill_null(-1).to_numpy()
