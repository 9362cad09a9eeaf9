"""Models in stores. Nothing is pickled."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bigridge.core.memory import MemoryBudget
from bigridge.core.secrets import errors_without_secrets
from bigridge.engine.dataset import Dataset
from bigridge.engine.temporary import self_contained
from bigridge.formats.tables.lazy import computing_together
from bigridge.inputs.arrays import as_dataset
from bigridge.models import values
from bigridge.models.facts import BY_COLUMN, Facts
from bigridge.store.columns import Columns
from bigridge.store.container import Container, ContainerWriter, creating
from bigridge.store.location import PathLike
from bigridge.store.stored_array import StoredArray


class SavedModel:
    """An estimator whose state is its parameters, its public fitted attributes and its columns."""

    _columns: Columns
    _facts_: Facts = Facts()
    _streamed: tuple[str, ...] = ()  # attributes that stay in a store if they do not fit
    memory_limit: int | str | None

    def __getstate__(self) -> dict[str, Any]:
        """A temporary store ends with this process, so a pickle takes its content instead."""
        state: Any = super().__getstate__()
        return {key: self_contained(value, self.memory_limit) for key, value in state.items()}

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the training data had, before any was encoded."""
        return len(self._columns.inputs) if self._columns.encoding else self._columns.count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the training data's columns, if it had any."""
        if not (names := self._columns.inputs):
            raise AttributeError("The training data's columns had no names.")
        return np.array(names, object)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the fitted model to a store, all or nothing. `load_model` reads it back.

        Args:
            path: A path or an fsspec URL.
            overwrite: Whether to replace a model that is already there.
        """
        save_model(self, path, overwrite=overwrite)

    @computing_together
    def report(
        self,
        path: PathLike,
        X: Any = None,
        y: Any = None,
        *,
        offset: Any = None,
        overwrite: bool = False,
    ) -> None:
        """Explain the fitted model in one self-contained HTML file.

        Args:
            path: A path or an fsspec URL.
            X, y: Held-out data, to add scores and plots. A dataset brings its own targets, weights
                and offset. A recommender takes entries, as in its `evaluate`.
            offset: That of the rows of X, if the model was fitted with one.
            overwrite: Whether to replace a file that has other content.
        """
        from bigridge.models.reporting import write_report  # Loading it is slow.

        write_report(self, path, X, y, offset, overwrite=overwrite)

    def _output_names(self) -> list[str]:
        return self._columns.targets

    def _lined_up(self, X: Any) -> Dataset:
        check_is_fitted(self)
        return as_dataset(X, MemoryBudget(self.memory_limit), like=self._columns)

    @property
    def _is_streaming(self) -> bool:
        return any(isinstance(getattr(self, name), StoredArray) for name in self._streamed)

    def _read_what_fits(self) -> None:
        """Into half of the memory, which is the most that a fit in memory can have left."""
        total, free = 0, MemoryBudget(self.memory_limit).free

        def if_it_fits(array: Any) -> Any:
            nonlocal total
            total += array.nbytes
            return np.asarray(array) if 2 * total <= free else array

        for name in sorted(self._streamed, key=lambda name: getattr(self, name).nbytes):
            setattr(self, name, if_it_fits(getattr(self, name)))
        # These come last, since only a report reads them.
        for name in BY_COLUMN:
            if isinstance(array := getattr(self._facts_, name), StoredArray):
                self._facts_ = replace(self._facts_, **{name: if_it_fits(array)})

    def _write_bulk(self, container: ContainerWriter) -> None:
        """Add to the store what is too large to be an attribute."""

    def _open_bulk(self, container: Container) -> None:
        """Find what `_write_bulk` added, without reading it."""


@errors_without_secrets()
def save_model(model: Any, path: PathLike, *, overwrite: bool, job: str | None = None) -> None:
    check_is_fitted(model)
    fitted = {key: value for key, value in vars(model).items() if key.endswith("_")}
    with creating(path, "model", overwrite=overwrite, job=job) as container:
        container.description |= {
            "class": values.public_class_of(model).__name__,
            "parameters": values.encode_parameters(model, container),
            "attributes": {key: values.encode(x, key, container) for key, x in fitted.items()},
        }
        model._columns.write(container)
        model._write_bulk(container)


@errors_without_secrets()
def load_model(path: PathLike, *, memory_limit: int | str | None = None) -> Any:
    """Read a model that `save` or `bigridge fit` wrote.

    Args:
        path: A path or an fsspec URL.
        memory_limit: The model's limit from now on, by default half of this machine's memory.
            Coefficients or factors that do not fit stay in the store.
    """
    container = Container(path, "model")
    description = container.description
    model = values.decode_estimator(description["class"], description["parameters"], container)
    model.memory_limit = memory_limit
    for key, value in description["attributes"].items():
        read = values.unread if key in model._streamed else values.decode
        setattr(model, key, read(value, container))
    model._read_what_fits()
    model._columns = Columns.of_store(container).in_memory()
    model._open_bulk(container)
    return model
