"""A command's DATA: a store, or raw files that are converted for as long as it runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bigridge.engine.dataset import Dataset, open_zarr
from bigridge.engine.scratch import scratch_folder
from bigridge.formats.convert import convert
from bigridge.formats.files import find_files
from bigridge.store import location
from bigridge.store.container import Container


class RawFiles:
    def __init__(self, sources: Sequence[str], **reading: Any) -> None:
        """`reading` holds the keywords of `convert` that say how to read the files."""
        self._sources, self._reading = sources, reading
        files = find_files(sources)
        self.paths = [file.name for file in files]
        keys = [file.identity for file in files]
        self.identity: object = None if None in keys else [keys, reading]

    @contextmanager
    def opened(self, memory_limit: str | None, like: Any = None) -> Iterator[Dataset]:
        with scratch_folder() as folder:
            store = folder / "data.zarr"
            data = convert(
                self._sources, store, like=like, memory_limit=memory_limit, **self._reading
            )
            data._name = " ".join(self._sources)  # so that messages do not name the temporary store
            yield data


class StoredData:
    def __init__(self, path: str) -> None:
        self.paths = [path]
        self.identity: object = Container(path, "dataset").fingerprint

    @contextmanager
    def opened(self, memory_limit: str | None, like: Any = None) -> Iterator[Dataset]:
        yield open_zarr(self.paths[0])


def find_data(sources: Sequence[str], **reading: Any) -> RawFiles | StoredData:
    if len(sources) > 1 or not location.exists(f"{sources[0].rstrip('/')}/zarr.json"):
        return RawFiles(sources, **reading)
    for name, value in reading.items():
        if value is not None:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} is for raw files, and {sources[0]} is a store. Leave it out.")
    return StoredData(sources[0])
