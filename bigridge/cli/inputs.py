"""A command's DATA: a store, or raw files that are converted for as long as it runs."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bigridge.cli.flags import flag_of
from bigridge.cli.outputs import is_already_done, job_of
from bigridge.cli.results import Result
from bigridge.core.block import Axis
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.engine.dataset import Dataset, open_anndata, open_zarr
from bigridge.engine.scratch import scratch_folder
from bigridge.formats.triplets.options import NO_TIME, Values
from bigridge.formats.triplets.pairs import Pairs, pairs_in_dataset, pairs_in_log
from bigridge.inputs.choice import OPTIONS, Input
from bigridge.inputs.convert import convert_as_job
from bigridge.inputs.observations import with_time
from bigridge.inputs.resuming import discard
from bigridge.models.ids import UNSEEN, as_ids
from bigridge.store import location
from bigridge.store.container import Container
from bigridge.store.foreign_zarr import is_anndata

READING_OPTIONS = ("format", "dtype", *OPTIONS)
_FOR_ANNDATA_IN_PLACE = {"layer", "normalize", "target", "weight", "group", "offset", "exposure"}


class Kept(NamedTuple):
    """Where raw files are converted, so that a resumed command need not start them again."""

    store: str
    folder: Path | None  # of the unfinished conversion


class RawFiles:
    def __init__(
        self,
        sources: Sequence[str],
        usual: str | None = None,
        values: Values | None = None,
        **reading: Any,
    ) -> None:
        """`reading` holds the keywords of `convert` that say how to read the files."""
        self._name, self._dtype = " ".join(sources), reading.pop("dtype", None)
        self._input = given = replace(Input.of(sources, usual, **reading), values=values)
        self.paths = [file.url for file in given.all_files]
        keys = given.identities
        self.facts: Result = {}  # about how the files were read, once they have been
        settings = [usual, given.format, given.options, self._dtype, values]
        self.identity: object = None if None in keys else [keys, settings]

    def skip_rows_as_in_training(self, model: Any) -> None:
        """For the training table itself. In any other, a row with a gap is filled."""
        if (encoding := model._columns.encoding) and encoding.missing == "drop":
            options = {"missing": "drop"} | self._input.options
            self._input = replace(self._input, options=options)

    def convert(
        self,
        store: str,
        job: str | None,
        memory_limit: int | str | None,
        like: Any,
        folder: Path | None,
        *,
        overwrite: bool,
    ) -> None:
        """The work is saved in `folder` as it goes."""
        given, dtype = self._input, self._dtype
        convert_as_job(job, given, store, like, dtype, memory_limit, folder, overwrite=overwrite)

    @contextmanager
    def opened(
        self, memory_limit: int | str | None, like: Any = None, kept: Kept | None = None
    ) -> Iterator[Dataset]:
        """The converted files. What is `kept` serves the next run that asks."""
        if (in_place := self._in_place(like, MemoryBudget(memory_limit))) is not None:
            yield in_place
            return
        # A model in memory has no fingerprint, so what was lined up with one is not used again.
        job = job_of(self.identity, None) if like is None else None
        with ExitStack() as stack:
            store, folder = kept or (f"{stack.enter_context(scratch_folder())}/data.zarr", None)
            if not _holds(store, job):
                overwrite = location.is_local(store)
                location.make_private(store)  # What replaces it keeps its mode.
                self.convert(store, job, memory_limit, like, folder, overwrite=overwrite)
            elif folder:
                discard(folder)
            data = open_zarr(store)
            data._name = self._name  # so that messages do not name the temporary store
            self.facts = reading_facts(Container(store))
            yield data

    def _in_place(self, like: Any, budget: MemoryBudget) -> Dataset | None:
        """PLINK files as they are, and an AnnData store if nothing needs it converted."""
        given = self._input
        if given.is_plink and given.reader() == "plink":
            return given.genotypes(like and like._columns, budget)
        is_plain = given.options.keys() <= _FOR_ANNDATA_IN_PLACE
        if not is_plain or self._dtype or given.usual == "triplets" or len(given.files) > 1:
            return None
        url = location.resolve(given.files[0].url)
        if (
            given.files[0].folder_format != "zarr"
            or given.reader() != "zarr"
            or not is_anndata(url)
        ):
            return None
        if like is None:
            return open_anndata(url, budget, **given.options)
        options = {"layer": like._columns.layer} | given.options
        data = open_anndata(url, budget, like=like._columns, **options)
        # Predictions are written a few rows at a time, and for the model's own columns.
        is_lined_up = np.array_equal(np.asarray(like._columns.names), np.asarray(data.column_ids))
        return data if is_lined_up and Axis.ROWS in data._source.axes else None

    def entries(self, model: Any, *, with_times: bool = False) -> AbstractContextManager[Dataset]:
        """Entries for a recommender, with every id kept, whether or not the model knows it."""
        self._read_for(model, with_times=with_times)
        return self.opened(model.memory_limit)

    def pairs(self, model: Any, size: int, budget: MemoryBudget) -> Generator[Pairs]:
        """What a completion model is to predict. Triplets keep their order and their repeats."""
        self._read_for(model)
        if self._input.reader() == "triplets":
            with scratch_folder() as folder:
                yield from pairs_in_log(self._input.log(None, folder, budget), size, budget)
        else:
            with self.opened(budget.limit) as data:
                yield from pairs_in_dataset(data, size, budget)

    def _read_for(self, model: Any, *, with_times: bool = False) -> None:
        def knows(row: str, column: str) -> bool:
            pair = zip((model._row_index, model._column_index), (row, column), strict=True)
            return any(index.find(as_ids(id_, "id"))[0] != UNSEEN for index, id_ in pair)

        self._input = replace(self._input, trained=model._columns.triplets, knows=knows)
        if not with_times and self._input.reader() == "triplets":
            self._input = replace(self._input, options={"time": NO_TIME} | self._input.options)


def _holds(store: str, job: str | None) -> bool:
    with suppress(DataError, FileExistsError):  # damaged, or another conversion
        return is_already_done(store, "dataset", job, overwrite=False)
    return False


class StoredData:
    def __init__(self, path: str, time: str | None = None) -> None:
        self.paths, self._time = [path], time
        self.facts: Result = {}
        self.identity: object = Container(path, "dataset").fingerprint
        if time is not None:
            self.identity = [self.identity, time]

    @contextmanager
    def opened(
        self, memory_limit: int | str | None, like: Any = None, kept: Kept | None = None
    ) -> Iterator[Dataset]:
        yield with_time(open_zarr(self.paths[0]), self._time)

    def entries(self, model: Any, *, with_times: bool = False) -> AbstractContextManager[Dataset]:
        return self.opened(None)

    def pairs(self, model: Any, size: int, budget: MemoryBudget) -> Generator[Pairs]:
        return pairs_in_dataset(open_zarr(self.paths[0]), size, budget)


def reading_facts(dataset: Container) -> Result:
    """What a dataset records about how its files were read."""
    keys = ("triplets", "repeated_pairs", "empty_ratings", "skipped_rows", "table")
    facts = {key: dataset.description[key] for key in keys if key in dataset.description}
    times = dataset.description.get("entry_times")
    return facts | ({"time": times["column"]} if times else {})


def find_data(
    sources: Sequence[str], usual: str, values: Values | None = None, **reading: Any
) -> RawFiles | StoredData:
    """`usual` is what a CSV or Parquet file is taken for: "table" or "triplets"."""
    location.recover(location.resolve(sources[0]))
    is_zarr = len(sources) == 1 and location.is_file(location.child(sources[0], "zarr.json"))
    if not is_zarr or is_anndata(location.resolve(sources[0])):
        return RawFiles(sources, usual, values, **reading)
    time = reading.pop("time", None) if usual == "triplets" else None
    for name, value in reading.items():
        if value is not None:
            flag = flag_of(name)
            raise ValueError(f"{flag} is for raw files, and {sources[0]} is a store. Leave it out.")
    return StoredData(sources[0], time)
