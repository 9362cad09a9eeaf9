"""Singular vectors as plain Zarr arrays, for factors too large for memory."""

from collections.abc import Callable

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from bigridge.store import location
from bigridge.store.arrays import CHUNK_LENGTH


def check_free(url: str) -> None:
    if location.exists(url):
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
    with location.all_or_nothing(url) as staging:
        group = zarr.create_group(location.zarr_store(staging, read_only=False))

        def create(name: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> zarr.Array:
            codecs = [BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()]
            return group.create_array(
                name, shape=shape, chunks=chunks, dtype="f8", compressors=codecs
            )

        # A chunk belongs to one vector, so that it is written once.
        U = create("U", (n_rows, rank), (min(n_rows, CHUNK_LENGTH), 1))
        Vt = create("Vt", (rank, n_columns), (1, min(n_columns, CHUNK_LENGTH)))
        create("s", (rank,), (max(rank, 1),))[:] = values
        for start in range(0, rank, at_once):
            some = slice(start, min(start + at_once, rank))
            U[:, some] = left(some).T
            Vt[some] = right(some)
        if location.is_local(url):
            check_free(url)
    store = location.zarr_store(url, read_only=True)
    return zarr.open_array(store, path="U", mode="r"), zarr.open_array(store, path="Vt", mode="r")
