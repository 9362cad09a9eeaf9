"""Singular vectors as plain Zarr arrays, for factors too large for memory."""

from collections.abc import Callable

import numpy as np
import zarr
from zarr.core.buffer import Buffer
from zarr.core.sync import sync
from zarr.storage import MemoryStore

from bigridge.store import drafts, location
from bigridge.store.arrays import CHUNK_LENGTH, CODECS


def check_free(url: str) -> None:
    if not drafts.is_free(url):
        raise FileExistsError(f"{url} already exists.\nChoose another path, or delete it first.")


def write_factors(
    url: str,
    shape: tuple[int, int],
    values: np.ndarray,
    left: Callable[[slice], np.ndarray],
    right: Callable[[slice], np.ndarray],
    at_once: int,
) -> tuple[zarr.Array, zarr.Array]:
    """Write `U`, `s` and `Vt` all or nothing, asking for `at_once` vectors at a time."""
    (n_rows, n_columns), rank = shape, values.size
    # Zarr reads a missing chunk as zeros, so metadata is held back until the arrays are whole.
    metadata: dict[str, Buffer] = {}
    with drafts.drafting(url) as draft:
        root = draft.group.store_path

        def create(name: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> zarr.Array:
            apart = zarr.create_array(
                MemoryStore(metadata),
                name=name,
                shape=shape,
                chunks=chunks,
                dtype="f8",
                compressors=CODECS,
            )
            return zarr.Array.from_dict(root / name, apart.metadata.to_dict())

        # A chunk belongs to one vector, so that it is written once.
        U = create("U", (n_rows, rank), (min(n_rows, CHUNK_LENGTH), 1))
        Vt = create("Vt", (rank, n_columns), (1, min(n_columns, CHUNK_LENGTH)))
        create("s", (rank,), (max(rank, 1),))[:] = values
        for start in range(0, rank, at_once):
            some = slice(start, min(start + at_once, rank))
            U[:, some] = left(some).T
            Vt[some] = right(some)
        for key in ("s/zarr.json", "U/zarr.json", "Vt/zarr.json"):
            sync((root / key).set(metadata[key]))
        if location.is_local(url):
            check_free(url)
    store = location.zarr_store(url, read_only=True)
    return zarr.open_array(store, path="U", mode="r"), zarr.open_array(store, path="Vt", mode="r")
