"""A command's DATA: a store, or raw files that are converted for as long as it runs."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bigridge.cli.results import Result
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset, open_zarr
from bigridge.engine.scratch import scratch_folder
from bigridge.formats.convert import convert, dialect_of
from bigridge.formats.files import find_files
from bigridge.formats.pairs import Pairs, pairs_in_dataset, pairs_in_files
from bigridge.store import location
from bigridge.store.container import Container

_TABLE_OPTIONS = ("triplets", "separator", "decimal", "encoding", "header")
READING_OPTIONS = ("format", "index_base", "dtype", *_TABLE_OPTIONS)


class RawFiles:
    def __init__(self, sources: Sequence[str], **reading: Any) -> None:
        """`reading` holds the keywords of `convert` that say how to read the files."""
        self._sources, self._reading = sources, reading
        self._files = files = find_files(sources)
        self.paths = [file.name for file in files]
        keys = [file.identity for file in files]
        self.facts: Result = {}  # about how the files were read, once they have been
        self.identity: object = None if None in keys else [keys, reading]

    @contextmanager
    def opened(self, memory_limit: int | str | None, like: Any = None) -> Iterator[Dataset]:
        with scratch_folder() as folder:
            store = folder / "data.zarr"
            data = convert(
                self._sources, store, like=like, memory_limit=memory_limit, **self._reading
            )
            data._name = " ".join(self._sources)  # so that messages do not name the temporary store
            self.facts = triplet_facts(Container(store))
            yield data

    def pairs(self, model: Any, size: int, budget: MemoryBudget) -> Generator[Pairs]:
        """What a completion model is to predict. Triplets keep their order and their repeats."""

        def knows(row: str, column: str) -> bool:
            return row in map(str, model.row_ids_) or column in map(str, model.column_ids_)

        reading = {name: value for name, value in self._reading.items() if name != "dtype"}
        if dialect := dialect_of(self._files, knows=knows, **reading):
            yield from pairs_in_files(self._files, dialect, size, budget)
        else:
            with self.opened(budget.limit) as data:
                yield from pairs_in_dataset(data, size, budget)


class StoredData:
    def __init__(self, path: str) -> None:
        self.paths = [path]
        self.facts: Result = {}
        self.identity: object = Container(path, "dataset").fingerprint

    @contextmanager
    def opened(self, memory_limit: str | None, like: Any = None) -> Iterator[Dataset]:
        yield open_zarr(self.paths[0])

    def pairs(self, model: Any, size: int, budget: MemoryBudget) -> Generator[Pairs]:
        return pairs_in_dataset(open_zarr(self.paths[0]), size, budget)


def triplet_facts(dataset: Container) -> Result:
    keys = ("triplets", "repeated_pairs", "empty_ratings")
    return {key: dataset.description[key] for key in keys if key in dataset.description}


def find_data(sources: Sequence[str], usual_format: str, **reading: Any) -> RawFiles | StoredData:
    if len(sources) > 1 or not location.exists(f"{sources[0].rstrip('/')}/zarr.json"):
        return RawFiles(sources, **reading | {"format": reading["format"] or usual_format})
    for name, value in reading.items():
        if value is not None:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} is for raw files, and {sources[0]} is a store. Leave it out.")
    return StoredData(sources[0])
